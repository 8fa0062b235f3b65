"""Rounding to a few levels with a learned step (Esser et al., 2020).

Each step is an estimate from the data times a learned factor. The factor is kept as a logarithm, so
that it stays positive and suits the learning rate of the weights.
"""

from typing import Any

import torch
from torch import Tensor, nn

from xornet.precision import Span, step_in_mean_sizes

_LEAST_STEP = 1e-12


class _Round(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        return x.round()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return gradient


def _rounded(x: Tensor) -> Tensor:
    needs_gradient = x.requires_grad and torch.is_grad_enabled()
    return _Round.apply(x) if needs_gradient else x.round()  # type: ignore[no-untyped-call]


class WeightRounding(nn.Module):
    """Gives a layer's weights as whole numbers, and the step of each filter."""

    def __init__(self, grid: Span, weight: Tensor) -> None:
        super().__init__()
        self.grid = grid
        self.log_factor = nn.Parameter(weight.new_zeros(len(weight)))

    def forward(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        grid, sizes = self.grid, weight.detach().abs().flatten(1)
        estimate = torch.minimum(
            sizes.mean(1) * step_in_mean_sizes(grid), sizes.amax(1) / grid.high
        )
        step = (estimate * self.log_factor.exp()).clamp(min=_LEAST_STEP)
        step = step.reshape(-1, *[1] * (weight.ndim - 1))
        # The gradient passes for every weight that rounds to a level without the clip's help.
        return _rounded(weight / step).clamp(grid.low, grid.high), step


class InputRounding(nn.Module):
    """Gives a layer's inputs as whole numbers, and their step.

    The first batch in training sets the estimate, and whether the levels include negative ones. Those
    are buffers, which `DistributedDataParallel` copies from its first process to the others.
    """

    estimate: Tensor
    limits: Tensor
    is_set: Tensor

    def __init__(self, bits: int, weight: Tensor) -> None:
        super().__init__()
        self.bits = bits
        self.log_factor = nn.Parameter(weight.new_zeros(()))
        self.register_buffer("estimate", weight.new_tensor(bits / 2 ** (bits - 1)))
        self.register_buffer("limits", weight.new_tensor(Span.signed(bits)[:2]))
        self.register_buffer("is_set", weight.new_zeros((), dtype=torch.bool))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        if self.training and not self.is_set and x.any():
            self._set_from(x.detach().float())
        step = self.estimate * self.log_factor.exp()
        low, high = self.limits.clone()
        return _rounded(x / step).clamp(low, high), step

    def _set_from(self, x: Tensor) -> None:
        grid = Span.signed(self.bits) if x.min() < 0 else Span.unsigned(self.bits)
        self.limits.copy_(torch.tensor(grid[:2]))
        self.estimate.copy_(2 * x.abs().mean() / grid.high**0.5)
        self.is_set.fill_(True)
