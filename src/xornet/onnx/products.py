"""ONNX operators with weights or windows. Weights that are ±α for each filter become bits."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from xornet.graph.layers import Affine, Array, Dense, Signs, Size, Weighted, require
from xornet.graph.spatial import AveragePool, Conv, MaxPool, Window
from xornet.onnx.operation import Handler, Operation
from xornet.onnx.steps import without_gain
from xornet.onnx.tensors import Tensor, Value

_ROUNDING = 2e-5
"""How far the sizes of a filter's weights may differ. A straight-through sum leaves such errors."""


def _weighted(
    source: Value, kind: type[Weighted], weights: Array, bias: Array | None, **options: Any
) -> Value:
    weights = np.ascontiguousarray(weights, np.float32)
    bias = None if bias is None else bias.astype(np.float32)
    sizes = np.abs(weights.T if kind is Dense else weights.reshape(len(weights), -1))
    least, most = sizes.min(axis=1), sizes.max(axis=1)
    if (most - least > _ROUNDING * most).any() or (sizes.shape[1] == 1 and (most != 1).any()):
        return source.then(kind(weights, bias, **options))
    alpha = np.median(sizes, axis=1)
    source, gain = without_gain(source)
    if "pad_value" in options:
        options["pad_value"] /= gain
    sums = source.then(kind(Signs.of(weights), **options))
    if bias is None and (alpha * gain == 1).all():
        return sums
    return sums.then(
        Affine(alpha * np.float32(gain), np.zeros_like(alpha) if bias is None else bias)
    )


def _image(value: Value) -> Value:
    require(
        len(value.size) in (2, 3), f"it works on 1 or 2 spatial axes, not {len(value.size) - 1}"
    )
    return value if len(value.size) == 3 else value.reshaped((value.size[0], 1, value.size[1]))


def _like(result: Value, source: Tensor) -> Tensor:
    return Tensor.of(result if len(source.size) == 3 else result.reshaped(result.size[::2]))


