"""The layer records. Each `forward` is the specification that everything else is tested against.

Arrays are batch first, with channels on axis 1. A `Size` leaves the batch out.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from xornet.errors import ModelError

Array: TypeAlias = NDArray[Any]
Size: TypeAlias = tuple[int, ...]
OMITTED_IF_UNSET = {"omitted_if_unset": True}
"""Marks a field that format version 1 lacks, so that a model without it can be saved in that."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ModelError(problem)


def unknown_layer(layer: object) -> ModelError:
    """The end of every dispatch over layers, so that a new type never passes for another."""
    return ModelError(f"xornet has no layer of the type {type(layer).__qualname__}")


def per_channel(values: Array, x: Array) -> Array:
    return values.reshape(-1, *[1] * (x.ndim - 2))


def is_uniform(*arrays: Array) -> bool:
    """Whether each of these has one value throughout."""
    return all((array == array.flat[0]).all() for array in arrays)


def is_above_zero(values: Array) -> Array:
    """By the bits, as a process may be set to treat denormal numbers as 0. Levels are often those."""
    return values.view(f"i{values.itemsize}") > 0


def ceiling(levels: Array) -> Array:
    return np.where(is_above_zero(levels), np.maximum(np.ceil(levels), 1), np.ceil(levels))


def _sigmoid(z: Array) -> Array:
    small = np.exp(-np.abs(z))
    return np.where(z >= 0, 1, small) / (1 + small)


def _erf(z: Array) -> Array:
    # Importing SciPy takes longer than most commands do.
    from scipy.special import erf

    return erf(z.astype(np.float64)).astype(z.dtype)


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": lambda z: np.maximum(z, 0),
    "sigmoid": _sigmoid,
    "tanh": np.tanh,
    "step": lambda z: (z >= 0).astype(z.dtype),
    "sign": lambda z: np.where(z >= 0, 1, -1).astype(z.dtype),
    "signum": np.sign,
    "abs": np.abs,
    "exp": np.exp,
    "sin": np.sin,
    "erf": _erf,
    "sqrt": np.sqrt,
    "reciprocal": np.reciprocal,
    "elu": lambda z: np.where(z > 0, z, np.expm1(np.minimum(z, 0))),
    "round": np.round,
    "floor": np.floor,
    "float16": lambda z: z.astype(np.float16).astype(z.dtype),
    "float32": lambda z: z.astype(np.float32).astype(z.dtype),
}
"""`sign` is +1 at 0 and `signum` is 0 there; folding makes a `Threshold` of both."""


MOST_WIDTH = 16


