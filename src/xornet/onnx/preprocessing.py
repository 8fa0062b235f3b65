"""The operators of `ai.onnx.ml` that skl2onnx writes for the steps of a pipeline."""

import math

import numpy as np

from xornet.graph.layers import Array, require
from xornet.graph.structure import Rearrangement, Slice, Take
from xornet.onnx.comparisons import Comparison
from xornet.onnx.elementwise import compared, selected
from xornet.onnx.operation import Handler, Operation
from xornet.onnx.shapes import gathered
from xornet.onnx.tensors import Tensor


def _by_column(op: Operation, name: str, default: float) -> Array:
    values, size = np.array(op.option(name, default=[default])), op.tensor().size
    require(len(size) == 1 and len(values) in (1, size[0]), f"its {name} does not fit {size}")
    return values


def _scaler(op: Operation) -> Tensor:
    centred = op.tensor().plus(_by_column(op, "offset", 0), -1).narrowed()
    return centred.times(_by_column(op, "scale", 1))


def _imputer(op: Operation) -> Tensor:
    require(op.dtype.kind == "f", "xornet does not support it on integers")
    missing = op.option("replaced_value_float", default=0.0)
    if math.isnan(missing):
        # The engine refuses a row with NaN, so the graph's input has none to replace.
        source = op.tensor().value
        while isinstance(source.layer, Rearrangement | Slice | Take):
            (source,) = source.inputs
        require(source.layer is None, "it replaces NaN in a computed tensor")
        return op.tensor()
    is_missing = compared(op.tensor(), np.array(missing), (0, 1, 0)).tensor
    return selected(is_missing, _by_column(op, "imputed_value_floats", 0), op.tensor())


def _binarizer(op: Operation) -> Comparison:
    return Comparison.of(op.tensor(), (0, 0, 1), op.dtype, op.option("threshold", default=0.0))


HANDLERS: dict[str, Handler] = {
    "Scaler": _scaler,
    "Imputer": _imputer,
    "Binarizer": _binarizer,
    "ArrayFeatureExtractor": lambda op: gathered(op, -1, op.constant(1).ravel()),
}
