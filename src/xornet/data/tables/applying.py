"""Reading new rows with what a model knows of each column."""

import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from xornet.data.dataset import Hints
from xornet.data.tables.categories import Lookup
from xornet.data.tables.dates import Dates, given_order
from xornet.data.tables.doubts import Doubts
from xornet.data.tables.encoding import encode
from xornet.data.tables.layout import find_column, name_key
from xornet.data.tables.numbers import Numbers, check_range, plain_numbers
from xornet.data.tables.opening import is_in_memory, open_table
from xornet.data.tables.sheet import Cells, Chunk, Sheet, as_text, without_padding
from xornet.data.tables.times import Times, is_duration
from xornet.errors import DataError, DataWarning
from xornet.graph.interface import TIME_UNITS, WEIGHT_NOTE, Column, Interface
from xornet.graph.layers import Array

_Item = TypeVar("_Item")


class Rows(NamedTuple):
    x: Array
    y: Array | None
    """If asked for, a column a target: numbers or label indices; −1 if unknown, NaN if missing."""


class Part(NamedTuple):
    rows: Rows
    kept: list[pa.Array]
    """The text of the columns that were asked for."""
    weights: Array | None
    """If they were asked for, and this table has the column that the model was weighted by."""


class Reading(NamedTuple):
    kept_names: list[str]
    parts: Iterator[Part]


def read_rows(
    data: Any, interface: Interface, inputs: int, hints: Hints, with_target: bool = False
) -> Iterator[Rows]:
    """A chunk at a time, so that the file may be larger than memory."""
    with open_rows(data, interface, inputs, hints, with_target) as reading:
        for part in reading.parts:
            yield part.rows


@contextmanager
def open_rows(
    data: Any,
    interface: Interface,
    inputs: int,
    hints: Hints,
    with_target: bool = False,
    keep: Sequence[str] = (),
    with_weights: bool = False,
) -> Iterator[Reading]:
    """When it closes, it gives a `DataWarning` for each kind of doubt about the rows."""
    columns, has_names = interface.columns, interface.has_header
    if not columns:
        names = interface.input_names or [str(number + 1) for number in range(inputs)]
        targets = interface.output_names or ["y"]
        columns = (
            *(Column(name, "number") for name in names),
            *(Column(name, "target") for name in targets),
        )
        has_names = bool(interface.input_names)
    needed = [
        at
        for at, column in enumerate(columns)
        if column.is_input or (with_target and column.kind == "target")
    ]
    used, doubts = [columns[at] for at in needed], Doubts(is_in_memory(data))
    with (
        open_table(data, hints, [column.name for column in used] * has_names) as sheet,
        ThreadPoolExecutor(1) as pool,
    ):
        chunks, layout = sheet.chunks, sheet
        if not sheet.header and sheet.width > len(columns) and (first := next(chunks, None)):
            chunks, layout = chain([first], chunks), without_padding(sheet, first)[0]
        places = _places(layout, columns, needed, has_names)
        kept = [find_column(sheet, name) for name in keep]
        _prepare(sheet, dict(zip(places, used, strict=True)), kept)
        reader = _Reader(used, interface, hints.dates, doubts)

        weight = _weight_place(layout, columns, has_names) if with_weights else None

        def read(chunk: Chunk) -> Part:
            rows = reader.read([sheet.cells(chunk, place) for place in places])
            weights = None if weight is None else reader.weights(sheet.cells(chunk, weight), rows)
            return Part(rows, [as_text(chunk.columns[place]) for place in kept], weights)

        yield Reading([sheet.names[place] for place in kept], _read_ahead(map(read, chunks), pool))
    for remark in (*sheet.remarks, *doubts.remarks()):
        warnings.warn(remark, DataWarning, stacklevel=1)


def _read_ahead(items: Iterator[_Item], pool: ThreadPoolExecutor) -> Iterator[_Item]:
    """The next item is made while the caller works on this one."""
    item = next(items, None)
    while item is not None:
        ahead = pool.submit(next, items, None)
        yield item
        item = ahead.result()


