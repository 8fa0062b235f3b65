"""Nodes whose inputs are all constants, worked out by ONNX's reference implementation.

Where that implementation departs from an operator's definition, the definition is written out here.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import onnx
from onnx import helper

from xornet.graph.layers import Array, BatchNorm, require
from xornet.onnx.operation import Operation
from xornet.onnx.quantisers import quantise_constant

MOST_CONSTANT_VALUES = 2**29
_NEVER_CONSTANT = ("Loop", "If", "Scan", "Sequence", "Random", "Bernoulli", "Multinomial")
_REFERENCE_FROM = {
    "LRN": math.inf,
    "Upsample": math.inf,
    "Resize": 11,
    "RoiAlign": 16,
    "GridSample": 20,
    "GroupNormalization": 21,
}
"""The opset from which the reference implementation follows these operators' definitions."""


def evaluate(op: Operation) -> list[Array]:
    is_trusted = op.opset >= _REFERENCE_FROM.get(op.kind, 0)
    require(
        is_trusted and not op.kind.startswith(_NEVER_CONSTANT),
        "xornet does not support this operator",
    )
    for result in op.inferred:
        size = math.prod(max(axis.dim_value, 1) for axis in result.tensor_type.shape.dim)
        require(
            size <= MOST_CONSTANT_VALUES,
            f"it makes a constant of over {MOST_CONSTANT_VALUES:,} values",
        )
    if op.is_qonnx:
        return [quantise_constant(op)]
    results = _WRITTEN_OUT.get(op.kind, _by_reference)(op)
    for values, inferred in zip(results, op.inferred, strict=False):
        for length, axis in zip(values.shape, inferred.tensor_type.shape.dim, strict=False):
            require(
                axis.dim_value in (0, length),
                "ONNX's reference implementation gives it another shape than its definition does",
            )
    return results


def _by_reference(op: Operation) -> list[Array]:
    from onnx.reference import ReferenceEvaluator

    feeds = {name: op.constant(index) for index, name in enumerate(op.node.input) if name}
    inputs = [onnx.ValueInfoProto(name=name) for name in feeds]
    outputs = [onnx.ValueInfoProto(name=name) for name in op.node.output]
    graph = helper.make_graph([op.node], "constant", inputs, outputs)
    results = ReferenceEvaluator(graph, opsets={op.node.domain: op.opset}).run(None, feeds)
    return [np.asarray(result) for result in results]


def _divide(op: Operation) -> list[Array]:
    dividend, divisor = op.constant(0), op.constant(1)
    if op.dtype.kind == "f":
        return [np.asarray(dividend / divisor)]
    require(divisor.all(), "it divides integers by 0")
    return [np.asarray((dividend - np.fmod(dividend, divisor)) // divisor)]


def _along_axis(op: Operation) -> list[Array]:
    """Before opset 13, these took all the axes from one on together."""
    if op.opset >= 13:
        return _by_reference(op)
    x = op.constant(0)
    rows = x.reshape(math.prod(x.shape[: op.option("axis", default=1)]), -1)
    node = helper.make_node(op.kind, op.node.input, op.node.output, axis=1)
    return [_by_reference(replace(op, node=node, inputs=[rows], opset=13))[0].reshape(x.shape)]


def require_inference_mode(op: Operation) -> None:
    """Before opset 14, batch norm showed training mode only by having more outputs."""
    if op.kind == "Dropout":
        is_training = op.option("training_mode", 2) and op.option("ratio", 1, 0.5)
    else:
        is_training = op.option("training_mode") or any(op.node.output[1:])
    require(not is_training, "it is in training mode: call eval() before exporting")


def batch_norm_of(op: Operation, dtype: str) -> BatchNorm:
    require_inference_mode(op)
    scale, shift, mean, variance = (op.constant(index).astype(dtype) for index in range(1, 5))
    return BatchNorm(mean, variance, scale, shift, op.option("epsilon", default=1e-5))


def _batch_norm(op: Operation) -> list[Array]:
    x, norm = op.constant(0), batch_norm_of(op, op.dtype.name)
    norm.output_size(x.shape[1:] or (1,))
    return [norm.forward(x)]


def _linear_quantiser(op: Operation) -> list[Array]:
    """The reference implementation begins at opset 19, which only added types."""
    return _by_reference(replace(op, opset=max(op.opset, 19)))


def _dropout(op: Operation) -> list[Array]:
    require_inference_mode(op)
    return [op.constant(0)]


_WRITTEN_OUT: dict[str, Callable[[Operation], list[Array]]] = {
    "Div": _divide,
    "BatchNormalization": _batch_norm,
    "Dropout": _dropout,
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), _linear_quantiser),
    **dict.fromkeys(("Softmax", "LogSoftmax", "Hardmax"), _along_axis),
}
