"""Softmax over the rows of a buffer."""

import math

from xornet.kernels.functions import exp, log
from xornet.kernels.jit.calls import kernel
from xornet.kernels.jit.memory import Matrix, Shape
from xornet.kernels.jit.reach import peeks, requires, tiled, writes
from xornet.kernels.jit.simd import maximum, permute, row_max, row_sum, side_by_side, where
from xornet.kernels.jit.staging import routine, traced
from xornet.kernels.jit.threads import share
from xornet.kernels.jit.values import Tile


@traced
def _exp(x: Tile) -> Tile:
    return side_by_side(exp, x)


@traced
def log_of_totals(totals: Tile) -> Tile:
    """Each row has one value in all of its lanes, so a few lanes of each will do."""
    few = permute(totals, range(max(totals.lanes // totals.rows, 2)))
    return permute(side_by_side(log, few), [0] * totals.lanes)


@routine
def exponentiate(
    shape: Shape, z: Matrix, outputs: Matrix, row: int, columns: int
) -> tuple[Tile, Tile]:
    """Store exp(z − peak) for a tile's rows, and return each row's peak and total."""
    last = (columns - 1) // shape.columns * shape.columns
    tail = where(shape.column_numbers(last) < columns, z.load(shape, row, last), -math.inf)
    peak = tail
    for column in range(0, last, shape.columns):
        peak = maximum(z.load(shape, row, column), peak)
    peak = row_max(peak)
    total = _exp(tail - peak)
    outputs.store(total, row, last)
    for column in range(0, last, shape.columns):
        powers = exp(z.load(shape, row, column) - peak)
        outputs.store(powers, row, column)
        total += powers
    return peak, row_sum(total)


@kernel(
    reach=lambda shape, as_log, z, outputs, rows, columns: [
        *requires(columns > 0, "a column"),
        peeks(z, *tiled(shape, rows, columns)),
        writes(outputs, *tiled(shape, rows, columns)),
    ]
)
def softmax(
    part: int,
    parts: int,
    shape: Shape,
    as_log: bool,
    z: Matrix,
    outputs: Matrix,
    rows: int,
    columns: int,
) -> None:
    start, stop = share(part, parts, rows, shape.rows)
    for row in range(start, stop, shape.rows):
        peak, total = exponentiate(shape, z, outputs, row, columns)
        inverse, log_total = 1.0 / total, log(total)
        for column in range(0, columns, shape.columns):
            if as_log:
                outputs.store(z.load(shape, row, column) - peak - log_total, row, column)
            else:
                outputs.store(outputs.load(shape, row, column) * inverse, row, column)
