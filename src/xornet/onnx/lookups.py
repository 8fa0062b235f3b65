"""`Gather` of a constant table by computed indices, as an embedding is written."""

import logging
import math

import numpy as np

from xornet.graph.graph import check_size
from xornet.graph.layers import Activation, Clip, require
from xornet.graph.structure import MOST_PLACES, Embed, Rearrangement
from xornet.onnx.comparisons import either
from xornet.onnx.operation import Operation
from xornet.onnx.tensors import Tensor
from xornet.onnx.values import InexactError, Value


def is_lookup(op: Operation) -> bool:
    return op.kind == "Gather" and isinstance(op.inputs[0], np.ndarray)


def look_up(op: Operation) -> Tensor:
    table, indices = op.constant(0), op.tensor(1)
    require(op.option("axis", default=0) in (0, -table.ndim), "it moves the batch axis")
    require(0 < table.size <= MOST_PLACES, f"its table must have 1 to {MOST_PLACES:,} entries")
    own_type = op.dtype
    entries = table.astype(indices.value.dtype).ravel()
    if not np.array_equal(entries.astype(own_type), table.ravel(), equal_nan=True):
        raise InexactError(f"its values of type {own_type} cannot be held exactly")
    size = (*indices.size, *table.shape[1:])
    check_size(size or (1,))
    rows, width = len(table), math.prod(table.shape[1:])
    assert indices.bounds
    if indices.bounds[0] < 0:
        indices = indices.plus(either(indices, 0, 0, rows))
    if width == 1:
        places = _before_rounding(indices.plain, rows)
    else:
        starts = indices.clipped(0, rows - 1).reshaped((math.prod(indices.size),))
        copies = starts.picked(starts.numbers.repeat(width))
        places = copies.affine(width, np.resize(np.arange(width), copies.size)).value
    return indices.holding(places.flat.then(Embed(entries)), size)


def _before_rounding(value: Value, entries: int) -> Value:
    """Back through the rounding and clipping that `Embed` does itself."""
    while True:
        layer = value.layer
        if isinstance(layer, Clip):
            is_repeated = bool(layer.low.max() <= 0 and layer.high.min() >= entries - 1)
        else:
            # In float64 the floor stays, as it tells exports that float32 would move the steps.
            is_floor = isinstance(layer, Activation) and layer.name == "floor"
            is_repeated = is_floor and value.dtype == "float32"
        if not is_repeated:
            return value
        (value,) = value.inputs


def narrowed_range(op: Operation, input_range: tuple[int, int] | None) -> tuple[int, int] | None:
    """ONNX makes an index outside the table an error, which a graph cannot raise.

    So the range of an input that is all indices keeps them inside, and any others get a warning.
    """
    rows, indices = len(op.constant(0)), op.tensor(1)
    assert indices.bounds
    if -rows <= indices.bounds[0] and indices.bounds[1] < rows:
        return input_range
    source = indices.value
    while isinstance(source.layer, Rearrangement):
        (source,) = source.inputs
    if input_range and source is op.context.input.value:
        return max(input_range[0], -rows), min(input_range[1], rows - 1)
    logging.getLogger("xornet").warning(
        "An index outside the %d rows of the table %r is an error in ONNX. "
        "This model takes the first or last row for it.",
        rows,
        op.node.input[0],
    )
    return input_range
