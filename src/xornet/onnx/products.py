"""ONNX operators with weights or windows. Weights that are whole multiples of a step become bits."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from xornet.graph.layers import Affine, Array, Bits, Dense, Signs, Size, Weighted, require
from xornet.graph.spatial import AveragePool, Conv, MaxPool, Window
from xornet.onnx.grids import find_steps, is_binary
from xornet.onnx.operation import Handler, Operation
from xornet.onnx.tensors import Tensor, compacted
from xornet.onnx.values import Value


def _weighted(
    source: Value, kind: type[Weighted], weights: Array, bias: Array | None, **options: Any
) -> Value:
    weights = np.ascontiguousarray(weights, source.dtype)
    bias = None if bias is None else bias.astype(source.dtype)
    filters = weights.T if kind is Dense else weights.reshape(len(weights), -1)
    packed: Bits
    steps: Array | None
    if source.dtype == "float32" and is_binary(sizes := np.abs(filters)):
        steps, packed = np.median(sizes, axis=1), Signs.of(weights)
    elif source.dtype == "float32" and (steps := find_steps(filters)) is not None:
        packed = Bits.of(
            np.round(weights / (steps if kind is Dense else steps.reshape(-1, 1, 1, 1)))
        )
    else:
        return source.then(kind(weights, bias, **options))
    sums = source.then(kind(packed, **options))
    if (bias is None or not bias.any()) and (steps == 1).all():
        return sums
    return sums.then(Affine(steps, np.zeros_like(steps) if bias is None else bias))


def as_image(value: Value) -> Value:
    require(
        len(value.size) in (2, 3), f"it works on 1 or 2 spatial axes, not {len(value.size) - 1}"
    )
    return value if len(value.size) == 3 else value.reshaped((value.size[0], 1, value.size[1]))


def _like(result: Value, source: Tensor) -> Tensor:
    return source.holding(result, result.size if len(source.size) == 3 else result.size[::2])


def _window(op: Operation, kernel: Size, size: Size) -> Window:
    def both(values: Size, default: int) -> Size:
        return (default,) * (2 - len(values)) + values

    require(op.integers("kernel_shape", None, kernel) == kernel, "its weights have another shape")
    pads = op.integers("pads")
    pads = both(pads[: len(pads) // 2], 0) + both(pads[len(pads) // 2 :], 0)
    window = Window(
        both(kernel, 1), both(op.integers("strides"), 1), both(op.integers("dilations"), 1), pads
    )
    mode = op.option("auto_pad") or "NOTSET"
    if mode == "NOTSET":
        return window
    require(
        mode in ("VALID", "SAME_UPPER", "SAME_LOWER"), f"its auto_pad {mode[:20]!r} is not known"
    )
    require(not any(pads), "it has both pads and auto_pad")
    if mode == "VALID":
        return window
    totals = [
        max(window.reach(axis, -(-size[axis + 1] // window.stride[axis])) - size[axis + 1], 0)
        for axis in (0, 1)
    ]
    before = [total // 2 if mode == "SAME_UPPER" else total - total // 2 for total in totals]
    return replace(window, pads=(*before, totals[0] - before[0], totals[1] - before[1]))


def _conv(op: Operation) -> Tensor:
    source, weights = as_image(op.tensor().plain), op.constant(1)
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
    ones = np.ones((channels, 1, 1, 1), value.dtype)
    return value.then(Conv(ones, window=window, groups=channels, pad_value=pad_value))


def _only_pads(layer: Conv) -> bool:
    is_identity = (
        layer.weights.shape == (layer.groups, 1, 1, 1) and (layer.plain_weights() == 1).all()
    )
    return bool(is_identity) and layer.bias is None and layer.window.stride == (1, 1)


def _matmul(op: Operation) -> Tensor:
    tensor, weights = op.tensor(), op.constant(1)
    rank = len(tensor.size)
    require(weights.ndim <= 2, "it must multiply rows by a constant matrix")
    require(rank > op.option("transA", default=0), "it works along the batch")
    if op.option("transA"):
        tensor = replace(tensor, axes=(*tensor.axes[:-2], tensor.axes[-1], tensor.axes[-2]))
    if weights.ndim == 1:
        return _along_last_axis(tensor, weights[:, None], None).reshaped(tensor.size[:-1])
    weights = (weights.T if op.option("transB") else weights) * op.option("alpha", default=1)
    beta = op.option("beta", default=1)
    if op.option("C", 2) is None or not beta:
        return _along_last_axis(tensor, weights, None)
    bias = compacted(np.asarray(op.row_of(2, rank) * beta))
    if math.prod(bias.shape[:-1]) > 1 or not np.isfinite(bias).all():
        return _along_last_axis(tensor, weights, None).plus(bias)
    return _along_last_axis(tensor, weights, np.broadcast_to(bias.ravel(), weights.shape[1]))


def _along_last_axis(tensor: Tensor, weights: Array, bias: Array | None) -> Tensor:
    if len(tensor.size) == 1:
        return tensor.holding(_weighted(tensor.value, Dense, weights, bias))
    tensor = tensor.with_channels_on(len(tensor.size) - 1)
    channels, *others = tensor.value.size
    image = tensor.value.reshaped((channels, math.prod(others[:-1]), others[-1]))
    result = _weighted(image, Conv, weights.T[:, :, None, None], bias, window=Window((1, 1)))
    return replace(tensor, value=result.reshaped((weights.shape[1], *others)))


def _pool(op: Operation) -> Tensor:
    source = as_image(op.tensor().plain)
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
        require(
            op.option("auto_pad") != "VALID" or not any(ends),
            "runtimes disagree on ceil_mode with auto_pad VALID",
        )
    counted = stated.pads if op.option("count_include_pad") else (0, 0, 0, 0)
    return _like(
        source.then(MaxPool(window) if op.kind == "MaxPool" else AveragePool(window, counted)),
        op.tensor(),
    )


HANDLERS: dict[str, Handler] = {
    "Conv": _conv,
    **dict.fromkeys(("Gemm", "MatMul"), _matmul),
    **dict.fromkeys(("MaxPool", "AveragePool"), _pool),
}
