"""A table read whole for training: its targets, and the columns that can predict them."""

import dataclasses
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from xornet.data.dataset import MOST_BYTES, Dataset, Hints, check_bytes
from xornet.data.logic.truth_tables import from_columns
from xornet.data.spelling import loose
from xornet.data.tables.inference import Found, Survey, unused, why_useless
from xornet.data.tables.layout import find_column, listed_columns, name_key
from xornet.data.tables.names import split_names
from xornet.data.tables.opening import open_table
from xornet.data.tables.roles import (
    Name,
    Places,
    Roles,
    find_places,
    find_targets,
    read_times,
    read_weights,
)
from xornet.data.tables.sheet import Cells, Chunk, Sheet, without_padding
from xornet.data.tables.target import read_targets
from xornet.data.tables.typed import from_memory
from xornet.errors import DataError, SettingError
from xornet.graph.interface import WEIGHT_NOTE, Column, Label
from xornet.graph.layers import Array
from xornet.text import counted

_BITS = {"0": 0, "1": 1, "-": -1, "x": -1, "": -1}


@dataclass(frozen=True, eq=False)
class Table:
    """The rows to learn from, column by column, and what decides which of them are held out."""

    source: str
    form: str
    has_header: bool
    columns: list[Found]
    """All of the file's, in its order. A target's values are indices into `labels`, or numbers."""
    targets: tuple[int, ...]
    """Indices into `columns`, in the order of the model's outputs."""
    labels: tuple[Label, ...]
    """Empty for regression. With several targets, (no, yes)."""
    remarks: list[str]
    weights: Array | None = None
    """How much each row counts. All are positive."""
    group: Found | None = None
    """The column whose rows of one value must stay together."""
    time: Found | None = None
    """The column that says which rows are the latest."""
    left_out: list[Found] = field(default_factory=list)
    """What unused columns hold, since an ID or a date ties rows together even if it is no input."""

    @property
    def task(self) -> str:
        if not self.labels:
            return "regression"
        return "logic" if len(self.targets) > 1 else "classification"

    @property
    def y(self) -> Array:
        """A vector for one target, and (rows, targets) for several."""
        values = [self.columns[at].values for at in self.targets]
        return values[0] if len(values) == 1 else np.column_stack(values)

    @property
    def target_names(self) -> tuple[str, ...]:
        return tuple(self.columns[at].column.name for at in self.targets)

    @property
    def features(self) -> list[Found]:
        return [found for found in self.columns if found.column.is_input]

    def take(self, rows: Array) -> "Table":
        """The rows with these indices, which may repeat."""

        def taken(found: Found) -> Found:
            return (
                found if found.column.kind == "unused" else Found(found.column, found.values[rows])
            )

        return dataclasses.replace(
            self,
            columns=list(map(taken, self.columns)),
            weights=None if self.weights is None else self.weights[rows],
            group=self.group and taken(self.group),
            time=self.time and taken(self.time),
            left_out=list(map(taken, self.left_out)),
        )


def read_table(
    data: Any,
    target: Name | Sequence[Name] | None,
    ignore: Sequence[Name],
    task: str | None,
    hints: Hints,
    roles: Roles | None = None,
) -> Table | Dataset:
    """A `Dataset` if it is a truth table."""
    roles = roles or Roles()
    with open_table(data, hints, _expected_names(target, [*ignore, *roles.names])) as sheet:
        chunk, remarks = _whole(sheet), sheet.remarks
    if sheet.header is None and str(target).isdecimal() and int(str(target)) > sheet.width:
        sheet, chunk = _with_header_of_numbers(sheet, chunk, str(target))
    trimmed = without_padding(sheet, chunk)
    if sheet.header:
        # Without a header, new rows are matched by their number of cells, so those all stay.
        sheet, chunk = trimmed
    if (
        not (ignore or roles.names)
        and task in (None, "logic")
        and (rule := _truth_table(*trimmed, target, task))
    ):
        return rule
    if task == "logic" and (target is None or len(find_targets(sheet, target)) == 1):
        raise DataError(
            f"For a logic task, every column of {sheet.source} must hold 0 and 1, or - in an output."
        )
    if target is None:
        raise SettingError(
            f"Give the target: the column to predict. {sheet.source} has {listed_columns(sheet.names)}."
        )
    places = find_places(sheet, target, ignore, roles)
    table = _table(sheet, chunk, places, task, hints.dates, remarks)
    # Arrow would keep the memory of the file's texts, which the training that follows cannot use.
    del chunk, trimmed
    pa.default_memory_pool().release_unused()
    return table


