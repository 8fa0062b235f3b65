"""Between layouts. Users' images are planes of channels; buffers hold a row for each pixel."""

from typing import Any

import numpy as np

from xornet.kernels.jit import simd
from xornet.kernels.jit.calls import kernel
from xornet.kernels.jit.memory import Matrix, Shape
from xornet.kernels.jit.simd import first_lane, fma, row_sum, store_first, transpose, where
from xornet.kernels.jit.staging import routine, traced
from xornet.kernels.jit.threads import share
from xornet.kernels.jit.values import Pointer, Tile

BLOCK = 8
"""Bytes that `widen_bits` moves at once. Its buffers have this much room after each row."""


@kernel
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


@traced
def _load_square(square: Shape, corner: Pointer, stride: Any, rows: Any) -> Tile:
    """Rows past the last repeat it."""
    return square.load(
        *(corner + simd.minimum(rows - 1, row) * stride for row in range(square.rows))
    )


@traced
def _store_square(corner: Pointer, stride: Any, tile: Tile, rows: Any, columns: Any) -> None:
    for row, vector in enumerate(tile.each_row()):
        store_first(corner + stride * row, vector, where(rows > row, columns, 0))


@routine
def _transpose(
    square: Shape, source: Matrix, target: Matrix, corner: tuple[int, int], ends: tuple[int, int]
) -> None:
    """One square. It may read a vector past a source row's end, but writes only inside the target."""
    (row, column), rows, columns = corner, ends[0] - corner[0], ends[1] - corner[1]
    if rows >= square.rows and columns >= square.rows:
        target.store(transpose(source.load(square, row, column)), column, row)
    else:
        tile = transpose(_load_square(square, source.row(row) + column, source.stride, rows))
        _store_square(target.row(column) + row, target.stride, tile, columns, rows)


@traced
def _matrix(data: Pointer, stride: Any) -> Matrix:
    return Matrix(data, stride)


@kernel
def from_planes(
    part: int,
    parts: int,
    square: Shape,
    source: Matrix,
    target: Matrix,
    items: int,
    pixels: int,
    channels: int,
) -> None:
    """Each of `source`'s rows is one item's planes."""
    start, stop = share(part, parts, pixels, square.rows)
    for item in range(items):
        planes, rows = (
            _matrix(source.row(item), pixels),
            _matrix(target.row(item * pixels), target.stride),
        )
        for pixel in range(start, stop, square.rows):
            for channel in range(0, channels, square.rows):
                _transpose(square, planes, rows, (channel, pixel), (channels, pixels))


@kernel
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
    """Lanes past `count` land on the last row in turn, before its own lane does."""
    for lane in reversed(range(words.lanes)):
        value = first_lane(simd.permute(words, [lane] * words.lanes))
        target.row(row + simd.minimum(count - 1, lane))[word] = value


@traced
def _zero_words(shape: Shape) -> Tile:
    return shape.full(0).view(np.int32)


@kernel
def threshold_planes(
    part: int,
    parts: int,
    shape: Shape,
    source: Pointer,
    levels: Pointer,
    flips: Pointer,
    target: Matrix,
    items: int,
    pixels: int,
    channels: int,
    fault: Pointer,
) -> None:
    """From the caller's float32 planes straight to packed 32-bit words, a pixel in each lane."""
    start, stop = share(part, parts, pixels, shape.lanes)
    poison = shape.full(0)
    for item in range(items):
        for first in range(0, channels, 32):
            planes, count = source + (item * channels + first) * pixels, min(channels - first, 32)
            for pixel in range(start, stop, shape.lanes):
                words, zeros = _zero_words(shape), shape.full(0)
                for channel in range(count):
                    x = shape.load_first(planes + channel * pixels + pixel, pixels - pixel)
                    words = where(x >= levels[first + channel], words | (1 << channel), words)
                    zeros = fma(x, 0.0, zeros)
                poison += zeros
                words = words ^ flips[first // 32]
                _scatter_words(target, item * pixels + pixel, first // 32, words, pixels - pixel)
    if first_lane(row_sum(poison)) != 0:
        fault[0] = 1


@traced
def _block(at: Pointer) -> Pointer:
    return at.view(np.int64)


@kernel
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
