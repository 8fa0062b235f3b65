"""scikit-learn's objective: a weighted mean over each batch, plus an L2 penalty over its total weight."""

from xornet.kernels.jit.calls import kernel
from xornet.kernels.jit.memory import Matrix, Panels, Shape
from xornet.kernels.jit.reach import in_panels, reads, writes
from xornet.kernels.jit.simd import first_lane, fma, row_sum
from xornet.kernels.jit.threads import share
from xornet.kernels.jit.values import Pointer
from xornet.kernels.training.descent import DECAY


@kernel(
    reach=lambda shape, weights, rows, panels, sums: [
        reads(weights, *in_panels(weights, shape, panels, rows)),
        writes(sums, panels),
    ]
)
def sum_squares(
    part: int, parts: int, shape: Shape, weights: Panels, rows: int, panels: int, sums: Pointer
) -> None:
    first, last = share(part, parts, panels, 1)
    for panel in range(first, last):
        strip, total = weights.panel(shape, panel), shape.full(0)
        for row in range(rows):
            values = strip.load(shape, row)
            total = fma(values, values, total)
        sums[panel] = first_lane(row_sum(total))


@kernel(
    reach=lambda has_weights, row_weights, rows, alpha, squares, count, loss_scale, coefficients, penalty: [
        writes(row_weights, rows, 1),
        reads(squares, count),
        writes(coefficients, DECAY + 1),
        writes(penalty, 1),
    ]
)
def weigh_batch(
    part: int,
    parts: int,
    has_weights: bool,
    row_weights: Matrix,
    rows: int,
    alpha: float,
    squares: Pointer,
    count: int,
    loss_scale: float,
    coefficients: Pointer,
    penalty: Pointer,
) -> None:
    """Scale the rows' weights to a mean of 1, and set this step's decay and its penalty over all rows."""
    total = float(rows)
    if has_weights:
        total = 0.0
        for row in range(rows):
            total += row_weights.row(row)[0]
        total = total if total != 0 else float(rows)
        for row in range(rows):
            row_weights.row(row)[0] *= rows / total
    norm = 0.0
    for index in range(count):
        norm += squares[index]
    coefficients[DECAY] = alpha / total
    penalty[0] = 0.5 * alpha / total * norm * rows * loss_scale
