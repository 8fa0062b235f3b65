"""Packing the layers after a sign that can give 0, but seldom does.

A real sum can land on exactly 0, where ONNX's `Sign` gives 0, which no bit can hold. So the engine
runs a graph in which such signs are ±1, watches for a 0 as it does, and then runs those rows again.
"""

from typing import NamedTuple

import numpy as np

from xornet.engine.packing import Packed
from xornet.graph.folding import rewritten
from xornet.graph.graph import Graph, Node
from xornet.graph.layers import Array, Threshold
from xornet.graph.probabilities import unmoved

_NARROW = 1e-3
"""How wide a threshold's zeros may be, beside its level or 1, for them to count as rare."""


class Variant(NamedTuple):
    """A graph with its layers packed, and for each threshold to be watched, where its zeros end."""

    graph: Graph
    packed: dict[int, Packed]
    watched: dict[int, Array]


def variants(graph: Graph) -> list[Variant]:
    """The graph to run and, if that one leaves out zeros, the exact one after it."""
    exact = Variant(graph, _packed(graph), {})
    ends = {
        value: layer.zero_until
        for value, (layer, _) in enumerate(graph.nodes, 1)
        if isinstance(layer, Threshold) and layer.zero_until is not None
    }
    rare = [value for value in ends if _has_rare_zeros(graph, value)]
    quick = _without_zeros(graph, rare)
    # With those signs packed, the parity of the sums after them may rule out further zeros.
    quick = _without_zeros(quick, [value for value in ends if quick.holds_signs(value)])
    changed = [value for value in exact.packed if quick.precision(value) != graph.precision(value)]
    if not changed:
        return [exact]
    packed = exact.packed | {value: Packed(quick, value) for value in changed}
    return [Variant(quick, packed, {value: ends[value] for value in rare}), exact]


def _packed(graph: Graph) -> dict[int, Packed]:
    return {
        value: Packed(graph, value) for value in range(len(graph.sizes)) if graph.precision(value)
    }


def _has_rare_zeros(graph: Graph, value: int) -> bool:
    """Zeros are common among a user's inputs, among whole sums, and after a ReLU."""
    layer, (source,) = graph.node(value)
    assert isinstance(layer, Threshold) and layer.zero_until is not None
    source = unmoved(graph, source)
    if source == 0 or graph.holds_integers(source):
        return False
    starts, ends = layer.level[layer.has_zeros], layer.zero_until[layer.has_zeros]
    is_finite = np.isfinite([starts, ends]).all()
    return bool(is_finite and (ends - starts <= _NARROW * np.maximum(np.abs(starts), 1)).all())


def _without_zeros(graph: Graph, values: list[int]) -> Graph:
    replacements = {}
    for value in values:
        layer, inputs = graph.node(value)
        assert isinstance(layer, Threshold)
        replacements[value] = [Node(Threshold(layer.level, layer.flip), inputs)]
    return rewritten(graph, replacements)


def describe(graph: Graph) -> dict[int, tuple[str, str]]:
    """For a summary: the precision that each layer with weights runs in, and remarks."""
    quick, packed, watched = variants(graph)[0]
    runs = {value: (quick.precision(value) or "", each.remark) for value, each in packed.items()}
    return runs | dict.fromkeys(watched, ("", "rows where its Sign gives 0 run again, unpacked"))
