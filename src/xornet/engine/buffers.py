"""A workspace's memory and calls: where each value lies, and the moves between layouts."""

import math
from typing import Any

import numpy as np

from xornet.graph.graph import Graph
from xornet.graph.layers import Array
from xornet.kernels.inference import layout
from xornet.kernels.inference.batches import Piece
from xornet.kernels.inference.epilogue import EpilogueStep, pointwise
from xornet.kernels.jit.calls import Call
from xornet.kernels.jit.memory import Matrix, allocate, copied, padded, round_up, tile_shape
from xornet.kernels.jit.threads import Task
from xornet.kernels.rows import Source, load_rows, store_rows
from xornet.plan.layouts import is_planar
from xornet.plan.operations import Encoding, Move, Plan, Value

_SLACK = 128
"""Elements after a buffer: a tile may read this far past a row's channels, and ignores what it finds."""


class Buffers:
    """The arrays that hold a plan's values for one piece of a batch, and the calls that fill them.

    An array has a row for each pixel of each sample.
    """

    def __init__(self, plan: Plan, graph: Graph, piece: Piece) -> None:
        self._plan, self._scaling = plan, graph.scaling
        self.piece, self.dtype = piece, np.dtype(graph.dtype)
        self.vector = tile_shape(self.dtype)
        self.strip = tile_shape(self.dtype, 1, 2 if self.vector.lanes < 8 else 1)
        """The pointwise kernel's tile, which packs into whole bytes."""
        self._square = tile_shape(self.dtype, self.vector.lanes)
        self.tasks: list[Task] = []
        self._arrays: dict[Value, Array] = {}
        self.in_planes: set[Value] = set()
        """Values that are so far only the caller's rows, one channel after another."""
        self._owned: dict[Value, Array] = {}
        self._spare: list[Array] = []

    def add(self, call: Call, cost: float) -> None:
        self.tasks.append(Task(call, int(cost) + 1))

    def rows(self, pixels: int, columns: int, dtype: np.dtype[Any]) -> Array:
        size = self.piece.capacity * pixels * columns
        return allocate([size + _SLACK], dtype)[:size].reshape(-1, columns)

    def new(self, value: Value, width: int) -> Array:
        """For floats or integers. It takes the last buffer freed that fits, which may still be cached."""
        dtype = np.dtype(np.uint8) if value.encoding is Encoding.INTEGER else self.dtype
        columns = round_up(width, self.strip.columns)
        size = self.piece.capacity * value.pixels * columns
        fits = [
            at
            for at, spare in enumerate(self._spare)
            if spare.size >= size and spare.dtype == dtype
        ]
        if fits:
            self._owned[value] = self._spare.pop(fits[-1])
        else:
            self._owned[value] = self.rows(value.pixels, columns, dtype).ravel()
        return self.hold(value, self._owned[value][:size].reshape(-1, columns))

    def new_signs(self, value: Value, width: int) -> Array:
        """The bytes past the last channel stay zero, and kernels may read a block of them."""
        columns = round_up(width, 64) // 8 + layout.BLOCK
        return self.hold(value, self.rows(value.pixels, columns, np.dtype(np.uint8)))

    def hold(self, value: Value, array: Array) -> Array:
        self._arrays[value] = array
        return array

    def release(self, value: Value) -> None:
        if value in self._owned:
            self._spare.append(self._owned.pop(value))

    def get(self, value: Value) -> Array:
        if value in self._arrays:
            return self._arrays[value]
        if value is self._plan.input:
            return self.hold(value, self._loaded_input())
        planes = Matrix(self.piece.inputs, math.prod(value.size))
        return self.hold(value, self._from_planes(planes, value, self.piece.fault))

    def _loaded_input(self) -> Array:
        columns, piece, table = self._plan.input.channels, self.piece, None
        if self._scaling:
            width = round_up(columns, self.vector.lanes)
            table = padded(self._scaling.table(columns), width, np.float64)
        target, source = (
            self.rows(1, columns, self.dtype),
            Source(piece.inputs, columns, None, table),
        )
        self.add(load_rows(self.vector, source, target, piece.count(), piece.fault), columns / 4)
        return target

    def has_bytes(self, value: Value) -> bool:
        """Whether this is the caller's own rows, and those are of bytes."""
        is_input = value is self._plan.input and not self._scaling
        return is_input and self.piece.inputs.dtype == np.uint8

    def load_bytes(self, target: Value) -> None:
        piece, columns = self.piece, target.channels
        rows = self.hold(target, self.rows(1, columns, piece.inputs.dtype))
        source, shape = Source(piece.inputs, columns), tile_shape(rows.dtype)
        self.add(load_rows(shape, source, rows, piece.count(), piece.fault), columns / 16)

    def move(self, move: Move) -> None:
        source, picks, target = move
        is_unscaled = self.piece.inputs.dtype == self.dtype and not self._scaling
        is_by_channel = target.channels == 1 if picks is None else is_planar(picks)
        if source is self._plan.input and is_unscaled and is_by_channel:
            # Its reader may be able to take the caller's planes as they are.
            self.in_planes.add(target)
        else:
            self.hold(target, self._moved(source, picks, target))

    def _moved(
        self, source: Value, picks: Array | None, target: Value, may_keep_gaps: bool = True
    ) -> Array:
        array, channels = self.get(source), target.channels
        if picks is None and channels == source.channels and may_keep_gaps:
            return array
        is_dense = array.strides[0] == source.channels * array.itemsize
        if picks is None and is_dense:
            return array[:, : source.channels].reshape(-1, channels)
        samples = array[:: source.pixels]
        if is_planar(picks) and is_dense and array.dtype == self.dtype:
            # Only the caller's own values can be at fault.
            return self._from_planes(samples, target, allocate([1], np.int64))
        if picks is None:
            picks = np.arange(math.prod(target.size)).reshape(target.pixels, -1)
        rows, columns = np.divmod(picks, source.channels)
        offsets = rows * (array.strides[0] // array.itemsize) + columns
        counts = self.piece.count(), target.pixels, channels
        if may_keep_gaps and channels >= self.strip.columns // 2 and (np.diff(offsets) == 1).all():
            starts = copied(offsets[:, 0], np.int64)
            result = self.rows(target.pixels, round_up(channels, self.strip.columns), array.dtype)
            call = layout.gather_rows(self.strip, samples, starts, result, *counts)
            self.add(call, picks.size / 4)
        else:
            result = self.rows(target.pixels, channels, array.dtype)
            self.add(
                layout.gather(samples, copied(offsets, np.int64), result, *counts), 2 * picks.size
            )
        return result

    def without_gaps(self, array: Array, value: Value) -> Array:
        """With each pixel's channels right after those of the one before."""
        if array.strides[0] == value.channels * array.itemsize:
            return array
        return self._moved(value, None, value, may_keep_gaps=False)

    def _from_planes(self, samples: Array | Matrix, value: Value, fault: Array) -> Array:
        channels, pixels = value.channels, value.pixels
        # With no gaps between pixels, a convolution reads a line of its window as one run.
        target = self.rows(pixels, channels, self.dtype)
        if channels <= layout.FEW_PLANES:
            move, shape = layout.from_few_planes, tile_shape(self.dtype, channels)
        else:
            move, shape = layout.from_planes, self._square
        call = move(shape, samples, target, self.piece.count(), pixels, channels, fault)
        self.add(call, pixels * round_up(channels, shape.rows) / 2)
        return target

    def pointwise(
        self, source: Array, steps: list[EpilogueStep], pixels: int, channels: int
    ) -> None:
        call = pointwise(self.strip, source, tuple(steps), self.piece.count(pixels), channels)
        self.add(call, len(steps) * pixels * (channels + 8) / 4)

    def store_output(self) -> None:
        output, piece = self._plan.output, self.piece
        source, pixels, channels = self.get(output), output.pixels, output.channels
        if self._plan.is_output_planar:
            call = layout.to_planes(
                self._square, source, piece.outputs, piece.count(), pixels, channels
            )
        else:
            call = store_rows(self.vector, source, piece.outputs, 0, piece.count(pixels), channels)
        self.add(call, pixels * channels / 2)


def packed_flips(flip: Array, width: int) -> Array:
    return copied(np.packbits(padded(flip, width, bool), bitorder="little"), np.uint8)
