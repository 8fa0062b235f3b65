"""The inference loop: a batch of any size through programs that hold a few rows each."""

from xornet.kernels.jit.calls import kernel
from xornet.kernels.jit.machine import (
    DENORMALS_ARE_ZERO,
    array_data,
    array_length,
    atomic_add,
    float_mode,
    invoke,
    set_float_mode,
    words_at,
)
from xornet.kernels.jit.memory import Matrix
from xornet.kernels.jit.staging import routine
from xornet.kernels.jit.threads import run_in_parts, run_program
from xornet.kernels.jit.values import Pointer

# The words of a job, and of each workspace's piece of it.
INPUTS, OUTPUTS, ITEMS, FAULT, BOARD, TAKEN, MET_ZERO, PAUSE = range(8)
JOB_WORDS = 8
PROGRAM, EXACT_PROGRAM, PIECE = range(3)
"""The columns of the table of workspaces, which holds addresses."""
_PAUSE_PIECES = 32


@routine
def _run_piece(workspace: Pointer, piece: Pointer, board: int) -> None:
    """A program that takes its signs to be ±1 is followed by the exact one if it meets a 0.

    When two pieces in a row do, zeros are common in this data, and the next ones go straight there.
    """
    if piece[PAUSE]:
        piece[PAUSE] -= 1
    else:
        met_before = piece[MET_ZERO]
        piece[MET_ZERO] = 0
        run_program(words_at(workspace[PROGRAM]), board)
        if not piece[MET_ZERO]:
            return
        piece[PAUSE] = _PAUSE_PIECES * met_before
    run_program(words_at(workspace[EXACT_PROGRAM]), board)


@kernel
def run_pieces(
    part: int,
    parts: int,
    job: Pointer,
    workspaces: Matrix,
    capacity: int,
    input_bytes: int,
    output_bytes: int,
) -> None:
    """Take pieces of the batch until none is left. A thread on its own splits each layer instead."""
    piece = words_at(workspaces.row(part)[PIECE])
    items, size = job[ITEMS], capacity
    if parts > 1:
        rounds = (items + parts * capacity - 1) // (parts * capacity)
        size = (items + parts * rounds - 1) // (parts * rounds)
    piece[FAULT] = 0
    start = atomic_add(job + TAKEN, size)
    while start < items:
        piece[INPUTS] = job[INPUTS] + start * input_bytes
        piece[OUTPUTS] = job[OUTPUTS] + start * output_bytes
        piece[ITEMS] = size if start + size < items else items - start
        _run_piece(workspaces.row(part), piece, job[BOARD] if parts == 1 else 0)
        start = atomic_add(job + TAKEN, size) if start + size < items else items
    if piece[FAULT]:
        job[FAULT] = 1


@kernel
def run_arrays(
    inputs: int, outputs: int, job: Pointer, pieces: Pointer, workspaces: int, least_piece: int
) -> int:
    """Run the array object `inputs` into `outputs`. Returns 1 if an input is not finite."""
    job[INPUTS] = array_data(inputs)
    job[OUTPUTS] = array_data(outputs)
    job[ITEMS], job[FAULT], job[TAKEN] = array_length(inputs), 0, 0
    # "Above 0" is a threshold at the least denormal number, whatever mode the caller has set.
    mode = float_mode()
    if mode & DENORMALS_ARE_ZERO:
        set_float_mode(mode ^ DENORMALS_ARE_ZERO)
    if job[BOARD] and job[ITEMS] >= workspaces * least_piece:
        run_in_parts(pieces, workspaces, words_at(job[BOARD]))
    else:
        invoke(pieces, 0, 1)
    if mode & DENORMALS_ARE_ZERO:
        set_float_mode(mode)
    return int(job[FAULT])
