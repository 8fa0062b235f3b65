"""What a graph's last layers prove about its outputs as probabilities."""

import math
from weakref import WeakKeyDictionary

import numpy as np

from xornet.graph.graph import Graph
from xornet.graph.layers import Activation, Affine, Clip, Divide, Layer, Softmax
from xornet.graph.structure import Add, Concat, Rearrangement

ROUNDINGS = "float16", "float32"
_known_totals: WeakKeyDictionary[Graph, float | None] = WeakKeyDictionary()


def softmax_total(graph: Graph) -> float | None:
    """If the outputs are probabilities times one factor, as a mean of softmaxes is: that factor."""
    if graph not in _known_totals:
        _known_totals[graph] = _follow_totals(graph)
    return _known_totals[graph]


def _follow_totals(graph: Graph) -> float | None:
    totals: list[float | None] = [None]
    for value, (layer, inputs) in enumerate(graph.nodes, 1):
        given = [total for source in inputs if (total := totals[source]) is not None]
        is_whole = all(graph.sizes[source] == graph.sizes[value] for source in inputs)
        total = None
        if isinstance(layer, Softmax) and not layer.log:
            total = float(math.prod(graph.sizes[value][1:]))
        elif isinstance(layer, Concat) and _is_no_and_yes(graph, inputs):
            total = 1.0
        elif _is_named(layer, "exp") and _is_log_softmax(graph, inputs[0]):
            total = float(math.prod(graph.sizes[unmoved(graph, inputs[0])][1:]))
        elif len(given) < len(inputs):
            pass
        elif _is_named(layer, *ROUNDINGS) or (given == [1.0] and _only_guards_a_log(layer)):
            total = given[0]
        elif isinstance(layer, Rearrangement) or (isinstance(layer, Add) and is_whole):
            total = sum(given)
        elif isinstance(layer, Affine) and _is_one_factor(layer.scale) and not layer.shift.any():
            total = given[0] * float(layer.scale[0])
        elif isinstance(layer, Divide) and _is_one_factor(layer.divisor):
            total = given[0] / float(layer.divisor[0])
        totals.append(total)
    return totals[-1]


def _is_named(layer: Layer | None, *names: str) -> bool:
    return isinstance(layer, Activation) and layer.name in names


def _only_guards_a_log(layer: Layer) -> bool:
    return isinstance(layer, Clip) and layer.low.max() <= 1e-4 and layer.high.min() >= 1 - 1e-4


def _is_log_softmax(graph: Graph, value: int) -> bool:
    layer = graph.layer(unmoved(graph, value))
    return isinstance(layer, Softmax) and layer.log


def _is_one_factor(factors: np.ndarray) -> bool:
    return bool(factors[0] > 0 and (factors == factors[0]).all())


def _is_no_and_yes(graph: Graph, values: tuple[int, ...]) -> bool:
    """Whether these are 1 − p and p, for the output p of a sigmoid."""
    if len(values) != 2 or graph.sizes[values[1]] != (1,) or not is_sigmoid(graph, values[1]):
        return False
    no, yes = (unmoved(graph, value) for value in values)
    layer = graph.layer(no)
    is_rest = isinstance(layer, Affine) and (layer.scale[0], layer.shift[0]) == (-1, 1)
    return is_rest and unmoved(graph, graph.node(no).inputs[0]) == yes


def is_sigmoid(graph: Graph, value: int) -> bool:
    return _is_named(graph.layer(unmoved(graph, value)), "sigmoid")


def unmoved(graph: Graph, value: int) -> int:
    """The value of which this one is a rearrangement or a narrower float, or else this one."""
    while isinstance(layer := graph.layer(value), Rearrangement) or _is_named(layer, *ROUNDINGS):
        (value,) = graph.node(value).inputs
    return value
