"""A graph for inputs that are known to be bytes, so that packed weights can multiply them as integers."""

import dataclasses
import math

import numpy as np

from xornet.graph import scales
from xornet.graph.graph import Graph
from xornet.graph.layers import Affine, Bits, Layer, Weighted, is_uniform
from xornet.graph.quantisers import Quantise
from xornet.graph.rewriting import rewritten
from xornet.graph.spans import MOST_EXACT, MOVES
from xornet.graph.structure import Reshape

_MOST_EXPONENT = 30


def for_byte_inputs(graph: Graph) -> Graph:
    """It gives the same outputs as `graph` on whole numbers from 0 to 255, or is `graph` itself.

    A scaling moves behind the first product only if that rounds nothing: if it is one whole offset
    and one power of two.
    """
    offset, factor = np.zeros(1), np.ones(1)
    if graph.scaling:
        offset, factor = graph.scaling.offset, graph.scaling.factor
    mantissa, exponent = math.frexp(factor[0])
    is_exact = offset[0].is_integer() and mantissa == 0.5 and abs(exponent) <= _MOST_EXPONENT
    if not (is_exact and is_uniform(offset, factor) and _reaches_packed_weights(graph)):
        return graph
    ones = np.ones(math.prod(graph.input_size), np.float32)
    front: list[Layer] = [Quantise.plain(len(ones), 0, 255)]
    if offset[0]:
        front.append(Affine(ones, ones * np.float32(-offset[0])))
    if factor[0] != 1:
        front.append(Affine(ones * np.float32(factor[0]), 0 * ones))
    if len(graph.input_size) > 1:
        front.append(Reshape(graph.input_size))
    result = Graph.chain(len(ones), front).then(dataclasses.replace(graph, scaling=None))
    while replacements := scales.scales_after_moves(result):
        result = rewritten(result, replacements)
    result = rewritten(result, scales.scales_after_products(result))
    return result if _exact_products(result) > _exact_products(graph) else graph


def _reaches_packed_weights(graph: Graph) -> bool:
    value = 0
    while len(graph.readers[value]) == 1:
        (value,) = graph.readers[value]
        if not isinstance(layer := graph.layer(value), MOVES):
            return isinstance(layer, Weighted) and isinstance(layer.weights, Bits)
    return False


def _exact_products(graph: Graph) -> int:
    """Those of integers whose sums float32 holds too, so that it would not have rounded them."""
    spans = (graph.spans[at] for at in range(1, len(graph.sizes)) if graph.has_integer_sums(at))
    return sum(bool(span and span.largest <= MOST_EXACT) for span in spans)
