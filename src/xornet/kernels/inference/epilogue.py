"""Per-channel operations at inference, applied to a row of a tile while it is in registers."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from xornet.kernels.functions import activate
from xornet.kernels.jit import simd
from xornet.kernels.jit.calls import kernel
from xornet.kernels.jit.machine import flag_if_any
from xornet.kernels.jit.memory import Matrix, Shape
from xornet.kernels.jit.reach import Reach, by_rows, peeks, reads, writes
from xornet.kernels.jit.staging import Count, Memory, Static, traced
from xornet.kernels.jit.threads import share
from xornet.kernels.jit.values import Pointer, Tile

_FEW_STEPS = 31
"""Up to here, comparing with every level is faster than a search that gathers them."""


class Place(NamedTuple):
    row: Any
    column: Any
    region: Any

    def channels(self, like: Tile, values: Pointer) -> Tile:
        return simd.load([values + self.column], like.vectors, like.lanes)


class Extent(NamedTuple):
    """How many rows, columns and regions a kernel's places run through."""

    rows: int
    columns: int
    regions: int

    def by_channel(self, *vectors: Memory) -> Reach:
        return [reads(vector, self.columns) for vector in vectors]

    def by_region(self, table: Memory) -> Reach:
        return [reads(table, self.regions, self.columns)]

    def of(self, epilogue: tuple["EpilogueStep", ...]) -> Reach:
        return [access for step in epilogue for access in step.reach(self)]


class EpilogueStep(Protocol):
    def reach(self, extent: Extent) -> Reach: ...

    def apply(self, tile: Tile, place: Place) -> Any: ...


class FromIntegers(NamedTuple):
    """Floats from each region's constants and what an integer microkernel adds up.

    An XNOR layer's counts are of the bits that differ, each of which takes 2 off the largest sum.
    """

    constants: Memory
    counts_mismatches: bool = False

    def reach(self, extent: Extent) -> Reach:
        return extent.by_region(self.constants)

    def apply(self, tile: Tile, place: Place) -> Any:
        constants = place.channels(tile, self.constants.row(place.region))
        sums = constants - tile - tile if self.counts_mismatches else constants + tile
        return sums.astype(np.float32)


class Shift(NamedTuple):
    shifts: Memory

    def reach(self, extent: Extent) -> Reach:
        return extent.by_region(self.shifts)

    def apply(self, tile: Tile, place: Place) -> Any:
        return tile + place.channels(tile, self.shifts.row(place.region))


class Divide(NamedTuple):
    divisors: Memory

    def reach(self, extent: Extent) -> Reach:
        return extent.by_region(self.divisors)

    def apply(self, tile: Tile, place: Place) -> Any:
        return tile / place.channels(tile, self.divisors.row(place.region))


class ScaleShift(NamedTuple):
    scales: Memory
    shifts: Memory

    def reach(self, extent: Extent) -> Reach:
        return extent.by_channel(*self)

    def apply(self, tile: Tile, place: Place) -> Any:
        return simd.fma(tile, place.channels(tile, self.scales), place.channels(tile, self.shifts))


class Activate(NamedTuple):
    name: str

    def reach(self, extent: Extent) -> Reach:
        return []

    def apply(self, tile: Tile, place: Place) -> Any:
        return activate(self.name, tile)


class PRelu(NamedTuple):
    slopes: Memory

    def reach(self, extent: Extent) -> Reach:
        return extent.by_channel(*self)

    def apply(self, tile: Tile, place: Place) -> Any:
        return simd.where(tile < 0, tile * place.channels(tile, self.slopes), tile)


class Clip(NamedTuple):
    lows: Memory
    highs: Memory

    def reach(self, extent: Extent) -> Reach:
        return extent.by_channel(*self)

    def apply(self, tile: Tile, place: Place) -> Any:
        return simd.clip(tile, place.channels(tile, self.lows), place.channels(tile, self.highs))


class Quantise(NamedTuple):
    scales: Memory
    shifts: Memory
    lows: Memory
    highs: Memory

    def reach(self, extent: Extent) -> Reach:
        return extent.by_channel(*self)

    def apply(self, tile: Tile, place: Place) -> Any:
        # A fused multiply-add would round once, and so differ from the exports now and then.
        scales, shifts, lows, highs = (place.channels(tile, values) for values in self)
        x = tile * scales + shifts
        return simd.round_small(simd.minimum(simd.where(x > lows, x, lows), highs))


@dataclass(frozen=True)
class StepCount(Static):
    count: int


class Staircase(NamedTuple):
    """`starts`, plus `signs` for each of a channel's levels that is reached.

    `levels` has a row for each step, and then rows of NaN up to one less than a power of two.
    """

    steps: StepCount
    levels: Memory
    starts: Memory
    signs: Memory

    def reach(self, extent: Extent) -> Reach:
        levels = reads(self.levels, self.steps.count, extent.columns)
        return [levels, *extent.by_channel(self.starts, self.signs)]

    def apply(self, tile: Tile, place: Place) -> Any:
        shape = Shape(np.dtype(np.int32), 1, tile.vectors, tile.lanes)
        reached = shape.full(0)
        if self.steps.count <= _FEW_STEPS:
            for step in range(self.steps.count):
                level = place.channels(tile, self.levels.row(step))
                reached = simd.where(tile >= level, reached + 1, reached)
        else:
            columns = shape.column_numbers(place.column)
            for bit in reversed(range(self.steps.count.bit_length())):
                places = (reached + (2**bit - 1)) * self.levels.stride + columns
                level = simd.gather(self.levels.data, places)
                reached = simd.where(tile >= level, reached + 2**bit, reached)
        signs, starts = (place.channels(tile, each) for each in (self.signs, self.starts))
        return simd.fma(reached.astype(tile.dtype), signs, starts)


