"""From one operation to its results: the choice of a handler, and the checks on what it gives."""

from dataclasses import replace

import numpy as np
from onnx import helper

from xornet.graph.layers import require
from xornet.onnx import (
    composites,
    elementwise,
    labels,
    linear_quantisers,
    preprocessing,
    products,
    quantisers,
    reductions,
    resizing,
    shapes,
)
from xornet.onnx.comparisons import Comparison
from xornet.onnx.constants import evaluate
from xornet.onnx.items import Batched, Choice, Item, Labelled, Lengths, WideInput, element_and_shape
from xornet.onnx.lengths import on_lengths, shape_of
from xornet.onnx.number_types import check_inputs, on_wide_input, typed
from xornet.onnx.operation import Handler, Operation
from xornet.onnx.tensors import Tensor
from xornet.onnx.uses import ELEMENTWISE

HANDLERS: dict[str, Handler] = {
    **elementwise.HANDLERS,
    **quantisers.HANDLERS,
    **linear_quantisers.HANDLERS,
    **products.HANDLERS,
    **reductions.HANDLERS,
    **resizing.HANDLERS,
    **shapes.HANDLERS,
    **preprocessing.HANDLERS,
    **labels.HANDLERS,
}
_OWN_SHAPES = ("MaxPool", "AveragePool", "Reshape", "Squeeze")
"""Their handlers knowingly depart from ONNX's inference of shapes, as runtimes do or to keep rows."""


def apply(op: Operation) -> list[Item]:
    if op.kind == "CastLike":
        return apply(_as_cast(op))
    if any(isinstance(item, Choice | Labelled) for item in op.inputs):
        return [labels.on_choice(op)]
    if op.kind == "ZipMap":
        # skl2onnx also writes it on doubles, which its definition leaves out.
        return [labels.zip_map(op)]
    if (composite := composites.in_parts(op, apply)) is not None:
        return [composite]
    inferred = op.inferred
    if op.kind in ("Shape", "Size"):
        return [shape_of(op)]
    if not any(isinstance(item, Batched) for item in op.inputs):
        has_lengths = any(isinstance(item, Lengths) for item in op.inputs)
        return on_lengths(op) if has_lengths else list(evaluate(op))
    if any(isinstance(item, WideInput) for item in op.inputs):
        return [on_wide_input(op)]
    if op.kind in ELEMENTWISE and op.kind != "Trunc" and (result := elementwise.on_cases(op)):
        return [result]
    require(op.kind in HANDLERS, "xornet does not support this operator")
    check_inputs(op)
    found = HANDLERS[op.kind](op)
    results = found if isinstance(found, list) else [found]
    for index, result in enumerate(results):
        if isinstance(result, Tensor):
            result = result.expanded(op.size) if op.kind in ELEMENTWISE else result
            results[index] = typed(op, result)
        elif isinstance(result, Comparison) and op.kind in ELEMENTWISE:
            results[index] = replace(result, source=result.source.expanded(op.size))
        if isinstance(result, Tensor) and op.kind not in _OWN_SHAPES:
            _check_shape(result, [axis.dim_value for axis in inferred[index].tensor_type.shape.dim])
    return results


def _check_shape(result: Tensor, lengths: list[int]) -> None:
    """`lengths` has 0 for each that ONNX cannot infer, and is empty if it can infer none."""
    if lengths:
        fits = len(lengths) == len(result.size) + 1 and all(
            length in (0, own) for length, own in zip(lengths[1:], result.size, strict=True)
        )
        require(fits, "xornet does not support it on inputs of these shapes")


def _as_cast(op: Operation) -> Operation:
    source, like = op.inputs
    assert like is not None
    node = helper.make_node(
        "Cast", op.node.input[:1], op.node.output, to=element_and_shape(like, None)[0]
    )
    node.attribute.extend(op.node.attribute)
    return replace(op, node=node, inputs=[source])


def identity_of(item: object) -> object:
    """Equal for inputs that are sure to hold the same values."""
    if isinstance(item, np.ndarray):
        is_small = item.size <= 4096 and item.dtype != object
        return (item.dtype, item.shape, item.tobytes()) if is_small else id(item)
    return item