def _prepare(sheet: Sheet, columns: dict[int, Column], kept: list[int]) -> None:
    """Tell the sheet what the model knows of the columns at these places."""
    numbers = {place: column for place, column in columns.items() if column.kind == "number"}
    if all(column.decimal_mark == "." for column in numbers.values()):
        sheet.plain_numbers.update(
            place for place, column in numbers.items() if not column.unit and place not in kept
        )
    sheet.categories.update({place: column.categories for place, column in columns.items()})


def _places(
    sheet: Sheet, columns: Sequence[Column], needed: list[int], has_names: bool
) -> list[int]:
    # A data frame that was given no names numbers its columns.
    width = sheet.width - sheet.index_width
    is_numbered = sheet.names[:width] == list(map(str, range(width)))
    is_nameless = is_numbered and not any(column.name.isdecimal() for column in columns)
    if sheet.header and has_names and not is_nameless:
        return [_by_name(sheet, columns, at) for at in needed]
    target = next(at for at, column in enumerate(columns) if column.kind == "target")
    for layout in (
        list(range(len(columns))),
        [at for at, column in enumerate(columns) if column.kind != "target"],
        [at for at, column in enumerate(columns) if column.is_input],
    ):
        if width == len(layout):
            if not set(needed) <= set(layout):
                raise DataError(
                    f"{sheet.source} lacks the target, which is column {target + 1} of {len(columns)}."
                )
            return [layout.index(at) for at in needed]
    raise DataError(
        f"{sheet.source} has {width} columns, and no names to match them by. "
        f"The model takes {len(columns)} in their training order, or {len(columns) - 1} without the target."
    )


def _weight_place(sheet: Sheet, columns: Sequence[Column], has_names: bool) -> int | None:
    at = next((at for at, column in enumerate(columns) if column.note == WEIGHT_NOTE), None)
    if at is None:
        return None
    if sheet.header and has_names:
        is_there = name_key(columns[at].name) in map(name_key, sheet.header)
        return _by_name(sheet, columns, at) if is_there else None
    return at if sheet.width - sheet.index_width == len(columns) else None


def _by_name(sheet: Sheet, columns: Sequence[Column], at: int) -> int:
    name, header = columns[at].name, sheet.header or []
    found = [place for place, other in enumerate(header) if other == name]
    found = found or [
        place for place, other in enumerate(header) if name_key(other) == name_key(name)
    ]
    twins = [other for other, column in enumerate(columns) if column.name == name]
    if not found:
        raise DataError(
            f"{sheet.source} lacks the column {name!r}, "
            f"which the model needs. It has: {', '.join(header[:30])}."
        )
    if len(found) != len(twins):
        raise DataError(
            f"{sheet.source} has {len(found)} columns named {name!r}, where the model knows {len(twins)}."
        )
    return found[twins.index(at)]


