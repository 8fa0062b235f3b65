"""ONNX operators that work along whole axes: sums, means, extremes and softmax."""

import math
from dataclasses import replace

import numpy as np

from xornet.graph.layers import Dense, Softmax, require
from xornet.graph.spatial import AveragePool, Conv, MaxPool, Window
from xornet.onnx.operation import Handler, Operation
from xornet.onnx.tensors import Tensor


def _reduce(op: Operation) -> Tensor:
    tensor = op.tensor()
    rank = len(tensor.size)
    axes = op.integers("axes", 1) if op.kind.startswith("Reduce") else range(2, rank + 1)
    if not axes:
        keeps_all = op.option("noop_with_empty_axes") or op.kind.startswith("Global")
        require(keeps_all, "it works along the batch")
        return tensor
    reduced = sorted({op.axis(axis, rank) for axis in axes})
    count = math.prod(tensor.size[axis] for axis in reduced)
    if op.kind == "ReduceMin":
        result = _pooled(tensor.affine(-1), reduced, MaxPool).affine(-1)
    elif "Max" in op.kind:
        result = _pooled(tensor, reduced, MaxPool)
    elif op.kind == "ReduceSum":
        result = _summed(tensor, reduced)
    elif op.dtype.kind != "f":
        result = _summed(tensor, reduced).divided(count).truncated()
    else:
        result = _mean(tensor, reduced)
    if op.option("keepdims", default=1):
        return result
    return result.reshaped(tuple(n for axis, n in enumerate(tensor.size) if axis not in reduced))


def _mean(tensor: Tensor, reduced: list[int]) -> Tensor:
    if tensor.axes.index(0) in reduced:
        return _summed(tensor, reduced).divided(math.prod(tensor.size[axis] for axis in reduced))
    return _pooled(tensor, reduced, AveragePool)


def _layer_norm(op: Operation) -> Tensor:
    x = op.tensor()
    rank = len(x.size)
    reduced = list(range(op.axis(op.option("axis", default=-1), rank), rank))
    centred = x.plus(_mean(x, reduced), -1)
    variance = _mean(centred.times(centred), reduced).affine(1, op.option("epsilon", default=1e-5))
    normal = centred.times(variance.activated("sqrt").activated("reciprocal"))
    has_shift = len(op.inputs) > 2 and op.inputs[2] is not None
    return normal.affine(op.row_constant(1), op.row_constant(2) if has_shift else 0)


def _in_order(tensor: Tensor, first: list[int]) -> Tensor:
    """Laid out with these axes first, and otherwise as it is."""
    order = sorted(range(len(tensor.axes)), key=lambda axis: (axis not in first, tensor.axes[axis]))
    return tensor.laid_out(tuple(order.index(axis) for axis in range(len(order))))


def _size_after(tensor: Tensor, reduced: list[int]) -> tuple[int, ...]:
    """Of the tensor's value, once these axes have length 1."""
    sides = [tensor.axes[axis] for axis in reduced]
    return tuple(1 if side in sides else length for side, length in enumerate(tensor.value.size))


def _pooled(tensor: Tensor, reduced: list[int], pool: type[MaxPool | AveragePool]) -> Tensor:
    if len(tensor.size) == 3 and tensor.axes.index(0) not in reduced:
        image, after = tensor.value, _size_after(tensor, reduced)
        kernel = tuple(image.size[side] // after[side] for side in (1, 2))
    else:
        tensor = _in_order(
            tensor, [axis for axis in range(len(tensor.size)) if axis not in reduced]
        )
        kernel = (1, math.prod(tensor.size[axis] for axis in reduced))
        image = tensor.value.reshaped((math.prod(tensor.size) // kernel[1], *kernel))
    result = image.then(pool(Window(kernel)))
    return replace(tensor, value=result.reshaped(_size_after(tensor, reduced)))


def _summed(tensor: Tensor, reduced: list[int]) -> Tensor:
    """As a product with ones. A mean times the count would not be exact."""
    tensor = _in_order(tensor, reduced)
    value, count = tensor.value, math.prod(tensor.size[axis] for axis in reduced)
    kept = value.size[len(reduced) :]
    if kept:
        image = value.reshaped((count, math.prod(kept[:-1]), kept[-1]))
        sums = image.then(Conv(np.ones((1, count, 1, 1), value.dtype), window=Window((1, 1))))
    else:
        sums = value.flat.then(Dense(np.ones((count, 1), value.dtype)))
    return replace(tensor, value=sums.reshaped(_size_after(tensor, reduced)))


def _softmax(op: Operation) -> Tensor:
    layer, tensor = Softmax(log=op.kind == "LogSoftmax"), op.tensor()
    axis = op.axis(op.option("axis", default=-1 if op.opset >= 13 else 1), len(tensor.size))
    if op.opset >= 13 or axis == len(tensor.size) - 1:
        return tensor.with_channels_on(axis).then(layer)
    # Before opset 13 it took all the axes from this one on together.
    rows = tensor.reshaped((math.prod(tensor.size[:axis]), math.prod(tensor.size[axis:])))
    return rows.with_channels_on(1).then(layer).reshaped(tensor.size)


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(("GlobalAveragePool", "GlobalMaxPool"), _reduce),
    **dict.fromkeys(("ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin"), _reduce),
    **dict.fromkeys(("Softmax", "LogSoftmax"), _softmax),
    "LayerNormalization": _layer_norm,
}
