"""How well a model does on rows with known targets."""

import math
from typing import Any

import numpy as np

from xornet.data.arrays import as_numbers, check_finite
from xornet.data.dataset import Hints
from xornet.data.targets import plain_targets
from xornet.errors import DataError
from xornet.evaluation.tallies import Scores, tally_for
from xornet.graph.interface import Interface
from xornet.graph.layers import Array
from xornet.model import Model


def score(model: Model, x: Array, y: Array, cares: Array | None = None) -> Scores:
    """`y` holds labels or values as a user gives them. `cares` says which of them count."""
    if model.interface.task != "classification":
        check_finite(as_numbers(y, "y"), "y")
    if model.interface.labels:
        y = _label_indices(model.interface, y)
    if cares is not None:
        y = np.where(cares.reshape(y.shape), y, np.nan)
    return score_encoded(model, x, y)


def score_encoded(model: Model, x: Array, y: Array, weights: Array | None = None) -> Scores:
    """`y` holds values, or indices into the model's labels."""
    tally = tally_for(model)
    tally.add(x, y, weights)
    return tally.scores()


def score_table(model: Model, data: Any, hints: Hints) -> Scores:
    """Rows that lack a target are passed over. A label that the model lacks counts as wrong.

    Rows are weighted if the model's were, and the table has that column.
    """
    from xornet.data.tables.applying import open_rows

    tally, interface = tally_for(model), model.interface
    labels, order, is_any_known = interface.labels, _target_order(interface), False
    inputs = math.prod(model.graph.input_size)
    with open_rows(data, interface, inputs, hints, with_target=True, with_weights=True) as reading:
        for (x, y), _, weights in reading.parts:
            assert y is not None
            counts = ~np.isnan(y).any(axis=1)
            if weights is not None:
                counts &= weights > 0
                weights = weights[counts]
            y = y[counts][:, order]
            tally.add(x[counts], y[:, 0] if y.shape[1] == 1 else y, weights)
            is_any_known |= not labels or bool((y >= 0).any())
    scores = tally.scores()
    if not is_any_known:
        raise DataError(
            f"None of the targets is among the model's labels, such as {list(labels[:3])}."
        )
    return scores


def _target_order(interface: Interface) -> list[int] | slice:
    """Targets are read in the training table's order, and the outputs may have another."""
    names = [column.name for column in interface.columns if column.kind == "target"]
    if names and sorted(set(names)) == sorted(interface.output_names):
        return [names.index(name) for name in interface.output_names]
    return slice(None)


def _label_indices(interface: Interface, y: Array) -> Array:
    """−1 for a label that the model lacks."""
    labels = np.array(interface.labels)
    if interface.task == "classification":
        y = plain_targets(y)
        if (y.dtype.kind == "U") != (labels.dtype.kind == "U"):
            # A folder named 7 holds the class 7.
            y, labels = y.astype(str), labels.astype(str)
    found, places = np.unique(y, return_inverse=True)
    index_of = {label: index for index, label in enumerate(labels.tolist())}
    indices = np.array([index_of.get(label, -1) for label in found.tolist()])
    if (indices < 0).all() or (interface.task == "logic" and (indices < 0).any()):
        raise DataError(
            f"The targets, such as {found[:3].tolist()}, "
            f"are not the model's labels, such as {labels[:3].tolist()}."
        )
    return indices[places].reshape(y.shape)
