"""Holding out about a fifth of the rows. No seed moves the choice, so that runs can be compared."""

import numpy as np

from xornet.graph.layers import Array

LEAST_ROWS = 10
_MOST_HELD_ROWS = 10_000


def hold_out(groups: Array) -> Array:
    """Whether each row is held out, in whole groups taken at random.

    `groups` numbers the rows' groups from 0 without gaps. There must be two at least.
    """
    sizes = np.bincount(groups)
    order = np.random.default_rng(0).permutation(len(sizes))
    # One large group would make up most of the score, so the largest are taken last.
    excess = np.maximum(sizes[order] - max(_wanted(groups) // 4, 1), 0)
    return _take(groups, order[np.argsort(excess, kind="stable")])


def hold_out_last(groups: Array) -> Array:
    """As `hold_out`, but the groups with the highest numbers."""
    return _take(groups, np.arange(groups.max() + 1)[::-1])


def _wanted(groups: Array) -> int:
    return min(len(groups) // 5, _MOST_HELD_ROWS)


def _take(groups: Array, order: Array) -> Array:
    """The first groups in this order: one at least, and never all."""
    rows = np.cumsum(np.bincount(groups)[order])[:-1]
    return np.isin(groups, order[: np.abs(rows - _wanted(groups)).argmin() + 1])
