"""Running a folded graph on batches, from any number of threads at once."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from xornet.data.arrays import READABLE_TYPES
from xornet.engine.speculation import PackedPlan, graph_for_bytes, packed_plans
from xornet.engine.workspace import Workspace
from xornet.errors import DataError
from xornet.graph.graph import Graph
from xornet.graph.layers import Array
from xornet.kernels.inference.batches import MISFIT, Piece, Runner
from xornet.kernels.jit.memory import allocate
from xornet.kernels.jit.threads import thread_count

_TEAM_COST = 200_000
"""Vector instructions in a batch, below which waking other threads costs more than it saves."""
_BYTES_AN_INSTRUCTION = 32
_SLICE_COST = 500_000_000
"""Vector instructions between returns to Python, which is when Ctrl-C is noticed."""
_PIECE_VALUES = 2**18
_PIECE_ROWS = 96
_OPERAND_BYTES, _LEAST_ROWS = 2**18, 24
"""Tables of sums are far larger than their inputs, and a piece's must stay in the cache."""


class Engine:
    """A graph's packed weights, and a stock of runners from which each caller borrows one."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._packed_plans: dict[Graph, list[PackedPlan]] = {}
        self._dtype = np.dtype(graph.dtype)
        self._output_size = graph.sizes[-1]
        # Stores into image planes are much faster if they do not straddle cache lines.
        self._aligns_outputs = len(self._output_size) > 1
        self._team_cost = _TEAM_COST
        widest = max(math.prod(size) for size in graph.sizes)
        self._capacity = min(max(_PIECE_VALUES // widest, 1), _PIECE_ROWS)
        self._lone: dict[Any, list[Runner]] = {dtype: [] for dtype in READABLE_TYPES}
        self._teams: dict[Any, list[Runner]] = {}

    def run(self, x: Array, threads: int | None) -> Array:
        """`x` has one of `READABLE_TYPES`, and its rows have the input's size."""
        rows = len(x)
        # Adding tuples takes half as long as unpacking one, which a small model's run would notice.
        outputs = allocate((rows,) + self._output_size, self._dtype, False, self._aligns_outputs)  # noqa: RUF005
        # Popping and appending are atomic, so threads that share a model need no lock.
        idle = self._lone[x.dtype]
        try:
            runner = idle.pop()
        except IndexError:
            runner = self._new_runner(x.dtype, 1)
        # A job that one thread does in one slice takes the shortest way.
        if rows * runner.row_cost < (_SLICE_COST if threads == 1 else self._team_cost):
            fault = runner.function(runner.frame, x, outputs)
            idle.append(runner)
        else:
            idle.append(runner)
            fault = self._run_large(x, outputs, thread_count(threads or self._usable_cpus))
        if fault:
            if not x.flags.c_contiguous:
                return self.run(np.ascontiguousarray(x), threads)
            raise self._describe_fault(x, fault)
        return outputs

    @cached_property
    def _usable_cpus(self) -> int:
        return thread_count(None)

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
        faults = (runner.run(x[at : at + rows], outputs[at : at + rows]) for at in starts)
        fault = next(filter(None, faults), 0)
        idle.append(runner)
        return fault

    @cached_property
    def _for_bytes(self) -> Graph:
        return graph_for_bytes(self._graph)

    def _packed(self, graph: Graph) -> list[PackedPlan]:
        if graph not in self._packed_plans:
            plans = self._packed_plans[graph] = packed_plans(graph)
            size = sum(panels.nbytes for each in plans[0].packed.values() for panels in each.panels)
            # Large weights take longer to read than one row takes to multiply by them.
            self._team_cost = _TEAM_COST - size // _BYTES_AN_INSTRUCTION
        return self._packed_plans[graph]

    def _new_runner(self, dtype: np.dtype[Any], threads: int) -> Runner:
        graph = self._for_bytes if dtype == np.uint8 else self._graph
        widths = math.prod(self._graph.input_size), math.prod(self._output_size)
        operand_bytes = max(
            (each.operand_bytes for each in self._packed(graph)[0].packed.values()), default=0
        )
        capacity = min(self._capacity, max(_OPERAND_BYTES // (operand_bytes + 1), _LEAST_ROWS))
        pieces = [Piece(capacity, (dtype, self._dtype), widths) for _ in range(threads)]
        programs = [
            [Workspace(packed_plan, graph, piece).program for packed_plan in self._packed(graph)]
            for piece in pieces
        ]
        return Runner(pieces, programs)

    def _describe_fault(self, x: Array, fault: int) -> DataError:
        if fault == MISFIT:
            return DataError(
                f"The input has shape {x.shape}, but needs rows of shape {self._graph.input_size}."
            )
        is_finite = np.isfinite(x).reshape(len(x), -1).all(axis=1)
        if is_finite.all():
            return DataError(f"The input has values too large for {self._dtype}.")
        return DataError(f"Input row {is_finite.argmin() + 1} has a missing or infinite value.")
