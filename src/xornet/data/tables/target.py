"""The column to predict, as numbers or as classes with their labels."""

import dataclasses
import re
from typing import Any

import numpy as np
import pyarrow as pa

from xornet.data.tables.inference import Found, Survey
from xornet.data.tables.sheet import Cells
from xornet.data.targets import MOST_CLASSES, are_classes
from xornet.errors import DataError
from xornet.graph.interface import Column, Label


def read_target(
    survey: Survey, name: str, cells: Cells, task: str | None
) -> tuple[Found, tuple[Label, ...]]:
    column, values = survey.read(name, cells, cure=". Correct it, or empty the cell")
    present = values[~np.isnan(values)]
    if not len(present) or column.categories == ("",):
        raise DataError(f"The target {name!r} is empty in every row of {cells.source}.")
    if task == "regression" or (
        task is None and column.kind == "number" and not are_classes(present)
    ):
        if column.kind != "number":
            texts = map(str, cells.values.to_pylist())
            row = next((at for at, text in enumerate(texts) if re.search(r"[^\d.,\s-]", text)), 0)
            raise cells.error(row, "is not a number, which a target for regression must be")
        return Found(dataclasses.replace(column, kind="target"), values), ()
    labels: list[Any]
    if column.kind == "number":
        numbers, first_rows = np.unique(present, return_index=True)
        spellings = cells.values.filter(~np.isnan(values)).take(first_rows).to_pylist()
        labels = [
            _as_label(spelling, number)
            for spelling, number in zip(spellings, numbers.tolist(), strict=True)
        ]
        labels = labels if len(set(map(type, labels))) == 1 else list(map(str, labels))
        codes = np.where(np.isnan(values), np.nan, np.searchsorted(numbers, values))
    else:
        column, codes = survey.as_categories(name, cells)
        has_missing = column.categories[0] == ""
        labels = list(column.categories[has_missing:])
        codes = np.where(codes < has_missing, np.nan, codes - has_missing)
        labels = (
            [label == "true" for label in labels]
            if pa.types.is_boolean(cells.values.type)
            else labels
        )
    if not 2 <= len(labels) <= min(MOST_CLASSES, max(len(present) / 2, 20)):
        raise DataError(
            f"The target {name!r} has {len(labels):,} different values in {len(present):,} rows: "
            f"too {'few' if len(labels) < 2 else 'many'} to be classes."
        )
    return Found(Column(name, "target"), codes), tuple(labels)


def _as_label(spelling: Any, number: float) -> Label:
    """A number where that prints as the file spells it."""
    if number.is_integer() and (
        not isinstance(spelling, str) or spelling.strip() == str(int(number))
    ):
        return int(number)
    return spelling.strip() if isinstance(spelling, str) else number
