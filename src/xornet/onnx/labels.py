"""A file's own labels: from `ArgMax` through look-ups to an output, or in a `ZipMap`."""

import logging
import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from xornet.errors import ModelError
from xornet.graph.graph import Graph
from xornet.graph.interface import Interface
from xornet.graph.layers import Activation, Affine, Array, Softmax, require
from xornet.graph.probabilities import ROUNDINGS
from xornet.graph.structure import Reshape
from xornet.onnx.comparisons import Comparison
from xornet.onnx.constants import evaluate
from xornet.onnx.items import Choice, Item, Labelled
from xornet.onnx.operation import Handler, Operation
from xornet.onnx.tensors import Tensor
from xornet.onnx.uses import ELEMENTWISE
from xornet.onnx.values import Refused, Value


def _arg_max(op: Operation) -> Choice:
    scores = op.tensor()
    classes = scores.size[op.axis(op.option("axis", default=0), len(scores.size))]
    require(classes == math.prod(scores.size), "it must pick one class for each row")
    require(not op.option("select_last_index"), "it gives a tie to the last class")
    return Choice(scores, np.arange(classes))


def _top(op: Operation) -> list[Item]:
    """Its values and its indices both stand for the choice of the best class."""
    scores = op.tensor()
    classes = scores.size[op.axis(op.option("axis", default=-1), len(scores.size))]
    require(classes == math.prod(scores.size), "it must pick classes for each row")
    require(op.option("largest", default=1), "it picks the smallest scores")
    require(op.node.output[0] not in op.context.uses.read, "another node reads its values")
    require(op.node.output[1] in op.context.uses.free_in_width, "only its values are used")
    is_final = op.node.output[1] not in op.context.uses.read
    require(is_final or op.integers("k", 1) == (1,), "another node reads several of its classes")
    return [Choice(scores, np.arange(classes))] * 2


def zip_map(op: Operation) -> Labelled:
    texts = [text.decode() for text in op.option("classlabels_strings", default=[])]
    labels = np.array(texts, object) if texts else np.array(op.option("classlabels_int64s"))
    require(labels.shape == op.tensor().size, "it needs one label for each score")
    return Labelled(op.tensor(), labels)


HANDLERS: dict[str, Handler] = {"ArgMax": _arg_max, "TopK": _top, "ZipMap": zip_map}


def on_choice(op: Operation) -> Item:
    """An operator on labels and constants, worked out for every label."""
    varying = [item for item in op.inputs if not isinstance(item, np.ndarray | None)]
    choice = varying[0]
    if op.kind == "Identity":
        return choice
    if not isinstance(choice, Choice) or len(varying) > 1:
        raise ModelError("it computes with labels")
    if op.kind in ("Reshape", "Squeeze", "Unsqueeze", "Flatten") and choice is op.inputs[0]:
        return choice
    if op.kind in ("Gather", "ArrayFeatureExtractor") and choice is op.inputs[1]:
        require(op.constant(0).ndim == 1, "it looks labels up in more than a list")
        return replace(choice, labels=op.constant(0)[choice.labels])
    constants = [item for item in op.inputs if isinstance(item, np.ndarray)]
    is_by_label = op.kind in ELEMENTWISE or op.kind in ("LabelEncoder", "CategoryMapper")
    require(is_by_label and all(each.size == 1 for each in constants), "it computes with labels")
    inputs = [choice.labels if item is choice else item for item in op.inputs]
    return replace(choice, labels=evaluate(op.with_inputs(*inputs))[0].ravel())


def find_interface(
    graph: Graph, scores: Tensor, outputs: Mapping[str, Item | Refused]
) -> Interface:
    """From the outputs that are labels. With none, a vector of scores is taken to be for classes."""
    size = graph.sizes[-1]
    is_vector = size[0] == math.prod(size) > 1
    numbered = Interface("classification", tuple(range(size[0])), is_imported=True)
    interface = numbered if is_vector else Interface(is_imported=True)
    # A label that is an output of its own has the last word.
    for name, item in sorted(outputs.items(), key=lambda pair: not isinstance(pair[1], Labelled)):
        if isinstance(item, Choice | Labelled) and _have_one_order(item.scores, scores):
            if len(item.labels) > 1:
                interface = replace(numbered, labels=_plain(item.labels))
        elif isinstance(item, Comparison) and _is_yes_or_no(item, scores, graph):
            tie_is_no = None if item.cases[1].any() else True
            interface = Interface("logic", (0, 1), is_imported=True, tie_is_no=tie_is_no)
        else:
            cause = item.error if isinstance(item, Refused) else "it is not the largest score's"
            logging.getLogger("xornet").warning(
                "The output %r is left out (%s), so the model gives values and no label.",
                name,
                cause,
            )
            return Interface(is_imported=True)
    return interface


def _plain(labels: Array) -> tuple[str, ...]:
    return tuple(each.decode() if isinstance(each, bytes) else each for each in labels.tolist())


def _have_one_order(first: Tensor, second: Tensor) -> bool:
    return _before_scaling(first.value) is _before_scaling(second.value)


def _before_scaling(value: Value) -> Value:
    """Back through the layers that keep the order of a row's scores."""
    while True:
        layer = value.layer
        if isinstance(layer, Affine):
            keeps_order = layer.scale[0] > 0 and not np.ptp([layer.scale, layer.shift], 1).any()
        elif isinstance(layer, Activation):
            # A sigmoid or tanh does not: in floats, all large scores become exactly 1.
            keeps_order = layer.name in ("exp", *ROUNDINGS)
        elif isinstance(layer, Softmax):
            keeps_order = value.size[0] == math.prod(value.size)
        else:
            keeps_order = isinstance(layer, Reshape)
        if not keeps_order:
            return value
        (value,) = value.inputs


def _is_yes_or_no(comparison: Comparison, scores: Tensor, graph: Graph) -> bool:
    middle = Interface("logic", (0, 1), is_imported=True).middle(graph)
    is_at_middle = comparison.source.value is scores.value and np.all(comparison.pivot == middle)
    below, at, above = comparison.cases
    has_one_rule_for_ties = np.all(at == 0) or np.all(at == 1)
    return bool(
        is_at_middle and np.all(below == 0) and np.all(above == 1) and has_one_rule_for_ties
    )
