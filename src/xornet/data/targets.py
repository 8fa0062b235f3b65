"""What task a column of targets sets."""

import numpy as np

from xornet.data.arrays import as_numbers, check_finite
from xornet.errors import DataError, SettingError
from xornet.graph.interface import TASKS, Interface
from xornet.graph.layers import Array

MOST_CLASSES = 100_000
_FEW_VALUES = 20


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
    if task not in (None, *TASKS):
        raise SettingError(f"task must be one of {', '.join(TASKS)}; not {task!r}.")
    plain = plain_targets(y)
    y = y if task in ("logic", "regression") and y.ndim == 2 else plain
    values = np.unique(y)
    is_bits = y.dtype.kind != "U" and any(np.isin(values, pair).all() for pair in ((0, 1), (-1, 1)))
    task = task or (
        "logic"
        if y.ndim == 2 and is_bits
        else "classification"
        if _are_classes(y, values)
        else "regression"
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


def _are_classes(y: Array, values: Array) -> bool:
    """Text, a few whole numbers, or many if they count up from 0 or 1 and each comes often."""
    if y.dtype.kind in "Ub":
        return True
    if y.ndim == 2 or not _are_whole(values.astype(np.float64)):
        return False
    is_numbering = values[0] in (0, 1) and int(values[-1]) - int(values[0]) == len(values) - 1
    return len(y) >= 2 * len(values) and (len(values) <= _FEW_VALUES or is_numbering)
