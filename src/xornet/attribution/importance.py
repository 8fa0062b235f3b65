"""Permutation importance: what is lost when a column holds other rows' values."""

from collections.abc import Callable
from typing import Any

import numpy as np

from xornet.attribution.bars import Bar, Chart
from xornet.attribution.sample import Sample
from xornet.attribution.subject import Subject
from xornet.errors import DataError
from xornet.graph.layers import Array

_MOST_PAIRS = 50_000
"""Of a row and another that lends it a value, for each column."""
_LEAST_CHANCE = float(np.finfo(np.float32).eps)

Measure = Callable[[Array], float]
"""Of the predictions for a sample's rows."""


class Importance(dict[str, float]):
    """Each column's importance, the largest first.

    `measure` says what the numbers are, `uses_target` whether they are a rise in loss, and `rows`
    on how many of `rows_read` they were measured.
    """

    measure: str
    uses_target: bool
    rows: int
    rows_read: int

    def charts(self) -> list[Chart]:
        cause = "" if self.uses_target else ", as the data has no target"
        rows = f"{self.rows:,}" + (f" of {self.rows_read:,}" if self.rows < self.rows_read else "")
        title = f"{self.measure.capitalize()} when a column is shuffled{cause} ({rows} rows)"
        return [Chart(title, [Bar(name, None, value) for name, value in self.items()])]

    def as_dict(self) -> dict[str, Any]:
        return {**vars(self), "importance": dict(self)}

    def __str__(self) -> str:
        return str(self.charts()[0])


def permutation_importance(subject: Subject, sample: Sample) -> Importance:
    x, rows = sample.x, len(sample.x)
    if rows < 2:
        kind = "" if sample.y is None else " with a target"
        raise DataError(f"Shuffling a column takes two rows or more{kind}, and the data has one.")
    predictions = subject.predictions(x)
    if sample.y is None:
        name, measure = _movement(subject, predictions)
    else:
        name, measure = _loss(subject, sample.y)
    before = measure(predictions)
    pairs = min(subject.affordable_runs // len(subject.columns), _MOST_PAIRS)
    # The rows are in random order, so a rotation shuffles them. All the rotations together pair
    # each row with every other, which for few rows gives the mean over all shuffles exactly.
    rotations = range(1, 1 + min(max(pairs // rows, 1), rows - 1))
    changed, rises = x.copy(), []
    for column in range(len(subject.columns)):
        inputs = np.flatnonzero(subject.column_of_input == column)
        values, total = x[:, inputs], 0.0
        for rotation in rotations:
            changed[:, inputs] = np.roll(values, rotation, axis=0)
            total += measure(subject.predictions(changed)) - before
        changed[:, inputs] = values
        # A shuffle leaves a row its own value once in `rows` times, and a rotation never does.
        rises.append(total / len(rotations) * (rows - 1) / rows)
    result = Importance(sorted(zip(subject.names, rises, strict=True), key=lambda pair: -pair[1]))
    result.measure, result.uses_target = name, sample.y is not None
    result.rows, result.rows_read = rows, sample.rows_read
    return result


def _loss(subject: Subject, y: Array) -> tuple[str, Measure]:
    is_known = ~np.isnan(y)

    def log_loss(chances: Array) -> float:
        return float(-np.log(np.maximum(chances, _LEAST_CHANCE)).mean())

    if subject.has_classes:
        classes = y.astype(int)
        return "rise in log loss", lambda p: log_loss(np.take_along_axis(p, classes, axis=1))
    if subject.interface.task == "logic":
        return "rise in log loss", lambda p: log_loss(np.where(y == 1, p, 1 - p)[is_known])
    name, unit = "rise in mean squared error", np.ones(1)
    if subject.outputs > 1:
        name, unit = f"{name} over each target's variance", _deviations(y)
    return name, lambda p: float((((p - y) / unit)[is_known] ** 2).mean())


def _movement(subject: Subject, before: Array) -> tuple[str, Measure]:
    if subject.has_classes:
        # What one class gains, others lose, so the changes count it twice.
        name, unit = "mean change in probability", np.array(2 / before.shape[1])
    elif subject.interface.task == "logic":
        name, unit = "mean change in probability", np.ones(1)
    elif subject.outputs > 1:
        name, unit = "mean change in prediction over each output's deviation", _deviations(before)
    else:
        name, unit = "mean change in prediction", np.ones(1)
    return name, lambda p: float((np.abs(p - before) / unit).mean())


def _deviations(values: Array) -> Array:
    """Without them, the output with the largest unit would be the only one to count."""
    deviations = np.ma.masked_invalid(values).std(axis=0).filled(0)
    return np.where(deviations > 0, deviations, 1)
