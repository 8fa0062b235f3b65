"""Replacing some of a graph's nodes by others that give the same values."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from xornet.graph.graph import Graph, Node
from xornet.graph.layers import Activation, Affine, Array, BatchNorm, Clip, Divide, Layer, PRelu

_MONOTONE_ACTIVATIONS = ("relu", "sigmoid", "tanh", "round", "floor", "float16", "float32")
Replacements = dict[int, list[Node] | int]
"""For some values, an earlier value that is equal, or the nodes that take their place.

A node with no inputs reads the node before it.
"""


def rewritten(graph: Graph, replacements: Replacements) -> Graph:
    """Nodes that nothing reads any more are left out."""
    if not replacements:
        return graph
    needed = {len(graph.nodes)}
    for value, old in reversed(list(enumerate(graph.nodes, 1))):
        if value in needed:
            new = replacements.get(value, [old])
            needed.update([new] if isinstance(new, int) else _inputs_of(new))
    renumbered, nodes = {0: 0}, list[Node]()
    for value in sorted(needed - {0}):
        new = replacements.get(value, [graph.node(value)])
        if isinstance(new, int):
            renumbered[value] = renumbered[new]
            continue
        for layer, inputs in new:
            sources = tuple(renumbered[source] for source in inputs)
            nodes.append(Node(layer, sources or (len(nodes),)))
        renumbered[value] = len(nodes)
    return dataclasses.replace(graph, nodes=tuple(nodes))


def _inputs_of(nodes: list[Node]) -> list[int]:
    return [source for node in nodes for source in node.inputs]


def in_sequence(source: int, layers: Sequence[Layer]) -> list[Node]:
    first, *others = layers
    return [Node(first, (source,)), *(Node(layer, ()) for layer in others)]


def chain_up_to(
    graph: Graph, value: int, joins: Callable[[Layer | None], bool]
) -> tuple[int, list[Layer]]:
    """A value's layer after those before it that join it and have no other reader; and their source."""
    layer, (source,) = graph.node(value)
    chain = [layer]
    while joins(graph.layer(source)) and len(graph.readers[source]) == 1:
        chain.insert(0, graph.node(source).layer)
        (source,) = graph.node(source).inputs
    return source, chain


def through(chain: Sequence[Layer], x: Array) -> Array:
    with np.errstate(over="ignore", under="ignore", invalid="ignore"):
        for layer in chain:
            x = layer.forward(x)
    return x


def is_monotone(layer: Layer | None) -> bool:
    """Whether each channel's output only rises, or only falls, with its input."""
    if isinstance(layer, PRelu):
        return bool((layer.slope >= 0).all())
    if isinstance(layer, Divide):
        return bool(layer.divisor.all())
    if isinstance(layer, Activation):
        return layer.name in _MONOTONE_ACTIVATIONS
    return isinstance(layer, Affine | BatchNorm | Clip)


def clip_limits(layer: Layer | None, channels: int) -> Array | None:
    """(2, channels), if the layer is a clip or a ReLU."""
    if isinstance(layer, Activation) and layer.name == "relu":
        return np.array([[0], [np.inf]], np.float32).repeat(channels, axis=1)
    if isinstance(layer, Clip):
        return np.stack([np.minimum(layer.low, layer.high), layer.high])
    return None


def first_where(holds: Callable[[Array], Array], low: Array, high: Array) -> Array:
    """By bisection: the least integers above `low` at which a condition holds, or else `high`."""
    widest = max(int(high.max()) - int(low.min()), 1)
    for _ in range(widest.bit_length()):
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        has_changed = holds(middle) & (middle > low)
        low, high = np.where(has_changed, low, middle), np.where(has_changed, middle, high)
    return high
