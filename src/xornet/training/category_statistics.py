"""What the target is like in each category: a few numbers that stand in for one input a category."""

from typing import NamedTuple

import numpy as np

from xornet.graph.layers import Array

FOLDS = 10


class Statistics(NamedTuple):
    table: Array
    """(1 + categories, statistics). The first row is for a category that was not seen."""
    by_row: Array
    """For the training rows, each from the other folds alone, so that none shows its own target."""


def category_statistics(
    codes: Array, categories: int, targets: Array, weights: Array, folds: Array
) -> Statistics:
    """Each target's mean in the category, shrunk as far as the categories look alike.

    `targets` is (rows, outputs) with a mean of 0, and `folds` numbers each row's fold.
    """
    cells = (codes + 1) * FOLDS + folds

    def summed(values: Array) -> Array:
        return np.bincount(cells, values, (1 + categories) * FOLDS).reshape(-1, FOLDS)

    counts = summed(weights)
    total = counts.sum(axis=1, keepdims=True)
    tables, by_row = [], []
    for target in targets.T:
        sums = summed(weights * target)
        whole = sums.sum(axis=1, keepdims=True)
        prior = _prior_rows(whole[:, 0], total[:, 0], float(weights @ target**2))
        tables.append((whole / (total + prior))[:, 0])
        by_row.append(((whole - sums) / (total - counts + prior)).ravel()[cells])
    return Statistics(np.array(tables, np.float32).T, np.array(by_row, np.float32).T)


def _prior_rows(sums: Array, counts: Array, squares: float) -> float:
    """The variance within categories over that between them, by the analysis of variance."""
    is_seen = counts > 0
    sums, counts = sums[is_seen], counts[is_seen]
    rows, explained = counts.sum(), float((sums**2 / counts).sum())
    within = (squares - explained) / max(rows - len(counts), 1)
    between = (explained - (len(counts) - 1) * within) / max(rows - counts @ counts / rows, 1)
    return float(np.clip(within / max(between, 1e-12), 0.01, 100))
