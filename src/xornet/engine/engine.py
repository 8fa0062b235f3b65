"""Running a folded graph on batches, from any number of threads at once."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from xornet.data.arrays import READABLE_TYPES
from xornet.engine.speculation import variants
from xornet.engine.workspace import Workspace
from xornet.errors import DataError
from xornet.graph.graph import Graph
from xornet.graph.layers import Array
from xornet.kernels import batches
from xornet.kernels.jit.memory import address_of, allocate, allocate_unset
from xornet.kernels.jit.threads import with_team

_TEAM_COST = 200_000
"""Vector instructions in a batch, below which waking other threads costs more than it saves."""
_BYTES_AN_INSTRUCTION = 32
_SLICE_COST = 500_000_000
"""Vector instructions between returns to Python, which is when Ctrl-C is noticed."""
_PIECE_VALUES = 2**18
_PIECE_ROWS = 96


class _Runner:
    """Workspaces for one caller at a time."""

    def __init__(
        self, workspaces: list[list[Workspace]], capacity: int, row_bytes: tuple[int, int]
    ) -> None:
        """Each thread has a workspace for each variant of the graph."""
        self._workspaces = workspaces
        self._job = allocate([batches.JOB_WORDS], np.int64)
        arrays = [(own[0].program.table, own[-1].program.table, own[0].piece) for own in workspaces]
        table = np.array([[address_of(array) for array in row] for row in arrays])
        pieces = batches.run_pieces(self._job, table, capacity, *row_bytes)
        self._call = batches.run_arrays(self._job, pieces, len(workspaces), min(capacity, 12))
        self.function = self._call.taking_arrays()
        self.frame = self._call.address
        self.row_cost = workspaces[0][0].program.cost + 1

    def run(self, x: Array, outputs: Array) -> int:
        def job(board: int) -> int:
            self._job[batches.BOARD] = board
            return self.function(self.frame, x, outputs)

        return with_team(len(self._workspaces), job)


class Engine:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._variants = variants(graph)
        self._dtype = np.dtype(graph.dtype)
        self._output_size = graph.sizes[-1]
        # Stores into image planes are much faster if they do not straddle cache lines.
        self._new_array: Callable[..., Array] = (
            np.empty if len(self._output_size) == 1 else allocate_unset
        )
        # Large weights take longer to read than one row takes to multiply by them.
        weight_bytes = sum(
            panels.nbytes for each in self._variants[0].packed.values() for panels in each.panels
        )
        self._team_cost = _TEAM_COST - weight_bytes // _BYTES_AN_INSTRUCTION
        widest = max(math.prod(size) for size in graph.sizes)
        self._capacity = min(max(_PIECE_VALUES // widest, 1), _PIECE_ROWS)
        self._lone: dict[Any, list[_Runner]] = {dtype: [] for dtype in READABLE_TYPES}
        self._teams: dict[Any, list[_Runner]] = {}

    def run(self, x: Array, threads: int) -> Array:
        """`x` is C-contiguous, has one of `READABLE_TYPES`, and its rows have the input's size."""
        rows = len(x)
        outputs = self._new_array((rows, *self._output_size), self._dtype)
        # Popping and appending are atomic, so threads that share a model need no lock.
        idle = self._lone[x.dtype]
        try:
            runner = idle.pop()
        except IndexError:
            runner = self._new_runner(x.dtype, 1)
        if rows * runner.row_cost < self._team_cost:
            fault = runner.function(runner.frame, x, outputs)
            idle.append(runner)
        else:
            idle.append(runner)
            fault = self._run_large(x, outputs, threads)
        if fault:
            raise self._describe_fault(x)
        return outputs

    def _run_large(self, x: Array, outputs: Array, threads: int) -> int:
        idle = (
            self._lone[x.dtype] if threads == 1 else self._teams.setdefault((x.dtype, threads), [])
        )
        try:
            runner = idle.pop()
        except IndexError:
            runner = self._new_runner(x.dtype, threads)
        rows = max(_SLICE_COST // runner.row_cost, 1) * threads
        starts = range(0, len(x), rows)
        fault = any(runner.run(x[at : at + rows], outputs[at : at + rows]) for at in starts)
        idle.append(runner)
        return fault

    def _new_runner(self, dtype: np.dtype[Any], threads: int) -> _Runner:
        graph = self._graph
        pieces = [allocate([batches.JOB_WORDS], np.int64) for _ in range(threads)]
        workspaces = [
            [Workspace(variant, dtype, self._capacity, piece) for variant in self._variants]
            for piece in pieces
        ]
        input_bytes = math.prod(graph.input_size) * dtype.itemsize
        output_bytes = math.prod(self._output_size) * self._dtype.itemsize
        return _Runner(workspaces, self._capacity, (input_bytes, output_bytes))

    def _describe_fault(self, x: Array) -> DataError:
        is_finite = np.isfinite(x).reshape(len(x), -1).all(axis=1)
        if is_finite.all():
            return DataError(f"The input has values too large for {self._dtype}.")
        return DataError(f"Input row {is_finite.argmin() + 1} has a missing or infinite value.")