def make_table(
    features: Any,
    y: Array,
    labels: Sequence[Label] = (),
    weights: Array | None = None,
    *,
    groups: Any = None,
    categories: Sequence[str | int] = (),
    dates: str | None = None,
    target_names: Sequence[str] = (),
) -> Table:
    """From a data frame's columns or a 2-D array, and its targets apart.

    `y` holds numbers, or indices into `labels`; a matrix has a column for each target. `categories`
    are names, or indices from 0. Only rows of weight 0 are left out. Columns that are of no use are
    left out, unless all are such.
    """
    sheet = from_memory(features, with_index=False)
    chunk = _whole(sheet)
    rows = len(chunk.lines)
    if len(y) != rows:
        raise DataError(f"There are {rows:,} rows, but {len(y):,} targets.")
    is_used = np.ones(rows, bool)
    if weights is not None:
        is_valid = weights.shape == (rows,) and (np.isfinite(weights) & (weights >= 0)).all()
        if not (is_valid and weights.any()):
            raise DataError(f"The weights must be {rows:,} numbers from 0 up, and some positive.")
        is_used = weights > 0
        weights = weights[is_used]
    survey, cells = _surveyed(sheet, chunk.where(is_used), dates)
    places = Places(categories=frozenset(_place(sheet, column) for column in categories))
    found = _read_inputs(survey, sheet, cells, places)
    reasons = _why_left_out(found, places)
    if len(reasons) == len(found):
        reasons = {}
    columns = _with_unused(sheet, found, reasons)
    matrix = np.asarray(y, np.float64).reshape(rows, -1)[is_used]
    names = _names_for_targets(target_names, matrix.shape[1], sheet.names)
    columns += (
        Found(Column(name, "target"), values) for name, values in zip(names, matrix.T, strict=True)
    )
    targets, has_header = tuple(range(sheet.width, len(columns))), sheet.header is not None
    group = None if groups is None else _read_groups(groups, is_used)
    return Table(
        sheet.source, sheet.form, has_header, columns, targets, tuple(labels), [], weights, group
    )


def _place(sheet: Sheet, column: str | int) -> int:
    if isinstance(column, str):
        if sheet.header is None:
            raise SettingError(f"The columns have no names: give an index from 0, not {column!r}.")
        return find_column(sheet, column)
    if not -sheet.width <= column < sheet.width:
        raise SettingError(f"There are {sheet.width:,} columns, so none has the index {column}.")
    return int(column) % sheet.width


def _names_for_targets(given: Sequence[str], count: int, features: list[str]) -> Sequence[str]:
    """A model matches columns by name, so no target may have a feature's."""
    taken = set(map(name_key, features))
    if len(set(map(name_key, given)) - taken) == count:
        return given
    stem = "target"
    while any(name.startswith(stem) for name in features):
        stem = f"_{stem}"
    return [stem] if count == 1 else [f"{stem}_{number + 1}" for number in range(count)]


def _read_groups(groups: Any, is_used: Array) -> Found:
    if np.shape(groups) != is_used.shape:
        raise DataError(
            f"There are {len(is_used):,} rows, but groups has shape {np.shape(groups)}."
        )
    sheet = from_memory({"groups": groups})
    survey, (cells,) = _surveyed(sheet, _whole(sheet).where(is_used), None)
    return survey.as_categories("groups", cells)


def _expected_names(target: Name | Sequence[Name] | None, others: list[Name]) -> list[str]:
    """Those that would show a row to be the header."""
    names = [target] if isinstance(target, Name | None) else list(target)
    if isinstance(target, str) and "," in target:
        names += split_names(target)
    return [name for name in (*names, *others) if isinstance(name, str) and not name.isdecimal()]


