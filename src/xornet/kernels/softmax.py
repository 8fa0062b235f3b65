"""Softmax over the rows of a buffer."""

import math

from xornet.kernels.functions import exp, log
from xornet.kernels.jit.calls import kernel
from xornet.kernels.jit.memory import Matrix, Shape
from xornet.kernels.jit.simd import maximum, row_max, row_sum, where
from xornet.kernels.jit.staging import routine, traced
from xornet.kernels.jit.threads import share
from xornet.kernels.jit.values import Tile


@traced
def _logits(shape: Shape, z: Matrix, row: int, column: int, columns: int) -> Tile:
    return where(shape.column_numbers(column) < columns, z.load(shape, row, column), -math.inf)


@routine
def exponentiate(
    shape: Shape, z: Matrix, outputs: Matrix, row: int, columns: int
) -> tuple[Tile, Tile]:
    """Store exp(z − peak) for a tile's rows, and return each row's peak and total."""
    peak = _logits(shape, z, row, 0, columns)
    for column in range(shape.columns, columns, shape.columns):
        peak = maximum(_logits(shape, z, row, column, columns), peak)
    peak, total = row_max(peak), shape.full(0)
    for column in range(0, columns, shape.columns):
        powers = exp(_logits(shape, z, row, column, columns) - peak)
        outputs.store(powers, row, column)
        total += powers
    return peak, row_sum(total)


@kernel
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
        for column in range(0, columns, shape.columns):
            if as_log:
                outputs.store(z.load(shape, row, column) - peak - log(total), row, column)
            else:
                outputs.store(outputs.load(shape, row, column) / total, row, column)
