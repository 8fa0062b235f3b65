"""The layers after a kernel's own, as stages that it applies before it stores anything."""

import numpy as np

from xornet.engine.buffers import Buffers
from xornet.engine.layouts import pixels
from xornet.engine.speculation import Variant
from xornet.graph import layers
from xornet.graph.layers import Array, unknown_layer
from xornet.graph.spatial import MaxPool
from xornet.graph.structure import Add, Mask, Multiply, Pairwise, Rearrangement
from xornet.kernels.inference import epilogue
from xornet.kernels.inference.epilogue import EpilogueStep
from xornet.kernels.jit.memory import copied, padded

_MOST_STAGES = 10
_COMBINATIONS = {Add: "add", Multiply: "multiply", Mask: "mask"}


class Fusion:
    def __init__(self, buffers: Buffers, variant: Variant) -> None:
        self._buffers = buffers
        self._graph, packed, self._watched = variant
        self.done = {0}
        self.wants_bits = [False] * len(self._graph.sizes)
        self.wants_reals = [False] * len(self._graph.nodes) + [True]
        for value in range(len(self._graph.nodes), 0, -1):
            layer, sources = self._graph.node(value)
            if value in packed:
                takes_bits = packed[value].is_xnor and packed[value].groups == 1
                sources = (packed[value].source,)
            elif isinstance(layer, Rearrangement) and not (
                self.wants_bits[value] or self.wants_reals[value]
            ):
                continue
            else:
                takes_bits = self.works_on_bits(value)
            for source in sources:
                (self.wants_bits if takes_bits else self.wants_reals)[source] = True

    def works_on_bits(self, value: int) -> bool:
        """A pool of signs, or the flips that folding leaves after one, read only by XNOR layers."""
        graph = self._graph
        layer, (source, *_) = graph.node(value)
        if self.wants_reals[value] or not graph.holds_signs(source):
            return False
        is_flip = isinstance(layer, layers.Threshold) and not layer.level.any()
        is_pool_reader = (
            isinstance(graph.layer(source), MaxPool) and len(graph.readers[source]) == 1
        )
        return isinstance(layer, MaxPool) or (is_flip and is_pool_reader)

    def after_mismatches(
        self, value: int, width: int, largest: Array, bias: Array | None
    ) -> list[EpilogueStep]:
        """For an XNOR layer's tiles. A threshold compares the counts themselves, as integers."""
        readers = self._graph.readers[value]
        reader = self._graph.layer(readers[0]) if len(readers) == 1 else None
        if isinstance(reader, layers.Threshold) and reader.zero_until is None and bias is None:
            # largest − 2·mismatches ≥ level, unless the mismatches reach this limit.
            limits = np.floor((largest - layers.ceiling(reader.level)) / 2).clip(-1, 2**30) + 1
            self.done.add(value)
            return self._signs(readers[0], padded(limits, width, np.int32, 2**31 - 1), ~reader.flip)
        return [
            epilogue.FromMismatches(padded(largest, width, np.int32)),
            *self.shift(bias, width),
            *self.after(value, width),
        ]

    def shift(self, shifts: Array | None, width: int) -> list[EpilogueStep]:
        return [] if shifts is None else [epilogue.Shift(self._by_region(shifts, width))]

    def _by_region(self, values: Array, width: int, fill: float = 0) -> Array:
        table = padded(values, width, self._buffers.dtype, fill)
        # With a stride of 0, one row serves every region.
        return table if table.ndim == 2 else np.broadcast_to(table, (2, width))

    def after(self, value: int, width: int, room: int = _MOST_STAGES) -> list[EpilogueStep]:
        """From a tile that holds `value`: store it if need be, and go on into one of its readers."""
        self.done.add(value)
        readers = self._graph.readers[value]
        fusable = [reader for reader in readers if room and self._can_fuse(reader, value)]
        result: list[EpilogueStep] = []
        if len(readers) != 1 or not fusable:
            result.append(epilogue.Store(self._buffers.new_reals(value, width)))
        return result + (self.into(fusable[0], value, width, room - 1) if fusable else [])

    def _can_fuse(self, reader: int, value: int) -> bool:
        layer, inputs = self._graph.node(reader)
        if isinstance(layer, Pairwise):
            other = inputs[inputs[0] == value]
            is_whole = self._graph.sizes[value] == self._graph.sizes[reader]
            if isinstance(layer, Mask) and inputs[0] != value:
                return False
            return is_whole and other != value and other in self._buffers.reals
        return isinstance(layer, layers.PerChannel)

    def into(
        self, value: int, source: int, width: int, room: int = _MOST_STAGES
    ) -> list[EpilogueStep]:
        """From a tile that holds `source`, through the layer that computes `value` from it."""
        layer, inputs = self._graph.node(value)

        def by_channel(values: Array, fill: float = 0) -> Array:
            return padded(values, width, self._buffers.dtype, fill)

        stage: EpilogueStep
        match layer:
            case layers.Threshold(level, flip, None):
                return self._signs(value, self._by_region(level, width, np.nan), flip)
            case layers.Threshold(level, flip, np.ndarray() as ends):
                signs = np.where(flip, -1, 1)
                stage = epilogue.SignOrZero(by_channel(level), by_channel(ends), by_channel(signs))
            case layers.Activation(name):
                stage = epilogue.Activate(name)
            case layers.Affine(scale, shift):
                stage = epilogue.ScaleShift(by_channel(scale), by_channel(shift))
            case layers.Divide(divisor):
                stage = epilogue.Divide(self._by_region(divisor, width, 1))
            case layers.PRelu(slope):
                stage = epilogue.PRelu(by_channel(slope))
            case layers.Clip(low, high):
                stage = epilogue.Clip(by_channel(low), by_channel(high))
            case Add() | Multiply() | Mask():
                other, size = inputs[inputs[0] == source], self._graph.sizes[value]
                other_size = self._graph.sizes[other]
                spread = None if other_size[1:] == size[1:] else pixels(size)
                stage = epilogue.Combine(
                    _COMBINATIONS[type(layer)], self._buffers.get(other), other_size[0] > 1, spread
                )
            case _:
                raise unknown_layer(layer)
        return [stage, *self.after(value, width, room)]

    def _signs(self, value: int, levels: Array, flip: Array) -> list[EpilogueStep]:
        """Store a comparison's outcome as bits for XNOR layers, and as ±1 for any other reader."""
        self.done.add(value)
        buffers, width = self._buffers, levels.shape[1]
        compare = epilogue.Compare(levels)
        if value in self._watched:
            ends = padded(self._watched[value], width, buffers.dtype)
            compare = epilogue.Compare(levels, ends, buffers.piece.zero_flag)
        result: list[EpilogueStep] = [compare]
        if self.wants_bits[value]:
            buffers.bits[value] = buffers.new_bits(pixels(self._graph.sizes[value]), width)
            result.append(epilogue.StoreBits(buffers.bits[value], packed_flips(flip, width)))
        if self.wants_reals[value]:
            result.append(epilogue.ToSigns(padded(np.where(flip, -1, 1), width, buffers.dtype)))
            result.append(epilogue.Store(buffers.new_reals(value, width)))
        return result


def packed_flips(flip: Array, width: int) -> Array:
    return copied(np.packbits(padded(flip, width, bool), bitorder="little"), np.uint8)
