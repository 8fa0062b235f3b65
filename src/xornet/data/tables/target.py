"""The columns to predict, as numbers or as classes with their labels."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from xornet.data.spelling import loose
from xornet.data.tables.inference import Found, Survey
from xornet.data.tables.roles import with_gaps
from xornet.data.tables.sheet import Cells
from xornet.data.targets import MOST_CLASSES, are_classes
from xornet.errors import DataError, SettingError
from xornet.graph.interface import Column, Label

Labels = tuple[Label, ...]
_CURE = ". Correct it, or empty the cell"


def read_targets(
    survey: Survey, targets: Sequence[tuple[str, Cells]], task: str | None, inputs: Sequence[Found]
) -> tuple[list[Found], Labels]:
    """`targets` are names with their cells. Several must all be numbers, or have the same two values."""
    found = [survey.by_content(name, cells, cure=_CURE) for name, cells in targets]
    if len(targets) > 1 and task != "regression":
        names = ", ".join(repr(name) for name, _ in targets)
        if task == "classification":
            raise SettingError(f"A classifier has one target. Train a model for each of {names}.")
        if all(map(_has_two_values, found)):
            read = [
                _read(survey, each, cells, "classification", ())
                for each, (_, cells) in zip(found, targets, strict=True)
            ]
            if len({tuple(loose(str(label)) for label in labels) for _, labels in read}) == 1:
                return [goal for goal, _ in read], read[0][1]
        if task == "logic" or any(each.column.kind != "number" for each in found):
            raise DataError(
                "One model can predict several columns of numbers, by regression, "
                f"or several that have the same two values. Train a model for each of {names}."
            )
        task = "regression"
    read = [
        _read(survey, each, cells, task, inputs)
        for each, (_, cells) in zip(found, targets, strict=True)
    ]
    return [goal for goal, _ in read], read[0][1]


def _has_two_values(found: Found) -> bool:
    keys = with_gaps(found)
    return len(np.unique(keys[~np.isnan(keys)])) == 2


def _read(
    survey: Survey, found: Found, cells: Cells, task: str | None, inputs: Sequence[Found]
) -> tuple[Found, Labels]:
    column, values = found
    name, has_value = column.name, ~np.isnan(values)
    present = values[has_value]
    if not len(present) or column.categories == ("",):
        raise DataError(f"The target {name!r} is empty in every row of {cells.source}.")
    beside = ((each.values[has_value], each.column.kind == "category") for each in inputs)
    is_number = column.kind == "number" and not cells.is_category
    if task == "regression" or (task is None and is_number and not are_classes(present, beside)):
        if column.kind != "number":
            texts = map(str, cells.values.to_pylist())
            row = next((at for at, text in enumerate(texts) if re.search(r"[^\d.,\s-]", text)), 0)
            raise cells.error(row, "is not a number, which a target for regression must be")
        return Found(dataclasses.replace(column, kind="target"), values), ()
    labels: list[Any]
    if column.kind == "number" and not column.unit:
        numbers, first_rows = np.unique(present, return_index=True)
        spellings = cells.values.filter(has_value).take(first_rows).to_pylist()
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
