"""The inference loop: a batch of any size through programs that hold a few rows each."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from xornet.kernels.jit.calls import Table, kernel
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
from xornet.kernels.jit.memory import DATA_OFFSET, allocate
from xornet.kernels.jit.reach import requires, writes
from xornet.kernels.jit.staging import routine
from xornet.kernels.jit.threads import MOST_THREADS, Program, run_in_parts, run_program, with_team
from xornet.kernels.jit.values import Pointer
from xornet.kernels.jit.variables import Address, Variable

NOT_FINITE, MISFIT = 1, 2
"""How a run can fail: by an input's value, or by an array that is not what was set up for."""

# The words of a job, and of each thread's piece of it.
INPUTS, OUTPUTS, ITEMS, FAULT, BOARD, TAKEN, MET_ZERO, PAUSE = range(8)
JOB_WORDS = 8
# Each thread's entries in the table of workspaces.
PROGRAM, EXACT_PROGRAM, PIECE = range(3)
_ENTRIES = 3
_PAUSE_PIECES = 32
_LEAST_PIECE = 12

# NumPy's C interface fixes these words of an array and of a dtype, counted from `DATA_OFFSET`.
_OBJECT_TYPE, _AXES, _LENGTHS, _DTYPE, _FLAGS, _ITEM_SIZE = -1, 1, 2, 5, 6, 3
_C_CONTIGUOUS, _WRITABLE = 0x1, 0x400


class Piece:
    """The few items of a batch that one thread has in hand, as its programs' kernels see them."""

    def __init__(
        self, capacity: int, types: tuple[np.dtype[Any], np.dtype[Any]], widths: tuple[int, int]
    ) -> None:
        """`types` and `widths` are those of an item's inputs and outputs."""
        self.capacity = capacity
        self.row_bytes = types[0].itemsize * widths[0], types[1].itemsize * widths[1]
        self.words = words = allocate([JOB_WORDS], np.int64)
        self.inputs = Address(words, INPUTS, types[0], capacity * widths[0])
        self.outputs = Address(words, OUTPUTS, types[1], capacity * widths[1], is_writable=True)
        self.fault, self.zero_flag = words[FAULT : FAULT + 1], words[MET_ZERO : MET_ZERO + 1]

    def count(self, per_sample: int = 1) -> Variable:
        """So many for each of the items."""
        return Variable(self.words, ITEMS, self.capacity, per_sample)


class Runner:
    """Each thread's piece and its programs, the quickest first and the exact one last.

    It serves one caller at a time. `function(frame, x, outputs)` is `run` for a single thread, with
    no Python in between. Both return 0, `NOT_FINITE` or `MISFIT`.
    """

    def __init__(self, pieces: Sequence[Piece], programs: Sequence[Sequence[Program]]) -> None:
        ((capacity, row_bytes),) = {(piece.capacity, piece.row_bytes) for piece in pieces}
        self._threads = len(pieces)
        self._job = job = allocate([JOB_WORDS], np.int64)
        rows = zip(pieces, programs, strict=True)
        table = Table([entry for piece, own in rows for entry in (own[0], own[-1], piece.words)])
        call = _run_pieces(job, table, capacity, row_bytes)
        least_piece = min(capacity, _LEAST_PIECE)
        self._call = _run_arrays(job, call, self._threads, least_piece, id(np.ndarray), row_bytes)
        self.function, self.frame = self._call.taking_arrays(), self._call.address
        self.row_cost = programs[0][0].cost + 1

    def run(self, x: np.ndarray, outputs: np.ndarray) -> int:
        def job(board: int) -> int:
            try:
                self._job[BOARD] = board
                return self.function(self.frame, x, outputs)
            finally:
                self._job[BOARD] = 0

        return with_team(self._threads, job)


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


@kernel(reach=lambda job, workspaces, capacity, row_bytes: [writes(job, JOB_WORDS)])
def _run_pieces(
    part: int,
    parts: int,
    job: Pointer,
    workspaces: Pointer,
    capacity: int,
    row_bytes: tuple[int, int],
) -> None:
    """Take pieces of the batch until none is left. A thread on its own splits each layer instead."""
    workspace, (input_bytes, output_bytes) = workspaces + part * _ENTRIES, row_bytes
    piece = words_at(workspace[PIECE])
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
        _run_piece(workspace, piece, job[BOARD] if parts == 1 else 0)
        start = atomic_add(job + TAKEN, size) if start + size < items else items
    if piece[FAULT]:
        job[FAULT] = NOT_FINITE


@routine
def _has_rows(array: int, array_type: int, row_bytes: int, flags: int) -> bool:
    """Whether the object at this address is an array with these flags, and rows of this size.

    Asking in Python would take a quarter as long as a small model's whole run.
    """
    fields = words_at(array + DATA_OFFSET)
    if fields[_OBJECT_TYPE] != array_type or fields[_FLAGS] & flags != flags:
        return False
    axes, size = fields[_AXES] & 0xFFFF_FFFF, words_at(fields[_DTYPE] + DATA_OFFSET)[_ITEM_SIZE]
    for axis in range(1, axes):
        size *= words_at(fields[_LENGTHS])[axis]
    return axes > 0 and size == row_bytes


@kernel(
    reach=lambda job, pieces, workspaces, least_piece, array_type, row_bytes: [
        *requires(workspaces <= MOST_THREADS, "a slot for each thread"),
        writes(job, JOB_WORDS),
    ]
)
def _run_arrays(
    inputs: int,
    outputs: int,
    job: Pointer,
    pieces: Pointer,
    workspaces: int,
    least_piece: int,
    array_type: int,
    row_bytes: tuple[int, int],
) -> int:
    """Run the array object `inputs` into `outputs`."""
    if not (
        _has_rows(inputs, array_type, row_bytes[0], _C_CONTIGUOUS)
        and _has_rows(outputs, array_type, row_bytes[1], _C_CONTIGUOUS | _WRITABLE)
        and array_length(inputs) == array_length(outputs)
    ):
        return MISFIT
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
