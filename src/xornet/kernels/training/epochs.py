"""The training loop: batch after batch through a program."""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from xornet.errors import DataError, SettingError
from xornet.kernels.jit.calls import Call, kernel
from xornet.kernels.jit.machine import FLUSH_DENORMALS, address, float_mode, set_float_mode
from xornet.kernels.jit.memory import Matrix, allocate
from xornet.kernels.jit.reach import reads, writes
from xornet.kernels.jit.threads import Program, run_program
from xornet.kernels.jit.values import Pointer
from xornet.kernels.jit.variables import UNBOUNDED, Address, Slot, Variable
from xornet.kernels.noise import MOST_ROWS, draw_batch, random_word
from xornet.kernels.rows import LOOK_AHEAD

MOST_EPOCHS_AT_ONCE = 4096
DIVERGED, FAULT = 1, 2
"""Why the loop stops early: a loss, or a value of the data, is not finite."""

# The words of a cursor. Python sets the first group, and the loop the second, for the kernels.
_ORDER_STRIDE, _TOTAL, _EPOCHS, _SHUFFLE, _SEED = range(5)
_STEP, _EPOCH, _START, _ROWS, _BATCH_ORDER, _BATCH_SEED = range(5, 11)
_CURSOR_WORDS = 11

Place: TypeAlias = tuple[int, int, NDArray[np.float64]]
"""An epoch, a row within it, and each epoch's sum of losses so far."""


class Cursor:
    """Where the loop stands in an order of rows, and each epoch's rate and loss.

    Its variables tell a program's kernels about the batch. Only `bind`, `go_to` and the loop write
    them, and those keep each within its bound. It serves one caller at a time.
    """

    def __init__(self, batch_size: int, seed: int) -> None:
        self.batch_size = batch_size
        self._words = words = allocate([_CURSOR_WORDS], np.int64)
        self._view = words.data  # A memoryview sets one word three times as fast.
        self._view[_SEED] = seed
        self._order = Slot("The order of rows", np.int64, is_writable=True)
        self.rates = allocate([MOST_EPOCHS_AT_ONCE], np.float64, zeroed=False, aligned=False)
        self._all_losses = allocate([MOST_EPOCHS_AT_ONCE], np.float64, zeroed=False, aligned=False)
        self._losses = self._all_losses[:0]
        self.penalty = allocate([1], np.float64, aligned=False)
        self.fault = allocate([1], np.int64, aligned=False)
        self.epoch = Variable(words, _EPOCH, MOST_EPOCHS_AT_ONCE - 1)
        self.start = Variable(words, _START, MOST_ROWS)
        self.rows = Variable(words, _ROWS, batch_size)
        self.batch_seed = Variable(words, _BATCH_SEED, UNBOUNDED)
        self.batch_order = Address(words, _BATCH_ORDER, np.int64, batch_size + LOOK_AHEAD)

    @property
    def steps(self) -> int:
        return self._view[_STEP]

    def loop(self, program: Program, row_losses: NDArray[Any], is_training: bool) -> Call:
        """Only training counts steps, so that looking does not change the batches that follow."""
        counts = self.batch_size, int(is_training)
        results = row_losses, self.penalty, self.fault, self._all_losses
        return _run_batches(self._words, program, self._order, *counts, *results)

    def bind(
        self, order: NDArray[np.int64], rows: int, rates: NDArray[Any], shuffles: bool
    ) -> None:
        """Set up an epoch for each rate, on data of so many `rows`.

        `order` has row numbers and then `LOOK_AHEAD` zeros, for all epochs or in a line for each.
        """
        view, epochs, length = self._view, len(rates), order.shape[-1]
        view[_EPOCHS] = 0
        if epochs > MOST_EPOCHS_AT_ONCE:
            raise SettingError(f"At most {MOST_EPOCHS_AT_ONCE} epochs run at once, not {epochs}.")
        if not LOOK_AHEAD <= length <= MOST_ROWS + LOOK_AHEAD:
            raise DataError(f"An epoch has up to {MOST_ROWS:,} rows, not {length - LOOK_AHEAD:,}.")
        if order.ndim == 1:
            self._order.bind(order, length, rows)
            view[_ORDER_STRIDE] = 0
        else:
            self._order.bind(order.ravel(), epochs * length, rows)
            view[_ORDER_STRIDE] = length
        self.rates[:epochs], self._losses = rates, self._all_losses[:epochs]
        self._losses.fill(0)
        view[_TOTAL], view[_SHUFFLE] = length - LOOK_AHEAD, shuffles
        view[_EPOCH], view[_START], view[_EPOCHS] = 0, 0, epochs

    def place(self) -> Place:
        return self._view[_EPOCH], self._view[_START], self._losses.copy()

    def go_to(self, place: Place) -> None:
        """Go on from an earlier place in the order that is bound."""
        view, (epoch, start, losses) = self._view, place
        if epoch < 0 or not 0 <= start <= view[_TOTAL]:
            raise IndexError(f"There is no row {start} in epoch {epoch}.")
        view[_EPOCH], view[_START], self._losses[:] = epoch, start, losses


@kernel(
    reach=lambda cursor, program, orders, batch_size, is_training, row_losses, penalty, fault, losses: [
        writes(cursor, _CURSOR_WORDS),
        writes(orders, 1),
        reads(row_losses, batch_size, 1),
        writes(penalty, 1),
        writes(fault, 1),
        writes(losses, MOST_EPOCHS_AT_ONCE),
    ]
)
def _run_batches(
    batches: int,
    board: int,
    cursor: Pointer,
    program: Pointer,
    orders: Pointer,
    batch_size: int,
    is_training: int,
    row_losses: Matrix,
    penalty: Pointer,
    fault: Pointer,
    losses: Pointer,
) -> int:
    """Go on from the cursor for up to so many batches, adding to each epoch's loss."""
    mode = float_mode()
    set_float_mode(mode | FLUSH_DENORMALS)
    total, outcome = cursor[_TOTAL], 0
    penalty[0], fault[0] = 0.0, 0
    for _ in range(batches):
        start, epoch = cursor[_START], cursor[_EPOCH]
        if outcome or epoch >= cursor[_EPOCHS]:
            break
        order = orders + epoch * cursor[_ORDER_STRIDE]
        stop = start + batch_size if start + batch_size < total else total
        cursor[_ROWS] = stop - start
        cursor[_BATCH_ORDER] = address(order + start)
        cursor[_BATCH_SEED] = random_word(cursor[_SEED], cursor[_STEP])
        if cursor[_SHUFFLE]:
            draw_batch(order, start, stop, total, cursor[_BATCH_SEED])
        run_program(program, board)
        loss = penalty[0]
        for row in range(stop - start):
            loss += row_losses.row(row)[0]
        losses[epoch] += loss
        cursor[_STEP] += is_training
        cursor[_START], cursor[_EPOCH] = (stop, epoch) if stop < total else (0, epoch + 1)
        outcome = FAULT if fault[0] else 0 if -math.inf < loss < math.inf else DIVERGED
    set_float_mode(mode)
    return outcome
