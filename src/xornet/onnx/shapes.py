"""ONNX operators that move values about.

Any move within a row can be made by picking elements. The usual ones have layers that are faster.
"""

import math
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np

from xornet.graph.graph import check_size
from xornet.graph.layers import Size, require
from xornet.graph.spatial import MaxPool, Window
from xornet.graph.structure import Concat, Slice
from xornet.onnx.items import Item, Lengths
from xornet.onnx.lengths import target_shape
from xornet.onnx.lookups import is_lookup, look_up
from xornet.onnx.operation import Handler, Operation
from xornet.onnx.products import as_image, padded
from xornet.onnx.tensors import Tensor

_MIXES_ROWS = "it mixes the rows of the batch"


def _expand(op: Operation) -> Tensor:
    tensor, shape = op.tensor(), target_shape(op, 1)
    rank = len(tensor.size)
    require(len(shape) <= rank + 1, "it broadcasts the batch along another axis")
    if len(shape) > rank:
        require(shape[0] in (1, op.context.batch), "it repeats the rows of the batch")
        shape = shape[1:]
    require(None not in shape, "it broadcasts the batch along another axis")
    return tensor.expanded(tuple(length or 0 for length in shape))


def _tile(op: Operation) -> Tensor:
    tensor, (rows, *repeats) = op.tensor(), op.integers("repeats", 1)
    require(rows == 1, "it repeats the rows of the batch")
    check_size((*(n * times for n, times in zip(tensor.size, repeats, strict=True)), 1))
    return tensor.picked(np.tile(tensor.numbers, repeats))