def _table(
    sheet: Sheet,
    chunk: Chunk,
    places: Places,
    task: str | None,
    dates: str | None,
    remarks: list[str],
) -> Table:
    names = sheet.names
    survey, cells = _surveyed(sheet, chunk, dates)
    weights = None
    if places.weight is not None:
        weights = read_weights(survey, names[places.weight], cells[places.weight]).values
        if (is_zero := weights == 0).any():
            remarks.append(f"Left out {counted(is_zero.sum(), 'row')} of weight 0.")
            chunk, weights = chunk.where(~is_zero), weights[~is_zero]
            survey, cells = _surveyed(sheet, chunk, dates)
    found = _read_inputs(survey, sheet, cells, places)
    goals, labels = read_targets(
        survey, [(names[at], cells[at]) for at in places.targets], task, list(found.values())
    )
    is_missing = np.isnan([goal.values for goal in goals])
    has_target = ~is_missing.any(axis=0)
    if not has_target.any():
        raise DataError(f"No row of {sheet.source} has all the targets.")
    if not has_target.all():
        first = int(has_target.argmin())
        lacking = cells[places.targets[is_missing[:, first].argmax()]]
        spelling = str(lacking.values[first].as_py() or "").strip()
        remarks.append(
            f"Left out {counted((~has_target).sum(), 'row')} "
            f"{'with a target missing' if len(goals) > 1 else 'with no target'}, "
            f"the first on line {chunk.lines[first]}"
            + (f", where {spelling!r} counts as missing." if spelling else ".")
        )

    def with_target(each: Found) -> Found:
        return Found(each.column, each.values[has_target])

    found = {at: with_target(each) for at, each in found.items()}
    useless = _why_left_out(found, places)
    if len(useless) == len(found):
        listed = ", ".join(f"{names[at]!r} is {why}" for at, why in list(useless.items())[:10])
        raise DataError(
            f"{sheet.source} has no column to learn from: {listed or 'it has only the target'}."
        )
    reasons = useless | dict.fromkeys(places.ignored, "ignored")
    group = time = None
    if places.weight is not None:
        assert weights is not None
        if (is_empty := np.isnan(weights) & has_target).any():
            raise cells[places.weight].error(is_empty.argmax(), "is no weight. Give it one, or 0")
        weights, reasons[places.weight] = weights[has_target], WEIGHT_NOTE
    if (at := places.group) is not None:
        group, reasons[at] = with_target(survey.as_categories(names[at], cells[at])), "the group"
    if (at := places.time) is not None:
        time = with_target(read_times(survey, names[at], cells[at]))
    left_out = [found[at] for at in useless]
    for at in sorted(places.ignored):
        # A column may be ignored just because it cannot be read.
        with suppress(DataError):
            left_out.append(with_target(survey.read(names[at], cells[at])))
    found |= {at: with_target(goal) for at, goal in zip(places.targets, goals, strict=True)}
    return Table(
        sheet.source,
        sheet.form,
        sheet.header is not None,
        _with_unused(sheet, found, reasons),
        places.targets,
        labels,
        remarks,
        weights,
        group,
        time,
        left_out,
    )


def _read_inputs(
    survey: Survey, sheet: Sheet, cells: list[Cells], places: Places
) -> dict[int, Found]:
    """The columns that have no other role, by their index."""
    others = {*places.targets, *places.ignored, places.group, places.weight}
    return {
        at: (survey.as_categories if at in places.categories else survey.read)(name, cells[at])
        for at, name in enumerate(sheet.names)
        if at not in others
    }


def _why_left_out(inputs: dict[int, Found], places: Places) -> dict[int, str]:
    """For those that are of no use."""
    reasons = {}
    for at, found in inputs.items():
        is_asked_for = at in places.categories or at == places.time
        if (why := why_useless(found)) and (why in ("empty", "constant") or not is_asked_for):
            reasons[at] = why
    if len(reasons) < len(inputs):
        return reasons
    # A lone column that counts up is the x of a curve.
    return {
        at: why
        for at, why in reasons.items()
        if why != "an ID" or inputs[at].column.kind != "number"
    }


def _with_unused(sheet: Sheet, found: dict[int, Found], reasons: dict[int, str]) -> list[Found]:
    return [
        unused(name, reasons[at]) if at in reasons else found[at]
        for at, name in enumerate(sheet.names)
    ]


def _with_header_of_numbers(sheet: Sheet, chunk: Chunk, name: str) -> tuple[Sheet, Chunk]:
    """The first row is a header after all if it holds this name."""
    header = [
        str(column[:1].cast(pa.string())[0].as_py() or "").strip() for column in chunk.columns
    ]
    if name not in header or len(chunk.lines) == 1:
        return sheet, chunk
    return dataclasses.replace(sheet, header=header), chunk.where(chunk.lines != chunk.lines[0])


def _truth_table(
    sheet: Sheet, chunk: Chunk, target: Name | Sequence[Name] | None, task: str | None
) -> Dataset | None:
    if (bits := _bits(sheet, chunk)) is None:
        return None
    targets = None if target is None else list(find_targets(sheet, target))
    return from_columns(sheet.source, sheet.header, bits, targets, is_declared=task == "logic")


def read_columns(data: Any, most_bytes: int) -> tuple[list[Found], list[str]]:
    """Every column by its kind, with no target chosen and none left out; and any remarks."""
    with open_table(data, Hints(), ()) as sheet:
        chunk = _whole(sheet, most_bytes)
    survey, cells = _surveyed(sheet, chunk, None)
    names = sheet.names
    columns = [survey.read(name, column) for name, column in zip(names, cells, strict=True)]
    return columns, sheet.remarks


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
