"""Folding: batch norm and sign become a threshold, and other batch norms one scale and shift."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from xornet.graph.graph import Graph, Node
from xornet.graph.layers import Activation, Affine, Array, BatchNorm, Clip, Layer, PRelu, Threshold
from xornet.graph.spatial import MaxPool

_FAR = 2.0**60
"""Thresholds are sought within ± this. Scaling the type's largest numbers would overflow."""


def fold(graph: Graph) -> Graph:
    """The same function with no `BatchNorm` and no sign `Activation`. Folding twice changes nothing."""
    while True:
        folded = _threshold_before_pooling(_merge_chains(graph))
        if folded is graph:
            return graph
        graph = folded


def is_monotone(layer: Layer | None) -> bool:
    """Whether each channel's output only rises, or only falls, with its input."""
    if isinstance(layer, PRelu):
        return bool((layer.slope >= 0).all())
    if isinstance(layer, Activation):
        return layer.name in ("relu", "sigmoid", "tanh")
    return isinstance(layer, Affine | BatchNorm | Clip)


def _is_linear(layer: Layer | None) -> bool:
    return isinstance(layer, Affine | BatchNorm)


def _is_sign(layer: Layer | None) -> bool:
    return isinstance(layer, Threshold) or (isinstance(layer, Activation) and layer.name == "sign")


def _merge_chains(graph: Graph) -> Graph:
    replacements: dict[int, list[Node]] = {}
    for value in range(len(graph.nodes), 0, -1):
        layer, (source, *_) = graph.node(value)
        if value in replacements or not (_is_linear(layer) or _is_sign(layer)):
            continue
        chain = [layer]
        joins = is_monotone if _is_sign(layer) else _is_linear
        while joins(graph.layer(source)) and len(graph.readers[source]) == 1:
            replacements[source] = []
            chain.insert(0, graph.node(source).layer)
            (source,) = graph.node(source).inputs
        if len(chain) > 1 or not isinstance(layer, Affine | Threshold):
            replacements[value] = [Node(_merged(graph, source, chain), (source,))]
    return _rewritten(graph, replacements)


def _threshold_before_pooling(graph: Graph) -> Graph:
    """A maximum reaches a level if any of its inputs does, so the pool can work on bits."""
    replacements: dict[int, list[Node]] = {}
    for value, (layer, (pooled, *_)) in enumerate(graph.nodes, 1):
        is_pooled = isinstance(graph.layer(pooled), MaxPool) and len(graph.readers[pooled]) == 1
        if isinstance(layer, Threshold) and is_pooled and not graph.holds_signs(pooled):
            pool, inputs = graph.node(pooled)
            replacements[pooled] = []
            replacements[value] = [
                Node(Threshold(layer.level, np.zeros_like(layer.flip)), inputs),
                Node(pool, ()),
            ]
            if layer.flip.any():
                replacements[value].append(
                    Node(Threshold(np.zeros_like(layer.level), layer.flip), ())
                )
    return _rewritten(graph, replacements)


def _rewritten(graph: Graph, replacements: dict[int, list[Node]]) -> Graph:
    """A replacement's node with no inputs reads the node before it."""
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


def _merged(graph: Graph, source: int, chain: list[Layer]) -> Layer:
    channels = graph.sizes[source][0]
    if _is_linear(chain[-1]):
        shift, at_one = through(chain, np.array([[0.0] * channels, [1.0] * channels]))
        return Affine((at_one - shift).astype(graph.dtype), shift.astype(graph.dtype))
    threshold = find_threshold(chain, channels, np.dtype(graph.dtype))
    return (
        Threshold(np.ceil(threshold.level), threshold.flip)
        if graph.holds_integers(source)
        else threshold
    )


def through(chain: Sequence[Layer], x: Array) -> Array:
    with np.errstate(over="ignore", under="ignore", invalid="ignore"):
        for layer in chain:
            x = layer.forward(x)
    return x


def find_threshold(
    chain: Sequence[Layer], channels: int, dtype: np.dtype[np.floating]
) -> Threshold:
    """Bisect the floats for the first at which the chain's own arithmetic changes its answer.

    Solving for it would round differently, and so move sums that sit exactly on the threshold.
    """
    integer = np.dtype(f"i{dtype.itemsize}")

    def number(rank: Array) -> Array:
        return np.copysign(np.abs(rank).view(dtype), rank, dtype=dtype)

    def is_positive(rank: Array) -> Array:
        return through(chain, number(rank)[None])[0] > 0

    high = np.full(channels, _FAR, dtype).view(integer)
    low, final = -high, is_positive(high)
    is_constant = is_positive(low) == final
    for _ in range(8 * dtype.itemsize):
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        has_changed = is_positive(middle) == final
        low = np.where(has_changed, low, middle)
        high = np.where(has_changed, middle, high)
    return Threshold(np.where(is_constant, -np.inf, number(high)).astype(dtype), ~final)
