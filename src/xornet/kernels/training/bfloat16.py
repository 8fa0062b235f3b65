"""Factors in bfloat16. Each 32-bit word holds two neighbouring terms of a product's sum."""

from typing import Any

import numpy as np
from llvmlite import ir

from xornet.kernels.jit import simd
from xornet.kernels.jit.calls import kernel
from xornet.kernels.jit.memory import Matrix, Panels, Shape, round_up
from xornet.kernels.jit.reach import in_panels, reads, requires, writes
from xornet.kernels.jit.staging import traced
from xornet.kernels.jit.target import TARGET
from xornet.kernels.jit.threads import share
from xornet.kernels.jit.values import Pointer, Tile, cellwise, intrinsic
from xornet.kernels.tiles import panels_of, rows_of

PAIRS = np.dtype(np.uint32)
_IS_NATIVE = TARGET.has("avx512bf16") and TARGET.vector_bytes == 64
IS_FASTER = _IS_NATIVE and TARGET.has("sse4a")
"""Only AMD has SSE4a. Its cores, the only ones measured, multiply pairs as fast as single floats."""


def multiply_add(left: Tile, right: Tile, sums: Tile) -> Any:
    """Both products of each lane's pairs, added in float32."""
    left = left.splat(right.lanes)
    if _IS_NATIVE:
        name = "llvm.x86.avx512bf16.dpbf16ps.512"
        return cellwise(lambda *cells: intrinsic(name, cells[0].type, *cells), sums, left, right)
    upper = [(pairs & 0xFFFF_0000).view(np.float32) for pairs in (left, right)]
    lower = [(pairs << 16).view(np.float32) for pairs in (left, right)]
    return simd.fma(*lower, simd.fma(*upper, sums))


def _rounded(first: Tile, second: Tile) -> Tile:
    """To the nearest, and ties to even. Each vector has the lanes of `first` and then of `second`."""
    if _IS_NATIVE:
        name, kind = "llvm.x86.avx512bf16.cvtne2ps2bf16.512", ir.VectorType(ir.IntType(16), 32)
        halves = np.dtype(np.uint16)
        return cellwise(lambda *cells: intrinsic(name, kind, *cells), second, first, dtype=halves)
    pairs = zip(first.each_vector(), second.each_vector(), strict=True)
    words = simd.beside([simd.with_lanes(simd.beside(pair), 2 * first.lanes) for pair in pairs])
    words = words.view(np.uint32)
    return ((words + 0x7FFF + ((words >> 16) & 1)) >> 16).astype(np.uint16)


@traced
def _neighbours(shape: Shape, at: Pointer) -> Tile:
    return _rounded(shape.load(at), shape.load(at + shape.columns)).view(PAIRS)


@traced
def _interleaved(first: Tile, second: Tile) -> Tile:
    order = [at // 2 + at % 2 * first.lanes for at in range(2 * first.lanes)]
    return simd.permute(_rounded(first, second), order).view(PAIRS)


@kernel(
    reach=lambda shape, source, target, rows, columns: [
        *requires(shape.rows == shape.vectors == 1, "a tile of one vector"),
        reads(source, rows, round_up(columns, 2 * shape.columns)),
        writes(target, rows, round_up(columns, 2 * shape.columns) // 2),
    ]
)
def pair_columns(
    part: int, parts: int, shape: Shape, source: Matrix, target: Matrix, rows: int, columns: int
) -> None:
    """An odd last column is paired with what follows it, which must be finite."""
    start, stop = share(part, parts, rows, 1)
    for row in range(start, stop):
        for column in range(0, columns, 2 * shape.columns):
            target.store(_neighbours(shape, source.row(row) + column), row, column >> 1)


@kernel(
    reach=lambda shape, source, target, rows, panels: [
        reads(source, *in_panels(source, shape, panels, rows)),
        writes(target, *in_panels(target, shape, panels, (rows + 1) // 2)),
    ]
)
def pair_rows(
    part: int, parts: int, shape: Shape, source: Panels, target: Panels, rows: int, panels: int
) -> None:
    """An odd last row is paired with zeros."""
    first, last = panels_of(part, parts, panels)
    for panel in range(first, last):
        strip = source.panel(shape, panel)
        start, stop = rows_of(part, parts, panels, panel, rows, 2)
        for row in range(start, stop, 2):
            second = strip.load(shape, row + 1) if row + 1 < rows else shape.full(0)
            target.panel(shape, panel).store(_interleaved(strip.load(shape, row), second), row >> 1)
