"""Operators that are defined by others: the `QLinear` family, and QONNX's for channels-last tensors."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import helper

from xornet.graph.layers import require
from xornet.onnx.items import Item
from xornet.onnx.operation import Operation

_OPSET = 21
_ONNX_RUNTIME = "com.microsoft"


class _Parts:
    """Applies standard operators in place of one operation.

    A `QLinear` operator's inputs come in threes: integers, their scale and their zero point. The
    result's scale and zero point follow, and then any bias; but `QGemm` has its bias before those, and
    `QLinearConcat` begins with them.
    """

    def __init__(self, op: Operation, apply: Callable[[Operation], list[Item]]) -> None:
        self.op, self._apply = op, apply

    def __call__(self, kind: str, *inputs: Any, **attributes: Any) -> Any:
        names = ["" if item is None else f"input{at}" for at, item in enumerate(inputs)]
        node = helper.make_node(kind, names, self.op.node.output[:1], **attributes)
        return self._apply(replace(self.op, node=node, inputs=list(inputs), opset=_OPSET))[0]

    def given(self, index: int) -> Any:
        return self.op.inputs[index] if index < len(self.op.inputs) else None

    def real(self, first: int, axis: int = 1) -> Any:
        """From an input, and the scale and zero point that follow it."""
        return self("DequantizeLinear", *map(self.given, range(first, first + 3)), axis=axis)

    def quantised(self, x: Item, scale: int, like: int = 2) -> Item:
        """With no zero point of its own, the result has the type of the input at `like`."""
        zero = self.given(scale + 1)
        if zero is None and self.given(like) is not None:
            zero = np.zeros((), self.op.constant(like).dtype)
        return self("QuantizeLinear", x, self.given(scale), zero)

    def bias(self, index: int) -> Any:
        """An integer product's bias counts in steps of its two inputs' scales together."""
        if self.given(index) is None:
            return None
        scale = self.op.constant(1) * self.op.constant(4)
        return np.asarray(self.op.constant(index).astype(scale.dtype) * scale)


def _conv(parts: _Parts) -> Item:
    sums = parts("Conv", parts.real(0), parts.real(3, 0), parts.bias(8), **parts.op.attributes)
    return parts.quantised(sums, 6)


def _matmul(parts: _Parts) -> Item:
    return parts.quantised(parts("MatMul", parts.real(0), parts.real(3, -1)), 6)


def _gemm(parts: _Parts) -> Item:
    attributes = parts.op.attributes
    weights = parts.real(3, 0 if attributes.get("transB") else 1)
    beta = attributes.get("alpha", 1.0)
    sums = parts("Gemm", parts.real(0), weights, parts.bias(6), beta=beta, **attributes)
    return sums if parts.given(7) is None else parts.quantised(sums, 7)


def _of_two(parts: _Parts) -> Item:
    kind = parts.op.kind.removeprefix("QLinear")
    return parts.quantised(parts(kind, parts.real(0), parts.real(3), **parts.op.attributes), 6)


def _of_one(parts: _Parts) -> Item:
    kind, attributes = parts.op.kind.removeprefix("QLinear"), dict(parts.op.attributes)
    require(not attributes.pop("channels_last", 0), "it has its channels last")
    x = parts.real(0)
    if kind == "Softmax":
        is_one_axis = attributes.pop("opset", 13) >= 13 or len(x.size) == 1
        require(is_one_axis, "it takes several axes together")
    return parts.quantised(parts(kind, x, **attributes), 3)


def _concat(parts: _Parts) -> Item:
    pieces = (parts.real(first) for first in range(2, len(parts.op.inputs), 3))
    return parts.quantised(parts("Concat", *pieces, **parts.op.attributes), 0, like=4)


def _channels_last(parts: _Parts) -> Item:
    op = parts.op
    kind, (x, *others), rank = op.kind.removesuffix("NHWC"), op.inputs, len(op.tensor().size)
    first = [0, rank, *range(1, rank)]
    if kind == "Conv":
        others[0] = op.constant(1).transpose(first)
    result = parts(kind, parts("Transpose", x, perm=first), *others, **op.attributes)
    return parts("Transpose", result, perm=[0, *range(2, rank + 1), 1])


def _xnor_popcount(parts: _Parts) -> Item:
    """How many of the zeros and ones of a row equal those of a column."""
    weights, half = parts.op.constant(1), np.array(0.5, np.float32)
    signs = parts("Mul", parts("Sub", parts.given(0), half), np.array(2, np.float32))
    sums = parts("MatMul", signs, 2 * weights - 1)
    return parts("Mul", parts("Add", sums, np.array(len(weights), np.float32)), half)


_STANDARD = {"QLinearConv": _conv, "QLinearMatMul": _matmul}
_OF_ONE = "AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax"
_FOREIGN = {
    "QGemm": _gemm,
    "QLinearConcat": _concat,
    **dict.fromkeys(("QLinearAdd", "QLinearMul"), _of_two),
    **{f"QLinear{kind}": _of_one for kind in _OF_ONE},
    "MaxPoolNHWC": _channels_last,
    "XnorPopcountMatMul": _xnor_popcount,
}
KINDS = {*_STANDARD, *_FOREIGN}


def in_parts(op: Operation, apply: Callable[[Operation], list[Item]]) -> Item | None:
    """None for any other operator."""
    domain, parts = op.node.domain, _Parts(op, apply)
    if not domain:
        return _STANDARD[op.kind](parts) if op.kind in _STANDARD and op.inferred else None
    if domain.endswith(".channels_last") and op.kind in ("Conv", "MaxPool", "BatchNormalization"):
        return _channels_last(parts)
    if domain == _ONNX_RUNTIME and op.kind in ("QuantizeLinear", "DequantizeLinear"):
        return parts(op.kind, *op.inputs, **op.attributes)
    return _FOREIGN[op.kind](parts) if op.kind in _FOREIGN else None
