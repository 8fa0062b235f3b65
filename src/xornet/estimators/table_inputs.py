"""From the arguments of a table estimator's `fit` to what a `Table` is made of."""

import dataclasses
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from xornet.data.tables.numbers import LARGEST_NUMBER
from xornet.data.tables.training import Table
from xornet.errors import DataError
from xornet.estimators.arrays import checked_row_weights
from xornet.graph.layers import Array

_MOST_REPEATED_ROWS = 10_000
_MOST_MEAN_REPEATS = 10


def checked_features(X: Any) -> Any:
    """A data frame as it is, since an array would lose its types, and anything else as a matrix."""
    if hasattr(X, "shape") and hasattr(X, "columns"):
        if not all(X.shape):
            raise DataError(f"X needs a row and a column at least, but has shape {X.shape}.")
        return X
    return check_array(X, dtype=_cell_type(X), ensure_all_finite=False, input_name="X")


def _cell_type(data: Any) -> type | None:
    """Left to itself, NumPy turns a list's numbers and NaNs into text if some cells are text."""
    return object if isinstance(data, list | tuple) else None


def checked_values(y: Any) -> Array:
    y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
    if (largest := np.abs(y).max()) > LARGEST_NUMBER:
        raise DataError(f"y has a value of size {largest:g}; the limit is {LARGEST_NUMBER:g}.")
    return y


def checked_classes(y: Any) -> Array:
    """A vector of labels, or a matrix with a column for each of several targets."""
    y = y.toarray() if sparse.issparse(y) else np.asarray(y, _cell_type(y))
    if y.dtype == object and not all(isinstance(label, str) for label in y.flat):
        if not all(isinstance(label, Real | np.bool_) for label in y.flat):
            raise DataError("Unknown label type: y must be all text or all numbers, none missing.")
        y = np.array(y.tolist())
    y = check_array(y, ensure_2d=False, dtype=None, input_name="y")
    check_classification_targets(y)
    return column_or_1d(y, warn=True) if y.shape[1:] == (1,) else y


def target_names(y: Any) -> list[str]:
    """Those of a series or a data frame."""
    names: list[Any] = list(y.columns) if hasattr(y, "columns") else [getattr(y, "name", None)]
    return names if all(name and isinstance(name, str) for name in names) else []


def checked_weights(sample_weight: Any, rows: int) -> Array:
    weights = checked_row_weights(sample_weight, rows)
    if weights is None:
        return np.ones(rows)
    if (weights < 0).any():
        raise DataError(f"sample_weight[{weights.argmin()}] is negative, which a weight cannot be.")
    return weights


def class_factors(class_weight: Any, labels: Array, codes: Array, weights: Array) -> Array:
    """The weight of each row's class. With several targets, the product of those."""
    factors = np.ones(len(codes))
    if class_weight is None:
        return factors
    for column in codes.reshape(len(codes), -1).T:
        if class_weight == "balanced":
            totals = np.bincount(column, weights, len(labels))
            share = totals.sum() / np.count_nonzero(totals)
            by_class = np.divide(share, totals, out=np.zeros(len(labels)), where=totals > 0)
        else:
            by_class = compute_class_weight(class_weight, classes=labels, y=labels)
        factors *= by_class[column]
    return factors


def with_repeats(table: Table, weights: Array, factors: Array) -> Table:
    """Whole weights count observations, so where it is cheap each row comes that many times.

    The table's own weights are the product of these two. The `factors` remain weights.
    """
    most = min(_MOST_REPEATED_ROWS, _MOST_MEAN_REPEATS * len(weights))
    if not (weights % 1).any() and weights.sum() <= most:
        rows = np.repeat(np.arange(len(weights)), weights.astype(int))
        table = dataclasses.replace(table, weights=factors).take(rows)
    is_even = table.weights is None or not np.ptp(table.weights)
    return dataclasses.replace(table, weights=None) if is_even else table
