"""How well a model does on rows with known targets."""

import numpy as np

from xornet.data.arrays import as_numbers, check_finite
from xornet.data.targets import plain_targets
from xornet.errors import DataError
from xornet.graph.layers import Array
from xornet.model import Model

Scores = dict[str, float | None]


def score(model: Model, x: Array, y: Array) -> Scores:
    """`rows`, then `accuracy`, or `rmse` and `r2`. A row with several outputs is right if all are."""
    task, labels, predicted = model.interface.task, model.interface.labels, model.predict(x)
    if task == "classification":
        y = plain_targets(y)
        if (y.dtype.kind == "U") != (predicted.dtype.kind == "U"):
            # A folder named 7 holds the class 7.
            y, predicted, labels = y.astype(str), predicted.astype(str), tuple(map(str, labels))
        _check_labels(task, labels, y)
    else:
        check_finite(as_numbers(y, "y"), "y")
    if y.shape != predicted.shape:
        raise DataError(
            f"The model gives answers of shape {predicted.shape}, but the targets have {y.shape}."
        )
    if task == "regression":
        squares, spread = (
            float(np.mean((y.astype(float) - predicted) ** 2)),
            float(y.var(axis=0, dtype=float).mean()),
        )
        return {
            "rows": len(y),
            "rmse": squares**0.5,
            "r2": 1 - squares / spread if spread else None,
        }
    if task == "logic":
        _check_labels(task, labels, y)
    return {
        "rows": len(y),
        "accuracy": float((predicted == y).reshape(len(y), -1).all(axis=1).mean()),
    }


def _check_labels(task: str, known: tuple[object, ...], y: Array) -> None:
    found = np.unique(y).tolist()
    if set(found).isdisjoint(known) or (task == "logic" and not set(found) <= set(known)):
        raise DataError(
            f"The targets, such as {found[:3]}, are not the model's labels, such as {list(known[:3])}."
        )
