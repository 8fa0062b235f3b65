"""A workspace's memory and steps: where each value lies, and the moves between layouts."""

import math
from typing import Any

import numpy as np

from xornet.engine.layouts import by_pixel, is_planar, origin_of, pixels
from xornet.graph.graph import Graph
from xornet.graph.layers import Array, Size
from xornet.graph.structure import Rearrangement
from xornet.kernels.inference import epilogue, layout
from xornet.kernels.inference.batches import Piece
from xornet.kernels.jit.calls import Call
from xornet.kernels.jit.memory import Matrix, allocate, copied, padded, round_up, tile_shape
from xornet.kernels.jit.threads import Step
from xornet.kernels.rows import Source, load_rows, store_rows

_SLACK = 128
"""Elements after a buffer: a tile may read this far past a row's channels, and ignores what it finds."""


class Buffers:
    def __init__(self, graph: Graph, piece: Piece) -> None:
        self.graph, self.capacity = graph, piece.capacity
        self.dtype = np.dtype(graph.dtype)
        self.vector = tile_shape(self.dtype)
        self.square = tile_shape(self.dtype, self.vector.lanes)
        self.strip = tile_shape(self.dtype, 1, 2 if self.vector.lanes < 8 else 1)
        """The pointwise kernel's tile, which packs into whole bytes."""
        self.piece = piece
        self.steps: list[Step] = []
        self.reals: dict[int, Array] = {}
        self.bits: dict[int, Array] = {}
        self._flat_input: Array | None = None
        self._owned: dict[int, Array] = {}
        self._spare: list[Array] = []

    @property
    def takes_input_as_is(self) -> bool:
        return self.piece.inputs.dtype == self.dtype and not self.graph.scaling

    def add(self, call: Call, cost: float) -> None:
        self.steps.append(Step(call, int(cost) + 1))

    def rows(self, per_sample: int, columns: int, dtype: np.dtype[Any]) -> Array:
        size = self.capacity * per_sample * columns
        return allocate([size + _SLACK], dtype)[:size].reshape(-1, columns)

    def new_reals(self, value: int, width: int) -> Array:
        """Takes the most recently used buffer that fits, as it is likeliest to be in the cache."""
        per_sample = pixels(self.graph.sizes[value])
        columns = round_up(width, self.strip.columns)
        size = self.capacity * per_sample * columns
        fits = [at for at, spare in enumerate(self._spare) if spare.size >= size]
        self._owned[value] = (
            self._spare.pop(fits[-1])
            if fits
            else self.rows(per_sample, columns, self.dtype).ravel()
        )
        self.reals[value] = self._owned[value][:size].reshape(-1, columns)
        return self.reals[value]

    def release(self, value: int) -> None:
        if value in self._owned:
            self._spare.append(self._owned.pop(value))

    def new_bits(self, per_sample: int, width: int) -> Array:
        """The bytes past the last channel stay zero, and kernels may read a block of them."""
        return self.rows(per_sample, round_up(width, 64) // 8 + layout.BLOCK, np.dtype(np.uint8))

    def stored(self, value: int) -> Array:
        """A computed value, or the graph's input as one flat row an item."""
        if value:
            return self.reals[value]
        if self._flat_input is None:
            columns = math.prod(self.graph.input_size)
            scaling = self.graph.scaling
            table = scaling and padded(
                scaling.table(columns), round_up(columns, self.vector.lanes), np.float64
            )
            self._flat_input = self.rows(1, columns, self.dtype)
            source = Source(self.piece.inputs, columns, None, table)
            self.add(
                load_rows(
                    self.vector, source, self._flat_input, self.piece.count(), self.piece.fault
                ),
                columns / 4,
            )
        return self._flat_input

    def get(self, value: int) -> Array:
        """A value as reals, a row for each pixel. Rearrangements are carried out only now."""
        if value not in self.reals:
            assert value == 0 or isinstance(self.graph.layer(value), Rearrangement)
            self.reals[value] = self._rearranged(value)
        return self.reals[value]

    def _rearranged(self, value: int) -> Array:
        origin, stored_size, picks = origin_of(self.graph, value)
        size = self.graph.sizes[value]
        channels, per_sample = size[0], pixels(size)
        if is_planar(picks) and origin == 0 and self.takes_input_as_is:
            return self._from_planes(
                Matrix(self.piece.inputs, math.prod(size)), size, self.piece.fault
            )
        source = self.stored(origin)
        if picks is None and channels == stored_size[0]:
            return source
        is_dense = source.strides[0] == stored_size[0] * source.itemsize
        if picks is None and is_dense:
            return source[:, : stored_size[0]].reshape(-1, channels)
        items = source[:: pixels(stored_size)]
        if is_planar(picks) and is_dense:
            # Only the caller's own values can be at fault.
            return self._from_planes(items, size, allocate([1], np.int64))
        target = self.rows(per_sample, channels, self.dtype)
        counts = (self.piece.count(), per_sample, channels)
        picks = np.arange(math.prod(size)).reshape(per_sample, -1) if picks is None else picks
        offsets = (
            picks // stored_size[0] * (source.strides[0] // source.itemsize)
            + picks % stored_size[0]
        )
        self.add(
            layout.gather(items, copied(offsets, np.int64), target, *counts),
            2 * picks.size,
        )
        return target

    def _from_planes(self, items: Array | Matrix, size: Size, fault: Array) -> Array:
        channels, per_sample = size[0], pixels(size)
        # With no gaps between pixels, a convolution reads a line of its window as one run.
        target = self.rows(per_sample, channels, self.dtype)
        if channels <= layout.FEW_PLANES:
            move = layout.from_few_planes
            shape = tile_shape(self.dtype, channels)
        else:
            move, shape = layout.from_planes, self.square
        call = move(shape, items, target, self.piece.count(), per_sample, channels, fault)
        self.add(call, per_sample * round_up(channels, shape.rows) / 2)
        return target

    def pack_signs(self, signs: Array, per_sample: int, channels: int) -> Array:
        width = round_up(channels, self.strip.columns)
        bits = self.new_bits(per_sample, channels)
        levels = padded(np.zeros((1, channels)), width, self.dtype, np.nan)
        self.pointwise(
            signs,
            [epilogue.Compare(levels), epilogue.StoreBits(bits, allocate([width // 8], np.uint8))],
            per_sample,
            channels,
        )
        return bits

    def get_bits(self, value: int) -> Array:
        if value not in self.bits:
            size = self.graph.sizes[value]
            self.bits[value] = self.pack_signs(self.get(value), pixels(size), size[0])
        return self.bits[value]

    def pointwise(
        self, source: Array, fused: list[epilogue.EpilogueStep], per_sample: int, channels: int
    ) -> None:
        call = epilogue.pointwise(
            self.strip, source, tuple(fused), self.piece.count(per_sample), channels
        )
        self.add(call, len(fused) * per_sample * (channels + 8) / 4)

    def store_output(self) -> None:
        last = len(self.graph.nodes)
        size = self.graph.sizes[last]
        target = self.piece.outputs
        origin, stored_size, picks = origin_of(self.graph, last)
        wanted = by_pixel(np.arange(math.prod(size)).reshape(size))
        if picks is not None and np.array_equal(picks, wanted):
            # The output's order is the origin's, pixel by pixel: as for a channels-last graph.
            source, size, is_in_order = self.stored(origin), stored_size, True
        else:
            source = self.get(last)
            is_in_order = pixels(size) == 1 or size[0] == 1
        if is_in_order:
            call = store_rows(
                self.vector, source, target, 0, self.piece.count(pixels(size)), size[0]
            )
        else:
            call = layout.to_planes(
                self.square, source, target, self.piece.count(), pixels(size), size[0]
            )
        self.add(call, math.prod(size) / 2)
