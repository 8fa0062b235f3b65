"""Batch norm, which layers of few bits train with, and the activation after it."""

from typing import Any, NamedTuple

from xornet.kernels.functions import activate, backward_from_input
from xornet.kernels.jit.calls import kernel
from xornet.kernels.jit.memory import Matrix, Shape
from xornet.kernels.jit.reach import Reach, in_panels, reads, writes
from xornet.kernels.jit.simd import fma, sqrt
from xornet.kernels.jit.staging import Count, Memory
from xornet.kernels.jit.threads import share
from xornet.kernels.training.descent import Descend
from xornet.kernels.training.rounding import Rounding

EPSILON = 1e-5
SCALE, SHIFT = range(2)
"""The rows of `Norm.learned`."""
MEAN, VARIANCE, BATCH_FACTOR = range(3)
"""The rows of `Norm.statistics`: over this epoch's batches, and 1/deviation of the last batch."""


class Norm(NamedTuple):
    activation: str
    sums: Memory
    """The layer's sums, which the forward pass replaces with their standard scores."""
    learned: Memory
    statistics: Memory
    rows: Count
    panels: Count
    rounding: Rounding | None = None

    def activated(self, z: Any) -> Any:
        a = activate(self.activation, z)
        return self.rounding.forward(a) if self.rounding else a

    def backward(self, gradient: Any, z: Any) -> Any:
        if self.rounding:
            gradient = self.rounding.backward(gradient, activate(self.activation, z))
        return backward_from_input(self.activation, gradient, z)

    def extent(self, shape: Shape) -> tuple[int, ...]:
        return in_panels(self.sums, shape, self.panels, self.rows)

    def reach(self, shape: Shape) -> Reach:
        return [
            writes(self.sums, *self.extent(shape)),
            reads(self.learned, self.panels, SHIFT + 1, shape.columns),
            writes(self.statistics, self.panels, BATCH_FACTOR + 1, shape.columns),
        ]

    def net_input(self, shape: Shape, panel: Any, score: Any) -> Any:
        learned = self.learned.panel(shape, panel)
        return fma(score, learned.load(shape, SCALE), learned.load(shape, SHIFT))


@kernel(
    reach=lambda shape, measure, norm, outputs, rows_before: [
        *norm.reach(shape),
        writes(outputs, *norm.extent(shape)),
    ]
)
def normalise(
    part: int,
    parts: int,
    shape: Shape,
    measure: bool,
    norm: Norm,
    outputs: Matrix,
    rows_before: int,
) -> None:
    """Batch norm and activation: by this batch's statistics if `measure`, else by the kept ones."""
    first, last = share(part, parts, norm.panels, 1)
    for panel in range(first, last):
        sums = norm.sums.panel(shape, panel)
        kept = norm.statistics.panel(shape, panel)
        mean = kept.load(shape, MEAN)
        variance = kept.load(shape, VARIANCE)
        if measure:
            total, squares = shape.full(0), shape.full(0)
            for row in range(norm.rows):
                total += sums.load(shape, row)
            batch_mean = total / norm.rows
            for row in range(norm.rows):
                deviation = sums.load(shape, row) - batch_mean
                squares = fma(deviation, deviation, squares)
            batch_variance = squares / norm.rows
            past = rows_before / (rows_before + norm.rows)
            kept.store(mean * past + batch_mean * (1 - past), MEAN)
            kept.store(variance * past + batch_variance * (1 - past), VARIANCE)
            mean, variance = batch_mean, batch_variance
        factor = 1.0 / sqrt(variance + EPSILON)
        kept.store(factor, BATCH_FACTOR)
        for row in range(norm.rows):
            score = (sums.load(shape, row) - mean) * factor
            sums.store(score, row)
            a = norm.activated(norm.net_input(shape, panel, score))
            outputs.panel(shape, panel).store(a, row)


@kernel(
    reach=lambda shape, norm, gradients, descend: [
        *norm.reach(shape),
        writes(gradients, *norm.extent(shape)),
        *descend.reach(shape, norm.panels, SHIFT + 1),
    ]
)
def normalise_backward(
    part: int, parts: int, shape: Shape, norm: Norm, gradients: Matrix, descend: Descend
) -> None:
    """Turn the gradient at the outputs into that at the sums, and update scale and shift."""
    first, last = share(part, parts, norm.panels, 1)
    for panel in range(first, last):
        scores = norm.sums.panel(shape, panel)
        deltas = gradients.panel(shape, panel)
        at_scale, at_shift = shape.full(0), shape.full(0)
        for row in range(norm.rows):
            score = scores.load(shape, row)
            z = norm.net_input(shape, panel, score)
            delta = norm.backward(deltas.load(shape, row), z)
            deltas.store(delta, row)
            at_scale, at_shift = fma(delta, score, at_scale), at_shift + delta
        factor = norm.statistics.panel(shape, panel).load(shape, BATCH_FACTOR)
        factor *= norm.learned.panel(shape, panel).load(shape, SCALE)
        slope, level = at_scale / norm.rows, at_shift / norm.rows
        for row in range(norm.rows):
            shared = fma(scores.load(shape, row), slope, level)
            deltas.store((deltas.load(shape, row) - shared) * factor, row)
        descend.accept(shape, panel, SCALE, at_scale)
        descend.accept(shape, panel, SHIFT, at_shift)