def _reshape(op: Operation) -> Tensor:
    tensor, batch, uses = op.tensor(), op.context.batch, op.context.uses
    shape = target_shape(op, 1)
    require(shape, _MIXES_ROWS)
    if not op.option("allowzero"):
        old = (batch, *tensor.size)
        shape = tuple(old[at] if length == 0 else length for at, length in enumerate(shape))
    rows, given, values = shape[0], [length or 0 for length in shape[1:]], math.prod(tensor.size)
    size = tuple(values // -math.prod(given) if length == -1 else length for length in given)
    if shape == (-1, 1) and batch is None and op.node.output[0] not in uses.read:
        # skl2onnx ends a regressor so, whatever its outputs: each row's follow those of the last.
        return tensor.reshaped((values,))
    require(math.prod(size) == values, _MIXES_ROWS)
    if -1 in given and rows != batch:
        # An exporter that traced one row may write [1, −1]. The product after it allows only that.
        is_pinned = len(shape) == 2 and op.node.output[0] not in uses.free_in_width
        require(batch is None and is_pinned, _MIXES_ROWS)
    return tensor.reshaped(size)


def _flatten(op: Operation) -> Tensor:
    tensor, axis = op.tensor(), op.option("axis", default=1)
    shape = (op.context.batch or 0, *tensor.size)
    require(math.prod(shape[:axis][1:]) == 1 and (shape[:axis] or shape[0] == 1), _MIXES_ROWS)
    return tensor.reshaped((math.prod(tensor.size),))


def _squeeze(op: Operation) -> Tensor:
    size = op.tensor().size
    if op.option("axes", 1) is not None:
        axes = {op.axis(axis, len(size)) for axis in op.integers("axes", 1)}
        require(axes, "runtimes disagree on an empty list of axes")
        return op.tensor().reshaped(tuple(n for at, n in enumerate(size) if at not in axes))
    # A batch of 1 loses its axis here. It can stay if that changes nothing further on.
    is_harmless = op.node.output[0] not in op.context.uses.bound_to_rank
    require(op.context.batch != 1 or is_harmless, "it removes the batch axis")
    return op.tensor().reshaped(tuple(length for length in size if length > 1))


def _unsqueeze(op: Operation) -> Tensor:
    size, axes = list(op.tensor().size), op.integers("axes", 1)
    for axis in sorted([op.axis(axis, len(size) + len(axes)) for axis in axes]):
        size.insert(axis, 1)
    return op.tensor().reshaped(tuple(size))


def _transpose(op: Operation) -> Tensor:
    tensor = op.tensor()
    order = op.integers("perm", None, range(len(tensor.axes), -1, -1))
    require(
        order[:1] == (0,) and sorted(order) == list(range(len(tensor.axes) + 1)),
        "it moves the batch axis",
    )
    return replace(tensor, axes=tuple(tensor.axes[axis - 1] for axis in order[1:]))


def _concat(op: Operation) -> Tensor:
    axis, pieces = op.axis(op.option("axis"), op.rank), []
    for index, item in enumerate(op.inputs):
        if not isinstance(item, np.ndarray | Lengths):
            pieces.append(op.tensor(index))
        elif op.constant(index).size:
            pieces.append(op.constant_tensor(op.row_of(index, op.rank)))
    return _joined(pieces, axis)


def _joined(pieces: list[Tensor], axis: int) -> Tensor:
    first = pieces[0].with_channels_on(axis)
    others = [piece.laid_out(first.axes).value for piece in pieces[1:]]
    return replace(first, value=first.value.then(Concat(), *others))


def _split(op: Operation) -> list[Item]:
    tensor, parts = op.tensor(), len(op.node.output)
    axis = op.axis(op.option("axis", default=0), len(tensor.size))
    length = tensor.size[axis]
    ends = accumulate(op.integers("split", 1) or [-(-length // parts)] * parts, initial=0)
    return [_sliced(tensor, axis, range(length)[start:stop]) for start, stop in pairwise(ends)]


def _sliced(tensor: Tensor, axis: int, kept: range) -> Tensor:
    length = tensor.size[axis]
    require(kept, "its result is empty")
    if kept == range(length):
        return tensor
    if len(kept) == 1 or kept.step == 1:
        return tensor.with_channels_on(axis).then(Slice(kept[0], kept[-1] + 1))
    if len(tensor.size) == 3 and tensor.axes[axis] and kept == range(0, length, abs(kept.step)):
        stride = tuple(kept.step if tensor.axes[axis] == side else 1 for side in (1, 2))
        return tensor.then(MaxPool(Window((1, 1), stride)))
    return tensor.picked(tensor.numbers.take(kept, axis))


def _slice(op: Operation) -> Tensor:
    tensor, starts = op.tensor(), op.integers("starts", 1)
    axes = op.integers("axes", 3, range(len(starts)))
    steps = op.integers("steps", 4, [1] * len(starts))
    is_open = any(isinstance(item, Lengths) for item in op.inputs[2:3])
    ends = target_shape(op, 2) if is_open else op.integers("ends", 2)
    for axis, start, stop, step in zip(axes, starts, ends, steps, strict=True):
        require(stop is not None or (axis, step) == (0, 1), "it ends at the length of the batch")
        # An open batch is taken to be as long as any can be.
        length = (op.context.batch or 2**31 - 1, *tensor.size)[axis]
        # Going backwards, ONNX moves a start before the axis to its first element. Python does not.
        kept = range(length)[max(start, -length) : stop : step]
        is_batch = axis % (len(tensor.size) + 1) == 0
        if kept != range(length) or (is_batch and op.context.batch is None and start):
            tensor = _sliced(tensor, op.axis(axis, len(tensor.size)), kept)
    return tensor


def gathered(op: Operation, axis: int, indices: np.ndarray) -> Tensor:
    tensor = op.tensor()
    axis = op.axis(axis, len(tensor.size))
    size = (*tensor.size[:axis], *indices.shape, *tensor.size[axis + 1 :])
    check_size(size or (1,))
    if indices.size == 1:
        at = range(tensor.size[axis])[indices.item()]
        return _sliced(tensor, axis, range(at, at + 1)).reshaped(size)
    return tensor.picked(tensor.numbers.take(indices, axis))


def _gather(op: Operation) -> Tensor:
    if is_lookup(op):
        return look_up(op)
    return gathered(op, op.option("axis", default=0), op.constant(1))


def _pad(op: Operation) -> Tensor:
    tensor, pads = op.tensor(), op.integers("pads", 1)
    rank, mode = len(tensor.size), op.option("mode", default="constant")
    axes = op.integers("axes", 3, range(rank + 1))
    amounts = [(0, 0)] * rank
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        if before or after:
            amounts[op.axis(axis, rank)] = before, after
    require(mode in ("constant", "edge", "reflect", "wrap"), f"its mode {mode[:20]!r} is not known")
    require(mode == "constant" or min(pads, default=0) >= 0, f"it both cuts and pads by {mode}")
    for axis, (before, after) in enumerate(amounts):
        length = tensor.size[axis]
        tensor = _sliced(tensor, axis, range(max(-before, 0), length + min(after, 0)))
        amounts[axis] = max(before, 0), max(after, 0)
    if not np.any(amounts):
        return tensor
    check_size(tuple(n + sum(pair) for n, pair in zip(tensor.size, amounts, strict=True)))
    if mode != "constant":
        return tensor.picked(np.pad(tensor.numbers, amounts, mode))
    fill = float(np.ravel(op.option("value", 2, 0.0))[0])
    if rank in (2, 3) and abs(fill) < 1e38:
        return _padded_image(op, tensor, amounts, fill)
    return tensor.picked(np.pad(tensor.numbers, amounts, constant_values=-1), fill)


def _padded_image(
    op: Operation, tensor: Tensor, amounts: list[tuple[int, int]], fill: float
) -> Tensor:
    unpadded = [axis for axis, pair in enumerate(amounts) if not any(pair)]
    if len(tensor.size) == 3 and unpadded == [0]:
        tensor = tensor.holding(tensor.plain)
    elif len(tensor.size) == 3 and len(unpadded) == 1:
        tensor = tensor.with_channels_on(unpadded[0])
    channel_axis = tensor.axes.index(0)
    sides = [amounts[tensor.axes.index(side)] for side in range(1, len(tensor.size))]
    (top, bottom), (left, right) = [(0, 0), *sides][-2:]
    if top or bottom or left or right:
        image = padded(as_image(tensor.value), (top, left, bottom, right), fill)
        size = image.size if len(tensor.size) == 3 else image.size[::2]
        tensor = replace(tensor, value=image.reshaped(size))

    def filler(channels: int) -> list[Tensor]:
        size: Size = (*tensor.size[:channel_axis], channels, *tensor.size[channel_axis + 1 :])
        return [op.constant_tensor(np.full(size, fill))] if channels else []

    before, after = amounts[channel_axis]
    if not before and not after:
        return tensor
    pieces = [*filler(before), tensor, *filler(after)]
    return _joined([piece.laid_out(tensor.axes) for piece in pieces], channel_axis)


HANDLERS: dict[str, Handler] = {
    "Expand": _expand,
    "Tile": _tile,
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
}
