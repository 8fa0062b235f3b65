"""What task a column of targets sets."""

import numpy as np

from xornet.data.arrays import as_numbers, check_finite
from xornet.errors import DataError
from xornet.graph.interface import Interface
from xornet.graph.layers import Array

MOST_CLASSES = 100_000
_FEW_VALUES = 12


def plain_targets(y: Array) -> Array:
    """Text or finite numbers, with a one-hot matrix turned into class numbers."""
    if y.dtype.kind in "US" and y.ndim == 1:
        return np.char.decode(y, "utf-8", "replace") if y.dtype.kind == "S" else y
    check_finite(as_numbers(y, "y"), "y")
    return y.argmax(axis=1) if is_one_hot(y) else y


def is_one_hot(y: Array) -> bool:
    return y.ndim == 2 and bool(((y == 0) | (y == 1)).all() and (y.sum(axis=1) == 1).all())


def encode_targets(y: Array, task: str | None) -> tuple[Interface, Array]:
    """The task with its labels, and the targets as class numbers, 0/1 columns or values."""
    plain = plain_targets(y)
    y = y if task in ("logic", "regression") and y.ndim == 2 else plain
    values = np.unique(y)
    is_bits = y.dtype.kind != "U" and any(np.isin(values, pair).all() for pair in ((0, 1), (-1, 1)))
    task = task or (
        "logic" if y.ndim == 2 and is_bits else "classification" if are_classes(y) else "regression"
    )
    if task == "regression":
        return Interface(), as_numbers(y, "For regression, y")
    if task == "logic":
        if not is_bits:
            raise DataError("For a logic task, the targets must be 0/1 or −1/+1.")
        return Interface(task, (-1, 1) if values[0] < 0 else (0, 1)), y > 0
    if y.ndim == 2:
        raise DataError("For classification, y must be one column of labels, or one-hot.")
    if not 2 <= len(values) <= MOST_CLASSES:
        raise DataError(
            f"Classification needs 2 to {MOST_CLASSES:,} classes, and y has {len(values):,}."
        )
    labels = values.astype(np.int64) if y.dtype.kind == "f" and _are_whole(values) else values
    return Interface(task, tuple(labels.tolist())), np.searchsorted(values, y)


def _are_whole(values: Array) -> bool:
    return bool(((values == np.round(values)) & (np.abs(values) < 2.0**53)).all())


def are_classes(y: Array) -> bool:
    """Text, two values, a few whole numbers, or many that count up and are about equally common."""
    if y.dtype.kind in "Ub":
        return True
    values, counts = np.unique(y, return_counts=True)
    if y.ndim == 1 and len(values) == 2:
        return len(y) >= 4
    if y.ndim == 2 or not len(y) or not _are_whole(values.astype(np.float64)):
        return False
    is_numbering = values[0] in (0, 1) and int(values[-1]) - int(values[0]) == len(values) - 1
    is_even = np.percentile(counts, 10) >= counts.mean() / 3
    return len(y) >= 2 * len(values) and (
        len(values) <= _FEW_VALUES or bool(is_numbering and is_even)
    )
