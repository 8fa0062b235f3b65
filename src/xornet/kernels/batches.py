"""The inference loop: a batch of any size through programs that hold a few rows each."""

from xornet.kernels.jit.calls import kernel
from xornet.kernels.jit.machine import array_data, array_length, atomic_add, invoke, words_at
from xornet.kernels.jit.memory import Matrix
from xornet.kernels.jit.threads import run_in_parts, run_program
from xornet.kernels.jit.values import Pointer

# The words of a job, and of each workspace's piece of it.
INPUTS, OUTPUTS, ITEMS, FAULT, BOARD, TAKEN = range(6)
JOB_WORDS = 6
PROGRAM, PIECE = range(2)
"""The columns of the table of workspaces, which holds addresses."""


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
    program = words_at(workspaces.row(part)[PROGRAM])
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
        run_program(program, job[BOARD] if parts == 1 else 0)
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
    if job[BOARD] and job[ITEMS] >= workspaces * least_piece:
        run_in_parts(pieces, workspaces, words_at(job[BOARD]))
    else:
        invoke(pieces, 0, 1)
    return int(job[FAULT])
