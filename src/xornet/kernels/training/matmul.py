"""The matrix product of training. What happens to each finished tile is up to a sink."""

from typing import Any, NamedTuple

from xornet.kernels import functions
from xornet.kernels.jit.calls import kernel
from xornet.kernels.jit.memory import (
    Matrix,
    Panels,
    Shape,
    Transposed,
    round_up,
)
from xornet.kernels.jit.reach import Reach, in_panels, reads, requires, row_stride, writes
from xornet.kernels.jit.simd import fma, transpose
from xornet.kernels.jit.staging import Memory, routine, traced
from xornet.kernels.jit.threads import share
from xornet.kernels.jit.values import Tile
from xornet.kernels.tiles import Tiling, panels_of, rows_of
from xornet.kernels.training import bfloat16

STRETCH = 256
"""Terms of a long sum that are added in one pass."""
_BAND = 264
"""Rows of the left factor that meet every panel before the next rows do: whole tiles of any height."""


class Activate(NamedTuple):
    """Sink of the forward pass."""

    activation: str
    outputs: Memory

    def reach(self, shape: Shape, panels: int, rows: int) -> Reach:
        return [writes(self.outputs, *in_panels(self.outputs, shape, panels, rows))]

    def expect(self, shape: Shape, panel: int, row: int) -> None:
        pass

    def accept(self, shape: Shape, panel: int, row: int, sums: Tile) -> None:
        outputs = self.outputs.panel(shape, panel)
        for below, z in enumerate(sums.each_row()):
            outputs.store(functions.activate(self.activation, z), row + below)


class Differentiate(NamedTuple):
    """Sink of the backward pass: from the gradient at a layer's outputs to its deltas."""

    activation: str
    outputs: Memory
    deltas: Memory

    def reach(self, shape: Shape, panels: int, rows: int) -> Reach:
        extent = in_panels(self.outputs, shape, panels, rows)
        return [reads(self.outputs, *extent), writes(self.deltas, *extent)]

    def expect(self, shape: Shape, panel: int, row: int) -> None:
        pass

    def accept(self, shape: Shape, panel: int, row: int, sums: Tile) -> None:
        outputs = self.outputs.panel(shape, panel)
        deltas = self.deltas.panel(shape, panel)
        for below, gradient in enumerate(sums.each_row()):
            a = shape.load(outputs.row(row + below))
            deltas.store(functions.backward(self.activation, gradient, a), row + below)


def _multiply_reach(
    tiles: Tiling,
    left: Memory,
    right: Memory,
    sink: Activate,
    rows: int,
    depth: int,
    panels: int,
    carry: Memory,
) -> Reach:
    shape, depth = tiles.single, (depth + 1) // 2 if right.dtype == bfloat16.PAIRS else depth
    reach = [
        reads(left.matrix, depth, rows) if type(left) is Transposed else reads(left, rows, depth),
        reads(right, *in_panels(right, shape, panels, depth)),
        *sink.reach(shape, panels, rows),
    ]
    if carry is not None:
        reach.append(writes(carry, *in_panels(carry, shape, panels, rows)))
    return reach


@kernel(reach=_multiply_reach)
def multiply(
    part: int,
    parts: int,
    tiles: Tiling,
    left: Matrix,
    right: Panels,
    sink: Activate,
    rows: int,
    depth: int,
    panels: int,
    carry: Panels | None,
) -> None:
    """Give `sink` the product of `left` (rows × depth) and `right` (depth × panels of columns).

    With `carry` to hold unfinished sums, the depth is taken in stretches that stay in the cache.
    The factors may be pairs of bfloat16 along the depth.
    """
    depth = _words(right, depth)
    first, last = panels_of(part, parts, panels)
    stretch = depth if carry is None else STRETCH
    for begin in range(0, depth, stretch):
        terms = begin, begin + stretch if begin + stretch < depth else depth, depth
        for band in range(0, rows, _BAND):
            height = _BAND if band + _BAND < rows else rows - band
            for panel in range(first, last):
                start, stop = rows_of(part, parts, panels, panel, height, tiles.tall.rows)
                top, bottom = band + start, band + stop
                row = _sweep(tiles.tall, left, right, sink, carry, panel, top, bottom, terms)
                if tiles.short.rows < tiles.tall.rows:
                    row = _sweep(tiles.short, left, right, sink, carry, panel, row, bottom, terms)
                if tiles.single.rows < tiles.tall.rows:
                    _sweep(tiles.single, left, right, sink, carry, panel, row, bottom, terms)


@traced
def _words(factor: Panels, terms: Any) -> Any:
    return (terms + 1) >> 1 if factor.data.dtype == bfloat16.PAIRS else terms


@traced
def _multiply_add(left: Tile, right: Tile, sums: Tile) -> Any:
    return (bfloat16.multiply_add if right.dtype == bfloat16.PAIRS else fma)(left, right, sums)


@traced
def _take_up(shape: Shape, carry: Panels | None, panel: int, row: int) -> Tile:
    return carry.panel(shape, panel).load(shape, row) if carry else shape.full(0)


@traced
def _put_down(shape: Shape, carry: Panels | None, panel: int, row: int, sums: Tile) -> None:
    if carry:
        carry.panel(shape, panel).store(sums, row)


@routine
def _sweep(
    shape: Shape,
    left: Matrix,
    right: Panels,
    sink: Activate,
    carry: Panels | None,
    panel: int,
    row: int,
    stop: int,
    terms: tuple[int, int, int],
) -> int:
    strip, (begin, end, depth) = right.panel(shape, panel), terms
    while row + shape.rows <= stop:
        if end == depth:
            sink.expect(shape, panel, row)
        sums = _take_up(shape, carry, panel, row) if begin else shape.full(0)
        for k in range(begin, end):
            sums = _multiply_add(left.scalars(shape, row, k), shape.load(strip.row(k)), sums)
        if end < depth:
            _put_down(shape, carry, panel, row, sums)
        else:
            sink.accept(shape, panel, row, sums)
        row += shape.rows
    return row


def _in_squares(square: Shape, array: Memory, rows: int, columns: int) -> tuple[int, int, int]:
    width = row_stride(array)
    requires(square.rows == square.columns <= width, "a square tile within a panel")
    requires(width % square.rows == 0, "panels of whole squares")
    return -(-columns // width), round_up(rows, square.rows), width


@kernel(
    reach=lambda square, source, target, rows, columns: [
        reads(source, *_in_squares(square, source, rows, columns)),
        writes(target, *_in_squares(square, target, columns, rows)),
    ]
)
def transpose_panels(
    part: int,
    parts: int,
    square: Shape,
    source: Panels,
    target: Panels,
    rows: int,
    columns: int,
) -> None:
    """A panel's stride is also its width."""
    start, stop = share(part, parts, columns, square.rows)
    for column in range(start, stop, square.rows):
        strip = source.panel(square, column // source.stride)
        within, panel, offset = column % source.stride, 0, 0
        for row in range(0, rows, square.rows):
            target.panel(square, panel).store(
                transpose(strip.load(square, row, within)), column, offset
            )
            offset += square.rows
            if offset == target.stride:
                panel, offset = panel + 1, 0
