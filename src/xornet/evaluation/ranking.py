"""How well the probability of one class tells its rows from the others: AUC, and a threshold."""

from decimal import ROUND_FLOOR, Context
from typing import NamedTuple

import numpy as np

from xornet.graph.layers import Array

_STEPS_PER_LOG_ODDS = 256
_MOST_LOG_ODDS = 24


class Threshold(NamedTuple):
    """What comes of predicting the class wherever its probability is at least `probability`."""

    probability: float
    recall: float
    precision: float


class Ranking:
    """The probability that each row was given, with the row's weight, negated for other classes.

    Past `most_rows`, rows of nearly the same probability are merged, so that memory stays bounded.
    """

    def __init__(self, most_rows: int) -> None:
        self._most_rows, self._rows = most_rows, 0
        self._chances: list[Array] = []
        self._weights: list[Array] = []

    def add(self, chances: Array, is_member: Array, weights: Array) -> None:
        self._chances.append(chances.copy())
        self._weights.append(np.where(is_member, weights, -weights))
        self._rows += len(chances)
        if self._rows > self._most_rows:
            self._merge()

    def _merge(self) -> None:
        chances = np.concatenate(self._chances, dtype=np.float64)
        with np.errstate(divide="ignore", invalid="ignore"):
            log_odds = np.nan_to_num(np.log(chances / (1 - chances)))
        log_odds = log_odds.clip(-_MOST_LOG_ODDS, _MOST_LOG_ODDS) + _MOST_LOG_ODDS
        members, others = self._sums(np.rint(log_odds * _STEPS_PER_LOG_ODDS).astype(np.intp))
        levels = 1 / (1 + np.exp(_MOST_LOG_ODDS - np.arange(len(members)) / _STEPS_PER_LOG_ODDS))
        self._chances = [levels[members > 0], levels[others > 0]]
        self._weights = [members[members > 0], -others[others > 0]]
        self._rows = 0

    def _sums(self, bins: Array) -> tuple[Array, Array]:
        """The weight in each bin of the class's rows, and of the others."""
        weights = np.concatenate(self._weights)
        return np.bincount(bins, weights.clip(0)), np.bincount(bins, (-weights).clip(0))

    def _curve(self) -> tuple[Array, Array, Array]:
        """The different probabilities, highest first, and `_sums` at each."""
        chances, bins = np.unique(np.concatenate(self._chances), return_inverse=True)
        members, others = self._sums(bins)
        return chances[::-1], members[::-1], others[::-1]

    def auc(self) -> float | None:
        """The chance that a row of the class outranks another. None without rows of both kinds."""
        _, members, others = self._curve()
        if not (pairs := members.sum() * others.sum()):
            return None
        return float((others * (np.cumsum(members) - members / 2)).sum() / pairs)

    def best_threshold(self) -> Threshold:
        """The one with the highest F1 score, rounded down to three digits. The class must have rows."""
        chances, members, others = self._curve()
        found, predicted = np.cumsum(members), np.cumsum(members + others)
        best = np.argmax(found / (predicted + found[-1]))
        probability = float(Context(3, ROUND_FLOOR).create_decimal(float(chances[best])))
        last = max(int((chances >= probability).sum()) - 1, 0)
        return Threshold(
            probability, float(found[last] / found[-1]), float(found[last] / predicted[last])
        )
