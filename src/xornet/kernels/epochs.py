"""The training loop: batch after batch through a program."""

import math

from xornet.kernels.jit.calls import kernel
from xornet.kernels.jit.machine import (
    FLUSH_DENORMALS,
    address,
    float_mode,
    set_float_mode,
    words_at,
)
from xornet.kernels.jit.memory import Matrix
from xornet.kernels.jit.threads import run_program
from xornet.kernels.jit.values import Pointer
from xornet.kernels.noise import draw_batch, random_word

# The words of a cursor. Python sets the first group, and the loop the second, for the kernels.
PROGRAM, ORDER, ORDER_STRIDE, TOTAL, SHUFFLE, SEED = range(6)
INPUTS, INPUT_COLUMNS, INPUT_ROW_STARTS, TARGETS, ROW_WEIGHTS, OUTPUTS = range(6, 12)
STEP, EPOCH, START, ROWS, BATCH_ORDER, BATCH_SEED = range(12, 18)
CURSOR_WORDS = 18


@kernel
def run_batches(
    batches: int,
    board: int,
    cursor: Pointer,
    batch_size: int,
    row_losses: Matrix,
    penalty: Pointer,
    epoch_losses: Pointer,
) -> int:
    """Go on from the cursor, adding to each epoch's loss. Returns 1 at once if that is not finite."""
    mode = float_mode()
    set_float_mode(mode | FLUSH_DENORMALS)
    program, total = words_at(cursor[PROGRAM]), cursor[TOTAL]
    for _ in range(batches):
        start, epoch = cursor[START], cursor[EPOCH]
        order = words_at(cursor[ORDER]) + epoch * cursor[ORDER_STRIDE]
        stop = start + batch_size if start + batch_size < total else total
        cursor[ROWS] = stop - start
        cursor[BATCH_ORDER] = address(order + start)
        cursor[BATCH_SEED] = random_word(cursor[SEED], cursor[STEP])
        if cursor[SHUFFLE]:
            draw_batch(order, start, stop, total, cursor[BATCH_SEED])
        run_program(program, board)
        loss = penalty[0]
        for row in range(stop - start):
            loss += row_losses.row(row)[0]
        epoch_losses[epoch] += loss
        cursor[STEP] += 1
        cursor[START], cursor[EPOCH] = (stop, epoch) if stop < total else (0, epoch + 1)
        if not math.isfinite(loss):
            set_float_mode(mode)
            return 1
    set_float_mode(mode)
    return 0
