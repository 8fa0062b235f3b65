"""Folding: batch norm and sign become a threshold, and other batch norms one scale and shift."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from xornet.graph.graph import Graph, Node
from xornet.graph.layers import Activation, Affine, Array, BatchNorm, Layer, Threshold

_FAR = 2.0**60
"""Thresholds are sought within ± this. Scaling the type's largest numbers would overflow."""


def fold(graph: Graph) -> Graph:
    """The same function with no `BatchNorm` and no sign `Activation`. Folding twice changes nothing."""
    chains: dict[int, tuple[int, list[Layer]]] = {}
    renumbered = {0: 0}
    nodes: list[Node] = []
    for value, (layer, inputs) in enumerate(graph.nodes, 1):
        if _is_linear(layer) or _is_sign(layer):
            source, chain = chains.pop(inputs[0], (inputs[0], []))
            chain.append(layer)
            readers = [graph.layer(reader) for reader in graph.readers[value]]
            if (
                _is_linear(layer)
                and len(readers) == 1
                and (_is_linear(readers[0]) or _is_sign(readers[0]))
            ):
                chains[value] = source, chain
                continue
            layer, inputs = _merged(graph, source, chain), (source,)
        nodes.append(Node(layer, tuple(renumbered[source] for source in inputs)))
        renumbered[value] = len(nodes)
    is_unchanged = all(new.layer is old.layer for new, old in zip(nodes, graph.nodes, strict=False))
    return graph if is_unchanged else dataclasses.replace(graph, nodes=tuple(nodes))


def _is_linear(layer: Layer | None) -> bool:
    return isinstance(layer, Affine | BatchNorm)


def _is_sign(layer: Layer | None) -> bool:
    return isinstance(layer, Threshold) or (isinstance(layer, Activation) and layer.name == "sign")


def _merged(graph: Graph, source: int, chain: list[Layer]) -> Layer:
    if len(chain) == 1 and isinstance(chain[0], Affine | Threshold):
        return chain[0]
    channels = graph.sizes[source][0]
    if _is_linear(chain[-1]):
        shift, at_one = _through(chain, np.array([[0.0] * channels, [1.0] * channels]))
        return Affine((at_one - shift).astype(graph.dtype), shift.astype(graph.dtype))
    threshold = _threshold(chain, channels, np.dtype(graph.dtype))
    if graph.precision(source) == "xnor" and "bias" not in graph.node(source).layer.arrays():
        return Threshold(np.ceil(threshold.level), threshold.flip)
    return threshold


def _through(chain: Sequence[Layer], x: Array) -> Array:
    for layer in chain:
        x = layer.forward(x)
    return x


def _threshold(chain: Sequence[Layer], channels: int, dtype: np.dtype[np.floating]) -> Threshold:
    """Bisect the floats for the first at which the chain's own arithmetic changes its answer.

    Solving for it would round differently, and so move sums that sit exactly on the threshold.
    """
    integer = np.dtype(f"i{dtype.itemsize}")

    def number(rank: Array) -> Array:
        return np.copysign(np.abs(rank).view(dtype), rank, dtype=dtype)

    def is_positive(rank: Array) -> Array:
        with np.errstate(over="ignore", under="ignore", invalid="ignore"):
            return _through(chain, number(rank)[None])[0] > 0

    high = np.full(channels, _FAR, dtype).view(integer)
    low, final = -high, is_positive(high)
    is_constant = is_positive(low) == final
    for _ in range(8 * dtype.itemsize):
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        has_changed = is_positive(middle) == final
        low, high = np.where(has_changed, low, middle), np.where(has_changed, middle, high)
    return Threshold(np.where(is_constant, -np.inf, number(high)).astype(dtype), ~final)
