"""Packing the layers after a sign that can give 0, but seldom does.

A real sum can land on exactly 0, where ONNX's `Sign` gives 0, which no bit can hold. So the engine
runs a graph in which such signs are ±1, watches for a 0 as it does, and then runs those rows again.
"""

from typing import NamedTuple

import numpy as np

from xornet.engine.packing import Packed
from xornet.graph.byte_inputs import for_byte_inputs
from xornet.graph.graph import Graph, Node
from xornet.graph.layers import Array, Threshold
from xornet.graph.probabilities import unmoved
from xornet.graph.rewriting import Replacements, rewritten
from xornet.plan.lowering import lower
from xornet.plan.operations import Plan, Product

_NARROW = 1e-3
"""How wide a threshold's zeros may be, beside its level or 1, for them to count as rare."""


class PackedPlan(NamedTuple):
    """A plan, and the packed weights of its products by their nodes."""

    plan: Plan
    packed: dict[int, Packed]


def packed_plans(graph: Graph) -> list[PackedPlan]:
    """The plan to run and, if that one leaves out zeros, the exact one after it."""
    exact = _packed_plan(lower(graph), graph.dtype, {})
    quick, watched = _speculated(graph)
    if quick is graph:
        return [exact]
    return [_packed_plan(lower(quick, watched), graph.dtype, exact.packed), exact]


def graph_for_bytes(graph: Graph) -> Graph:
    """The one to run on uint8 inputs. Zeros of whole sums are not rare, which can cost an XNOR layer."""

    def xnor_layers(whole: Graph) -> int:
        quick = _speculated(whole)[0]
        return [quick.precision(value) for value in range(len(quick.sizes))].count("xnor")

    result = for_byte_inputs(graph)
    return result if result is graph or xnor_layers(result) >= xnor_layers(graph) else graph


def describe(graph: Graph) -> dict[int, tuple[str, str]]:
    """For a summary: the precision that each layer with weights runs in, and remarks."""
    quick, watched = _speculated(graph)
    packed = _packed_plan(lower(quick), graph.dtype, {}).packed
    runs = {node: (quick.precision(node) or "", each.remark) for node, each in packed.items()}
    if graph_for_bytes(graph) is not graph:
        precision, remark = runs[min(runs)]
        runs[min(runs)] = precision, f"{remark}; integers if given uint8"
    return runs | dict.fromkeys(watched, ("", "rows where its Sign gives 0 run again, as integers"))


def _speculated(graph: Graph) -> tuple[Graph, dict[int, Array]]:
    """The graph without its rare zeros, and where those end. It is `graph` if that packs no more."""
    ends = {
        value: layer.zero_until
        for value, (layer, _) in enumerate(graph.nodes, 1)
        if isinstance(layer, Threshold) and layer.zero_until is not None
    }
    rare = [value for value in ends if _has_rare_zeros(graph, value)]
    quick = _without_zeros(graph, rare)
    # With those signs packed, the parity of the sums after them may rule out further zeros.
    quick = _without_zeros(quick, [value for value in ends if quick.holds_signs(value)])
    if all(quick.precision(value) == graph.precision(value) for value in range(len(graph.sizes))):
        return graph, {}
    return quick, {value: ends[value] for value in rare}


def _packed_plan(plan: Plan, dtype: str, others: dict[int, Packed]) -> PackedPlan:
    """Weights that are packed alike in `others` are shared."""
    packed = {}
    for product in plan.operations:
        if isinstance(product, Product):
            node, convolution = product.node, product.convolution
            other = others[node].convolution if node in others else None
            is_alike = other and (other.inputs, other.span) == (
                convolution.inputs,
                convolution.span,
            )
            packed[node] = others[node] if is_alike else Packed(convolution, np.dtype(dtype))
    return PackedPlan(plan, packed)


def _has_rare_zeros(graph: Graph, value: int) -> bool:
    """Zeros are common among a user's inputs, among whole sums, and after a ReLU."""
    layer, (source,) = graph.node(value)
    assert isinstance(layer, Threshold) and layer.zero_until is not None
    source = unmoved(graph, source)
    if source == 0 or graph.spans[source]:
        return False
    starts, ends = layer.level[layer.has_zeros], layer.zero_until[layer.has_zeros]
    is_finite = np.isfinite([starts, ends]).all()
    return bool(is_finite and (ends - starts <= _NARROW * np.maximum(np.abs(starts), 1)).all())


def _without_zeros(graph: Graph, values: list[int]) -> Graph:
    replacements: Replacements = {}
    for value in values:
        layer, inputs = graph.node(value)
        assert isinstance(layer, Threshold)
        replacements[value] = [Node(Threshold(layer.level, layer.flip), inputs)]
    return rewritten(graph, replacements)
