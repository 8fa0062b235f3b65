"""Layers of few bits as ordinary modules. They keep real weights, and round them in each forward pass."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from xornet.errors import SettingError
from xornet.precision import SIGNS, Precision, Span
from xornet.torch.rounding import InputRounding, WeightRounding


def _hard_sign(x: Tensor) -> Tensor:
    # sign(sign(x) + ½) sends 0 to +1, and is several times faster on a CPU than a comparison.
    return x.sign().add_(0.5).sign_()


class _StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        context.save_for_backward(x)
        return _hard_sign(x)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        (x,) = context.saved_tensors
        # Hardtanh's gradient leaves out the limits themselves, where clipped weights sit.
        limit = 1 + torch.finfo(x.dtype).eps
        return torch.ops.aten.hardtanh_backward(gradient, x, -limit, limit)


def sign(x: Tensor) -> Tensor:
    """+1 for x ≥ 0, else −1. The gradient passes through where |x| ≤ 1."""
    needs_gradient = x.requires_grad and torch.is_grad_enabled()
    return _StraightThrough.apply(x) if needs_gradient else _hard_sign(x)  # type: ignore[no-untyped-call]


class Sign(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return sign(x)


def few_bits(precision: str) -> tuple[Span, int | None]:
    """The grid of the weights and the bits of the inputs, for any precision but float."""
    grid, bits = Precision.named(precision)
    if grid is None:
        raise SettingError("precision cannot be 'float' here: use PyTorch's own layers for that.")
    return grid, bits


class _Binary(nn.Module):
    weight: Tensor
    bias: Tensor | None

    def configure(self, precision: str, k_factor: bool) -> None:
        """Also makes the learned scales, on the weights' device."""
        grid, bits = few_bits(precision)
        if k_factor and (grid, bits) != (SIGNS, 1):
            raise SettingError("The K factor belongs to XNOR layers.")
        self.precision, self.k_factor = precision, k_factor
        self.takes_signs = bits == 1
        self.weight_rounding = None if grid == SIGNS else WeightRounding(grid, self.weight)
        self.input_rounding = InputRounding(bits, self.weight) if bits and bits > 1 else None

    def _product(self, x: Tensor, weights: Tensor) -> Tensor:
        raise NotImplementedError

    def _k(self, sizes: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        weight, by_channel = self.weight, (-1, *[1] * (self.weight.ndim - 2))
        inputs = sign(x) if self.takes_signs else x
        if self.weight_rounding:
            numbers, scale = self.weight_rounding(weight)
        else:
            if self.training and torch.is_grad_enabled():
                weight.data.clamp_(-1, 1)
            numbers = sign(weight)
            scale = weight.abs().mean(dim=tuple(range(1, weight.ndim)), keepdim=True)
        if self.input_rounding:
            inputs, step = self.input_rounding(x)
            scale = scale * step
        if self.training:
            y = self._product(inputs, numbers * scale)
        else:
            # Scaling afterwards keeps the sums whole, as they are in the packed model.
            y = self._product(inputs, numbers)
            y = y * scale.reshape(by_channel).to(y.dtype)
        y = y * self._k(x.abs()).to(y.dtype) if self.k_factor else y
        return y if self.bias is None else y + self.bias.reshape(by_channel).to(y.dtype)

    def extra_repr(self) -> str:
        return (
            f"{super().extra_repr()}, precision={self.precision!r}"
            + ", k_factor=True" * self.k_factor
        )


class BinaryLinear(_Binary, nn.Linear):  # type: ignore[misc]
    """`nn.Linear` with weights α·sign(W). With `precision="xnor"` it takes the sign of its inputs too.

    With "ternary", "int8" or "wNaM" it rounds its weights and inputs to those bits, on learned scales.
    `k_factor` multiplies the result by the mean size of the inputs, as the XNOR-Net paper does.
    """

    def __init__(
        self, *arguments: Any, precision: str = "xnor", k_factor: bool = False, **options: Any
    ) -> None:
        super().__init__(*arguments, **options)
        self.configure(precision, k_factor)

    def _product(self, x: Tensor, weights: Tensor) -> Tensor:
        return functional.linear(x, weights)

    def _k(self, sizes: Tensor) -> Tensor:
        return sizes.mean(dim=-1, keepdim=True)


class _BinaryConvolution(_Binary):
    """What binary convolutions share, whatever their number of axes."""

    _convolve: Callable[..., Tensor]
    # PyTorch's convolution, the other base of each subclass, sets these.
    kernel_size: tuple[int, ...]
    stride: tuple[int, ...]
    padding: str | tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int
    _reversed_padding_repeated_twice: list[int]
    _conv_forward: Callable[..., Tensor]

    def __init__(
        self,
        *arguments: Any,
        precision: str = "xnor",
        pad_value: int = 0,
        k_factor: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(*arguments, **options)
        self.configure(precision, k_factor)
        if pad_value not in (-1, 0, 1) or (pad_value and self.padding_mode != "zeros"):
            raise SettingError(
                f"pad_value must be 0, 1 or -1, and needs padding_mode 'zeros'; not {pad_value!r}."
            )
        if pad_value and self.input_rounding:
            raise SettingError("pad_value is for signs: inputs of several bits are padded with 0.")
        self.pad_value = pad_value

    def _product(self, x: Tensor, weights: Tensor) -> Tensor:
        if not self.pad_value:
            return self._conv_forward(x, weights, None)
        x = functional.pad(x, self._reversed_padding_repeated_twice, value=self.pad_value)
        return self._convolve(x, weights, None, self.stride, 0, self.dilation, self.groups)

    def _k(self, sizes: Tensor) -> Tensor:
        box = sizes.new_full((1, 1, *self.kernel_size), 1 / math.prod(self.kernel_size))
        means = sizes.mean(dim=-1 - len(self.kernel_size), keepdim=True)
        return self._convolve(means, box, None, self.stride, self.padding, self.dilation)


class BinaryConv2d(_BinaryConvolution, nn.Conv2d):
    """`nn.Conv2d` with weights α·sign(W). With `precision="xnor"` it takes the sign of its inputs too.

    It takes the precisions of `BinaryLinear`.
    `pad_value` is 0, 1 or −1, and pads the signs. `k_factor` multiplies the result by the mean size
    of the inputs under the kernel, as the XNOR-Net paper does; it prevents folding into thresholds.
    """

    _convolve = staticmethod(functional.conv2d)


class BinaryConv1d(_BinaryConvolution, nn.Conv1d):
    """`nn.Conv1d` with weights α·sign(W), and the further options of `BinaryConv2d`."""

    _convolve = staticmethod(functional.conv1d)


class XnorBlock(nn.Sequential):
    """The paper's block: batch norm, sign, binary convolution and, if `pool` is given, max-pooling.

    Further options go to `BinaryConv2d`.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int = 3,
        *,
        pool: int | None = None,
        **options: Any,
    ) -> None:
        options = {"padding": kernel_size // 2, "bias": False, **options}
        convolution = BinaryConv2d(in_channels, out_channels, kernel_size, **options)
        super().__init__(
            nn.BatchNorm2d(in_channels), convolution, *[nn.MaxPool2d(pool)] if pool else []
        )
