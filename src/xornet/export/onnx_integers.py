"""Packed weights and quantisers in ONNX: as QDQ, or with QONNX's operators."""

from dataclasses import replace
from typing import Any, Protocol

import numpy as np
from onnx import TensorProto

from xornet.graph.graph import Graph
from xornet.graph.layers import Array, Bits, Size, Weighted
from xornet.graph.quantisers import Quantise, Staircase
from xornet.graph.spatial import Conv
from xornet.graph.steps import Steps
from xornet.precision import Span


class Writer(Protocol):
    is_qonnx: bool

    def add(self, operator: str, *inputs: Any, **attributes: Any) -> str: ...

    def custom(self, operator: str, shape: Size, *inputs: Any, **attributes: Any) -> str: ...


def weights(writer: Writer, layer: Weighted, inputs: Span | None) -> str:
    """`inputs` is the span of those that come from a quantiser."""
    numbers = layer.plain_weights()
    if writer.is_qonnx and layer.is_binary:
        return writer.custom("BipolarQuant", numbers.shape, numbers.astype(np.float32), 1.0)
    if writer.is_qonnx:
        limits = int(numbers.min()), int(numbers.max())
        return _quant(writer, numbers.astype(np.float32), numbers.shape, *_format_for(*limits))
    # ONNX Runtime would round real inputs to 8 bits if it saw them meet dequantised weights.
    if inputs and _fits_uint8(inputs.low, inputs.high) and numbers.dtype == np.int8:
        return writer.add("DequantizeLinear", numbers, 1.0, np.int8(0))
    return writer.add("Cast", numbers, to=TensorProto.FLOAT)


def fused_requantisation(graph: Graph, value: int) -> Quantise | None:
    """The quantiser after an int8 layer, if QDQ's own scales and integer bias can stand for its line."""
    layer, readers = graph.layer(value), graph.readers[value]
    after = graph.layer(readers[0]) if len(readers) == 1 else None
    if not isinstance(layer, Weighted) or not isinstance(after, Quantise):
        return None
    is_int8 = isinstance(layer.weights, Bits) and layer.plain_weights().dtype == np.int8
    inputs, sums = graph.spans[graph.node(value).inputs[0]], graph.spans[value]
    if not (is_int8 and inputs and sums and _fits_uint8(inputs.low, inputs.high)):
        return None
    if after.high - after.low != 255 or not (after.scale > 0).all():
        return None
    bias, steps = _whole_bias(after), Steps([], after, sums, len(after.scale))
    with_whole_bias = replace(after, shift=(bias * after.scale).astype(np.float32))
    return (
        after
        if np.abs(bias).max() < 2**24 and steps.allow(steps.moved_by(with_whole_bias))
        else None
    )


def _whole_bias(quantiser: Quantise) -> Array:
    return np.round(quantiser.shift.astype(float) / quantiser.scale)


def _fits_uint8(low: int, high: int) -> bool:
    """With a zero point, which must be among the codes too."""
    return max(high, 0) - min(low, 0) <= 255


def scaled_weights_and_bias(writer: Writer, layer: Weighted, after: Quantise) -> list[str]:
    scale, axis = after.scale.copy(), 0 if isinstance(layer, Conv) else 1
    bias = _whole_bias(after).astype(np.int32)
    zeros = np.zeros(len(scale), np.int8)
    return [
        writer.add("DequantizeLinear", layer.plain_weights(), scale, zeros, axis=axis),
        writer.add("DequantizeLinear", bias, scale, zeros.astype(np.int32), axis=0),
    ]


def rounded(writer: Writer, x: str, size: Size, low: int, high: int) -> str:
    """Clipped to these whole numbers, and rounded to the nearest."""
    if writer.is_qonnx:
        number_format = _format_for(low, high)
        if _range_of(*number_format) != (low, high):
            x = writer.add("Clip", x, float(low), float(high))
        return _quant(writer, x, (1, *size), *number_format)
    if not _fits_uint8(low, high):
        return writer.add("Round", writer.add("Clip", x, float(low), float(high)))
    if high - low < 255:
        x = writer.add("Clip", x, float(low), float(high))
    zero = max(-low, 0)
    codes = writer.add("QuantizeLinear", x, 1.0, np.uint8(zero))
    return writer.add("DequantizeLinear", codes, 1.0, np.uint8(zero))


def staircase(writer: Writer, layer: Staircase, x: str, size: Size) -> str:
    def by_channel(values: Array) -> Array:
        return values.astype(np.float32).reshape(-1, *[1] * (len(size) - 1))

    if writer.is_qonnx:
        layout = {1: "NC", 2: "NCW", 3: "NCHW"}.get(len(size), "NC")
        options = {"out_dtype": f"UINT{len(layer.levels).bit_length()}", "data_layout": layout}
        reached = writer.custom("MultiThreshold", (1, *size), x, layer.levels.T.copy(), **options)
    else:
        levels = layer.levels.T.reshape(size[0], *[1] * (len(size) - 1), -1)
        flags = writer.add("GreaterOrEqual", writer.add("Unsqueeze", x, [-1]), levels.copy())
        reached = writer.add(
            "ReduceSum", writer.add("Cast", flags, to=TensorProto.FLOAT), [-1], keepdims=0
        )
    if layer.low or layer.flip.any():
        signs, starts = np.where(layer.flip, -1, 1), np.where(layer.flip, layer.high, layer.low)
        reached = writer.add(
            "Add", writer.add("Mul", reached, by_channel(signs)), by_channel(starts)
        )
    elif writer.is_qonnx:
        return reached
    return rounded(writer, reached, size, layer.low, layer.high)


def _range_of(bits: int, is_signed: bool, is_narrow: bool) -> tuple[int, int]:
    if is_signed:
        return is_narrow - 2 ** (bits - 1), 2 ** (bits - 1) - 1
    return 0, 2**bits - 1 - is_narrow


def _format_for(low: int, high: int) -> tuple[int, bool, bool]:
    """The smallest of QONNX's that holds these. One signed bit is left out, as it stands for ±1."""
    is_signed = low < 0
    bits = max(max(high, -low - 1).bit_length(), 1) + is_signed
    narrow_low, narrow_high = _range_of(bits, is_signed, True)
    return bits, is_signed, narrow_low <= low and high <= narrow_high


def _quant(writer: Writer, x: Any, shape: Size, bits: int, is_signed: bool, is_narrow: bool) -> str:
    options = {"signed": int(is_signed), "narrow": int(is_narrow), "rounding_mode": "ROUND"}
    return writer.custom("Quant", shape, x, 1.0, 0.0, float(bits), **options)
