"""Giving each result its ONNX type, though the graph computes in one float type.

A narrower float is rounded to after each operator. Integers are exact as long as they are small
enough, so each integer tensor carries bounds that prove it, and wraps round where it may overflow.
"""

import math
from dataclasses import replace

import numpy as np

from xornet.graph.layers import require
from xornet.onnx.comparisons import Comparison
from xornet.onnx.items import Filled, Item, WideInput
from xornet.onnx.operation import Operation
from xornet.onnx.resizing import HANDLERS as RESIZINGS
from xornet.onnx.shapes import HANDLERS as MOVES
from xornet.onnx.tensors import DTYPES, Tensor
from xornet.onnx.values import InexactError

Bounds = tuple[int, int]
_KEEPS_VALUES = {*MOVES, *RESIZINGS, "Identity", "Dropout", "ArrayFeatureExtractor"}
_NEVER_ROUNDS = {
    *_KEEPS_VALUES,
    *("Abs", "Neg", "Relu", "Clip", "Max", "Min", "Where", "Round", "Floor", "Ceil"),
    *("MaxPool", "GlobalMaxPool", "ReduceMax", "ReduceMin"),
}


def range_of(dtype: np.dtype[np.generic]) -> Bounds:
    if dtype.kind == "b":
        return 0, 1
    info = np.iinfo(dtype.name)
    return int(info.min), int(info.max)


def is_exact(bounds: Bounds, float_type: str) -> bool:
    """One bit is kept spare, so that a difference or a quotient of such numbers is exact too."""
    return max(-bounds[0], bounds[1]) <= 2 ** np.finfo(float_type).nmant


def _require_exact(bounds: Bounds, float_type: str) -> None:
    if not is_exact(bounds, float_type):
        raise InexactError("its integers could grow too large to be computed exactly")


def check_inputs(op: Operation) -> None:
    """A clip needs no check: its result must be exact, and larger inputs only give its limits."""
    if op.kind not in (*_KEEPS_VALUES, "Clip") and not (op.kind == "Cast" and op.dtype.kind == "f"):
        for item in op.inputs:
            if isinstance(item, Tensor) and item.bounds:
                _require_exact(item.bounds, item.value.dtype)


def typed(op: Operation, result: Tensor) -> Tensor:
    """A handler's result, which is as in real arithmetic, in the operator's own type."""
    if op.kind == "QuantizeLinear":
        return result
    dtype, float_type = op.dtype, result.value.dtype
    result = replace(result, element=op.element, bounds=None)
    if dtype.kind == "b":
        return replace(result, bounds=(0, 1))
    if dtype.kind == "f":
        if dtype.itemsize > np.dtype(float_type).itemsize:
            raise InexactError(f"it computes in {dtype}")
        source = op.tensor().element if op.kind == "Cast" else None
        fits = source in DTYPES and np.can_cast(DTYPES[source], dtype)
        return result if fits or op.kind in _NEVER_ROUNDS else result.narrowed()
    low, high = bounds = _bounds(op)
    least, most = range_of(dtype)
    is_inside = least <= low and high <= most
    if not is_inside or op.kind not in (*_KEEPS_VALUES, "Cast"):
        _require_exact(bounds, float_type)
    if is_inside:
        return replace(result, bounds=bounds)
    if dtype.itemsize < 8:
        _require_exact((least, most), float_type)
    period = float(most - least + 1)
    turns = result.affine(1 / period, -least / period).activated("floor")
    return replace(result.plus(turns.affine(-period)), bounds=(least, most))


def _bounds_of(item: Item | None) -> Bounds:
    if isinstance(item, Tensor):
        assert item.bounds
        return item.bounds
    assert isinstance(item, Comparison | Filled | np.ndarray)
    values = (
        item.cases
        if isinstance(item, Comparison)
        else item.row
        if isinstance(item, Filled)
        else item
    )
    return (int(values.min()), int(values.max())) if values.size else (0, 0)


def _hull(*all_bounds: Bounds) -> Bounds:
    return min(low for low, _ in all_bounds), max(high for _, high in all_bounds)


def _products(first: Bounds, second: Bounds) -> Bounds:
    return _hull(*((a * b, a * b) for a in first for b in second))


