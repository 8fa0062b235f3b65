"""Where along each input the target changes: the splits of a few boosted trees.

The trees themselves are thrown away. Their thresholds place a network's bends, and their gains say
how much each input matters.
"""

from typing import NamedTuple

import numpy as np

from xornet.graph.layers import Array
from xornet.kernels.jit.memory import allocate, copied
from xornet.kernels.training.splits import Level, best_splits

_TREES, _DEPTH, _RATE = 30, 4, 0.4
_MOST_VALUES = 200_000
"""That one tree looks at. It takes a sample of the columns to keep to this."""
_COLUMN_SHARE = 0.7
_MOST_OUTPUTS = 3
"""A tree looks at this many random mixes of the residuals, if there are more."""


class Thresholds(NamedTuple):
    """Each is listed once, and those that gained most come first."""

    sources: Array
    levels: Array
    gains: Array


def find_thresholds(x: Array, targets: Array, random: np.random.Generator) -> Thresholds:
    """`x` is (rows, inputs) and `targets` is (rows, outputs)."""
    (rows, inputs), columns = x.shape, np.ascontiguousarray(x.T, np.float32)
    order = np.argsort(columns, axis=1).astype(np.int32)
    values = np.take_along_axis(columns, order, axis=1)
    residuals = targets - targets.mean(axis=0)
    width = max(
        min(round(_COLUMN_SHARE * inputs), _MOST_VALUES // rows), min(inputs, 4), inputs // 5
    )
    splits = []
    for _ in range(_TREES):
        chosen = random.choice(inputs, width, replace=False)
        sample = copied(order[chosen], np.int32), copied(values[chosen], np.float32)
        seen = residuals
        if residuals.shape[1] > _MOST_OUTPUTS:
            seen = residuals @ random.normal(size=(residuals.shape[1], _MOST_OUTPUTS))
        leaves = np.zeros(rows, np.int64)
        for depth in range(_DEPTH):
            gains, picks, levels = _split(*sample, leaves, 2**depth, seen).T
            sources = chosen[picks.astype(int)]
            splits.append(np.column_stack([sources, levels, gains])[gains > 0])
            levels = np.where(gains > 0, levels, np.inf)
            leaves = 2 * leaves + (columns[sources[leaves], np.arange(rows)] > levels[leaves])
        residuals = residuals - _RATE * _leaf_means(leaves, residuals)
    found = np.concatenate(splits)
    distinct, which = np.unique(found[:, :2], axis=0, return_inverse=True)
    gains = np.bincount(which.ravel(), found[:, 2])
    ranked = np.argsort(-gains, kind="stable")
    return Thresholds(distinct[ranked, 0].astype(int), distinct[ranked, 1], gains[ranked])


def _split(order: Array, values: Array, leaves: Array, leaf_count: int, residuals: Array) -> Array:
    centred = copied(residuals - _leaf_means(leaves, residuals), np.float64)
    sizes = copied(np.bincount(leaves, minlength=leaf_count), np.float64)
    counts = *order.shape, (outputs := centred.shape[1]), leaf_count
    level = Level(order, values, copied(leaves, np.int64), centred, sizes, *counts)
    best = allocate((leaf_count, 3), np.float64)
    best_splits(level, allocate((leaf_count, outputs + 2), np.float64), best)()
    return best


def _leaf_means(leaves: Array, values: Array) -> Array:
    """For each row, the mean of the rows in its leaf."""
    sums = np.column_stack([np.bincount(leaves, column) for column in values.T])
    return (sums / np.maximum(np.bincount(leaves), 1)[:, None]).take(leaves, axis=0)
