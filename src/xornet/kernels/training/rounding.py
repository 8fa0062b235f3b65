"""Rounding weights and activations to a few levels in training. Gradients pass straight through."""

from typing import Any, NamedTuple

from xornet.kernels.jit.calls import kernel
from xornet.kernels.jit.memory import Panels, Shape
from xornet.kernels.jit.reach import in_panels, reads, writes
from xornet.kernels.jit.simd import absolute, clip, maximum, minimum, round_small, where
from xornet.kernels.jit.threads import share
from xornet.kernels.jit.values import Tile

LEAST_STEP = 1e-30
"""For a neuron whose weights are all 0."""


class Rounding(NamedTuple):
    """Of activations, to the multiples of `step` from `low` to `high`."""

    step: float
    low: float
    high: float

    def forward(self, a: Tile) -> Any:
        return round_small(clip(a * (1 / self.step), self.low, self.high)) * self.step

    def backward(self, gradient: Tile, a: Tile) -> Tile:
        """It stops only where the clip changes the result."""
        levels = a * (1 / self.step)
        return where((levels > self.low - 0.5) & (levels < self.high + 0.5), gradient, 0)


class WeightGrid(NamedTuple):
    """Without a zero it is α·sign(W), where α is a neuron's mean |W|."""

    has_zero: bool
    low: float
    high: float
    step_in_mean_sizes: float

    def step(self, mean: Tile, largest: Tile) -> Tile:
        if not self.has_zero:
            return mean
        return maximum(minimum(mean * self.step_in_mean_sizes, largest / self.high), LEAST_STEP)

    def rounded(self, weights: Tile, step: Tile, inverse: Tile) -> Any:
        if not self.has_zero:
            return where(weights >= 0, step, -step)
        return round_small(clip(weights * inverse, self.low, self.high)) * step


@kernel(
    reach=lambda shape, grid, weights, rounded, inputs, panels: [
        reads(weights, *in_panels(weights, shape, panels, inputs + 1)),
        writes(rounded, *in_panels(rounded, shape, panels, inputs + 1)),
    ]
)
def round_weights(
    part: int,
    parts: int,
    shape: Shape,
    grid: WeightGrid,
    weights: Panels,
    rounded: Panels,
    inputs: int,
    panels: int,
) -> None:
    """Each neuron has a step of its own. The first row is the biases, which stay real."""
    first, last = share(part, parts, panels, 1)
    for panel in range(first, last):
        source, target = weights.panel(shape, panel), rounded.panel(shape, panel)
        target.store(source.load(shape, 0), 0)
        total, largest = shape.full(0), shape.full(0)
        for row in range(1, inputs + 1):
            size = absolute(source.load(shape, row))
            total, largest = total + size, maximum(size, largest)
        step = grid.step(total / inputs, largest)
        inverse = 1.0 / step
        for row in range(1, inputs + 1):
            target.store(grid.rounded(source.load(shape, row), step, inverse), row)
