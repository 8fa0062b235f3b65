"""Arithmetic on shapes, where the file leaves the batch's length open."""

from typing import Any

import numpy as np
from onnx import numpy_helper

from xornet.errors import ModelError
from xornet.graph.graph import check_size
from xornet.graph.layers import Array, Size, require
from xornet.onnx.constants import evaluate
from xornet.onnx.items import Filled, Item, Lengths, element_and_shape
from xornet.onnx.operation import Operation

_MOVES = ("Gather", "Slice", "Split", "Squeeze", "Unsqueeze", "Reshape", "Flatten", "Identity")
_NEEDS_BATCH = "its result depends on the length of the batch"


def shape_of(op: Operation) -> Item:
    """`Shape` or `Size`."""
    assert op.inputs[0] is not None
    shape = element_and_shape(op.inputs[0], op.context.batch)[1]
    if shape is None:
        raise ModelError("the shape of a label is not known")
    shape = shape[op.option("start", default=0) : op.option("end")]
    coefficients = np.array([1 if length is None else length for length in shape], np.int64)
    powers = np.array([length is None for length in shape], np.int64)
    if op.kind == "Size":
        return Lengths(np.array(coefficients.prod()), np.array(powers.sum())).simplified()
    return Lengths(coefficients, powers).simplified()


def target_shape(op: Operation, index: int) -> tuple[int | None, ...]:
    """An input that gives a shape, with None where that is the batch's open length."""
    item = op.inputs[index]
    if not isinstance(item, Lengths):
        return op.integers("shape", index)
    is_batch = (item.powers == 1) & (item.coefficients == 1)
    require(is_batch[0] and not item.powers[1:].any(), "it mixes the rows of the batch")
    return (None, *item.coefficients[1:].tolist())


def on_lengths(op: Operation) -> list[Item]:
    """An operator on constants and `Lengths`."""
    if op.kind in ("Expand", "ConstantOfShape"):
        return [_filled(op)]
    if op.kind in _MOVES or op.kind in ("Concat", "Where", "Cast"):
        return _moved(op)
    first = Lengths.of(op.inputs[0])
    if op.kind == "Abs":
        return [Lengths(np.asarray(np.abs(first.coefficients)), first.powers)]
    if op.kind == "ReduceProd":
        (product,) = evaluate(op.with_inputs(first.coefficients, *op.inputs[1:]))
        require(product.size == 1, _NEEDS_BATCH)
        return [Lengths(product, np.full_like(product, first.powers.sum()))]
    require(op.kind in ("Add", "Sub", "Mul", "Div", "Equal"), _NEEDS_BATCH)
    return [_combined(op, first, Lengths.of(op.inputs[1]))]


def _moved(op: Operation) -> list[Item]:
    """These operators move the powers just as they move the coefficients."""
    # TensorFlow's exporter takes shapes through floats.
    require(op.dtype.kind in "if" and op.dtype.itemsize >= 4, _NEEDS_BATCH)
    data = {"Concat": range(len(op.inputs)), "Where": (1, 2)}.get(op.kind, (0,))
    coefficients, powers = list(op.inputs), list(op.inputs)
    for index in data:
        lengths = Lengths.of(op.inputs[index])
        require(not ((lengths.coefficients % 1 != 0) & (lengths.powers != 0)).any(), _NEEDS_BATCH)
        coefficients[index], powers[index] = lengths.coefficients, lengths.powers
    results = evaluate(op.with_inputs(*coefficients)), evaluate(op.with_inputs(*powers))
    return [Lengths(*pair).simplified() for pair in zip(*results, strict=True)]


def _combined(op: Operation, first: Lengths, second: Lengths) -> Item:
    (result,) = evaluate(op.with_inputs(first.coefficients, second.coefficients))
    are_alike = first.powers == second.powers
    if op.kind == "Equal":
        # A multiple of the batch's length is not −1, whatever that length is.
        are_apart = np.sign(first.coefficients) * np.sign(second.coefficients) < 0
        require((are_alike | are_apart).all(), _NEEDS_BATCH)
        return result
    powers: Any
    if op.kind == "Mul":
        powers = first.powers + second.powers
    elif op.kind == "Div":
        powers = first.powers - second.powers
        is_exact = (powers == 0) | (first.coefficients % second.coefficients == 0)
        require((is_exact & (powers >= 0)).all(), _NEEDS_BATCH)
    else:
        powers = np.maximum(first.powers, second.powers)
        has_zero = (first.coefficients == 0) | (second.coefficients == 0)
        require((are_alike | has_zero).all(), _NEEDS_BATCH)
    return Lengths(result, np.where(result == 0, 0, powers).astype(result.dtype)).simplified()


def _filled(op: Operation) -> Filled:
    batch, *others = target_shape(op, len(op.inputs) - 1)
    require(batch is None, _NEEDS_BATCH)
    size: Size = tuple(length or 0 for length in others)
    values: Array
    if op.kind == "Expand":
        values = op.row_of(0, len(size))
    elif fill := op.option("value"):
        values = numpy_helper.to_array(fill).reshape(())
    else:
        values = np.zeros((), np.float32)
    size = np.broadcast_shapes(values.shape, size)
    check_size(size or (1,))
    return Filled(np.broadcast_to(values, size))
