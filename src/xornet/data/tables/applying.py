"""Reading new rows with what a model knows of each column."""

import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from xornet.data.dataset import Hints
from xornet.data.tables.categories import Lookup
from xornet.data.tables.dates import Dates
from xornet.data.tables.encoding import encode
from xornet.data.tables.layout import name_key
from xornet.data.tables.numbers import Numbers, check_range, plain_numbers
from xornet.data.tables.opening import open_table
from xornet.data.tables.sheet import Cells, Sheet
from xornet.errors import DataError
from xornet.graph.interface import Column, Interface
from xornet.graph.layers import Array


class Rows(NamedTuple):
    x: Array
    y: Array | None
    """If asked for, a column a target: numbers or label indices; −1 if unknown, NaN if missing."""


def read_rows(
    data: Any, interface: Interface, inputs: int, hints: Hints, with_target: bool = False
) -> Iterator[Rows]:
    """A chunk at a time, so that the file may be larger than memory."""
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
    with open_table(data, hints, [columns[at].name for at in needed] * has_names) as sheet:
        places = _places(sheet, columns, needed, has_names)
        numbers = {
            place: columns[at]
            for at, place in zip(needed, places, strict=True)
            if columns[at].kind == "number"
        }
        if all(column.decimal_mark == "." for column in numbers.values()):
            sheet.plain_numbers.update(numbers)
        reader = _Reader([columns[at] for at in needed], interface, hints.dates)
        chunks = (
            [sheet.cells(chunk, place) for place in places]
            for chunk in sheet.chunks
            if len(chunk.lines)
        )
        results = map(reader.read, chunks)
        # The next chunk is read while the caller works on this one.
        with ThreadPoolExecutor(1) as pool:
            ahead = pool.submit(next, results, None) if (rows := next(results, None)) else None
            while rows and ahead:
                yield rows
                rows = ahead.result()
                ahead = pool.submit(next, results, None)
        reader.report()


def _places(
    sheet: Sheet, columns: Sequence[Column], needed: list[int], has_names: bool
) -> list[int]:
    # A data frame that was given no names numbers its columns.
    is_numbered = sheet.header == list(map(str, range(sheet.width)))
    is_nameless = is_numbered and not any(column.name.isdecimal() for column in columns)
    if sheet.header and has_names and not is_nameless:
        return [_by_name(sheet, columns, at) for at in needed]
    target = next(at for at, column in enumerate(columns) if column.kind == "target")
    width = sheet.width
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

    def __init__(self, columns: list[Column], interface: Interface, dates: str | None) -> None:
        self._columns = columns
        self._orders = [dates or column.date_order for column in columns]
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
        self._unseen: dict[str, str] = {}

    def read(self, cells: list[Cells]) -> Rows:
        numeric = [
            at
            for at, column in enumerate(self._columns)
            if column.kind != "date" and at not in self._lookups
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
                values[at], self._orders[at] = Dates(cells[at]).read(self._orders[at])
            elif at in self._lookups:
                values[at] = self._lookups[at].codes(cells[at])
            if column.kind == "target":
                is_missing = (values[at] == self._label_count) & (at in self._lookups)
                targets.append(np.where(is_missing, np.nan, values[at]))
                continue
            if at in self._lookups and (is_unseen := values[at] < 0).any():
                self._unseen.setdefault(
                    column.name, str(cells[at].values[is_unseen.argmax()].as_py())
                )
            if column.kind == "number" and column.fill is None and np.isnan(values[at]).any():
                raise cells[at].error(
                    np.isnan(values[at]).argmax(), "is missing, and this model needs every value"
                )
            inputs.append((column, values[at]))
        return Rows(encode(inputs), np.column_stack(targets) if targets else None)

    def _numbers(self, pairs: list[tuple[Column, Cells]]) -> list[Array]:
        plain = [
            plain_numbers(cells)
            if cells.is_typed or (self._mark or column.decimal_mark) == "."
            else None
            for column, cells in pairs
        ]
        written = {at: Numbers(pairs[at][1]) for at, values in enumerate(plain) if values is None}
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

    def report(self) -> None:
        if self._unseen:
            listed = ", ".join(
                f"{value!r} in {name!r}" for name, value in list(self._unseen.items())[:5]
            )
            logging.getLogger("xornet").info(
                "Categories that the model has not learned count as none: %s.", listed
            )
