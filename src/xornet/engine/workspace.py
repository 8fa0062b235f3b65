"""One thread's buffers, and the program that takes a few rows of a batch through them."""

import math
from collections.abc import Mapping

import numpy as np

from xornet.engine.packing import Packed
from xornet.engine.walks import dense_walk
from xornet.graph import layers
from xornet.graph.graph import Graph
from xornet.graph.layers import Array
from xornet.kernels import batches, stages
from xornet.kernels.jit.calls import Variable
from xornet.kernels.jit.memory import allocate, lanes_of, padded, round_up, tile_shape
from xornet.kernels.jit.threads import Program, Step
from xornet.kernels.methods import prepare_operand
from xornet.kernels.product import product
from xornet.kernels.rows import Source, load_rows, store_rows
from xornet.kernels.softmax import softmax
from xornet.kernels.stages import Stage


class Workspace:
    """Each layer with weights becomes one call, with the per-channel layers after it fused in."""

    def __init__(
        self,
        graph: Graph,
        packed: Mapping[int, Packed],
        source_type: np.dtype[np.generic],
        capacity: int,
    ) -> None:
        self._graph, self._packed, self._capacity = graph, packed, capacity
        self._dtype = np.dtype(graph.dtype)
        self._vector = tile_shape(self._dtype)
        self._reals: dict[int, Array] = {}
        self._bits: dict[int, Array] = {}
        self._steps: list[Step] = []
        self._done = {0}
        self.piece = allocate([batches.JOB_WORDS], np.int64)
        self._items = Variable(self.piece, batches.ITEMS)
        self._load(source_type)
        for value, (layer, (source,)) in enumerate(graph.nodes, 1):
            if value in self._done:
                continue
            if isinstance(layer, layers.Weighted):
                self._product(value, layer, source)
            elif isinstance(layer, layers.Softmax):
                self._softmax(value, source)
            else:
                self._pointwise(value, source)
        self._store()
        self.program = Program(self._steps)

    def _channels(self, value: int) -> int:
        return self._graph.sizes[value][0]

    def _new_reals(self, value: int, width: int) -> Array:
        # Room for the pointwise kernel's two vectors.
        columns = round_up(width, 2 * self._vector.lanes)
        self._reals[value] = allocate((self._capacity, columns), self._dtype)
        return self._reals[value]

    def _load(self, source_type: np.dtype[np.generic]) -> None:
        columns, scaling = math.prod(self._graph.input_size), self._graph.scaling
        target = self._new_reals(0, columns)
        table = scaling and padded(
            np.stack([scaling.offset, scaling.factor]), target.shape[1], np.float64
        )
        source = Source(Variable(self.piece, batches.INPUTS, source_type), columns, None, table)
        fault = self.piece[batches.FAULT :]
        call = load_rows(self._vector, source, target, self._items, fault)
        self._steps.append(Step(call, columns // 4))

    def _store(self) -> None:
        last = len(self._graph.nodes)
        target, columns = Variable(self.piece, batches.OUTPUTS, self._dtype), self._channels(last)
        call = store_rows(self._vector, self._reals[last], target, 0, self._items, columns)
        self._steps.append(Step(call, columns // 4))

    def _softmax(self, value: int, source: int) -> None:
        columns = self._channels(value)
        call = softmax(
            self._vector, self._reals[source], self._new_reals(value, columns), self._items, columns
        )
        self._steps.append(Step(call, 40 + 2 * columns))

    def _pointwise(self, value: int, source: int) -> None:
        shape = tile_shape(self._dtype, 1, 2 if lanes_of(self._dtype) < 8 else 1)
        columns = self._channels(value)
        chain = [value, *self._fusable_after(value)]
        fused = self._stages(chain, value, round_up(columns, shape.columns))
        call = stages.pointwise(shape, self._reals[source], tuple(fused), self._items, columns)
        self._steps.append(Step(call, len(fused) * columns // 4))

    def _product(self, value: int, layer: layers.Weighted, source: int) -> None:
        method, panels = self._packed[value].method, self._packed[value].panels
        channels, tall = self._channels(source), method.tiles.tall
        is_xnor = self._graph.precision(value) == "xnor"
        operand = (self._bits if is_xnor else self._reals)[source]
        steps, width = method.steps(channels), len(panels) * tall.columns
        if method.operand_type is not None:
            inputs = operand
            operand = allocate((self._capacity, steps * method.operand_a_step), method.operand_type)
            call = prepare_operand(method, inputs, operand, self._items, channels)
            self._steps.append(Step(call, 4 * steps))
        terms = np.full((1, self._channels(value)), channels) if is_xnor else None
        fused = self._stages(self._fusable_after(value), value, width, terms, layer.bias)
        walk = dense_walk(method, operand, channels)
        call = product(method, walk, panels, tuple(fused), self._items, len(panels))
        self._steps.append(Step(call, int(method.cost * steps * width) // tall.lanes + 1))

    def _fusable_after(self, value: int) -> list[int]:
        graph, chain = self._graph, []
        while len(graph.readers[value]) == 1 and not graph.holds_signs(value):
            (value,) = graph.readers[value]
            if not isinstance(graph.layer(value), layers.PerChannel):
                break
            chain.append(value)
        return chain

    def _stages(
        self,
        chain: list[int],
        start: int,
        width: int,
        largest: Array | None = None,
        bias: Array | None = None,
    ) -> list[Stage]:
        """From a tile of sums, or of mismatches if `largest` is given, to the chain's stored end."""
        self._done.update(chain)
        last = chain[-1] if chain else start
        result: list[Stage] = []
        first = self._graph.layer(chain[0]) if chain else None
        if largest is not None and bias is None and isinstance(first, layers.Threshold):
            # largest − 2·mismatches ≥ level, unless the mismatches reach this limit.
            limits = np.floor((largest - first.level.astype(float)) / 2).clip(-1, 2**30) + 1
            return self._signs(last, padded(limits, width, np.int32, 2**31 - 1), ~first.flip)
        if largest is not None:
            result.append(stages.FromMismatches(padded(largest, width, np.int32)))
        if bias is not None:
            result.append(stages.Shift(padded(bias[None], width, self._dtype)))
        for value in chain:
            match self._graph.layer(value):
                case layers.Affine(scale, shift):
                    result.append(
                        stages.ScaleShift(*padded(np.stack([scale, shift]), width, self._dtype))
                    )
                case layers.Activation(name):
                    result.append(stages.Activate(name))
                case layers.Threshold(level, flip):
                    levels = padded(level[None], width, self._dtype, np.nan)
                    return result + self._signs(last, levels, flip)
        return [*result, stages.Store(self._new_reals(last, width))]

    def _signs(self, value: int, levels: Array, flip: Array) -> list[Stage]:
        """Store a comparison's outcome as bits for XNOR layers, and as ±1 for any other reader."""
        width = levels.shape[1]
        result: list[Stage] = [stages.Compare(levels)]
        takes_bits = [
            self._graph.precision(reader) == "xnor" for reader in self._graph.readers[value]
        ]
        if any(takes_bits):
            # The bytes past the last channel stay zero, and a method may read a word of them.
            self._bits[value] = allocate((self._capacity, round_up(width, 64) // 8 + 8), np.uint8)
            flips = np.packbits(padded(flip, width, bool), bitorder="little")
            result.append(stages.StoreBits(self._bits[value], flips))
        if not takes_bits or not all(takes_bits):
            result.append(stages.ToSigns(padded(np.where(flip, -1, 1), width, self._dtype)))
            result.append(stages.Store(self._new_reals(value, width)))
        return result
