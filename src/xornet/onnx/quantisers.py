"""QONNX's quantisers, step by step as its executor computes them."""

from typing import Any, NamedTuple

import numpy as np

from xornet.graph.layers import ACTIVATIONS, Array, require
from xornet.graph.quantisers import MOST_STEPS, Staircase
from xornet.onnx.comparisons import Comparison
from xornet.onnx.items import Item
from xornet.onnx.operation import Handler, Operation
from xornet.onnx.tensors import Tensor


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


def _rounding(op: Operation, default: str = "ROUND") -> _Rounding:
    mode = op.option("rounding_mode", default=default).upper()
    require(mode in _ROUNDINGS, f"its rounding mode {mode[:20]!r} is not known")
    return _ROUNDINGS[mode]


def _limits(op: Operation, width_at: int = 3) -> tuple[int, int]:
    require(op.constant(width_at).size == 1, "it must have one bit width")
    bits, narrow = op.constant(width_at).item(), bool(op.option("narrow", default=0))
    require(bits in range(1, 33), f"it has {bits} bits")
    if not op.option("signed", default=1):
        return 0, 2 ** int(bits) - 1 - narrow
    return narrow - 2 ** int(bits - 1), 2 ** int(bits - 1) - 1


def _is_bipolar(op: Operation) -> bool:
    """QONNX takes one signed bit as ±1."""
    return _limits(op)[1] == 0 and bool(op.option("signed", default=1))


def _bipolar(x: Array) -> Any:
    return np.where(x >= 0, 1, -1).astype(x.dtype)


def quantise_constant(op: Operation) -> Array:
    require(op.kind not in ("Trunc", "MultiThreshold"), "xornet does not support it on constants")
    x, scale = op.constant(0), op.constant(1)
    if op.kind == "BipolarQuant":
        return np.asarray(_bipolar(x) * scale, op.dtype)
    zero = op.constant(2)
    x = x / scale + zero
    if _is_bipolar(op):
        return np.asarray((_bipolar(x) - zero) * scale, op.dtype)
    x = np.clip(x, *_limits(op))
    function, side, shift, is_symmetric = _rounding(op)
    sizes, signs = (np.abs(x), np.sign(x)) if is_symmetric else (x, 1)
    whole = signs * side * ACTIVATIONS[function](side * sizes + shift)
    return np.asarray((whole - zero) * scale, op.dtype)


def _quantise(op: Operation) -> Item:
    scale, zero = op.row_constant(1), op.row_constant(2)
    x = op.tensor().divided(scale).narrowed().plus(zero).narrowed()
    if _is_bipolar(op):
        return Comparison.of(x, [(side - zero) * scale for side in (-1, 1, 1)], op.dtype)
    return _rounded(x, _rounding(op), _limits(op)).plus(zero, -1).narrowed().times(scale)


def _rounded(x: Tensor, rounding: _Rounding, limits: tuple[int, int] | None) -> Tensor:
    function, side, shift, is_symmetric = rounding
    if function != "round" or not limits:
        x = x.clipped(*limits) if limits else x
        sizes = x.activated("abs") if is_symmetric else x
        whole = sizes.affine(side, shift).narrowed().activated(function).affine(side)
        x = whole.times(x.activated("signum")) if is_symmetric else whole
    return x.quantised(*limits) if limits else x


def _truncate(op: Operation) -> Tensor:
    """Its second version has a scale for the output, and clips. The first has five inputs, and does not."""
    scale, zero = op.row_constant(1), op.row_constant(2)
    x = op.tensor().divided(scale).narrowed().plus(zero).narrowed().activated("round")
    rounding = _rounding(op, "FLOOR")
    if len(op.inputs) == 5:
        x = x.divided(2.0 ** (op.row_constant(3) - op.row_constant(4)))
        return _rounded(x, rounding, None).plus(zero, -1).narrowed().times(scale)
    output_scale = op.row_constant(4)
    divisor = 2 ** np.round(np.log2(output_scale / scale))
    whole = _rounded(x.divided(divisor), rounding, _limits(op, 5))
    return whole.plus(zero / divisor, -1).narrowed().times(output_scale)


def _multi_threshold(op: Operation) -> Item:
    x, levels = op.tensor(), np.sort(op.constant(1), axis=-1)
    rank = len(x.size)
    layout = op.option("data_layout") or {2: "NWC"}.get(rank, "NC")
    axis = op.axis(layout.index("C") if "C" in layout else 1, rank)
    require(levels.ndim == 2 and len(levels) in (1, x.size[axis]), "its thresholds do not fit")
    scale, bias = op.option("out_scale", default=1.0), op.option("out_bias", default=0.0)
    if levels.shape[1] == 1:
        pivot = levels.reshape(-1, *[1] * (rank - 1 - axis))
        return Comparison.of(x, (bias, scale + bias, scale + bias), op.dtype, pivot)
    require(levels.shape[1] <= MOST_STEPS, f"it has over {MOST_STEPS} thresholds a channel")
    x = x.with_channels_on(axis) if len(levels) > 1 else x
    channels = x.value.size[0]
    table = np.broadcast_to(levels, (channels, levels.shape[1])).T.astype(x.value.dtype, order="C")
    return x.then(Staircase(table, np.zeros(channels, bool), 0)).affine(scale).plus(np.array(bias))


def _bipolar_quantise(op: Operation) -> Comparison:
    return Comparison.of(op.tensor(), [side * op.row_constant(1) for side in (-1, 1, 1)], op.dtype)


HANDLERS: dict[str, Handler] = {
    "BipolarQuant": _bipolar_quantise,
    "Quant": _quantise,
    "IntQuant": _quantise,
    "Trunc": _truncate,
    "MultiThreshold": _multi_threshold,
}
