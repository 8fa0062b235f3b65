"""ONNX's `QuantizeLinear` and `DequantizeLinear`, with which QDQ files spell integer networks."""

from dataclasses import replace
from typing import Any

import numpy as np
from onnx import TensorProto

from xornet.graph.layers import Array, require
from xornet.onnx.operation import Handler, Operation
from xornet.onnx.tensors import DTYPES, Tensor

NARROW_RANGES = {
    getattr(TensorProto, name): limits
    for name, limits in (
        ("INT4", (-8, 7)),
        ("UINT4", (0, 15)),
        ("INT2", (-2, 1)),
        ("UINT2", (0, 3)),
    )
    if hasattr(TensorProto, name)
}
"""The types of under 8 bits, which only these two operators take."""


def _range(element: int) -> tuple[int, int]:
    if element in NARROW_RANGES:
        return NARROW_RANGES[element]
    name = TensorProto.DataType.Name(element).lower()
    require(element in DTYPES and DTYPES[element].kind in "iu", f"it quantises to {name}")
    limits = np.iinfo(DTYPES[element])
    return int(limits.min), int(limits.max)


def _scale_and_zero(op: Operation) -> tuple[Array, Array]:
    """Each shaped to broadcast with a row."""
    require(not op.option("block_size"), "it has a scale for each block of a computed tensor")
    require(not op.option("precision"), "it names a type for its division")
    rank, scale = len(op.tensor().size), op.constant(1)
    require(np.isfinite(scale).all() and scale.all(), "its scale is 0 or not finite")
    zero = op.option("zero_point", 2, np.zeros(scale.shape)).astype(np.float64)
    shape: Any = ()
    if scale.size > 1:
        shape = (-1, *[1] * (rank - 1 - op.axis(op.option("axis", default=1), rank)))
    return scale.reshape(shape), zero.reshape(shape)


def _quantise(op: Operation) -> Tensor:
    element, (scale, zero) = op.inferred[0].tensor_type.elem_type, _scale_and_zero(op)
    low, high = _range(element)
    x = replace(op.tensor(), element=TensorProto.FLOAT) if op.tensor().bounds else op.tensor()
    x = x.divided(scale).narrowed()
    if np.ptp(zero):
        x = x.activated("round").plus(zero).quantised(low, high)
    else:
        # The zero point is added after the rounding, which decides a tie before it.
        x = x.quantised(low - int(zero.flat[0]), high - int(zero.flat[0])).plus(zero)
    return replace(x, element=element, bounds=(low, high))


def _dequantise(op: Operation) -> Tensor:
    x, (scale, zero) = op.tensor(), _scale_and_zero(op)
    require(x.bounds, "its input is not of integers")
    return with_stated_range(x).plus(zero, -1).times(scale)


def with_stated_range(x: Tensor) -> Tensor:
    """A graph knows bytes by the quantiser that makes them. Folding removes one that changes nothing."""
    return x.quantised(*x.bounds) if x.bounds and x.bounds[1] - x.bounds[0] < 256 else x


HANDLERS: dict[str, Handler] = {"QuantizeLinear": _quantise, "DequantizeLinear": _dequantise}