def _window(op: Operation, kernel: Size, size: Size) -> Window:
    def both(values: Size, default: int) -> Size:
        return (default,) * (2 - len(values)) + values

    pads = op.integers("pads")
    pads = both(pads[: len(pads) // 2], 0) + both(pads[len(pads) // 2 :], 0)
    window = Window(
        both(kernel, 1), both(op.integers("strides"), 1), both(op.integers("dilations"), 1), pads
    )
    mode = op.option("auto_pad", default="NOTSET")
    if not mode.startswith("SAME"):
        return replace(window, pads=(0, 0, 0, 0)) if mode == "VALID" else window
    totals = [
        max(window.reach(axis, -(-size[axis + 1] // window.stride[axis])) - size[axis + 1], 0)
        for axis in (0, 1)
    ]
    before = [total // 2 if mode == "SAME_UPPER" else total - total // 2 for total in totals]
    return replace(window, pads=(*before, totals[0] - before[0], totals[1] - before[1]))


def _conv(op: Operation) -> Tensor:
    source, weights = _image(op.tensor().plain), op.constant(1)
    window = _window(op, weights.shape[2:], source.size)
    pad_value = 0.0
    padding = source.layer
    if (
        isinstance(padding, Conv)
        and _only_pads(padding)
        and not (padding.pad_value and any(window.pads))
    ):
        pads = tuple(
            own + added for own, added in zip(window.pads, padding.window.pads, strict=True)
        )
        (source,) = source.inputs
        window = replace(window, pads=pads)
        pad_value = padding.pad_value
    weights = weights.reshape(*weights.shape[:2], *window.kernel)
    options = {"window": window, "groups": op.option("group", default=1), "pad_value": pad_value}
    return _like(_weighted(source, Conv, weights, op.option("B", 2), **options), op.tensor())


def padded(value: Value, pads: Size, pad_value: float) -> Value:
    """As a 1×1 depthwise convolution, which a convolution that follows takes over."""
    channels = value.size[0]
    window = Window((1, 1), pads=pads)
    ones = np.ones((channels, 1, 1, 1), np.float32)
    return value.then(Conv(ones, window=window, groups=channels, pad_value=pad_value))


def _only_pads(layer: Conv) -> bool:
    is_identity = (
        layer.weights.shape == (layer.groups, 1, 1, 1) and (layer.plain_weights() == 1).all()
    )
    return bool(is_identity) and layer.bias is None and layer.window.stride == (1, 1)


def _matmul(op: Operation) -> Tensor:
    tensor, weights = op.tensor(), op.constant(1)
    require(
        weights.ndim == 2 and not op.option("transA"), "it must multiply rows by a constant matrix"
    )
    weights = (weights.T if op.option("transB") else weights) * np.float32(
        op.option("alpha", default=1)
    )
    if len(tensor.size) > 1:
        return _along_last_axis(tensor, weights)
    bias = op.option("C", 2)
    if bias is not None:
        bias = np.broadcast_to(
            bias * np.float32(op.option("beta", default=1)), (1, weights.shape[1])
        )[0]
    return Tensor.of(_weighted(tensor.value, Dense, weights, bias))


def _along_last_axis(tensor: Tensor, weights: Array) -> Tensor:
    tensor = tensor.with_channels_on(len(tensor.size) - 1)
    channels, *others = tensor.value.size
    image = tensor.value.reshaped((channels, math.prod(others[:-1]), others[-1]))
    result = _weighted(image, Conv, weights.T[:, :, None, None], None, window=Window((1, 1)))
    return replace(tensor, value=result.reshaped((weights.shape[1], *others)))


def _pool(op: Operation) -> Tensor:
    source = _image(op.tensor().plain)
    window = stated = _window(op, op.integers("kernel_shape"), source.size)
    if op.option("ceil_mode"):
        ends = list(window.pads[2:])
        for axis in 0, 1:
            start, side, stride = window.pads[axis], source.size[axis + 1], window.stride[axis]
            outputs = -(-(start + side + ends[axis] - window.reach(axis)) // stride) + 1
            # A last window that would start in the padding is left out.
            outputs -= (outputs - 1) * stride >= start + side
            ends[axis] = max(window.reach(axis, outputs) - start - side, 0)
        window = replace(window, pads=(*window.pads[:2], *ends))
    counted = stated.pads if op.option("count_include_pad") else (0, 0, 0, 0)
    return _like(
        source.then(MaxPool(window) if op.kind == "MaxPool" else AveragePool(window, counted)),
        op.tensor(),
    )


def _reduce(op: Operation) -> Tensor:
    """Global pooling, by either name, or a mean or sum over the channels."""
    tensor = op.tensor()
    rank = len(tensor.size)
    axes = op.integers("axes", 1) if op.kind.startswith("Reduce") else range(2, rank + 1)
    require(axes, "it works along the batch")
    reduced = {op.axis(axis, rank) for axis in axes}
    kept = [axis for axis in range(rank) if axis not in reduced]
    if len(kept) == 1 or (kept and tensor.axes.index(0) in kept):
        tensor = tensor.with_channels_on(kept[0]) if len(kept) == 1 else tensor
    sides = {tensor.axes[axis] for axis in reduced}
    value = (
        tensor.value.reshaped((tensor.value.size[0], 1, 1)) if rank == 1 else _image(tensor.value)
    )
    count = math.prod(tensor.size[axis] for axis in reduced)
    if sides - {0}:
        window = Window(
            tuple(value.size[at] if at - 3 + rank in sides - {0} else 1 for at in (1, 2))
        )
        value = value.then(MaxPool(window) if "Max" in op.kind else AveragePool(window))
    if 0 in sides:
        require("Max" not in op.kind, "it takes a maximum over the channels")
        value = value.then(
            Conv(
                np.full((1, value.size[0], 1, 1), 1 / value.size[0], np.float32),
                window=Window((1, 1)),
            )
        )
    size = tuple(1 if axis in sides else length for axis, length in enumerate(tensor.value.size))
    result = replace(tensor, value=value.reshaped(size)).affine(count if "Sum" in op.kind else 1)
    if op.option("keepdims", default=1):
        return result
    return Tensor.of(result.plain.reshaped(tuple(result.size[axis] for axis in kept) or (1,)))


HANDLERS: dict[str, Handler] = {
    "Conv": _conv,
    **dict.fromkeys(("Gemm", "MatMul"), _matmul),
    **dict.fromkeys(("MaxPool", "AveragePool"), _pool),
    **dict.fromkeys(
        ("GlobalAveragePool", "GlobalMaxPool", "ReduceMean", "ReduceSum", "ReduceMax"), _reduce
    ),
}
