"""ONNX operators that read shapes, or move values about."""

import math
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np
from onnx import numpy_helper

from xornet.graph.layers import Affine, Array, Size, Softmax, require
from xornet.graph.spatial import AveragePool, Window
from xornet.graph.structure import Concat, Slice, Take
from xornet.onnx.operation import Handler, Item, Operation
from xornet.onnx.products import padded
from xornet.onnx.steps import Step
from xornet.onnx.tensors import Tensor


def _shape(op: Operation) -> Array:
    item = op.inputs[0]
    assert isinstance(item, Tensor | Step)
    return np.array([op.batch, *item.size], np.int64)[
        op.option("start", default=0) : op.option("end")
    ]


def spread_constant(op: Operation) -> Array | None:
    """`Expand` or `ConstantOfShape` up to a tensor's shape. Broadcasting does that later, for free."""
    if op.kind not in ("Expand", "ConstantOfShape"):
        return None
    wanted = op.integers("shape", len(op.inputs) - 1)
    if wanted[:1] != (op.batch,):
        return None
    if op.kind == "Expand":
        values = op.constant(0)
    else:
        fill = op.option("value")
        values = numpy_helper.to_array(fill) if fill else np.zeros(1, np.float32)
    shape = np.broadcast_shapes(values.shape, (1, *wanted[1:]))
    return np.broadcast_to(values, shape)


def _expand(op: Operation) -> Tensor:
    """Left to the broadcasting of the operator that follows."""
    require(len(op.integers("shape", 1)) <= len(op.tensor().size) + 1, "it adds axes")
    return op.tensor()


def _reshaped(op: Operation, shape: Size) -> Tensor:
    tensor = op.tensor()
    require(shape[:1] == (op.batch,), "it mixes the rows of the batch")
    size = shape[1:] or (1,)
    return tensor if size == tensor.size else Tensor.of(tensor.plain.reshaped(size))


