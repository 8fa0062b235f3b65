"""What task some targets set, and which output activation goes with each task."""

import itertools
from collections.abc import Iterable

import numpy as np

from xornet.data.arrays import as_numbers, check_finite
from xornet.data.variation import as_signals, variation
from xornet.errors import DataError
from xornet.graph.graph import Graph
from xornet.graph.interface import Interface
from xornet.graph.layers import Array

MOST_CLASSES = 100_000
_FEW_VALUES = 12
_MOST_ABRUPT = 0.25
"""Of the inputs' differences between a count's values. Between classes, nearly all are abrupt."""
_MOST_INPUTS = 256

Inputs = Iterable[tuple[Array, bool]]
"""Columns beside the targets, each with whether it holds categories."""


def plain_targets(y: Array) -> Array:
    """Text or finite numbers, with a one-hot matrix turned into class numbers."""
    if y.dtype.kind in "US" and y.ndim == 1:
        return np.char.decode(y, "utf-8", "replace") if y.dtype.kind == "S" else y
    check_finite(as_numbers(y, "y"), "y")
    return y.argmax(axis=1) if is_one_hot(y) else y


def is_one_hot(y: Array) -> bool:
    return y.ndim == 2 and bool(((y == 0) | (y == 1)).all() and (y.sum(axis=1) == 1).all())


def bit_levels(values: Array) -> tuple[int, int] | None:
    """(no, yes), if the values are all 0/1 or all −1/+1."""
    others = values[values != 1]
    return next(((no, 1) for no in (0, -1) if (others == no).all()), None)


def numbered_classes(count: int) -> Interface:
    return Interface("classification", tuple(range(count)))


def output_for(task: str, outputs: int) -> str:
    """The last layer's activation. A single output of a classifier is the chance of its second class."""
    if task == "regression":
        return "identity"
    return "softmax" if task == "classification" and outputs > 1 else "sigmoid"


def interface_for(output: str, outputs: int) -> Interface:
    """The task of a network that has seen no targets."""
    if output == "softmax":
        return numbered_classes(outputs)
    return Interface("logic", (0, 1)) if output in ("sigmoid", "step") else Interface()


def encode_targets(y: Array, task: str | None, inputs: Inputs = ()) -> tuple[Interface, Array]:
    """The task with its labels, and the targets as class numbers, 0/1 columns or values."""
    plain = plain_targets(y)
    y = y if task in ("logic", "regression") and y.ndim == 2 else plain
    values = np.unique(y)
    levels = None if y.dtype.kind == "U" else bit_levels(values)
    if task is None and y.ndim == 2 and levels:
        task = "logic"
    elif task is None:
        task = "classification" if are_classes(y, inputs) else "regression"
    if task == "regression":
        return Interface(), as_numbers(y, "For regression, y")
    if task == "logic":
        if not levels:
            raise DataError("For a logic task, the targets must be 0/1 or −1/+1.")
        return Interface(task, levels), y > 0
    if y.ndim == 2:
        raise DataError("For classification, y must be one column of labels, or one-hot.")
    if not 2 <= len(values) <= MOST_CLASSES:
        raise DataError(
            f"Classification needs 2 to {MOST_CLASSES:,} classes, and y has {len(values):,}."
        )
    labels = values.astype(np.int64) if y.dtype.kind == "f" and _are_whole(values) else values
    return Interface(task, tuple(labels.tolist())), np.searchsorted(values, y)


def _are_whole(values: Array) -> bool:
    return bool(((values == np.round(values)) & (np.abs(values) < 2.0**53)).all())


def are_classes(y: Array, inputs: Inputs = ()) -> bool:
    """Text, two values, a few whole numbers, or many that number classes of about equal size."""
    if y.dtype.kind in "Ub":
        return True
    values, counts = np.unique(y, return_counts=True)
    if y.ndim == 1 and len(values) == 2:
        return len(y) >= 4
    if y.ndim == 2 or not len(y) or not _are_whole(values.astype(np.float64)):
        return False
    if len(y) < 2 * len(values):
        return False
    if len(values) <= _FEW_VALUES:
        return True
    is_numbering = values[0] in (0, 1) and int(values[-1]) - int(values[0]) == len(values) - 1
    if not is_numbering or np.percentile(counts, 10) < counts.mean() / 3:
        return False
    # Chance would not give every value the same number of rows; someone who collects classes does.
    return bool(np.ptp(counts) <= 1) or not _is_count(np.searchsorted(values, y), inputs)


def _is_count(codes: Array, inputs: Inputs) -> bool:
    """Whether the inputs change gradually with the target: 30 days are like 31, as classes are not."""
    between = abrupt = 0.0
    for values, is_category in itertools.islice(inputs, _MOST_INPUTS):
        signals = as_signals(values, is_category)
        found = [variation(codes, signals)]
        if not is_category:
            # The target may follow an input's distance from the middle, and not the input itself.
            found.append(variation(codes, [np.abs(signals[0] - len(codes) / 2)]))
        between += sum(each.between for each in found)
        abrupt += sum(each.abrupt for each in found)
    return abrupt < _MOST_ABRUPT * between


def fitted_to_targets(interface: Interface, graph: Graph, y: Array) -> Interface:
    """A matrix of targets that is not one-hot shows that an imported graph gives no class scores."""
    if y.ndim < 2 or not interface.is_task_guessed(graph) or is_one_hot(y):
        return interface
    return interface.with_task(encode_targets(y, None)[0].task, graph)