class Combine(NamedTuple):
    """With another value, which may have one channel, or one row for all of an item's."""

    operation: str
    """"add", "multiply" or "mask"."""
    other: Memory
    has_channels: bool
    rows_per_sample: Count = None

    def reach(self, extent: Extent) -> Reach:
        rows = (
            extent.rows if self.rows_per_sample is None else -(-extent.rows // self.rows_per_sample)
        )
        return [peeks(self.other, rows, extent.columns if self.has_channels else 1)]

    def apply(self, tile: Tile, place: Place) -> Any:
        row = self.other.row(
            place.row if self.rows_per_sample is None else place.row / self.rows_per_sample
        )
        other = place.channels(tile, row) if self.has_channels else row[0]
        if self.operation == "mask":
            return simd.where(other > 0, tile, 0)
        return tile * other if self.operation == "multiply" else tile + other


class FlipBits(NamedTuple):
    """For tiles of packed words."""

    flips: Memory

    def reach(self, extent: Extent) -> Reach:
        return extent.by_channel(*self)

    def apply(self, tile: Tile, place: Place) -> Any:
        return tile ^ place.channels(tile, self.flips)


class Compare(NamedTuple):
    """To booleans, which only `StoreBits` takes.

    Given `ends`, it sets `zero_flag[0]` where `SignOrZero` would give 0.
    """

    levels: Memory
    ends: Memory = None
    zero_flag: Memory = None

    def reach(self, extent: Extent) -> Reach:
        reach = extent.by_region(self.levels)
        if self.ends is not None:
            reach += *extent.by_channel(self.ends), writes(self.zero_flag, 1)
        return reach

    def apply(self, tile: Tile, place: Place) -> Any:
        reaches = tile >= place.channels(tile, self.levels.row(place.region))
        if self.ends is not None:
            flag_if_any(self.zero_flag, reaches & (tile < place.channels(tile, self.ends)))
        return reaches


class SignOrZero(NamedTuple):
    """A threshold that gives 0 from `levels` up to `ends`, and `signs` from there on."""

    levels: Memory
    ends: Memory
    signs: Memory

    def reach(self, extent: Extent) -> Reach:
        return extent.by_channel(*self)

    def apply(self, tile: Tile, place: Place) -> Any:
        levels, ends, signs = (place.channels(tile, values) for values in self)
        return simd.where(tile >= ends, signs, simd.where(tile >= levels, 0, -signs))


class StoreBits(NamedTuple):
    target: Memory
    flips: Memory

    def reach(self, extent: Extent) -> Reach:
        width = -(-extent.columns // 8)
        return [writes(self.target, extent.rows, width), reads(self.flips, width)]

    def apply(self, tile: Tile, place: Place) -> Any:
        byte = place.column >> 3
        simd.store_bits([self.target.row(place.row) + byte], tile, self.flips + byte)
        return tile


class Store(NamedTuple):
    target: Memory

    def reach(self, extent: Extent) -> Reach:
        return [writes(self.target, extent.rows, extent.columns)]

    def apply(self, tile: Tile, place: Place) -> Any:
        self.target.store(tile, place.row, place.column)
        return tile


class StoreBytes(NamedTuple):
    """Whole float32 numbers, as their distances from `low`. A pool's bytes are such distances already."""

    target: Memory
    low: float

    def reach(self, extent: Extent) -> Reach:
        return [writes(self.target, extent.rows, extent.columns)]

    def apply(self, tile: Tile, place: Place) -> Any:
        codes = tile
        if tile.dtype.kind == "f":
            codes = simd.low_bytes((tile + (simd.rounder(tile) - self.low)).view(np.int32))
        self.target.store(codes, place.row, place.column)
        return tile


@traced
def finish(
    epilogue: tuple[EpilogueStep, ...], tile: Tile, rows: Any, column: Any, region: Any
) -> None:
    for row, values in zip(rows, tile.each_row(), strict=True):
        for step in epilogue:
            values = step.apply(values, Place(row, column, region))


@kernel(
    reach=lambda shape, source, epilogue, rows, columns: [
        peeks(source, *by_rows(shape, rows, columns)),
        *Extent(*by_rows(shape, rows, columns), 1).of(epilogue),
    ]
)
def pointwise(
    part: int,
    parts: int,
    shape: Shape,
    source: Matrix,
    epilogue: tuple[EpilogueStep, ...],
    rows: int,
    columns: int,
) -> None:
    start, stop = share(part, parts, rows, 1)
    for row in range(start, stop):
        for column in range(0, columns, shape.columns):
            finish(epilogue, source.load(shape, row, column), (row,), column, 0)
