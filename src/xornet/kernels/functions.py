"""Vector `exp` and `log`, and each activation beside its derivative."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from xornet.kernels.jit.simd import (
    absolute,
    clip,
    floor,
    fma,
    maximum,
    minimum,
    round_to_even,
    sine,
    sqrt,
    where,
)
from xornet.kernels.jit.staging import traced
from xornet.kernels.jit.values import Tile, align

# ln 2 in two parts, the first so short that its product with an exponent is exact.
_LN2_HIGH, _LN2_LOW = 0.693359375, -2.1219444005469057e-4


def _polynomial(x: Tile, coefficients: Sequence[float]) -> Tile:
    total = fma(x, coefficients[-1], coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        total = fma(total, x, coefficient)
    return total


def _exp_parts(x: Tile) -> tuple[Tile, Tile]:
    """2ⁿ and f, where eˣ = 2ⁿ (1 + f). Beyond the type's range, 2ⁿ is 0 or infinite."""
    info = np.finfo(x.dtype)
    bias = info.maxexp - 1
    x = clip(x, -bias * math.log(2), (bias + 1) * math.log(2))
    # Adding this rounds to a whole number, and leaves the biased exponent in the lowest bits.
    rounder = 1.5 * 2**info.nmant + bias
    shifted = fma(x, 1 / math.log(2), rounder)
    n = shifted - rounder
    rest = fma(n, -_LN2_LOW, fma(n, -_LN2_HIGH, x))
    terms = 7 if x.dtype == np.float32 else 13
    series = _polynomial(rest, [1 / math.factorial(k + 1) for k in range(terms)])
    return (shifted.view(f"i{x.dtype.itemsize}") << info.nmant).view(x.dtype), series * rest


@traced
def exp(x: Tile) -> Any:
    power, fraction = _exp_parts(x)
    return power * (fraction + 1)


@traced
def log(x: Tile) -> Tile:
    """For positive, normal `x`."""
    integer = np.dtype(f"i{x.dtype.itemsize}")
    mantissa_bits = np.finfo(x.dtype).nmant
    exponent = (x.view(integer) - np.array(0.5**0.5, x.dtype).view(integer).item()) >> mantissa_bits
    near_one = (x.view(integer) - (exponent << mantissa_bits)).view(x.dtype)
    ratio = (near_one - 1) / (near_one + 1)
    terms = 4 if x.dtype == np.float32 else 10
    series = _polynomial(ratio * ratio, [2 / (2 * k + 1) for k in range(terms)])
    return fma(exponent.astype(np.int32).astype(x.dtype), math.log(2), ratio * series)


def _exp_minus_one(x: Tile) -> Any:
    power, fraction = _exp_parts(clip(x, -40, 40))
    return fma(power, fraction, power - 1)


def _tanh(z: Tile) -> Any:
    rise = _exp_minus_one(z + z)
    return rise / (rise + 2)


def _erf(z: Tile) -> Tile:
    """By its Taylor series near 0, and further out as 1 − exp(−z²) times a polynomial in 1 / (2 + |z|)."""
    terms, degree = (6, 7) if z.dtype == np.float32 else (13, 19)
    series = [
        2 / math.pi**0.5 * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(terms)
    ]

    def scaled_erfc(places: Any) -> Any:
        return [math.erfc(size) * math.exp(size**2) for size in 16 / (3 * places + 5) - 2]

    # Sizes from 0 to 6, past which erf is 1 even in float64, have the places from 1 to −1.
    size = minimum(absolute(z), 6)
    chebyshev = np.polynomial.chebyshev
    fitted = chebyshev.cheb2poly(chebyshev.chebinterpolate(scaled_erfc, degree)).tolist()
    far = 1 - exp(-size * size) * _polynomial((16 / 3) / (size + 2) - 5 / 3, fitted)
    return where(size < 0.5, z * _polynomial(z * z, series), where(z < 0, -far, far))


def _either(z: Tile, low: float) -> Tile:
    return where(z >= 0, align(z, 1)[1], low)


def _exp_of_any(z: Tile) -> Any:
    """`exp` gives up a little before the ends of the type's range, and its square root does not."""
    root = exp(0.5 * z)
    return root * root


def _round_to_float16(z: Tile) -> Tile:
    """Adding a number whose last bit is worth one step of float16 rounds to such steps."""
    integer, mantissa_bits = np.dtype(f"i{z.dtype.itemsize}"), np.finfo(z.dtype).nmant
    size = clip(absolute(z), 2.0**-14, 2.0**16).view(integer)
    power = (size >> mantissa_bits << mantissa_bits).view(z.dtype)
    rounder = power * (1.5 * 2 ** (mantissa_bits - 10))
    rounded = z + rounder - rounder
    return where(absolute(rounded) >= 2.0**16, rounded * math.inf, rounded)


class _Activation(NamedTuple):
    apply: Callable[[Tile], Tile]
    backward: Callable[[Tile, Tile], Tile]
    """The gradient at the input, from the gradient at the output and the output `a` itself."""


_ACTIVATIONS = {
    "identity": _Activation(lambda z: z, lambda gradient, a: gradient),
    "relu": _Activation(lambda z: maximum(z, 0), lambda gradient, a: where(a > 0, gradient, 0)),
    "sigmoid": _Activation(lambda z: 1 / (1 + exp(-z)), lambda gradient, a: gradient * a * (1 - a)),
    "exp": _Activation(_exp_of_any, lambda gradient, a: gradient * a),
    "elu": _Activation(
        lambda z: where(z > 0, z, _exp_minus_one(z)),
        lambda gradient, a: where(a > 0, gradient, fma(gradient, a, gradient)),
    ),
    "tanh": _Activation(_tanh, lambda gradient, a: gradient * fma(-a, a, 1)),
}
_WITHOUT_BACKWARD: dict[str, Callable[[Tile], Tile]] = {
    "sign": lambda z: _either(z, -1),
    "step": lambda z: _either(z, 0),
    "signum": lambda z: where(z.equals(0), 0, _either(z, -1)),
    "abs": absolute,
    "sin": sine,
    "erf": _erf,
    "sqrt": sqrt,
    "reciprocal": lambda z: 1 / z,
    "round": round_to_even,
    "floor": floor,
    "float16": _round_to_float16,
    "float32": lambda z: z.astype(np.float32).astype(z.dtype),
}


@traced
def activate(name: str, z: Tile) -> Tile:
    return (_WITHOUT_BACKWARD.get(name) or _ACTIVATIONS[name].apply)(z)


@traced
def backward(name: str, gradient: Tile, a: Tile) -> Tile:
    return _ACTIVATIONS[name].backward(gradient, a)


@traced
def backward_from_input(name: str, gradient: Tile, z: Tile) -> Tile:
    """As `backward`, from the net input. Sign passes the gradient straight through where |z| ≤ 1."""
    if name == "sign":
        return where(absolute(z) <= 1, gradient, 0)
    return backward(name, gradient, activate(name, z))
