"""Folding: what leads up to a sign becomes a threshold, and batch norm a scale and shift.

No fold may change a result by more than the rounding that the unfolded layers leave open.
"""

import dataclasses
from collections.abc import Callable, Sequence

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
    PRelu,
    Threshold,
    ceiling,
)
from xornet.graph.spatial import MaxPool

_MONOTONE_ACTIVATIONS = ("relu", "sigmoid", "tanh", "round", "floor", "float16", "float32")
_FAR_MEAN = 32
"""In deviations. Further out, x × scale + shift would cancel digits that x − mean keeps."""
Replacements = dict[int, list[Node]]
"""For some values, the nodes that take their place. One with no inputs reads the node before it."""


def fold(graph: Graph) -> Graph:
    """The same function with no `BatchNorm` and no sign `Activation`. Folding twice changes nothing."""
    while True:
        before = graph
        for rewrite in _thresholds, _norms, _threshold_before_pooling, _without_false_zeros:
            graph = rewritten(graph, rewrite(graph))
        if graph is before:
            return graph


def is_monotone(layer: Layer | None) -> bool:
    """Whether each channel's output only rises, or only falls, with its input."""
    if isinstance(layer, PRelu):
        return bool((layer.slope >= 0).all())
    if isinstance(layer, Divide):
        return bool(layer.divisor.all())
    if isinstance(layer, Activation):
        return layer.name in _MONOTONE_ACTIVATIONS
    return isinstance(layer, Affine | BatchNorm | Clip)


def _is_scale(layer: Layer | None) -> bool:
    return isinstance(layer, Affine) and not layer.shift.any()


def _chain_up_to(
    graph: Graph, value: int, joins: Callable[[Layer | None], bool], replacements: Replacements
) -> tuple[int, list[Layer]]:
    """A value's layer after those before it that join it, which are removed; and their source."""
    layer, (source,) = graph.node(value)
    chain = [layer]
    while joins(graph.layer(source)) and len(graph.readers[source]) == 1:
        replacements[source] = []
        chain.insert(0, graph.node(source).layer)
        (source,) = graph.node(source).inputs
    return source, chain


def _thresholds(graph: Graph) -> Replacements:
    replacements: Replacements = {}
    for value, (layer, _) in enumerate(graph.nodes, 1):
        is_sign = isinstance(layer, Activation) and layer.name in ("sign", "signum")
        if not is_sign and not isinstance(layer, Threshold):
            continue
        source, chain = _chain_up_to(graph, value, is_monotone, replacements)
        if is_sign or len(chain) > 1:
            threshold = _find_threshold(chain, graph.sizes[source][0], np.dtype(graph.dtype))
            if graph.holds_integers(source):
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
        source, chain = _chain_up_to(graph, value, _is_scale, replacements)
        unshifted = dataclasses.replace(norm, mean=0 * ones, shift=None)
        scale = _through([*chain[:-1], unshifted], ones[None].astype(float))[0]
        shift = _through(chain, np.zeros((1, len(ones))))[0]
        affine = Affine(scale.astype(graph.dtype), shift.astype(graph.dtype))
        replacements[value] = [Node(affine, (source,))]
    return replacements


def _threshold_before_pooling(graph: Graph) -> Replacements:
    """A maximum reaches a level if any of its inputs does, so the pool can work on bits."""
    replacements: Replacements = {}
    for value, (layer, (pooled, *_)) in enumerate(graph.nodes, 1):
        is_pooled = isinstance(graph.layer(pooled), MaxPool) and len(graph.readers[pooled]) == 1
        if isinstance(layer, Threshold) and is_pooled and not graph.holds_signs_or_zeros(pooled):
            pool, inputs = graph.node(pooled)
            unflipped = dataclasses.replace(layer, flip=np.zeros_like(layer.flip))
            replacements[pooled] = []
            replacements[value] = [Node(unflipped, inputs), Node(pool, ())]
            if layer.flip.any():
                zeros = np.zeros_like(layer.level)
                replacements[value].append(Node(Threshold(zeros, layer.flip, zeros + 1), ()))
    return replacements


def _without_false_zeros(graph: Graph) -> Replacements:
    return {
        value: [Node(Threshold(layer.level, layer.flip), inputs)]
        for value, (layer, inputs) in enumerate(graph.nodes, 1)
        if isinstance(layer, Threshold)
        and layer.zero_until is not None
        and graph.holds_signs(value)
    }


def rewritten(graph: Graph, replacements: Replacements) -> Graph:
    if not replacements:
        return graph
    renumbered, nodes = {0: 0}, list[Node]()
    for value, old in enumerate(graph.nodes, 1):
        for layer, inputs in replacements.get(value, [old]):
            nodes.append(
                Node(layer, tuple(renumbered[source] for source in inputs) or (len(nodes),))
            )
            renumbered[value] = len(nodes)
    return dataclasses.replace(graph, nodes=tuple(nodes))


def _through(chain: Sequence[Layer], x: Array) -> Array:
    with np.errstate(over="ignore", under="ignore", invalid="ignore"):
        for layer in chain:
            x = layer.forward(x)
    return x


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
        far[np.isnan(_through(chain[:-1], np.stack([-far, far]))).any(axis=0)] = nearer
    first, last = _through(chain, np.stack([-far, far]))
    flip = (last < first) | ((last == first) & (last < 0))

    def lowest_giving(least: int) -> Array:
        def reaches(rank: Array) -> Array:
            answers = _through(chain, number(rank)[None])[0]
            return np.where(flip, -answers, answers) >= least

        high = far.view(integer)
        low = -high
        is_always, is_never = reaches(low), ~reaches(high)
        for _ in range(8 * dtype.itemsize):
            middle = (low >> 1) + (high >> 1) + (low & high & 1)
            has_changed = reaches(middle)
            low = np.where(has_changed, low, middle)
            high = np.where(has_changed, middle, high)
        levels = number(high)
        levels[is_always], levels[is_never] = -np.inf, np.inf
        return levels

    sign = chain[-1]
    has_zeros = isinstance(sign, Activation) and sign.name == "signum"
    has_zeros |= "zero_until" in sign.arrays()
    return Threshold(lowest_giving(0), flip, lowest_giving(1) if has_zeros else None)