@dataclass(frozen=True, eq=False)
class Bits:
    """Whole numbers as codes of `width` bits each, in C order, lowest bit first."""

    bits: Array
    shape: Size
    width: int
    low: int
    """The number whose code is 0."""

    def __post_init__(self) -> None:
        require(
            0 < self.width <= MOST_WIDTH and -(2**15) <= self.low < 2**15,
            f"packed weights have 1 to {MOST_WIDTH} bits",
        )
        length = -(-self.size * self.width // 8)
        fits = self.bits.shape == (length,) and min(self.shape, default=0) > 0
        require(fits and self.bits.dtype == np.uint8, "the packed weights do not match their shape")

    @classmethod
    def of(cls, numbers: Array) -> "Bits":
        """At the least width that holds them."""
        low = int(numbers.min())
        width = max((int(numbers.max()) - low).bit_length(), 1)
        codes = (numbers.ravel().astype(np.int32) - low).astype("<u2")
        flags = np.unpackbits(codes.view(np.uint8), bitorder="little").reshape(-1, MOST_WIDTH)
        return Bits(np.packbits(flags[:, :width], bitorder="little"), numbers.shape, width, low)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.bits.nbytes

    @property
    def largest(self) -> int:
        """No number's size is above this."""
        return max(-self.low, self.low + 2**self.width - 1)

    def unpacked(self) -> Array:
        """As int8 if that holds them, and otherwise as int16."""
        codes = self.bits.astype(np.int32)
        if self.width != 8:
            flags = np.unpackbits(self.bits, count=self.size * self.width, bitorder="little")
            codes = np.zeros(self.size, np.int32)
            for bit in range(self.width):
                codes |= flags[bit :: self.width].astype(np.int32) << bit
        codes += self.low
        fits_byte = self.low >= -128 and codes.max() < 128
        return codes.astype(np.int8 if fits_byte else np.int16).reshape(self.shape)


@dataclass(frozen=True, eq=False)
class Signs(Bits):
    """An array of ±1, with the code 1 for +1."""

    width: int = field(default=1, init=False)
    low: int = field(default=-1, init=False)

    @classmethod
    def of(cls, numbers: Array) -> "Signs":
        """The signs of any reals."""
        return cls(np.packbits(numbers >= 0, axis=None, bitorder="little"), numbers.shape)

    def unpacked(self) -> Array:
        bits = np.unpackbits(self.bits, count=self.size, bitorder="little").view(np.int8)
        return (bits * 2 - 1).reshape(self.shape)


@dataclass(frozen=True, eq=False)
class Layer:
    def output_size(self, *sizes: Size) -> Size:
        """Also checks the record against its inputs."""
        require(len(sizes) == 1, "it takes one input")
        return self._size_from(sizes[0])

    def _size_from(self, size: Size) -> Size:
        return size

    def forward(self, *inputs: Array) -> Array:
        raise NotImplementedError

    def arrays(self) -> dict[str, Array | Bits]:
        return {
            name: value
            for name, value in vars(self).items()
            if isinstance(value, np.ndarray | Bits)
        }


@dataclass(frozen=True, eq=False)
class Weighted(Layer):
    """With `Bits` for weights, its sums of whole numbers are exact until they are rounded to floats.

    With `Signs` it is a binary layer, and XNOR if its inputs are signs too.
    """

    weights: Array | Bits
    bias: Array | None = None

    @property
    def is_binary(self) -> bool:
        return isinstance(self.weights, Signs)

    def plain_weights(self) -> Array:
        return self.weights.unpacked() if isinstance(self.weights, Bits) else self.weights

    def _sum_type(self, x: Array) -> np.dtype[Any]:
        return np.dtype(np.float64) if isinstance(self.weights, Bits) else x.dtype

    def by_tap(self) -> Array:
        """The weights as (taps, inputs of a group, outputs)."""
        return self.plain_weights()[None]

    def _check_bias(self, outputs: int) -> None:
        require(self.bias is None or self.bias.shape == (outputs,), "it needs one bias an output")


@dataclass(frozen=True, eq=False)
class Dense(Weighted):
    """Weights are (inputs, outputs)."""

    def _size_from(self, size: Size) -> Size:
        shape = self.weights.shape
        require(
            len(shape) == 2 and size == shape[:1], f"weights of {shape} do not fit inputs of {size}"
        )
        self._check_bias(shape[1])
        return shape[1:]

    def forward(self, *inputs: Array) -> Array:
        (x,) = inputs
        sums: Array = x @ self.plain_weights().astype(self._sum_type(x), copy=False)
        sums = sums.astype(x.dtype, copy=False)
        return sums if self.bias is None else sums + self.bias


@dataclass(frozen=True, eq=False)
class PerChannel(Layer):
    """A function of each value alone, whose arrays have one entry a channel."""

    def _size_from(self, size: Size) -> Size:
        for name, values in self.arrays().items():
            require(values.shape == size[:1], f"`{name}` does not have {size[0]} entries")
        return size


@dataclass(frozen=True, eq=False)
class Affine(PerChannel):
    scale: Array
    shift: Array

    def forward(self, *inputs: Array) -> Array:
        (x,) = inputs
        return x * per_channel(self.scale, x) + per_channel(self.shift, x)


@dataclass(frozen=True, eq=False)
class Divide(PerChannel):
    """Multiplying by the reciprocal would round differently: 41 × (1/41) is less than 1."""

    divisor: Array

    def forward(self, *inputs: Array) -> Array:
        (x,) = inputs
        return x / per_channel(self.divisor, x)


@dataclass(frozen=True, eq=False)
class BatchNorm(PerChannel):
    """Only in graphs that are not yet folded."""

    mean: Array
    variance: Array
    scale: Array | None = None
    shift: Array | None = None
    epsilon: float = 1e-5

    def _size_from(self, size: Size) -> Size:
        require(np.all(self.variance + self.epsilon > 0), "variance plus epsilon is not positive")
        return super()._size_from(size)

    def forward(self, *inputs: Array) -> Array:
        (x,) = inputs
        x = (x - per_channel(self.mean, x)) / per_channel(np.sqrt(self.variance + self.epsilon), x)
        x = x if self.scale is None else x * per_channel(self.scale, x)
        return x if self.shift is None else x + per_channel(self.shift, x)


@dataclass(frozen=True, eq=False)
class Activation(PerChannel):
    name: str

    def _size_from(self, size: Size) -> Size:
        require(self.name in ACTIVATIONS, f"there is no activation {self.name!r}")
        return size

    def forward(self, *inputs: Array) -> Array:
        return ACTIVATIONS[self.name](inputs[0])


@dataclass(frozen=True, eq=False)
class PRelu(PerChannel):
    slope: Array

    def forward(self, *inputs: Array) -> Array:
        (x,) = inputs
        return np.where(x < 0, x * per_channel(self.slope, x), x)


@dataclass(frozen=True, eq=False)
class Clip(PerChannel):
    low: Array
    high: Array

    def forward(self, *inputs: Array) -> Array:
        (x,) = inputs
        return np.minimum(np.maximum(x, per_channel(self.low, x)), per_channel(self.high, x))


@dataclass(frozen=True, eq=False)
class Threshold(PerChannel):
    """+1 at or above the level and −1 below it; the other way round where `flip` is set."""

    level: Array
    flip: Array
    zero_until: Array | None = field(default=None, metadata=OMITTED_IF_UNSET)
    """If given, values from `level` up to but not including this give 0."""

    @property
    def has_zeros(self) -> Array:
        """For each channel."""
        if self.zero_until is None:
            return np.zeros_like(self.flip)
        spans_zero = is_above_zero(self.zero_until) & ~is_above_zero(self.level)
        return (self.level < self.zero_until) | spans_zero

    def forward(self, *inputs: Array) -> Array:
        (x,) = inputs
        signs = np.where(x >= per_channel(self.level, x), 1, -1)
        if self.zero_until is not None:
            signs = np.where(x >= per_channel(self.zero_until, x), 1, np.minimum(signs, 0))
        return np.where(per_channel(self.flip, x), -signs, signs).astype(x.dtype)


@dataclass(frozen=True, eq=False)
class Softmax(Layer):
    """Over the channels."""

    log: bool = False

    def forward(self, *inputs: Array) -> Array:
        z = inputs[0] - inputs[0].max(axis=1, keepdims=True)
        total = np.exp(z).sum(axis=1, keepdims=True)
        return z - np.log(total) if self.log else np.exp(z) / total
