"""The output layer: its activation, each row's loss, and the deltas that start the backward pass."""

from typing import Any, NamedTuple

from xornet.kernels.functions import activate, backward, exp, log
from xornet.kernels.jit.calls import kernel
from xornet.kernels.jit.memory import Shape
from xornet.kernels.jit.reach import Reach, reads, requires, tiled, writes
from xornet.kernels.jit.simd import absolute, first_lane, fma, maximum, minimum, row_sum, where
from xornet.kernels.jit.staging import Count, Memory, traced
from xornet.kernels.jit.target import TARGET
from xornet.kernels.jit.threads import share
from xornet.kernels.jit.values import Tile
from xornet.kernels.softmax import exponentiate, log_of_totals

DONT_CARE = -2
"""A target that cross-entropy passes over."""
ROWS_AT_ONCE = 1 if TARGET.is_arm else 4
"""The buffers have room for a multiple of this many rows. On Arm, constants take registers too."""


class Head(NamedTuple):
    z: Memory
    targets: Memory
    row_weights: Memory
    outputs: Memory
    deltas: Memory
    row_losses: Memory
    rows: Count
    columns: Count
    loss_cap: float
    """Where each term of the reported cross-entropy is cut off. The deltas are not."""

    def reach(self, shape: Shape) -> Reach:
        rows, columns = tiled(shape, self.rows, self.columns)
        return [
            *requires(columns > 0, "a column"),
            reads(self.z, rows, columns),
            reads(self.targets, rows, columns),
            reads(self.row_weights, rows, 1),
            writes(self.outputs, rows, columns),
            writes(self.deltas, rows, columns),
            writes(self.row_losses, rows, 1),
        ]

    def delta_scale(self, shape: Shape, row: Any) -> Any:
        """The loss is a mean over the batch."""
        return self.row_weights.scalars(shape, row, 0) * (1 / self.rows.astype(shape.dtype))

    def report(self, shape: Shape, row: Any, losses: Tile) -> None:
        weights = self.row_weights.scalars(shape, row, 0)
        self.row_losses.store(first_lane(row_sum(losses)) * weights, row)


@traced
def _counts(loss: str, is_real: Tile, y: Tile) -> Any:
    return is_real & (y > DONT_CARE) if loss == "cross-entropy" else is_real


@traced
def _loss_and_delta(
    activation: str, loss: str, z: Tile, a: Tile, y: Tile, most: float
) -> tuple[Tile, Tile]:
    error = a - y
    if loss == "squared":
        return 0.5 * error * error, backward(activation, error, a)
    if loss == "poisson":
        return y * (log(maximum(y, 1e-30)) - z) + error, error
    # tanh z is 2·sigmoid(2z) − 1. Working from the logit keeps a saturated output's loss exact.
    logit, target = (z, y) if activation == "sigmoid" else (z + z, fma(y, 0.5, 0.5))
    return minimum(maximum(logit, 0) - logit * target + log(1 + exp(-absolute(logit))), most), error


@kernel(reach=lambda shape, activation, loss, head: head.reach(shape))
def pointwise_loss(
    part: int, parts: int, shape: Shape, activation: str, loss: str, head: Head
) -> None:
    start, stop = share(part, parts, head.rows, shape.rows)
    for row in range(start, stop, shape.rows):
        scale, total = head.delta_scale(shape, row), shape.full(0)
        for column in range(0, head.columns, shape.columns):
            z = head.z.load(shape, row, column)
            y = head.targets.load(shape, row, column)
            a = activate(activation, z)
            losses, deltas = _loss_and_delta(activation, loss, z, a, y, head.loss_cap)
            is_real = _counts(loss, shape.column_numbers(column) < head.columns, y)
            head.outputs.store(a, row, column)
            head.deltas.store(where(is_real, deltas * scale, 0.0), row, column)
            total += where(is_real, losses, 0.0)
        head.report(shape, row, total)


@kernel(reach=lambda shape, cross_entropy, head: head.reach(shape))
def softmax_loss(part: int, parts: int, shape: Shape, cross_entropy: bool, head: Head) -> None:
    start, stop = share(part, parts, head.rows, shape.rows)
    for row in range(start, stop, shape.rows):
        peak, powers = exponentiate(shape, head.z, head.outputs, row, head.columns)
        scale = head.delta_scale(shape, row)
        total = shape.full(0)
        overlap = shape.full(0)
        inverse, log_powers = 1.0 / powers, log_of_totals(powers)
        for column in range(0, head.columns, shape.columns):
            a = head.outputs.load(shape, row, column) * inverse
            y = head.targets.load(shape, row, column)
            error = a - y
            head.outputs.store(a, row, column)
            head.deltas.store(error * scale, row, column)
            if cross_entropy:
                surprise = peak - head.z.load(shape, row, column) + log_powers
                total = fma(y, minimum(surprise, head.loss_cap), total)
            else:
                total = fma(0.5 * error, error, total)
                overlap = fma(a, error, overlap)
        head.report(shape, row, total)
        if not cross_entropy:
            overlap = row_sum(overlap) * scale
            for column in range(0, head.columns, shape.columns):
                deltas = head.deltas.load(shape, row, column) - overlap
                head.deltas.store(deltas * head.outputs.load(shape, row, column), row, column)
