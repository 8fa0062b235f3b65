"""Rewrites that make one `Quantise` of a rounding, its clip, and what leads up to them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from xornet.graph.graph import Graph, Node
from xornet.graph.layers import (
    Activation,
    Affine,
    Array,
    BatchNorm,
    Clip,
    Divide,
    Layer,
    is_uniform,
)
from xornet.graph.quantisers import MOST_LEVEL, MOST_STEPS, Quantise, Staircase
from xornet.graph.rewriting import (
    Replacements,
    chain_up_to,
    clip_limits,
    in_sequence,
    is_monotone,
    through,
)
from xornet.graph.spans import whole_shift
from xornet.graph.steps import FEW_STEPS, Steps, each_channel
from xornet.precision import Span


def _is_round(layer: Layer | None) -> bool:
    return isinstance(layer, Activation) and layer.name == "round"


def joined_clips(graph: Graph) -> Replacements:
    """Exporters often write a clip as a maximum and a minimum."""
    replacements: Replacements = {}
    for value, (layer, (before, *_)) in enumerate(graph.nodes, 1):
        limits = clip_limits(graph.layer(before), graph.sizes[value][0])
        if isinstance(layer, Clip) and limits is not None and len(graph.readers[before]) == 1:
            replacements[value] = [Node(Clip(*layer.forward(limits)), graph.node(before).inputs)]
    return replacements


def clipped_roundings(graph: Graph) -> Replacements:
    """A rounding with a clip before it, or after it and its scale, is a quantiser."""
    replacements: Replacements = {}
    for value, (layer, (source, *_)) in enumerate(graph.nodes, 1):
        channels, scaling = graph.sizes[value][0], list[Affine]()
        rounding: Layer | None = layer
        if _is_round(layer):
            limits = clip_limits(graph.layer(source), channels)
            limits = None if limits is None else np.round(limits)
        else:
            limits = clip_limits(layer, channels)
            if isinstance(affine := graph.layer(source), Affine):
                scaling, (source,) = [affine], graph.node(source).inputs
            rounding = graph.layer(source)
        if _is_round(rounding):
            rounding = Quantise.plain(channels, -MOST_LEVEL, MOST_LEVEL)
        if limits is None or not isinstance(rounding, Quantise):
            continue
        if quantiser := _narrowed(rounding, scaling, limits):
            (start,) = graph.node(source).inputs
            replacements[value] = in_sequence(start, [quantiser, *scaling])
    return replacements


def _narrowed(quantiser: Quantise, scaling: list[Affine], limits: Array) -> Quantise | None:
    """With the range that a clip leaves it, if the clip's limits are on its steps.

    `scaling` has the layer between the two, if there is one.
    """
    scale, shift = (scaling[0].scale, scaling[0].shift) if scaling else (np.ones(1), np.zeros(1))
    if not (scale > 0).all():
        return None
    ends = np.array([[quantiser.low], [quantiser.high]], np.float32).repeat(limits.shape[1], 1)
    with np.errstate(over="ignore"):
        low, high = levels = np.round((limits - shift) / scale).clip(*ends).astype(np.float32)
    is_exact = np.array_equal(through(scaling, levels), through(scaling, ends).clip(*limits))
    if not is_exact or not is_uniform(low, high) or np.abs(levels).max() == MOST_LEVEL:
        return None
    return replace(quantiser, low=int(low[0]), high=int(high[0]))


def requantisations(graph: Graph) -> Replacements:
    replacements: Replacements = {}
    for value, (layer, _) in enumerate(graph.nodes, 1):
        if not isinstance(layer, Quantise | Staircase):
            continue
        source, chain = chain_up_to(graph, value, is_monotone)
        channels, span = graph.sizes[value][0], graph.spans[source]
        if span and span.fits_byte and (shift := _as_shift(chain, span, channels)):
            is_needed = shift.shift.any() or value == len(graph.nodes)
            replacements[value] = [Node(shift, (source,))] if is_needed else source
            continue
        shorter = _shortened(chain, channels)
        if len(shorter) < len(chain):
            replacements[value] = in_sequence(source, shorter)
            continue
        is_folded = len(chain) == 1 and isinstance(layer, Quantise)
        if span and not is_folded and (quantiser := _on_sums(chain, layer, span, channels)):
            replacements[value] = [Node(quantiser, (source,))]
    return replacements


def _as_shift(chain: list[Layer], span: Span, channels: int) -> Affine | None:
    """If all that a chain does to these numbers is to add a small one."""
    numbers = each_channel(np.arange(span.low, span.high + 1, dtype=np.float32), channels)
    shifts = through(chain, numbers) - numbers
    layer = Affine(np.ones_like(shifts[0]), shifts[0])
    return layer if is_uniform(shifts) and whole_shift(layer) is not None else None


def _shortened(chain: list[Layer], channels: int) -> list[Layer]:
    """Without the layers that the quantiser at its end can take in exactly, whatever the input."""
    *before, last = chain
    if not isinstance(last, Quantise):
        return chain
    for at in reversed(range(len(before))):
        if (limits := clip_limits(before[at], channels)) is not None:
            # Infinity times a scale of 0 is not a number, so the largest floats stand for it.
            low, high = np.sort(through([*before[at + 1 :], last], np.nan_to_num(limits)), axis=0)
            if is_uniform(low, high):
                last = replace(last, low=int(low[0]), high=int(high[0]))
                del before[at]
    while before and isinstance(affine := before[-1], Affine):
        is_exact_scale = (np.frexp(np.abs(last.scale))[0] == 0.5).all()
        with np.errstate(over="ignore"):
            scale, shift = affine.scale * last.scale, affine.shift * last.scale + last.shift
        has_two_shifts = affine.shift.any() and last.shift.any()
        if not is_exact_scale or has_two_shifts or not np.isfinite([scale, shift]).all():
            break
        last = replace(last, scale=scale, shift=shift)
        before.pop()
    return [*before, last]


def _on_sums(
    chain: Sequence[Layer], last: Quantise | Staircase, span: Span, channels: int
) -> Quantise | Staircase | None:
    """One layer that steps at the same whole numbers as the chain does, if that is worth having."""
    if not 0 < last.high - last.low <= MOST_STEPS:
        return None
    steps = Steps(chain[:-1], last, span, channels)
    quantiser = _multiplied_out(chain, last, channels)
    moved = steps.moved_by(quantiser)
    if steps.allow(moved):
        return quantiser
    fitted = steps.fitted()
    moved_if_fitted = steps.moved_by(fitted)
    if steps.allow(np.minimum(moved, moved_if_fitted)):
        is_better = moved_if_fitted < moved
        scale = np.where(is_better, fitted.scale, quantiser.scale)
        return replace(
            fitted, scale=scale, shift=np.where(is_better, fitted.shift, quantiser.shift)
        )
    # A batch norm that stayed would be rounded another way, so thresholds are worth their bytes.
    if len(steps.thresholds) <= FEW_STEPS and any(isinstance(each, BatchNorm) for each in chain):
        return Staircase(steps.thresholds.astype(np.float32), steps.flip, last.low)
    return None


def _multiplied_out(chain: Sequence[Layer], last: Quantise | Staircase, channels: int) -> Quantise:
    """With the scale and shift of the chain's straight layers together."""
    straight = [layer for layer in chain if isinstance(layer, Affine | BatchNorm | Divide)]
    if isinstance(last, Quantise):
        straight.append(Affine(last.scale, last.shift))
    at_zero, at_one = through(straight, each_channel(np.array([0.0, 1.0]), channels))
    with np.errstate(over="ignore", invalid="ignore"):
        scale, shift = np.array([at_one - at_zero, at_zero], np.float32)
    return Quantise(scale, shift, last.low, last.high)
