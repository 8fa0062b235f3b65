"""QONNX's quantisers, step by step as its executor computes them."""

from typing import Any, NamedTuple

import numpy as np

from xornet.graph.layers import ACTIVATIONS, Array, require
from xornet.onnx.comparisons import Comparison
from xornet.onnx.items import Item
from xornet.onnx.operation import Handler, Operation


class _Rounding(NamedTuple):
    """side × function(side × x + shift), on |x| and with x's sign if it is symmetric."""

    function: str
    side: int = 1
    shift: float = 0
    is_symmetric: bool = False


_ROUNDINGS = {
    "ROUND": _Rounding("round"),
    "HALF_EVEN": _Rounding("round"),
    "FLOOR": _Rounding("floor"),
    "CEIL": _Rounding("floor", -1),
    "DOWN": _Rounding("floor", 1, 0, True),
    "UP": _Rounding("floor", -1, 0, True),
    "HALF_UP": _Rounding("floor", 1, 0.5, True),
    "HALF_DOWN": _Rounding("floor", -1, 0.5, True),
}


def _rounding(op: Operation) -> _Rounding:
    mode = op.option("rounding_mode", default="ROUND").upper()
    require(mode in _ROUNDINGS, f"its rounding mode {mode[:20]!r} is not known")
    return _ROUNDINGS[mode]


def _limits(op: Operation) -> tuple[float, float] | None:
    """None for one signed bit, which QONNX takes as ±1."""
    require(op.constant(3).size == 1, "it must have one bit width")
    bits, narrow = op.constant(3).item(), bool(op.option("narrow", default=0))
    require(bits in range(1, 33), f"it has {bits} bits")
    if not op.option("signed", default=1):
        return 0, 2**bits - 1 - narrow
    return None if bits == 1 else (narrow - 2 ** (bits - 1), 2 ** (bits - 1) - 1)


def _bipolar(x: Array) -> Any:
    return np.where(x >= 0, 1, -1).astype(x.dtype)


def quantise_constant(op: Operation) -> Array:
    x, scale = op.constant(0), op.constant(1)
    if op.kind == "BipolarQuant":
        return np.asarray(_bipolar(x) * scale, op.dtype)
    zero = op.constant(2)
    x = x / scale + zero
    if (limits := _limits(op)) is None:
        return np.asarray((_bipolar(x) - zero) * scale, op.dtype)
    x = np.clip(x, *limits)
    function, side, shift, is_symmetric = _rounding(op)
    sizes, signs = (np.abs(x), np.sign(x)) if is_symmetric else (x, 1)
    whole = signs * side * ACTIVATIONS[function](side * sizes + shift)
    return np.asarray((whole - zero) * scale, op.dtype)


def _quantise(op: Operation) -> Item:
    scale, zero = op.row_constant(1), op.row_constant(2)
    x = op.tensor().divided(scale).narrowed().plus(zero).narrowed()
    if (limits := _limits(op)) is None:
        return Comparison.of(x, [(side - zero) * scale for side in (-1, 1, 1)], op.dtype)
    x = x.clipped(*limits)
    function, side, shift, is_symmetric = _rounding(op)
    sizes = x.activated("abs") if is_symmetric else x
    whole = sizes.affine(side, shift).narrowed().activated(function).affine(side)
    if is_symmetric:
        whole = whole.times(x.activated("signum"))
    return whole.plus(zero, -1).narrowed().times(scale)


def _bipolar_quantise(op: Operation) -> Comparison:
    return Comparison.of(op.tensor(), [side * op.row_constant(1) for side in (-1, 1, 1)], op.dtype)


HANDLERS: dict[str, Handler] = {
    "BipolarQuant": _bipolar_quantise,
    "Quant": _quantise,
    "IntQuant": _quantise,
}
