"""The ways to part rows: at random, class by class, and in whole groups."""

import numpy as np

from xornet.graph.layers import Array

LEAST_ROWS = 10
_MOST_HELD_ROWS = 10_000


def at_random(rows: Array, count: int, random: np.random.Generator) -> tuple[Array, Array]:
    """So many of the rows, and the rest, each in order."""
    shuffled = random.permutation(rows)
    return np.sort(shuffled[:count]), np.sort(shuffled[count:])


def _places(classes: Array, keys: Array) -> Array:
    """Each row's place if they are lined up class by class, and by their keys within a class."""
    return np.argsort(np.lexsort([keys, classes]))


def one_in(count: int, classes: Array, random: np.random.Generator) -> Array:
    """Whether each row is among one in `count` of its class. A class's only row never is."""
    firsts = np.searchsorted(np.sort(classes), classes)
    return (_places(classes, random.random(len(classes))) - firsts) % count == count // 2


def folds(
    rows: Array, classes: Array | None, groups: Array | None, count: int
) -> list[tuple[Array, Array]]:
    """For each of `count` fifths of these shuffled rows: the rest, and that fifth.

    Groups are dealt out whole, and class by class, so that a rare class comes in every fifth.
    """
    if len(rows) == 1:
        return [(rows, rows)]
    dealt, fifths = np.arange(len(rows)), np.full(len(rows), -1)
    firsts = members = dealt
    if groups is not None:
        # An outsized group would swamp its fifth, so it is always trained on.
        _, which, sizes = np.unique(groups[rows], return_inverse=True, return_counts=True)
        is_dealt = sizes <= max(len(rows) / 20, 5 * sizes.mean())
        if is_dealt.sum() > 1:
            dealt = dealt[is_dealt[which]]
            _, firsts, members = np.unique(which[dealt], return_index=True, return_inverse=True)
    strata = np.zeros(len(firsts)) if classes is None else classes[rows[dealt[firsts]]]
    fifths[dealt] = (_places(strata, firsts) % 5)[members]
    return [(rows[fifths != at], rows[fifths == at]) for at in range(min(count, len(firsts)))]


def hold_out(groups: Array) -> Array:
    """Whether each row is held out: about a fifth, in whole groups taken at random.

    No seed moves the choice, so that runs can be compared.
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