def _reshape(op: Operation) -> Tensor:
    old = (op.batch, *op.tensor().size)
    new = [old[at] if length == 0 else length for at, length in enumerate(op.integers("shape", 1))]
    # Exporters that traced one row write a batch of 1.
    new[0] = (
        op.batch if new[0] == 1 and (-1 in new or math.prod(new) == math.prod(old[1:])) else new[0]
    )
    return _reshaped(
        op, tuple(math.prod(old) // -math.prod(new) if length == -1 else length for length in new)
    )


def _flatten(op: Operation) -> Tensor:
    old = (op.batch, *op.tensor().size)
    axis = op.option("axis", default=1)
    return _reshaped(op, (math.prod(old[:axis]), math.prod(old[axis:])))


def _squeeze(op: Operation) -> Tensor:
    size = op.tensor().size
    axes = {op.axis(axis, len(size)) for axis in op.integers("axes", 1)}
    return _reshaped(
        op, (op.batch, *(n for at, n in enumerate(size) if (at not in axes if axes else n > 1)))
    )


def _unsqueeze(op: Operation) -> Tensor:
    size, axes = list(op.tensor().size), op.integers("axes", 1)
    for axis in sorted([op.axis(axis, len(size) + len(axes)) for axis in axes]):
        size.insert(axis, 1)
    return _reshaped(op, (op.batch, *size))


def _transpose(op: Operation) -> Tensor:
    tensor, order = op.tensor(), op.integers("perm")
    require(
        order[:1] == (0,) and sorted(order) == list(range(len(tensor.axes) + 1)),
        "it moves the batch axis",
    )
    return replace(tensor, axes=tuple(tensor.axes[axis - 1] for axis in order[1:]))


def _on_axis(op: Operation, default: int) -> Tensor:
    return op.tensor().with_channels_on(
        op.axis(op.option("axis", default=default), len(op.tensor().size))
    )


def _concat(op: Operation) -> Tensor:
    first = _on_axis(op, 1)
    others = [op.tensor(index).laid_out(first.axes).value for index in range(1, len(op.inputs))]
    return replace(first, value=first.value.then(Concat(), *others))


def _split(op: Operation) -> list[Item]:
    tensor, parts = _on_axis(op, 0), len(op.node.output)
    channels = tensor.value.size[0]
    ends = accumulate(op.integers("split", 1) or [-(-channels // parts)] * parts, initial=0)
    return [tensor.then(Slice(start, min(stop, channels))) for start, stop in pairwise(ends)]


def _slice(op: Operation) -> Tensor:
    tensor, starts = op.tensor(), op.integers("starts", 1)
    axes = op.integers("axes", 3, range(len(starts)))
    steps = op.integers("steps", 4, [1] * len(starts))
    for axis, *cut in zip(axes, starts, op.integers("ends", 2), steps, strict=True):
        length = (op.batch, *tensor.size)[axis]
        if (picked := range(length)[slice(*cut)]) == range(length):
            continue
        axis = op.axis(axis, len(tensor.size))
        require(picked.step > 0, "it reverses an axis")
        if picked.step == 1 or picked.start or picked.stop < length:
            tensor = tensor.with_channels_on(axis).then(Slice(picked.start, picked.stop))
        if picked.step > 1:
            require(len(tensor.size) == 3, "it takes steps through something other than an image")
            tensor = tensor if tensor.axes[axis] else tensor.with_channels_on(0 if axis else 1)
            stride = tuple(picked.step if tensor.axes[axis] == side else 1 for side in (1, 2))
            tensor = tensor.then(AveragePool(Window((1, 1), stride)))
    return tensor


def _gather(op: Operation) -> Tensor:
    tensor, indices = op.tensor(), op.constant(1)
    require(len(tensor.size) == indices.ndim == 1, "it must pick entries of a vector")
    op.axis(op.option("axis", default=0), 1)
    return tensor.then(
        Take(np.where(indices < 0, indices + tensor.size[0], indices).astype(np.int32))
    )


def _pad(op: Operation) -> Tensor:
    tensor = op.tensor()
    pads = op.integers("pads", 1)
    mode = op.option("mode", default="constant")
    rank = len(tensor.size)
    fill = float(np.ravel(op.option("value", 2, 0.0))[0])
    axes = op.integers("axes", 3, range(rank + 1))
    pairs = zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True)
    amounts = {
        op.axis(axis, rank): (before, after) for axis, before, after in pairs if before or after
    }
    if not amounts:
        return tensor
    require(mode == "constant", f"its mode is {mode}, and only constant is supported")
    require(min(pads) >= 0 and rank in (2, 3), "it must add to the sides of an image")
    if len(amounts) == 2 and rank == 3:
        (unpadded,) = {0, 1, 2} - amounts.keys()
        tensor = tensor.with_channels_on(unpadded)
    by_axis = [amounts.get(tensor.axes.index(axis), (0, 0)) for axis in range(rank)]
    value, ((top, bottom), (left, right)) = tensor.value, [(0, 0), *by_axis[1:]][-2:]
    if top or bottom or left or right:
        image = padded(
            value.reshaped((value.size[0], *(1, *value.size[1:])[-2:])),
            (top, left, bottom, right),
            fill,
        )
        value = image.reshaped(image.size if rank == 3 else image.size[::2])
    if any(by_axis[0]):
        channels = value.size[0]
        filled = value.then(
            Affine(np.zeros(channels, np.float32), np.full(channels, fill, np.float32))
        )
        require(max(by_axis[0]) <= 64 * channels, "it adds too many channels")
        before, after = (
            [
                filled.then(Slice(0, min(count - done, channels)))
                for done in range(0, count, channels)
            ]
            for count in by_axis[0]
        )
        pieces = [*before, value, *after]
        value = pieces[0].then(Concat(), *pieces[1:])
    return replace(tensor, value=value)


def _softmax(op: Operation) -> Tensor:
    layer, tensor = Softmax(log=op.kind == "LogSoftmax"), op.tensor()
    axis = op.axis(op.option("axis", default=-1 if op.opset >= 13 else 1), len(tensor.size))
    if op.opset >= 13 or axis == len(tensor.size) - 1:
        return tensor.with_channels_on(axis).then(layer)
    # Before opset 13 it took all the axes from this one on together.
    rows = Tensor.of(
        tensor.plain.reshaped((math.prod(tensor.size[:axis]), math.prod(tensor.size[axis:])))
    )
    return Tensor.of(rows.with_channels_on(1).then(layer).plain.reshaped(tensor.size))


HANDLERS: dict[str, Handler] = {
    "Shape": _shape,
    "Expand": _expand,
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
    "Transpose": _transpose,
    "Concat": _concat,
    "Split": _split,
    "Slice": _slice,
    "Pad": _pad,
    "Gather": _gather,
    **dict.fromkeys(("Softmax", "LogSoftmax"), _softmax),
}