class _Reader:
    """Keeps to the training file's spellings, unless this file proves that it has others."""

    def __init__(
        self, columns: list[Column], interface: Interface, dates: str | None, doubts: Doubts
    ) -> None:
        self._columns, self._doubts = columns, doubts
        self._orders = [given_order(dates) or column.date_order for column in columns]
        self._mark: str | None = None
        self._lookups = {
            at: Lookup(column.categories)
            for at, column in enumerate(columns)
            if column.kind == "category"
        }
        for at, column in enumerate(columns):
            if column.kind == "target" and interface.labels:
                self._lookups[at] = Lookup([*map(str, interface.labels), ""])
        self._label_count = len(interface.labels)

    def read(self, cells: list[Cells]) -> Rows:
        numeric = [
            at
            for at, column in enumerate(self._columns)
            if column.kind != "date" and column.unit not in TIME_UNITS and at not in self._lookups
        ]
        values = dict(
            zip(
                numeric,
                self._numbers([(self._columns[at], cells[at]) for at in numeric]),
                strict=True,
            )
        )
        inputs, targets = [], []
        for at, column in enumerate(self._columns):
            if column.kind == "date":
                dates = Dates(cells[at])
                values[at], self._orders[at] = dates.read(self._orders[at], column.utc_offset)
                self._doubts.check_zones(column, dates.lacks_zone)
            elif at in self._lookups:
                values[at] = self._lookups[at].codes(cells[at])
            elif column.unit in TIME_UNITS:
                values[at] = Times(cells[at], column.unit).read(column.unit)
            if column.kind == "target":
                is_missing = (values[at] == self._label_count) & (at in self._lookups)
                targets.append(np.where(is_missing, np.nan, values[at]))
                continue
            if at in self._lookups:
                self._doubts.check_categories(column, cells[at], values[at], self._lookups[at])
            else:
                self._doubts.check_range(column, cells[at], values[at])
            if column.kind == "number" and column.fill is None and np.isnan(values[at]).any():
                raise cells[at].error(
                    np.isnan(values[at]).argmax(), "is missing, and this model needs every value"
                )
            inputs.append((column, values[at]))
        return Rows(encode(inputs), np.column_stack(targets) if targets else None)

    def weights(self, cells: Cells, rows: Rows) -> Array:
        """A row that lacks a target needs none."""
        assert rows.y is not None
        has_commas = any(column.decimal_mark == "," for column in self._columns)
        column = Column(WEIGHT_NOTE, "number", decimal_mark="," if has_commas else ".")
        (weights,) = self._numbers([(column, cells)])
        if (is_bad := ~(weights >= 0) & ~np.isnan(rows.y).any(axis=1)).any():
            raise cells.error(is_bad.argmax(), "is negative or missing, which a weight cannot be")
        return np.nan_to_num(weights)

    def _numbers(self, pairs: list[tuple[Column, Cells]]) -> list[Array]:
        for column, cells in pairs:
            # A model without a range is of format 1, and learned durations as counts of their ticks.
            if is_duration(cells) and column.seen_range:
                raise cells.error(0, "is a duration, where the model learned from numbers")
        plain = [
            plain_numbers(cells)
            if cells.is_typed or (self._mark or column.decimal_mark) == "."
            else None
            for column, cells in pairs
        ]
        written = {
            at: Numbers(cells, with_suffixes=bool(column.unit))
            for at, (column, cells) in enumerate(pairs)
            if plain[at] is None
        }
        proofs = {
            numbers.proven_mark
            for at, numbers in written.items()
            if numbers.proven_mark != pairs[at][0].decimal_mark
        }
        if proofs - {None, self._mark} and self._mark is None:
            self._mark = (proofs - {None}).pop()
            return self._numbers(pairs)
        return [
            check_range(
                cells, self._written(column, cells, written[at]) if values is None else values
            )
            for at, ((column, cells), values) in enumerate(zip(pairs, plain, strict=True))
        ]

    def _written(self, column: Column, cells: Cells, numbers: Numbers) -> Array:
        if column.unit:
            numbers.units.require(column.unit)
        self._doubts.check_percents(column, cells)
        if mark := numbers.proven_mark or self._mark:
            return numbers.read(mark)
        values = numbers.read(column.decimal_mark)
        other = "," if column.decimal_mark == "." else "."
        if not column.is_grouped and (row := numbers.first_with(other)) is not None:
            # The two readings are a thousand times apart, so the column's usual size tells which is meant.
            usual = abs(column.fill or 0)
            readings = [
                v
                for v in (values, numbers.read(other))
                if usual / 30 < np.nanmedian(np.abs(v)) < usual * 30
            ]
            if not readings:
                raise cells.error(
                    row,
                    f"has either a decimal mark or thousands: write it with {column.decimal_mark!r} alone",
                )
            return readings[0]
        return values
