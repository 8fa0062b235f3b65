"""How much of a column's variation lies between groups of rows: a one-way analysis of variance."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from xornet.graph.layers import Array

_STANDARD_ERRORS = 4
_MOST_INDICATORS = 10


class Variation(NamedTuple):
    """Shares of the variance. Both are 0 where chance could explain the groups' differences."""

    between: float
    """What the rows of a group have in common."""
    abrupt: float
    """The part of that which they do not share with the next group: nearly all of it if the groups'
    numbers are mere names, and little if they measure something."""


def variation(groups: Array, signals: Iterable[Array]) -> Variation:
    """`groups` numbers the rows' groups from 0 without gaps. The signals' variances are pooled."""
    sizes = np.bincount(groups)
    rows, count = len(groups), len(sizes)
    if not 1 < count < rows:
        return Variation(0, 0)
    # A step between two small groups is mostly noise, so it counts for less.
    step_weights = 1 / (1 / sizes[1:] + 1 / sizes[:-1])
    total = within = steps = 0.0
    for signal in signals:
        means = np.bincount(groups, signal) / sizes
        total += float(signal.var(ddof=1))
        within += float(((signal - means[groups]) ** 2).sum()) / (rows - count)
        steps += float((step_weights * np.diff(means) ** 2).mean())
    standard_error = (2 * count / (rows * (rows - count))) ** 0.5
    if total - within <= _STANDARD_ERRORS * standard_error * total:
        return Variation(0, 0)
    between = 1 - within / total
    abrupt = (steps - within) / (2 * float(step_weights.mean())) / total
    return Variation(between, min(max(abrupt, 0), between))


def as_signals(values: Array, is_category: bool) -> list[Array]:
    """An indicator for each of the commonest categories, or a number's ranks, which no outlier sways."""
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    if is_category:
        commonest = np.argsort(-counts, kind="stable")[:_MOST_INDICATORS]
        return [codes == code for code in commonest]
    return [(np.cumsum(counts) - counts / 2)[codes]]
