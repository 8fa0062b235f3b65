"""Between layouts. Users' images are planes of channels; buffers hold a row for each pixel."""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from xornet.kernels.jit import simd
from xornet.kernels.jit.calls import kernel
from xornet.kernels.jit.memory import Matrix, Shape, round_up, value_range
from xornet.kernels.jit.reach import Reach, by_rows, peeks, reads, requires, row_stride, writes
from xornet.kernels.jit.simd import first_lane, fma, row_sum, store_first, transpose, where
from xornet.kernels.jit.staging import Count, Memory, routine, traced
from xornet.kernels.jit.threads import share
from xornet.kernels.jit.values import Pointer, Tile

FEW_PLANES = 4
BLOCK = 8
"""Bytes that `widen_bits` moves at once, even if fewer are left."""


@kernel(
    reach=lambda source, offsets, target, items, pixels, channels: [
        *requires(value_range(offsets)[0] >= 0, "no offset below 0"),
        peeks(source, items, value_range(offsets)[1] + 1),
        reads(offsets, pixels, channels),
        writes(target, items * pixels, channels),
    ]
)
def gather(
    part: int,
    parts: int,
    source: Matrix,
    offsets: Matrix,
    target: Matrix,
    items: int,
    pixels: int,
    channels: int,
) -> None:
    """Any rearrangement: each of `source`'s rows is one item, and `offsets` is (pixels, channels)."""
    start, stop = share(part, parts, pixels, 1)
    for item in range(items):
        values = source.row(item)
        for pixel in range(start, stop):
            row, picks = target.row(item * pixels + pixel), offsets.row(pixel)
            for channel in range(channels):
                row[channel] = values[picks[channel]]


@kernel(
    reach=lambda shape, source, starts, target, items, pixels, channels: [
        *requires(value_range(starts)[0] >= 0, "no start below 0"),
        peeks(source, items, value_range(starts)[1] + round_up(channels, shape.columns)),
        reads(starts, pixels),
        writes(target, *by_rows(shape, items * pixels, channels)),
    ]
)
def gather_rows(
    part: int,
    parts: int,
    shape: Shape,
    source: Matrix,
    starts: Pointer,
    target: Matrix,
    items: int,
    pixels: int,
    channels: int,
) -> None:
    """As `gather`, where each pixel's channels lie side by side in the source too."""
    start, stop = share(part, parts, pixels, 1)
    for item in range(items):
        for pixel in range(start, stop):
            values = source.row(item) + starts[pixel]
            for channel in range(0, channels, shape.columns):
                target.store(shape.load(values + channel), item * pixels + pixel, channel)


@traced
def _load_square(square: Shape, corner: Pointer, stride: Any, rows: Any, columns: Any) -> Tile:
    """If the square overhangs the matrix, its extra rows repeat the last row, and its extra columns are 0."""
    starts = (corner + simd.minimum(rows - 1, row) * stride for row in range(square.rows))
    return simd.stack([square.load_first(start, columns) for start in starts])


@traced
def _poison(tile: Tile) -> Tile:
    """A row of zeros, unless a value of the tile is not finite."""
    first, *others = tile.each_row()
    return reduce(lambda zeros, row: fma(row, 0.0, zeros), others, first * 0.0)


@traced
def _store_square(corner: Pointer, stride: Any, tile: Tile, rows: Any, columns: Any) -> None:
    """Store the first `rows` rows of a tile, without a branch.

    Each extra row is stored at the last row's address. That is harmless, because rows are stored from
    the bottom up, so the last row overwrites them. Masking them off instead would be slow: a masked
    store to an unmapped page costs hundreds of cycles.
    """
    for row, vector in reversed(list(enumerate(tile.each_row()))):
        store_first(corner + stride * simd.minimum(rows - 1, row), vector, columns)


@routine
def _transpose(
    square: Shape, source: Matrix, target: Matrix, corner: tuple[int, int], ends: tuple[int, int]
) -> Tile:
    """Move one square, and return it."""
    (row, column), rows, columns = corner, ends[0] - corner[0], ends[1] - corner[1]
    if rows >= square.rows and columns >= square.rows:
        tile = source.load(square, row, column)
        target.store(transpose(tile), column, row)
    else:
        tile = _load_square(square, source.row(row) + column, source.stride, rows, columns)
        _store_square(target.row(column) + row, target.stride, transpose(tile), columns, rows)
    return tile


