"""Scores summed over any number of chunks of rows: a tally for each task."""

import math
from typing import Any

import numpy as np

from xornet.errors import DataError
from xornet.evaluation.ranking import Ranking
from xornet.graph.layers import Array
from xornet.model import Model

Scores = dict[str, Any]
"""As `xornet eval --json` prints them. A figure that the rows do not define is None."""

_OUTPUTS_AT_ONCE = 2**21
_MOST_RANKED_VALUES = 2**21
_MOST_RANKINGS = 256
_LEAST_CHANCE = float(np.finfo(np.float32).eps)


class Tally:
    """A model, and the sums that its scores are made of."""

    def __init__(self, model: Model) -> None:
        self._model, self._interface = model, model.interface
        self._width = math.prod(model.graph.sizes[-1])
        self._rows, self._weight, self._is_weighted = 0, 0.0, False

    def add(self, x: Array, y: Array, weights: Array | None = None) -> None:
        """`y` holds values or label indices: −1 for an unknown label, and NaN for a don't-care."""
        self._is_weighted |= weights is not None
        weights = np.ones(len(y)) if weights is None else weights.astype(np.float64)
        step = max(_OUTPUTS_AT_ONCE // self._width, 1)
        for start in range(0, len(y), step):
            rows = slice(start, start + step)
            outputs = self._model.run(x[rows])
            answers = self._interface.answers(self._model.graph, outputs)
            if answers.shape[1:] != y.shape[1:]:
                raise DataError(
                    f"The model gives answers of shape {(len(y), *answers.shape[1:])}, "
                    f"but the targets have {y.shape}."
                )
            targets = y[rows].astype(np.float64).reshape(len(outputs), -1)
            row_weights = weights[rows] * ~np.isnan(targets).all(axis=1)
            self._rows += int(np.count_nonzero(row_weights))
            self._weight += float(row_weights.sum())
            self._add(outputs, answers.reshape(targets.shape), targets, row_weights)

    def scores(self) -> Scores:
        if not self._rows:
            raise DataError("There is no row with a target to score.")
        return {"rows": self._rows, "weighted": self._is_weighted} | self._scores()

    def _add(self, outputs: Array, answers: Array, y: Array, weights: Array) -> None:
        """`answers` and `y` have a column for each target."""
        raise NotImplementedError

    def _scores(self) -> Scores:
        raise NotImplementedError

    def _by_output(self, scores: list[Scores]) -> Scores:
        names = self._interface.output_names or map(str, range(1, self._width + 1))
        return {
            "outputs": [{"name": name} | each for name, each in zip(names, scores, strict=True)]
        }


def tally_for(model: Model) -> Tally:
    if model.interface.task == "regression":
        return _Values(model)
    if model.interface.task == "logic" and math.prod(model.graph.sizes[-1]) > 1:
        return _Decisions(model)
    return _Classes(model)


class _Values(Tally):
    """For each output, the sums of the errors' squares and sizes, and two moments of the targets."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._origin: Array | None = None
        self._sums = np.zeros((4, self._width))

    def _add(self, outputs: Array, answers: Array, y: Array, weights: Array) -> None:
        # Moments about a value of the targets lose no digits to a large offset.
        self._origin = y[0].copy() if self._origin is None else self._origin
        errors, offsets = y - answers, y - self._origin
        terms = errors**2, np.abs(errors), offsets, offsets**2
        self._sums += [np.einsum("r,ro->o", weights, term) for term in terms]

    def _scores(self) -> Scores:
        squares, sizes, mean, mean_square = self._sums / self._weight
        means = np.column_stack([squares, sizes, mean_square - mean**2])
        scores = _value_scores(*means.mean(axis=0).tolist())
        if self._width > 1:
            scores |= self._by_output([_value_scores(*output) for output in means.tolist()])
        return scores


def _value_scores(squared_error: float, absolute_error: float, variance: float) -> Scores:
    r2 = 1 - squared_error / variance if variance > 0 else None
    return {"rmse": squared_error**0.5, "mae": absolute_error, "r2": r2}


class _Confusion:
    """One choice among labels: its log loss, and for each label its margins and diagonal entry of
    the confusion matrix, and its ranking if the labels are few."""

    def __init__(self, labels: tuple[Any, ...], choices: int) -> None:
        """`choices` is how many such share the memory for rankings."""
        self._labels = labels
        self._rows = np.zeros(len(labels), np.int64)
        self._true, self._predicted, self._right = np.zeros((3, len(labels)))
        self._loss, self._unknown_rows = 0.0, 0
        ranked = len(labels) if len(labels) * choices <= _MOST_RANKINGS else 0
        self._rankings = [Ranking(_MOST_RANKED_VALUES // (ranked * choices)) for _ in range(ranked)]

    def add(self, chances: Array, answers: Array, y: Array, weights: Array) -> None:
        if not (counts := ~np.isnan(y)).all():
            chances, answers, y, weights = (each[counts] for each in (chances, answers, y, weights))
        y, count = y.astype(np.intp), len(self._labels)
        is_known = y >= 0
        self._unknown_rows += int(np.count_nonzero(~is_known))
        self._rows += np.bincount(y[is_known], minlength=count)
        self._true += np.bincount(y[is_known], weights[is_known], count)
        self._predicted += np.bincount(answers, weights, count)
        self._right += np.bincount(answers, weights * (answers == y), count)
        given = np.where(is_known, chances[np.arange(len(y)), y], 0).astype(np.float64)
        self._loss -= float((weights * np.log(given.clip(_LEAST_CHANCE, 1))).sum())
        for label, ranking in enumerate(self._rankings):
            ranking.add(chances[:, label], y == label, weights)

    def scores(self) -> Scores:
        weight = self._predicted.sum()
        ranked = self._rankings[1:] if len(self._labels) == 2 else self._rankings
        return {
            "accuracy": _ratio(self._right.sum(), weight),
            "log_loss": _ratio(self._loss, weight),
            "auc": mean_of([ranking.auc() for ranking in ranked]),
            "unknown_label_rows": self._unknown_rows,
            "classes": [self._class_scores(label) for label in range(len(self._labels))],
        }

    def _class_scores(self, label: int) -> Scores:
        scores = {
            "label": self._labels[label],
            "rows": int(self._rows[label]),
            "recall": _ratio(self._right[label], self._true[label]),
            "precision": _ratio(self._right[label], self._predicted[label]),
        }
        if self._rankings and self._true[label] and not self._predicted[label]:
            scores["threshold"] = self._rankings[label].best_threshold()._asdict()
        return scores


class _Classes(Tally):
    """One label a row."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._confusion = _Confusion(model.interface.labels, 1)

    def _add(self, outputs: Array, answers: Array, y: Array, weights: Array) -> None:
        chances = self._interface.chances(self._model.graph, outputs)
        self._confusion.add(chances, answers[:, 0], y[:, 0], weights)

    def _scores(self) -> Scores:
        return self._confusion.scores()


class _Decisions(Tally):
    """A yes or no in each of several outputs. A row is right if all of them are."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._right = 0.0
        labels = model.interface.labels
        self._confusions = [_Confusion(labels, self._width) for _ in range(self._width)]

    def _add(self, outputs: Array, answers: Array, y: Array, weights: Array) -> None:
        self._right += float((weights * ((answers == y) | np.isnan(y)).all(axis=1)).sum())
        chances = self._interface.chances(self._model.graph, outputs)
        for at, confusion in enumerate(self._confusions):
            yes = chances[:, at]
            confusion.add(np.column_stack([1 - yes, yes]), answers[:, at], y[:, at], weights)

    def _scores(self) -> Scores:
        outputs = [confusion.scores() for confusion in self._confusions]
        means = {key: mean_of([output[key] for output in outputs]) for key in ("log_loss", "auc")}
        return {"accuracy": self._right / self._weight} | means | self._by_output(outputs)


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def mean_of(figures: list[float | None]) -> float | None:
    """Of those that are defined."""
    defined = [figure for figure in figures if figure is not None]
    return _ratio(sum(defined), len(defined))
