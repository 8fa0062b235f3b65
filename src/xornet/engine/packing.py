"""How each layer with weights is run, and its weights packed for that."""

from dataclasses import dataclass

import numpy as np

from xornet.graph.graph import Graph
from xornet.graph.layers import Array, Weighted
from xornet.kernels import methods
from xornet.kernels.jit.target import TARGET
from xornet.kernels.methods import Method


@dataclass(frozen=True)
class Packed:
    method: Method
    panels: Array


def method_for(graph: Graph, value: int) -> Method:
    layer, outputs = graph.layer(value), graph.sizes[value][0]
    assert isinstance(layer, Weighted)
    match graph.precision(value):
        case "xnor":
            return methods.xnor_method(layer.weights.size // outputs, outputs)
        case "binary-weight":
            return methods.binary_weight_method(outputs)
    return methods.float_method(np.dtype(graph.dtype), outputs)


def pack(graph: Graph, value: int) -> Packed:
    layer, method = graph.layer(value), method_for(graph, value)
    assert isinstance(layer, Weighted)
    return Packed(method, method.pack(layer.plain_weights()[None]))


def remarks(graph: Graph) -> dict[int, str]:
    """For each layer with weights: whether it runs packed, and if not, why."""
    found = {}
    for value in range(1, len(graph.sizes)):
        match graph.precision(value):
            case "xnor":
                found[value] = f"packed: XOR and bit count ({TARGET.name})"
            case "binary-weight" if method_for(graph, value).operand_type is None:
                found[value] = "not packed: real inputs need AVX2, so a weight is a byte"
            case "binary-weight":
                found[value] = "packed: real inputs, so sums by table look-up"
            case "float":
                found[value] = "not packed: its weights are real"
    return found
