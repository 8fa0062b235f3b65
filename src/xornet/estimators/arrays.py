"""Checks on a caller's arrays that scikit-learn's public functions leave out."""

from numbers import Number
from typing import Any

import numpy as np
from sklearn.utils import check_array

from xornet.errors import DataError
from xornet.graph.layers import Array


def safe_to_read(X: Any) -> Any:
    """Kernels check no bounds, and SciPy lets a sparse matrix hold any indices."""
    if isinstance(X, np.ndarray):
        return X
    X.check_format()
    return type(X)(tuple(map(np.ascontiguousarray, (X.data, X.indices, X.indptr))), X.shape)


def checked_row_weights(given: Any, rows: int) -> Array | None:
    if given is None:
        return None
    if isinstance(given, Number):
        given = np.full(rows, given)
    weights = check_array(
        given, ensure_2d=False, dtype=np.float64, order="C", input_name="sample_weight"
    )
    if weights.shape != (rows,):
        raise DataError(f"sample_weight has shape {weights.shape}, but X has {rows} rows.")
    if not weights.any():
        raise DataError("sample_weight must have a weight that is not zero.")
    return weights
