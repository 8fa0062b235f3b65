"""ONNX's `Sign` gives 0 at 0. Where it cannot meet 0, it is a binary sign, and what follows packs."""

import dataclasses

import numpy as np

from xornet.graph.folding import find_threshold, is_monotone, through
from xornet.graph.graph import Graph, Node
from xornet.graph.layers import Activation, Affine, Array, Layer, Threshold, Weighted
from xornet.graph.spatial import Conv, MaxPool
from xornet.graph.structure import Rearrangement

_CHANCE = 2e-5
"""Zeros among real values up to this share are accidents of rounding."""


def settle_signs(graph: Graph) -> Graph:
    """For whole-number sums that is proved. For reals it is tried on inputs that provoke zeros."""
    candidates = [
        value
        for value, (layer, _) in enumerate(graph.nodes, 1)
        if isinstance(layer, Activation) and layer.name == "signum"
    ]
    probed = graph.values(_probes(graph.input_size)) if candidates else []
    for value in candidates:
        if not _can_meet_zero(graph, value, probed):
            nodes = list(graph.nodes)
            nodes[value - 1] = Node(Activation("sign"), nodes[value - 1].inputs)
            graph = dataclasses.replace(graph, nodes=tuple(nodes))
    return graph


def _probes(size: tuple[int, ...]) -> Array:
    random = np.random.default_rng(0)
    rows = (max(min(2**14 // int(np.prod(size)), 64), 1), *size)
    kinds = (
        np.zeros((1, *size)),
        random.integers(-1, 2, rows),
        random.integers(0, 256, rows),
        random.normal(size=rows),
    )
    return np.concatenate(kinds, dtype=np.float32)


def _can_meet_zero(graph: Graph, value: int, probed: list[Array]) -> bool:
    (source,) = graph.node(value).inputs
    seen, chain = probed[source], list[Layer]()
    while is_monotone(layer := graph.layer(source)) or isinstance(layer, MaxPool):
        chain = chain if layer is None or isinstance(layer, MaxPool) else [layer, *chain]
        (source,) = graph.node(source).inputs
    if graph.holds_integers(source):
        return _has_whole_root(graph, source, chain)
    while isinstance(graph.layer(source), Rearrangement) or is_monotone(graph.layer(source)):
        (source,) = graph.node(source).inputs
    # The input itself can be any number at all.
    return source == 0 or bool((seen[0] == 0).any() or (seen == 0).sum() > 1 + _CHANCE * seen.size)


def _has_whole_root(graph: Graph, source: int, chain: list[Layer]) -> bool:
    layer, channels = graph.node(source).layer, graph.sizes[source][0]
    assert isinstance(layer, Weighted)
    terms = layer.weights.size // channels
    # A sum of n signs has n's parity, unless padding leaves some out.
    has_parity = not isinstance(layer, Conv) or layer.pad_value != 0 or not any(layer.window.pads)
    ones = np.ones(channels, np.float32)
    zeros = np.zeros(channels, np.float32)
    sign = Threshold(zeros, zeros != 0)
    # A monotone chain is zero on an interval, whose ends are where it and its negative change sign.
    ends = [
        find_threshold([*chain, Affine(side * ones, zeros), sign], channels, ones.dtype).level
        for side in (1, -1)
    ]
    near = np.concatenate([np.floor(end) + np.arange(-2, 3)[:, None] for end in ends]).clip(
        -terms, terms
    )
    near = np.concatenate([near, [terms * ones, -terms * ones]]).astype(np.float32)
    is_reachable = (near + terms) % 2 == 0 if has_parity else True
    return bool(((through(chain, near) == 0) & is_reachable).any())
