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
        step = (estimate * self.log_factor.exp()).clamp(
            min=max(_LEAST_STEP, torch.finfo(weight.dtype).tiny)
        )
        step = step.reshape(-1, *[1] * (weight.ndim - 1))
        # The gradient passes for every weight that rounds to a level without the clip's help.
        return _rounded(weight / step).clamp(grid.low, grid.high), step


class InputRounding(nn.Module):
    """Gives a layer's inputs as whole numbers, and their step.

    The first batch gives the inputs' mean size, from which the step is estimated. All levels are positive
    until training meets a negative input. Both facts are buffers, which hold for any number of bits, and
    which `DistributedDataParallel` copies from its first process to the others.
    """

    mean_size: Tensor
    is_signed: Tensor

    def __init__(self, bits: int, weight: Tensor) -> None:
        super().__init__()
        self.bits = bits
        self.log_factor = nn.Parameter(weight.new_zeros(()))
        self.register_buffer("mean_size", weight.new_zeros(()))
        self.register_buffer("is_signed", weight.new_zeros((), dtype=torch.bool))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        if not torch.compiler.is_exporting() and x.numel():
            self._observe(x.detach())
        signed, unsigned = Span.signed(self.bits), Span.unsigned(self.bits)
        low = torch.where(self.is_signed, float(signed.low), 0.0).to(x.dtype)
        high = torch.where(self.is_signed, float(signed.high), float(unsigned.high)).to(x.dtype)
        mean_size = torch.where(self.mean_size > 0, self.mean_size, 1)
        # For normal inputs, with or without a ReLU, the best range is about 2 mean sizes a bit.
        step = 2 * self.bits * mean_size / (high - low) * self.log_factor.exp()
        return _rounded(x / step).clamp(low, high), step

    def _observe(self, x: Tensor) -> None:
        is_first = not self.mean_size
        if is_first:
            self.mean_size.copy_(x.abs().mean())
        if is_first or self.training:
            self.is_signed |= x.min() < 0
