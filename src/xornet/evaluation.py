"""How well a model does on rows with known targets."""

from typing import Any

import numpy as np

from xornet.data.arrays import as_numbers, check_finite
from xornet.data.targets import plain_targets
from xornet.errors import DataError
from xornet.graph.interface import Interface
from xornet.graph.layers import Array
from xornet.model import Model

Scores = dict[str, Any]


class Tally:
    """Scores over any number of chunks. A row with several outputs is right if all of them are."""

    def __init__(self, interface: Interface) -> None:
        self._is_regression = interface.task == "regression"
        self._rows, self._right, self._squares = 0, 0, 0.0
        self._origin: Array | None = None
        self._moments = np.zeros((2, 1))

    def add(self, predicted: Array, y: Array) -> None:
        if y.shape != predicted.shape:
            raise DataError(
                f"The model gives answers of shape {predicted.shape}, but the targets have {y.shape}."
            )
        if not len(y):
            return
        self._rows += len(y)
        if not self._is_regression:
            self._right += int((predicted == y).reshape(len(y), -1).all(axis=1).sum())
            return
        y = y.astype(float).reshape(len(y), -1)
        self._squares += float(((y - predicted.reshape(y.shape)) ** 2).mean(axis=1).sum())
        self._origin = y.mean(axis=0) if self._origin is None else self._origin
        self._moments = self._moments + [
            ((y - self._origin) ** power).sum(axis=0) for power in (1, 2)
        ]

    def scores(self) -> Scores:
        """`rows`, then `accuracy`, or `rmse` and `r2`."""
        if not self._rows:
            raise DataError("There is no row with a target to score.")
        if not self._is_regression:
            return {"rows": self._rows, "accuracy": self._right / self._rows}
        mean, square = self._moments / self._rows
        squares = self._squares / self._rows
        spread = float((square - mean**2).mean())
        return {
            "rows": self._rows,
            "rmse": squares**0.5,
            "r2": 1 - squares / spread if spread > 0 else None,
        }


def describe(scores: Scores) -> str:
    if "accuracy" in scores:
        return f"accuracy {scores['accuracy']:.2%}"
    return f"RMSE {scores['rmse']:.4g}" + (
        "" if scores["r2"] is None else f", R² {scores['r2']:.4f}"
    )


def score(model: Model, x: Array, y: Array, cares: Array | None = None) -> Scores:
    task = model.interface.task
    labels = model.interface.labels
    predicted = model.answer(x)
    if task == "classification":
        y = plain_targets(y)
        if (y.dtype.kind == "U") != (predicted.dtype.kind == "U"):
            # A folder named 7 holds the class 7.
            y = y.astype(str)
            predicted = predicted.astype(str)
            labels = tuple(map(str, labels))
    else:
        check_finite(as_numbers(y, "y"), "y")
    found = [] if task == "regression" else np.unique(y).tolist()
    if (found and set(found).isdisjoint(labels)) or (
        task == "logic" and not set(found) <= set(labels)
    ):
        raise DataError(
            f"The targets, such as {found[:3]}, are not the model's labels, such as {list(labels[:3])}."
        )
    tally = Tally(model.interface)
    if cares is not None and y.shape == predicted.shape:
        y = np.where(cares.reshape(y.shape), y, predicted)
        counts = cares.reshape(len(y), -1).any(axis=1)
        predicted, y = predicted[counts], y[counts]
    tally.add(predicted, y)
    return tally.scores()


def score_table(model: Model, data: Any, hints: Any) -> Scores:
    """Rows with no target are passed over. A label that the model lacks counts as wrong."""
    tally = Tally(model.interface)
    labels = model.interface.labels
    is_any_known = False
    for x, y in model.read(data, hints, with_target=True):
        assert y is not None
        has_target = ~np.isnan(y).any(axis=1)
        x, y = x[has_target], y[has_target]
        answers = model.interface.answers(model.graph, model.run(x))
        tally.add(answers, y[:, 0] if y.shape[1] == 1 else y)
        is_any_known |= not labels or bool((y >= 0).any())
    scores = tally.scores()
    if not is_any_known:
        raise DataError(
            f"None of the targets is among the model's labels, such as {list(labels[:3])}."
        )
    return scores