@traced
def _interleave(shape: Shape, planes: Pointer, pixels: Any, target: Pointer, count: Any) -> Tile:
    """Move up to a vector's worth of pixels of all of `shape.rows` planes, and return them."""
    tile = simd.stack([shape.load_first(planes + pixels * row, count) for row in range(shape.rows)])
    values = shape.rows * shape.lanes
    order = [at % shape.rows * shape.lanes + at // shape.rows for at in range(values)]
    joined = simd.with_lanes(simd.beside(tile.each_row()), values)
    vectors = simd.with_lanes(simd.permute(joined, order), shape.lanes)
    for index, vector in enumerate(vectors.each_vector()):
        store_first(target + index * shape.lanes, vector, count * shape.rows - index * shape.lanes)
    return tile


@traced
def _matrix(data: Pointer, stride: Any) -> Matrix:
    return Matrix(data, stride)


@traced
def _zeros(shape: Shape) -> Tile:
    return shape.full(0).each_row()[0]


@kernel(
    reach=lambda square, source, target, items, pixels, channels, fault: [
        *requires(square.rows == square.columns, "a square tile"),
        peeks(source, items, pixels * channels),
        writes(target, items * pixels, channels),
        writes(fault, 1),
    ]
)
def from_planes(
    part: int,
    parts: int,
    square: Shape,
    source: Matrix,
    target: Matrix,
    items: int,
    pixels: int,
    channels: int,
    fault: Pointer,
) -> None:
    """Each of `source`'s rows is one item's planes. Sets `fault[0]` if a value is not finite."""
    start, stop = share(part, parts, pixels, square.rows)
    zeros = _zeros(square)
    for item in range(items):
        planes = _matrix(source.row(item), pixels)
        rows = _matrix(target.row(item * pixels), target.stride)
        for pixel in range(start, stop, square.rows):
            for channel in range(0, channels, square.rows):
                tile = _transpose(square, planes, rows, (channel, pixel), (channels, pixels))
                zeros += _poison(tile)
    if first_lane(row_sum(zeros)) != 0:
        fault[0] = 1


@kernel(
    reach=lambda shape, source, target, items, pixels, channels, fault: [
        *requires(shape.rows == channels == row_stride(target), "a target with no gaps"),
        peeks(source, items, pixels * channels),
        writes(target, items * pixels, channels),
        writes(fault, 1),
    ]
)
def from_few_planes(
    part: int,
    parts: int,
    shape: Shape,
    source: Matrix,
    target: Matrix,
    items: int,
    pixels: int,
    channels: int,
    fault: Pointer,
) -> None:
    """As `from_planes`, for a `shape` with a row for each channel and a `target` with no gaps."""
    start, stop = share(part, parts, pixels, shape.lanes)
    zeros = _zeros(shape)
    for item in range(items):
        for pixel in range(start, stop, shape.lanes):
            planes = source.row(item) + pixel
            rows = target.row(item * pixels + pixel)
            zeros += _poison(_interleave(shape, planes, pixels, rows, stop - pixel))
    if first_lane(row_sum(zeros)) != 0:
        fault[0] = 1


@kernel(
    reach=lambda square, source, target, items, pixels, channels: [
        *requires(square.rows == square.columns, "a square tile"),
        reads(source, items * pixels, channels),
        writes(target, items, pixels * channels),
    ]
)
def to_planes(
    part: int,
    parts: int,
    square: Shape,
    source: Matrix,
    target: Pointer,
    items: int,
    pixels: int,
    channels: int,
) -> None:
    start, stop = share(part, parts, channels, square.rows)
    for item in range(items):
        rows = _matrix(source.row(item * pixels), source.stride)
        planes = _matrix(target + item * pixels * channels, pixels)
        for channel in range(start, stop, square.rows):
            for pixel in range(0, pixels, square.rows):
                _transpose(square, rows, planes, (pixel, channel), (pixels, channels))


@traced
def _scatter_words(target: Matrix, row: Any, word: Any, words: Tile, count: Any) -> None:
    """Each lane is a word of one row. As in `_store_square`, the last row overwrites any extra lanes."""
    lanes = [lane for vector in words.each_vector() for lane in simd.each_lane(vector)]
    for index, lane in reversed(list(enumerate(lanes))):
        target.row(row + (index if count is None else simd.minimum(count - 1, index)))[word] = lane


@traced
def _load_pixels(shape: Shape, at: Pointer, count: Any) -> Tile:
    return shape.load(at) if count is None else shape.load_first(at, count)


@traced
def _zero_words(shape: Shape) -> Tile:
    return shape.full(0).view(np.int32)


class Planes(NamedTuple):
    """The caller's float32 images, and the threshold of each channel."""

    data: Memory
    pixels: Count
    channels: Count
    levels: Memory
    flips: Memory

    def reach(self, target: Memory, items: int) -> Reach:
        words = -(-self.channels // 32)
        return [
            reads(self.data, items, self.channels * self.pixels),
            reads(self.levels, self.channels),
            reads(self.flips, words),
            writes(target, items * self.pixels, words),
        ]


@routine
def _pack_pixels(
    shape: Shape, planes: Planes, target: Matrix, item: int, pixel: int, count: int | None
) -> Tile:
    """Returns zeros, unless a value was not finite."""
    zeros = shape.full(0)
    for first in range(0, planes.channels, 32):
        words = _zero_words(shape)
        last = first + 32 if first + 32 < planes.channels else planes.channels
        for channel in range(first, last):
            x = _load_pixels(
                shape,
                planes.data + (item * planes.channels + channel) * planes.pixels + pixel,
                count,
            )
            words = where(x >= planes.levels[channel], words | (1 << (channel - first)), words)
            zeros = fma(x, 0.0, zeros)
        _scatter_words(
            target,
            item * planes.pixels + pixel,
            first >> 5,
            words ^ planes.flips[first >> 5],
            count,
        )
    return zeros


@kernel(
    reach=lambda wide, narrow, planes, target, items, fault: [
        *planes.reach(target, items),
        writes(fault, 1),
    ]
)
def threshold_planes(
    part: int,
    parts: int,
    wide: Shape,
    narrow: Shape,
    planes: Planes,
    target: Matrix,
    items: int,
    fault: Pointer,
) -> None:
    """Straight to packed 32-bit words, with a pixel in each lane."""
    start, stop = share(part, parts, planes.pixels, wide.columns)
    rest = stop - (stop - start) % wide.columns
    zeros = wide.full(0)
    more_zeros = narrow.full(0)
    for item in range(items):
        for pixel in range(start, rest, wide.columns):
            zeros += _pack_pixels(wide, planes, target, item, pixel, None)
        for pixel in range(rest, stop, narrow.columns):
            more_zeros += _pack_pixels(narrow, planes, target, item, pixel, stop - pixel)
    if first_lane(row_sum(zeros + more_zeros)) != 0:
        fault[0] = 1


@traced
def _block(at: Pointer) -> Pointer:
    return at.view(np.int64)


@kernel(
    reach=lambda source, positions, target, lines, widths, taps, pixel_bytes: [
        *requires(value_range(positions)[1] < widths[0], "positions within a line"),
        reads(source, lines * widths[0], round_up(pixel_bytes, BLOCK)),
        reads(positions, widths[1], taps),
        writes(target, lines * widths[1], (taps - 1) * pixel_bytes + round_up(pixel_bytes, BLOCK)),
    ]
)
def widen_bits(
    part: int,
    parts: int,
    source: Matrix,
    positions: Matrix,
    target: Matrix,
    lines: int,
    widths: tuple[int, int],
    taps: int,
    pixel_bytes: int,
) -> None:
    """Put side by side the bytes of the pixels under each line of a window. Padding gives zeros."""
    start, stop = share(part, parts, lines, 1)
    source_width, target_width = widths
    for line in range(start, stop):
        for column in range(target_width):
            row = target.row(line * target_width + column)
            for tap in range(taps):
                position = positions.row(column)[tap]
                pixel = source.row(line * source_width + (position if position > 0 else 0))
                for byte in range(0, pixel_bytes, BLOCK):
                    block = _block(pixel + byte)[0] if position >= 0 else 0
                    _block(row + tap * pixel_bytes + byte)[0] = block


@kernel(
    reach=lambda shape, bits, target, rows, channels: [
        reads(bits, rows, round_up(channels, shape.columns) // 8),
        writes(target, rows, round_up(channels, shape.columns)),
    ]
)
def unpack_signs(
    part: int, parts: int, shape: Shape, bits: Matrix, target: Matrix, rows: int, channels: int
) -> None:
    """From bits to ±1. A tile of `shape` has one row, and whole bytes of columns."""
    start, stop = share(part, parts, rows, 1)
    for row in range(start, stop):
        for column in range(0, channels, shape.columns):
            target.store(_signs(shape, bits.row(row) + (column >> 3)), row, column)


@traced
def _signs(shape: Shape, bits: Pointer) -> Tile:
    return where(simd.load_bits(bits, shape.vectors, shape.lanes), shape.full(1), -1)
