"""ONNX operators that change an image's size by repeating, dropping or regrouping its pixels."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from xornet.graph.graph import check_size
from xornet.graph.layers import Array, require
from xornet.graph.structure import Concat, Transpose
from xornet.onnx.lengths import target_shape
from xornet.onnx.operation import Handler, Operation
from xornet.onnx.tensors import Tensor

_MOST_COPIES = 64
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _regroup(op: Operation) -> Tensor:
    tensor, block = op.tensor(), op.option("blocksize")
    channels, height, width = tensor.size
    is_by_channel = op.option("mode", default="DCR") == "CRD"
    if op.kind == "SpaceToDepth":
        parts = channels, height // block, block, width // block, block
        order = (0, 2, 4, 1, 3) if is_by_channel else (2, 4, 0, 1, 3)
        size = channels * block**2, height // block, width // block
    else:
        size = channels // block**2, height * block, width * block
        parts, order = (block, block, size[0], height, width), (2, 3, 0, 4, 1)
        if is_by_channel:
            parts, order = (size[0], block, block, height, width), (0, 3, 1, 4, 2)
    return tensor.holding(tensor.plain.reshaped(parts).then(Transpose(order)), size)


def _repeated(tensor: Tensor, factors: list[int]) -> Tensor:
    """Each element so many times along each axis. As copies and a move, that needs no stored table."""
    value, rank = tensor.value, len(factors)
    factors = [factors[tensor.axes.index(axis)] for axis in range(rank)]
    copies = value.then(Concat(), *[value] * (math.prod(factors) - 1))
    order = tuple(at for axis in range(rank) for at in (rank + axis, axis))
    moved = copies.reshaped((*factors, *value.size)).then(Transpose(order))
    size = tuple(length * factor for length, factor in zip(value.size, factors, strict=True))
    return replace(tensor, value=moved.reshaped(size))


def _resize(op: Operation) -> Tensor:
    require(
        op.opset >= 11, "its definition of opset 10 leaves the pixels open: export for 11 or later"
    )
    require(op.option("mode", default="nearest") == "nearest", "only the mode nearest is supported")
    tensor = op.tensor()
    rank = len(tensor.size) + 1
    axes = [axis % rank for axis in op.integers("axes", default=range(rank))]
    has_sizes = len(op.inputs) > 3 and op.inputs[3] is not None
    is_stretched = op.option("keep_aspect_ratio_policy", default="stretch") == "stretch"
    require(is_stretched or not has_sizes, "keeping the aspect ratio is not supported")
    given: Any = target_shape(op, 3) if has_sizes else op.constant(2).tolist()
    size, scales = list(tensor.size), {}
    for axis, number in zip(axes, given, strict=True):
        if axis == 0:
            is_kept = number in (None, op.context.batch) if has_sizes else number == 1
            require(is_kept, "it works along the batch")
            continue
        require(number is not None, "one of its sizes depends on the length of the batch")
        length = np.float32(size[axis - 1])
        scales[axis - 1] = np.float32(number) / length if has_sizes else np.float32(number)
        size[axis - 1] = number if has_sizes else int(length * np.float32(number))
    check_size(tuple(size))
    sources = {
        axis: _sources(op, tensor.size[axis], size[axis], scale) for axis, scale in scales.items()
    }
    factors = [new // old for new, old in zip(size, tensor.size, strict=True)]
    only_repeats = all(
        np.array_equal(picks, np.arange(tensor.size[axis]).repeat(factors[axis]))
        for axis, picks in sources.items()
    )
    if only_repeats and len(size) <= 4 and math.prod(factors) <= _MOST_COPIES:
        return _repeated(tensor, factors)
    numbers = tensor.numbers
    for axis, picks in sources.items():
        numbers = numbers.take(picks, axis)
    return tensor.picked(numbers)


def _sources(op: Operation, old: int, new: int, scale: np.float32) -> Array:
    """Along one axis, the input that each output copies. Runtimes work this out in float32."""
    mapping = op.option("coordinate_transformation_mode", default="half_pixel")
    rounding = op.option("nearest_mode", default="round_prefer_floor")
    places: Array = np.arange(new, dtype=np.float32)
    if mapping == "asymmetric":
        places = places / scale
    elif mapping == "align_corners":
        places = places * (old - 1) / max(new - 1, 1)
    elif mapping != "pytorch_half_pixel" or new > 1:
        require(mapping in ("half_pixel", "pytorch_half_pixel"), f"{mapping} is not supported")
        places = (places + 0.5) / scale - 0.5
    require(rounding in _ROUNDINGS, f"{rounding} is not supported")
    return _ROUNDINGS[rounding](places).clip(0, old - 1).astype(np.intp)


HANDLERS: dict[str, Handler] = {
    "Resize": _resize,
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth"), _regroup),
}
