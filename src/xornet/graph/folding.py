"""Folding: what leads up to a sign or a quantiser joins it, and batch norm becomes a scale and shift.

No fold may change a result by more than the rounding that the unfolded layers leave open.
"""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from xornet.graph import requantising, scales
from xornet.graph.graph import Graph, Node
from xornet.graph.layers import Activation, Affine, Array, BatchNorm, Layer, Threshold, ceiling
from xornet.graph.rewriting import (
    Replacements,
    chain_up_to,
    first_where,
    is_monotone,
    rewritten,
    through,
)
from xornet.graph.spatial import MaxPool
from xornet.precision import SIGNS, TERNARY

_FAR_MEAN = 32
"""In deviations. Further out, x × scale + shift would cancel digits that x − mean keeps."""


def fold(graph: Graph) -> Graph:
    """The same function with no `BatchNorm` and no sign `Activation`. Folding twice changes nothing."""
    rewrites: list[Callable[[Graph], Replacements]] = []
    if graph.dtype == "float32":
        rewrites += (
            requantising.joined_clips,
            requantising.clipped_roundings,
            scales.scales_after_moves,
            scales.joined_shifts,
            scales.scales_after_products,
            requantising.requantisations,
        )
    rewrites += _thresholds, _norms, _threshold_before_pooling, _without_false_zeros
    # Each rewrite waits until those before it have found which values are whole numbers.
    while replacements := next(filter(None, (rewrite(graph) for rewrite in rewrites)), None):
        graph = rewritten(graph, replacements)
    return graph


def _is_scale(layer: Layer | None) -> bool:
    return isinstance(layer, Affine) and not layer.shift.any()


def _thresholds(graph: Graph) -> Replacements:
    replacements: Replacements = {}
    for value, (layer, _) in enumerate(graph.nodes, 1):
        is_sign = isinstance(layer, Activation) and layer.name in ("sign", "signum")
        if not is_sign and not isinstance(layer, Threshold):
            continue
        source, chain = chain_up_to(graph, value, is_monotone)
        if is_sign or len(chain) > 1:
            threshold = _find_threshold(chain, graph.sizes[source][0], np.dtype(graph.dtype))
            if graph.spans[source]:
                ends = None if threshold.zero_until is None else ceiling(threshold.zero_until)
                threshold = Threshold(ceiling(threshold.level), threshold.flip, ends)
            replacements[value] = [Node(threshold, (source,))]
    return replacements


def _norms(graph: Graph) -> Replacements:
    """Batch norm takes in the scales before it. A shift stays: it may cancel a large offset."""
    replacements: Replacements = {}
    for value, (norm, inputs) in enumerate(graph.nodes, 1):
        if not isinstance(norm, BatchNorm):
            continue
        ones = np.ones_like(norm.mean)
        if (np.abs(norm.mean) > _FAR_MEAN * np.sqrt(norm.variance + norm.epsilon)).any():
            centred = dataclasses.replace(norm, mean=0 * ones)
            replacements[value] = [Node(Affine(ones, -norm.mean), inputs), Node(centred, ())]
            continue
        source, chain = chain_up_to(graph, value, _is_scale)
        unshifted = dataclasses.replace(norm, mean=0 * ones, shift=None)
        scale = through([*chain[:-1], unshifted], ones[None].astype(float))[0]
        shift = through(chain, np.zeros((1, len(ones))))[0]
        affine = Affine(scale.astype(graph.dtype), shift.astype(graph.dtype))
        replacements[value] = [Node(affine, (source,))]
    return replacements


def _threshold_before_pooling(graph: Graph) -> Replacements:
    """A maximum reaches a level if any of its inputs does, so the pool can work on bits."""
    replacements: Replacements = {}
    for value, (layer, (pooled, *_)) in enumerate(graph.nodes, 1):
        is_pooled = isinstance(graph.layer(pooled), MaxPool) and len(graph.readers[pooled]) == 1
        has_signs = graph.spans[pooled] in (SIGNS, TERNARY)
        if isinstance(layer, Threshold) and is_pooled and not has_signs:
            pool, inputs = graph.node(pooled)
            unflipped = dataclasses.replace(layer, flip=np.zeros_like(layer.flip))
            replacements[value] = nodes = [Node(unflipped, inputs), Node(pool, ())]
            if layer.flip.any():
                zeros = np.zeros_like(layer.level)
                nodes.append(Node(Threshold(zeros, layer.flip, zeros + 1), ()))
    return replacements


def _without_false_zeros(graph: Graph) -> Replacements:
    return {
        value: [Node(Threshold(layer.level, layer.flip), inputs)]
        for value, (layer, inputs) in enumerate(graph.nodes, 1)
        if isinstance(layer, Threshold)
        and layer.zero_until is not None
        and graph.holds_signs(value)
    }


def _find_threshold(
    chain: Sequence[Layer], channels: int, dtype: np.dtype[np.floating]
) -> Threshold:
    """Bisect the floats for the first at which the chain's own arithmetic changes its answer.

    Solving for it would round differently, and so move sums that sit exactly on the threshold.
    """
    integer = np.dtype(f"i{dtype.itemsize}")

    def number(rank: Array) -> Array:
        return np.copysign(np.abs(rank).view(dtype), rank, dtype=dtype)

    # Infinity times a scale of 0 is not a number, so such channels are searched less far.
    far = np.full(channels, np.inf, dtype)
    for nearer in np.finfo(dtype).max, 2.0**60, 2.0**20:
        far[np.isnan(through(chain[:-1], np.stack([-far, far]))).any(axis=0)] = nearer
    first, last = through(chain, np.stack([-far, far]))
    flip = (last < first) | ((last == first) & (last < 0))

    def lowest_giving(least: int) -> Array:
        def reaches(rank: Array) -> Array:
            answers = through(chain, number(rank)[None])[0]
            return np.where(flip, -answers, answers) >= least

        high = far.view(integer)
        low = -high
        is_always, is_never = reaches(low), ~reaches(high)
        levels = number(first_where(reaches, low, high))
        levels[is_always], levels[is_never] = -np.inf, np.inf
        return levels

    sign = chain[-1]
    has_zeros = isinstance(sign, Activation) and sign.name == "signum"
    has_zeros |= "zero_until" in sign.arrays()
    return Threshold(lowest_giving(0), flip, lowest_giving(1) if has_zeros else None)
