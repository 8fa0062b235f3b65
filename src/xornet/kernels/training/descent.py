"""The optimisers. Each tile of the gradient updates its weights while it is still in registers."""

import math
from typing import Any, NamedTuple

from xornet.kernels.functions import activate
from xornet.kernels.jit.calls import kernel
from xornet.kernels.jit.memory import CACHE_LINE, Shape
from xornet.kernels.jit.reach import Reach, in_panels, reads, writes
from xornet.kernels.jit.simd import clip, fma, prefetch, sqrt, where
from xornet.kernels.jit.staging import Count, Memory
from xornet.kernels.jit.values import Pointer, Tile

MOMENTS = {"sgd": 0, "momentum": 1, "nesterov": 1, "adam": 2, "gradient": 1}
"""How many arrays of state each rule keeps. "gradient" only records the gradient in the first."""

RATE, EPSILON, DECAY, L1, SHRINK, BETA1, BETA2, REST1, REST2 = range(9)
"""A step's coefficients. BETA1 is also the momentum, and REST is 1 − BETA.

SHRINK is AdamW's decay: the share of each weight that the step takes off.
"""
POWER1, POWER2 = range(2)
"""Adam's betas, raised to the number of steps so far."""


class Descend(NamedTuple):
    """Sink of the gradient product."""

    rule: str
    clipped: bool
    weights: Memory
    moments: tuple[Memory, ...]
    coefficients: Memory
    first_decayed_row: Count
    """Biases and batch norm take no weight decay."""
    has_l1: bool = False
    shrinks: bool = False

    def reach(self, shape: Shape, panels: int, rows: int) -> Reach:
        extent = in_panels(self.weights, shape, panels, rows)
        arrays = self.weights, *self.moments
        return [reads(self.coefficients, REST2 + 1), *[writes(array, *extent) for array in arrays]]

    def expect(self, shape: Shape, panel: Any, row: Any) -> None:
        for array in (self.weights, *self.moments):
            corner = array.panel(shape, panel).row(row)
            for offset in range(0, shape.rows * shape.columns, CACHE_LINE // shape.dtype.itemsize):
                prefetch(corner + offset)

    def accept(self, shape: Shape, panel: Any, row: Any, gradients: Tile) -> None:
        coefficients = [self.coefficients[index] for index in range(REST2 + 1)]
        arrays = [array.panel(shape, panel) for array in (self.weights, *self.moments)]
        for below, gradient in enumerate(gradients.each_row()):
            places = [array.row(row + below) for array in arrays]
            weights, *moments = (shape.load(place) for place in places)
            decay, l1, shrink = (
                where(row + below >= self.first_decayed_row, coefficients[at], 0)
                for at in (DECAY, L1, SHRINK)
            )
            if self.has_l1:
                gradient = fma(activate("signum", weights), l1, gradient)
            if self.shrinks:
                weights = fma(weights, -shrink, weights)
            weights, *moments = self._step(
                coefficients, fma(weights, decay, gradient), weights, *moments
            )
            updated = clip(weights, -1, 1) if self.clipped else weights, *moments
            for place, tile in zip(places, updated, strict=True):
                shape.store(place, tile)

    def _step(self, c: list[Tile], gradient: Tile, weights: Tile, *moments: Tile) -> list[Tile]:
        if self.rule == "gradient":
            return [weights, gradient]
        if self.rule == "sgd":
            return [fma(gradient, -c[RATE], weights)]
        if self.rule == "adam":
            mean = fma(moments[0], c[BETA1], gradient * c[REST1])
            square = fma(moments[1], c[BETA2], gradient * gradient * c[REST2])
            return [fma(mean / (sqrt(square) + c[EPSILON]), -c[RATE], weights), mean, square]
        push = gradient * -c[RATE]
        velocity = fma(moments[0], c[BETA1], push)
        move = fma(velocity, c[BETA1], push) if self.rule == "nesterov" else velocity
        return [weights + move, velocity]


@kernel(
    reach=lambda is_adam, corrects_epsilon, coefficients, settings, powers, epoch_rates, epoch: [
        writes(coefficients, REST2 + 1),
        reads(settings, REST2 + 1),
        writes(powers, POWER2 + 1),
        reads(epoch_rates, epoch + 1),
    ]
)
def begin_step(
    part: int,
    parts: int,
    is_adam: bool,
    corrects_epsilon: bool,
    coefficients: Pointer,
    settings: Pointer,
    powers: Pointer,
    epoch_rates: Pointer,
    epoch: int,
) -> None:
    """Set this step's rate and epsilon, with Adam's bias correction folded in."""
    rate = epoch_rates[epoch]
    coefficients[SHRINK] = settings[SHRINK] * rate
    if is_adam:
        powers[POWER1] = powers[POWER1] * settings[BETA1]
        powers[POWER2] = powers[POWER2] * settings[BETA2]
        root = math.sqrt(1 - powers[POWER2])
        rate *= root / (1 - powers[POWER1])
        if corrects_epsilon:
            coefficients[EPSILON] = settings[EPSILON] * root
    coefficients[RATE] = rate
