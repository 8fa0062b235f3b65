"""Which values of a graph are sure to be whole numbers, and within what limits."""

from collections.abc import Sequence

import numpy as np

from xornet.graph.layers import (
    Activation,
    Affine,
    Bits,
    Layer,
    Size,
    Threshold,
    Weighted,
    ceiling,
    is_uniform,
)
from xornet.graph.quantisers import Quantise, Staircase
from xornet.graph.spatial import Conv, MaxPool
from xornet.graph.structure import Concat, Rearrangement, Slice, Take
from xornet.precision import SIGNS, TERNARY, Span

MOVES = MaxPool | Rearrangement | Slice | Take
"""The layers of one input whose outputs are some of its values."""
_MOST_SUM = 2**31 - 1
MOST_EXACT = 2**24
_MOST_SHIFT = 256


def span_after(layer: Layer, given: Sequence[Span | None], size: Size) -> Span | None:
    """From the spans of a layer's inputs, that of its output, which has this size."""
    match layer:
        case Quantise() | Staircase():
            return Span(layer.low, layer.high)
        case Threshold():
            return TERNARY if _gives_zero(layer, given[0]) else SIGNS
        case Activation(name):
            return {"sign": SIGNS, "signum": TERNARY}.get(name)
    spans = [span for span in given if span]
    if len(spans) < len(given):
        return None
    if isinstance(layer, MOVES | Concat):
        if len(set(spans)) == 1:
            return spans[0]
        return Span(min(span.low for span in spans), max(span.high for span in spans))
    if spans[0].fits_byte and (shift := whole_shift(layer)) is not None:
        return Span(spans[0].low + shift, spans[0].high + shift, spans[0].step)
    if isinstance(layer, Weighted) and layer.bias is None:
        return span_of_sums(layer, spans[0], size[0])
    return None


def whole_shift(layer: Layer | None) -> int | None:
    """The small whole number that a layer adds to every channel, if that is all that it does."""
    if not isinstance(layer, Affine) or (layer.scale != 1).any() or not is_uniform(layer.shift):
        return None
    shift = float(layer.shift[0])
    return int(shift) if shift.is_integer() and abs(shift) <= _MOST_SHIFT else None


def span_of_sums(layer: Weighted, inputs: Span, outputs: int) -> Span | None:
    """Before any bias. None unless they are whole, and fit 32 bits."""
    weights = layer.weights
    pad_value = float(layer.pad_value if isinstance(layer, Conv) and any(layer.window.pads) else 1)
    if not isinstance(weights, Bits) or not pad_value.is_integer():
        return None
    reach = weights.size // outputs * weights.largest * max(inputs.largest, abs(int(pad_value)))
    has_odd_terms = layer.is_binary and inputs == SIGNS and abs(pad_value) == 1
    if reach > _MOST_SUM:
        return None
    return Span(-reach, reach, 2 if has_odd_terms and reach <= MOST_EXACT else 1)


def _gives_zero(layer: Threshold, inputs: Span | None) -> bool:
    """False is a proof that no input falls between the threshold's two levels."""
    if layer.zero_until is None:
        return False
    if not inputs:
        return bool(layer.has_zeros.any())
    lowest = ceiling(layer.level).astype(float).clip(inputs.low, inputs.high + 1).astype(np.int64)
    lowest += (lowest - inputs.low) % inputs.step
    return bool(((lowest <= inputs.high) & (lowest < ceiling(layer.zero_until))).any())