def _bounds(op: Operation) -> Bounds:
    """Of an integer operator's result, and of every sum on the way to it, before any wrapping."""
    kind, inputs = op.kind, op.inputs
    if kind == "Cast" and op.tensor().bounds is None:
        # ONNX leaves a real outside the type's range undefined. Runtimes go by way of an int32.
        widest = range_of(op.dtype if op.dtype.itemsize >= 4 else np.dtype(np.int32))
        lowest, highest = op.tensor().value.limits
        is_clipped = widest[0] <= lowest and highest <= widest[1]
        return (int(lowest), int(highest)) if is_clipped else widest
    if kind == "Where":
        return _hull(*map(_bounds_of, inputs[1:]))
    low, high = first = _bounds_of(inputs[0])
    if kind in ("Add", "Sub", "Mul", "PRelu"):
        second = _bounds_of(inputs[1])
        if kind == "Add":
            return low + second[0], high + second[1]
        if kind == "Sub":
            return low - second[1], high - second[0]
        return _products(first, second) if kind == "Mul" else _hull(first, _products(first, second))
    if kind in ("Max", "Min"):
        lows, highs = zip(*map(_bounds_of, inputs), strict=True)
        return (max(lows), max(highs)) if kind == "Max" else (min(lows), min(highs))
    if kind == "Clip":
        least, most = int(op.option("min", 1, low)), int(op.option("max", 2, max(high, low)))
        most = most if op.option("max", 2) is not None else max(high, least)
        return min(max(low, least), most), min(max(high, least), most)
    if kind in ("ReduceSum", "ReduceMean"):
        sums = _products(first, (1, math.prod(op.tensor().size)))
        _require_exact(sums, op.tensor().value.dtype)
        return sums if kind == "ReduceSum" else first
    if kind in ("MatMul", "Gemm"):
        factors = op.option("alpha", default=1), op.option("beta", default=1)
        require(factors == (1, 1), "it scales integers")
        terms = int(
            np.abs(op.constant(1).astype(float)).sum(axis=op.option("transB", default=0)).max()
        )
        bias = _bounds_of(op.option("C", 2, np.zeros(1)))
        reach = terms * max(-low, high) + max(-bias[0], bias[1])
        return -reach, reach
    if kind == "Concat":
        return _hull(*map(_bounds_of, inputs))
    if kind == "Pad":
        return _hull(first, _bounds_of(op.option("value", 2, np.zeros(1))))
    if kind == "Div":
        return _hull(first, (0, 0) if _bounds_of(inputs[1])[0] > 0 else (-high, -low), (0, 0))
    simple = {
        "Neg": (-high, -low),
        "Abs": (0, max(-low, high)),
        "Relu": (max(low, 0), max(high, 0)),
        "Pow": (0, max(low * low, high * high)),
    }
    if kind in simple:
        return simple[kind]
    require(kind in _NEVER_ROUNDS or kind == "Cast", "xornet does not support it on integers")
    return first


def on_wide_input(op: Operation) -> WideInput:
    """A shift and a factor on the way from a wide input to float32, which a graph does in float64.

    So what follows can run in float32, and packed. Anything else needs a graph in float64.
    """
    wide, *others = op.inputs
    if isinstance(wide, WideInput):
        if op.kind == "Identity" or (op.kind == "Cast" and op.dtype == np.float32):
            return WideInput(replace(wide.tensor, element=op.element), wide.offset, wide.factor)
        is_plain = op.dtype == np.float64 and len(others) == 1 and isinstance(others[0], np.ndarray)
        is_first = not wide.offset.any() and (wide.factor == 1).all()
        if is_plain and op.kind in ("Add", "Sub", "Mul", "Div") and op.size == wide.size:
            other = op.row_of(1, op.rank)
            factor = other if op.kind == "Mul" else 1 / other
            if op.kind in ("Add", "Sub") and is_first and np.isfinite(other).all():
                return replace(wide, offset=other if op.kind == "Sub" else -other)
            if op.kind in ("Mul", "Div") and (wide.factor == 1).all() and np.isfinite(factor).all():
                return replace(wide, factor=factor)
    raise InexactError("it computes in a type that is wider than float32")
