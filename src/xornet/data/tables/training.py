"""A table read whole for training: its target, and the columns that can predict it."""

import dataclasses
import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from xornet.data.dataset import MOST_BYTES, Dataset, Hints, check_bytes
from xornet.data.logic.truth_tables import from_columns
from xornet.data.spelling import loose
from xornet.data.tables.inference import Found, Survey, unused, why_useless
from xornet.data.tables.layout import name_key
from xornet.data.tables.opening import open_table
from xornet.data.tables.sheet import Cells, Chunk, Sheet
from xornet.data.tables.target import read_target
from xornet.errors import DataError, SettingError
from xornet.graph.interface import Label
from xornet.graph.layers import Array

_BITS = {"0": 0, "1": 1, "-": -1, "x": -1, "": -1}
_TOTAL = re.compile(r"\s*(grand )?totals?:?\s*", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Table:
    source: str
    form: str
    has_header: bool
    columns: list[Found]
    """All of the file's, in its order. The target's values are class numbers or numbers."""
    target: int
    labels: tuple[Label, ...]
    """Empty for regression."""
    remarks: list[str]
    weights: Array | None = None
    """How much each row counts. All are positive."""

    @property
    def task(self) -> str:
        return "classification" if self.labels else "regression"

    @property
    def y(self) -> Array:
        return self.columns[self.target].values

    @property
    def features(self) -> list[Found]:
        return [found for found in self.columns if found.column.is_input]


def read_table(
    data: Any, target: str | int | None, ignore: Sequence[str | int], task: str | None, hints: Hints
) -> Table | Dataset:
    """A `Dataset` if it is a truth table."""
    wanted = [name for name in (target, *ignore) if isinstance(name, str) and not name.isdecimal()]
    with open_table(data, hints, wanted) as sheet:
        chunk, remarks = _whole(sheet), []
    if sheet.header is None and str(target).isdecimal() and int(str(target)) > sheet.width:
        sheet, chunk = _with_header_of_numbers(sheet, chunk, str(target))
    names = sheet.names
    if (
        not ignore
        and task in (None, "logic")
        and (rule := _truth_table(sheet, chunk, target, task))
    ):
        return rule
    if task == "logic":
        raise DataError(
            f"For a logic task, every column of {sheet.source} must hold 0 and 1, or - in an output."
        )
    if target is None:
        raise SettingError(
            f"Give the target: the column to predict. {sheet.source} has {_listed(names)}."
        )
    target_at = _find(sheet, names, target)
    ignored = {_find(sheet, names, name) for name in ignore}
    if target_at in ignored:
        raise SettingError(f"The target, {names[target_at]!r}, cannot be ignored.")
    first_cell, last_cell = (str(chunk.columns[0][at].as_py()) for at in (0, -1))
    if _TOTAL.fullmatch(last_cell) and not _TOTAL.fullmatch(first_cell):
        remarks.append(f"Left out line {chunk.lines[-1]}, a total.")
        chunk = chunk.where(chunk.lines != chunk.lines[-1])
    survey, cells = _surveyed(sheet, chunk, hints.dates)
    goal, labels = read_target(survey, names[target_at], cells[target_at], task)
    if not (has_target := ~np.isnan(goal.values)).all():
        first = int(has_target.argmin())
        spelling = str(cells[target_at].values[first].as_py() or "").strip()
        remarks.append(
            f"Left out {(~has_target).sum():,} rows with no target, the first on line {chunk.lines[first]}"
            + (f", where {spelling!r} counts as missing." if spelling else ".")
        )
    columns = []
    for at, name in enumerate(names):
        if at in ignored:
            columns.append(unused(name, "ignored"))
        else:
            column, values = goal if at == target_at else survey.read(name, cells[at])
            columns.append(Found(column, values[has_target]))
    columns, has_header = _without_useless(sheet.source, columns), sheet.header is not None
    return Table(sheet.source, sheet.form, has_header, columns, target_at, labels, remarks)


def _with_header_of_numbers(sheet: Sheet, chunk: Chunk, name: str) -> tuple[Sheet, Chunk]:
    """The first row is a header after all if it holds this name."""
    header = [
        str(column[:1].cast(pa.string())[0].as_py() or "").strip() for column in chunk.columns
    ]
    if name not in header or len(chunk.lines) == 1:
        return sheet, chunk
    return dataclasses.replace(sheet, header=header), chunk.where(chunk.lines != chunk.lines[0])


def _truth_table(
    sheet: Sheet, chunk: Chunk, target: str | int | None, task: str | None
) -> Dataset | None:
    """Its target may name several columns, with commas between them."""
    if (bits := _bits(sheet, chunk)) is None:
        return None
    names, targets = sheet.names, None
    if target is not None:
        parts = [str(target)] if str(target) in names else str(target).split(",")
        targets = [_find(sheet, names, part) for part in parts]
    return from_columns(sheet.source, sheet.header, bits, targets, is_declared=task == "logic")


def read_columns(data: Any, most_bytes: int) -> list[Found]:
    """Every column by its kind, with no target chosen and nothing left out."""
    with open_table(data, Hints(), ()) as sheet:
        chunk = _whole(sheet, most_bytes)
    survey, cells = _surveyed(sheet, chunk, None)
    names = sheet.names
    return [survey.read(name, column) for name, column in zip(names, cells, strict=True)]


def _surveyed(sheet: Sheet, chunk: Chunk, dates: str | None) -> tuple[Survey, list[Cells]]:
    cells = [sheet.cells(chunk, index) for index in range(sheet.width)]
    return Survey(cells, dates, "," if sheet.form.startswith("semicolons") else "."), cells


def _whole(sheet: Sheet, most_bytes: int = MOST_BYTES) -> Chunk:
    chunks, size = [], 0
    for chunk in sheet.chunks:
        chunks.append(chunk)
        check_bytes(
            sheet.source, size := size + sum(column.nbytes for column in chunk.columns), most_bytes
        )
    if not sum(len(chunk.lines) for chunk in chunks):
        raise DataError(f"{sheet.source} has no rows of data.")
    columns = [
        pa.concat_arrays(parts) for parts in zip(*(chunk.columns for chunk in chunks), strict=True)
    ]
    return Chunk(columns, np.concatenate([chunk.lines for chunk in chunks]))


def _bits(sheet: Sheet, chunk: Chunk) -> Array | None:
    """Every cell as 0, 1, or −1 for a don't-care, if they all are."""
    columns = []
    for index in range(sheet.width):
        texts, indices = sheet.cells(chunk, index).distinct()
        if (
            len(texts) > 8
            or not set(keys := [loose(text) for text in texts.to_pylist()]) <= _BITS.keys()
        ):
            return None
        columns.append(np.array([_BITS[key] for key in keys], np.int8)[indices])
    return np.column_stack(columns)


def _listed(names: Sequence[str]) -> str:
    return "the columns " + ", ".join(names[:30]) + ", …" * (len(names) > 30)


def _find(sheet: Sheet, names: list[str], wanted: str | int) -> int:
    text = str(wanted).strip()
    matches = [at for at, name in enumerate(names) if name == text]
    matches = matches or [at for at, name in enumerate(names) if name_key(name) == name_key(text)]
    if len(matches) > 1:
        raise DataError(
            f"{sheet.source} has {len(matches)} columns named {text!r}: give its number, from 1."
        )
    if matches or (text.isdecimal() and 1 <= int(text) <= len(names)):
        return matches[0] if matches else int(text) - 1
    if sheet.header is None:
        raise SettingError(
            f"{sheet.source} has no header, "
            f"so give a column as a number from 1 to {len(names)}, not {text!r}."
        )
    near = difflib.get_close_matches(text, names, 1)
    hint = f"Did you mean {near[0]!r}?" if near else f"It has {_listed(names)}."
    raise SettingError(f"{sheet.source} has no column {text!r}. {hint}")


def _without_useless(source: str, columns: list[Found]) -> list[Found]:
    reasons = {at: why_useless(found) for at, found in enumerate(columns) if found.column.is_input}
    if all(reasons.values()):
        # A lone column that counts up is the x of a curve.
        reasons = {
            at: None if why == "an ID" and columns[at].column.kind == "number" else why
            for at, why in reasons.items()
        }
    if all(reasons.values()):
        listed = ", ".join(
            f"{columns[at].column.name!r} is {why}" for at, why in list(reasons.items())[:10]
        )
        raise DataError(
            f"{source} has no column to learn from: {listed or 'it has only the target'}."
        )
    return [
        unused(found.column.name, why) if (why := reasons.get(at)) else found
        for at, found in enumerate(columns)
    ]
