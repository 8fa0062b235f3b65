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
    first_where,
    in_sequence,
    is_monotone,
    through,
)
from xornet.graph.spans import whole_shift
from xornet.precision import Span

_FEW_STEPS = 15
_MOST_MOVED = 2**-13
"""The share of its sums that a finer quantiser may round the other way once it is folded.

Float32 rounding alone moves about a tenth as many. Ties that a wrong fold breaks are far more.
"""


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
    """With the range that a clip after `scaling` leaves it, if the clip's limits are on its steps."""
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


def _each_channel(numbers: Array, channels: int) -> Array:
    return numbers[:, None].repeat(channels, axis=1)


def _as_shift(chain: list[Layer], span: Span, channels: int) -> Affine | None:
    """If all that a chain does to these numbers is to add a small one."""
    numbers = _each_channel(np.arange(span.low, span.high + 1, dtype=np.float32), channels)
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
            low, high = np.sort(through([*before[at + 1 :], last], limits), axis=0)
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
    steps = last.high - last.low
    if not 0 < steps <= MOST_STEPS:
        return None
    first, final = through(chain, _each_channel(np.array(span[:2], np.float32), channels))
    if np.isnan([first, final]).any():
        return None
    flip, counts = final < first, _each_channel(np.arange(1, steps + 1), channels)

    def thresholds(layers: Sequence[Layer]) -> Array:
        def reaches(sums: Array) -> Array:
            levels = through(layers, sums.astype(np.float32))
            return np.where(flip, last.high - levels, levels - last.low) >= counts

        outside = (np.full(counts.shape, end) for end in (span.low - 1, span.high + 1))
        return first_where(reaches, *outside)

    wanted = thresholds(chain)

    def quantiser(line: Array) -> Quantise:
        return Quantise(line[0], line[1], last.low, last.high)

    def share_moved(line: Array) -> Array:
        found = thresholds([quantiser(line)])
        shares = np.abs(found - wanted).sum(axis=0) / (np.ptp(wanted, axis=0) + 1)
        return np.where(np.isfinite(line).all(axis=0) & ((line[0] < 0) == flip), shares, np.inf)

    line = _multiplied_out(chain, channels)
    moved = share_moved(line)
    most_moved = 0 if steps <= _FEW_STEPS else _MOST_MOVED
    if moved.mean() > most_moved:
        slope, start = _line_through(wanted, counts, span)
        scale, shift = 1 / slope, -start / slope - 0.5
        fitted = np.where(flip, [-scale, last.high - shift], [scale, last.low + shift])
        fitted = fitted.astype(np.float32)
        other = share_moved(fitted)
        line, moved = np.where(other < moved, fitted, line), np.minimum(other, moved)
    if moved.mean() <= most_moved:
        return quantiser(line)
    # A batch norm that stayed would be rounded another way, so thresholds are worth their bytes.
    if steps <= _FEW_STEPS and any(isinstance(layer, BatchNorm) for layer in chain):
        return Staircase(wanted.astype(np.float32), flip, last.low)
    return None


def _multiplied_out(chain: Sequence[Layer], channels: int) -> Array:
    """The scale and shift of the chain's straight layers together."""
    straight = [layer for layer in chain if isinstance(layer, Affine | BatchNorm | Divide)]
    if isinstance(last := chain[-1], Quantise):
        straight.append(Affine(last.scale, last.shift))
    shift, after_one = through(straight, _each_channel(np.array([0.0, 1.0]), channels))
    with np.errstate(over="ignore", invalid="ignore"):
        return np.array([after_one - shift, shift], np.float32)


def _line_through(thresholds: Array, counts: Array, span: Span) -> tuple[Array, Array]:
    """The slope × count + start that keeps furthest inside the gap below each threshold.

    A threshold at an end of the span stands for any beyond that end.
    """
    far = (span.high - span.low + 2.0) * len(counts)
    above = np.where(thresholds > span.high, thresholds + far, thresholds)
    below = np.where(thresholds <= span.low, thresholds - far, thresholds - 1)
    least, most = np.full(counts.shape[1], 2.0**-8), np.full(counts.shape[1], far / len(counts))
    for _ in range(50):
        slope = (least + most) / 2
        ceilings, floors = above - slope * counts, below - slope * counts
        is_too_flat = floors.argmax(axis=0) >= ceilings.argmin(axis=0)
        least, most = np.where(is_too_flat, slope, least), np.where(is_too_flat, most, slope)
    return slope, (ceilings.min(axis=0) + floors.max(axis=0)) / 2
