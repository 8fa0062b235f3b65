"""Whether one neuron can tell two sets of rows apart, with a proof either way."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from xornet.data.arrays import as_numbers, check_finite
from xornet.errors import DataError
from xornet.graph.layers import Array

_FEW_ROWS = 64


class Separability(NamedTuple):
    """True if the rows are separable."""

    weights: Array | None
    """If so: a neuron's weights, bias first, whose net input is positive on just the yes rows."""
    conflict: tuple[int, ...]
    """If not: rows, from 0, in which a mean of the yes rows is also a mean of the no rows."""

    def __bool__(self) -> bool:
        return self.weights is not None

    def __str__(self) -> str:
        if self.weights is None:
            rows = ", ".join(str(row + 1) for row in self.conflict)
            return (
                f"No line separates the rows: among rows {rows}, "
                "a mean of those with yes is also a mean of those with no."
            )
        bias, *weights = (f"{weight:g}" for weight in self.weights + 0.0)
        return f"One neuron separates the rows, with bias {bias} and weights {', '.join(weights)}."


def separability(X: ArrayLike, y: ArrayLike) -> Separability:
    """Decide by linear programming. `y` is positive for yes."""
    x = as_numbers(X, "X").astype(float)
    is_yes = as_numbers(y, "y").ravel() > 0
    if x.ndim != 2 or len(x) != len(is_yes) or not x.size:
        raise DataError(
            f"X must be (rows, inputs) with one target a row, not {x.shape} with {len(is_yes)}."
        )
    check_finite(x, "X")
    if len(x) <= _FEW_ROWS and (conflict := _crossing_pairs(x, is_yes)):
        return Separability(None, conflict)
    from scipy.optimize import linprog

    low = x.min(axis=0)
    span = np.where(np.ptp(x, axis=0) > 0, np.ptp(x, axis=0), 1)
    sides = np.where(is_yes, 1.0, -1.0)[:, None] * np.column_stack(
        [np.ones(len(x)), (x - low) / span]
    )
    # The smallest weights with a margin of 1, each as a difference of two that are not negative.
    result = linprog(np.ones(2 * sides.shape[1]), np.hstack([-sides, sides]), -np.ones(len(x)))
    if result.success:
        bias, *weights = np.subtract(*np.split(result.x, 2)).round(9)
        return Separability(np.array([bias - (weights / span) @ low, *(weights / span)]), ())
    # By Farkas's lemma, some mixture of the signed rows is then zero.
    mixture = linprog(
        np.zeros(len(x)), A_eq=np.vstack([sides.T, np.ones(len(x))]), b_eq=[*0 * sides[0], 1]
    )
    if not mixture.success:
        raise DataError("The rows are too near to being separable to decide it in float64.")
    return Separability(None, tuple(np.flatnonzero(mixture.x > 1e-12).tolist()))


def _crossing_pairs(x: Array, is_yes: Array) -> tuple[int, ...]:
    """The usual proof, found without a solver: two yes rows and two no rows with the same midpoint."""
    keys = x @ np.sqrt(np.arange(2, x.shape[1] + 2) * np.pi)
    yes, no = np.flatnonzero(is_yes), np.flatnonzero(~is_yes)
    sums = [np.add.outer(keys[rows], keys[rows]).ravel().round(9) for rows in (yes, no)]
    for first, second in zip(*np.intersect1d(*sums, return_indices=True)[1:], strict=True):
        a, b, c, d = *yes[[*divmod(first, len(yes))]], *no[[*divmod(second, len(no))]]
        if (x[a] + x[b] == x[c] + x[d]).all():
            return tuple(sorted({int(a), int(b), int(c), int(d)}))
    return ()
