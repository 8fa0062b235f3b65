"""What each column of a training table holds."""

import dataclasses
import re
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xornet.data.tables.categories import find_categories
from xornet.data.tables.dates import Dates, given_order
from xornet.data.tables.numbers import Numbers, check_range, plain_numbers
from xornet.data.tables.sheet import Cells
from xornet.data.tables.times import Times, is_duration
from xornet.graph.interface import CLOCK, DAYS, TIME_UNITS, Column
from xornet.graph.layers import Array

_FEW_CATEGORIES = 20
_GLANCE = 500
_ID_NAME = re.compile(
    r"(^|[^a-zA-Z])(?i:id|index|no|nr|key|row|unnamed)($|[^a-zA-Z])|[a-z](Id|ID)$|^$"
)
_CURE = ". Correct it, empty the cell, or ignore the column"


class Found(NamedTuple):
    column: Column
    values: Array
    """Numbers or days, with NaN where missing; or indices into the column's categories."""


def unused(name: str, why: str) -> Found:
    return Found(Column(name, "unused", note=why), np.empty(0))


def _is_of_kind(share: tuple[int, int], distinct: int) -> bool:
    """A few odd cells are mistakes, to be reported. Many make it text, as do some among few values."""
    good, bad = share
    return good > 0 and bad <= (
        0.1 * good if distinct > _FEW_CATEGORIES else max(0.01 * good, good >= 5)
    )


def _glance(cells: Cells) -> Cells:
    return dataclasses.replace(
        cells,
        values=cells.values.take(np.arange(0, len(cells.values), len(cells.values) // _GLANCE + 1)),
    )


def _are_codes(cells: Cells) -> bool:
    """A few different numbers, some with a leading zero."""
    texts, _ = cells.distinct()
    return len(texts) <= 100 and bool(pc.any(pc.match_substring_regex(texts, r"^0\d+$")).as_py())


def _are_measures(numbers: Numbers) -> bool:
    """Whether the letters after its numbers are units. A few odd values are better as categories."""
    (good, bad), units = numbers.share, numbers.units
    if units.count <= good / 2 or units.are_codes:
        return False
    return len(numbers.texts) > _FEW_CATEGORIES or (not bad and len(units.names) == 1)


class Survey:
    """The decimal mark and the order of dates are the file's, so one column can settle another's."""

    def __init__(self, columns: list[Cells], dates: str | None, likely_mark: str) -> None:
        self._given_order, self._likely_mark = given_order(dates), likely_mark
        self._order: str | None = None
        self._glances = {cells: _glance(cells) for cells in columns if not cells.is_typed}
        # Plain numbers, which most columns hold, need none of the slow pattern matching.
        self._written = {
            cells: Numbers(glance, with_suffixes=True)
            for cells, glance in self._glances.items()
            if (values := plain_numbers(glance)) is None or np.isinf(values).any()
        }
        self._has_decimal_comma = any(each.proven_mark == "," for each in self._written.values())

    @cached_property
    def _mark(self) -> str | None:
        read = (
            self._written.get(cells) or Numbers(glance) for cells, glance in self._glances.items()
        )
        marks = [numbers.proven_mark for numbers in read if not numbers.share[1]]
        return max(".,", key=marks.count) if any(marks) else None

    def read(self, name: str, cells: Cells, cure: str = _CURE) -> Found:
        """As the source declares it, or else by its content."""
        if cells.is_category:
            return self.as_categories(name, cells)
        return self.by_content(name, cells, cure)

    def by_content(self, name: str, cells: Cells, cure: str = _CURE) -> Found:
        if not pa.types.is_boolean(cells.values.type) and (
            found := self._as_times(name, cells, cure)
            or self._as_numbers(name, cells, cure)
            or self._as_dates(name, cells)
        ):
            return found
        return self.as_categories(name, cells)

    def as_categories(self, name: str, cells: Cells) -> Found:
        categories, codes = find_categories(cells)
        return Found(Column(name, "category", tuple(categories)), codes)

    def _as_times(self, name: str, cells: Cells, cure: str) -> Found | None:
        if not is_duration(cells):
            if cells not in self._written:
                return None
            good, bad = Times(self._glances[cells]).share
            if good <= bad:
                return None
        times = Times(cells)
        present = times.seconds[~np.isnan(times.seconds)]
        unit = CLOCK if (present % TIME_UNITS[DAYS]).any() else DAYS
        if unit == DAYS and times.share[1]:
            times = Times(cells, DAYS)
        if times.share[1] and not _is_of_kind(times.share, len(np.unique(present))):
            return None
        times.refuse_minutes_first()
        return Found(Column(name, "number", unit=unit), times.read(unit, cure))

    def _as_numbers(self, name: str, cells: Cells, cure: str) -> Found | None:
        glance, written = self._glances.get(cells), self._written.get(cells)
        if (written and written.share[1] > written.share[0]) or (glance and _are_codes(glance)):
            return None
        may_be_plain = not (glance and self._has_decimal_comma and self._mark == ",")
        if may_be_plain and (values := plain_numbers(cells)) is not None:
            return Found(Column(name, "number"), check_range(cells, values))
        numbers = Numbers(cells, with_suffixes=True)
        if numbers.units.names and not _are_measures(numbers):
            numbers = Numbers(cells)
        if not _is_of_kind(numbers.share, len(numbers.texts)):
            return None
        has_commas = numbers.first_with(",") is not None
        mark = numbers.proven_mark or self._mark or (self._likely_mark if has_commas else ".")
        is_grouped = numbers.first_with("," if mark == "." else ".") is not None
        values = check_range(cells, numbers.read(mark, cure))
        unit = next(iter(numbers.units.names), None)
        if unit:
            numbers.units.require(unit, ", or give the column as a category")
        if unit == DAYS:
            # These are spelled as no duration is, such as "1,200 days", so they stay plain numbers.
            unit = "day"
        column = Column(name, "number", decimal_mark=mark, is_grouped=is_grouped, unit=unit)
        return Found(column, values)

    def _as_dates(self, name: str, cells: Cells) -> Found | None:
        good, bad = Dates(_glance(cells)).share
        if good <= bad or not _is_of_kind((dates := Dates(cells)).share, _FEW_CATEGORIES + 1):
            return None
        offset = dates.usual_offset
        days, order = dates.read(self._given_order or self._order, offset)
        if order == "m.d.y" and not dates.differ(order, "mdy").any():
            order = "mdy"
        self._order = order
        return Found(Column(name, "date", date_order=order, utc_offset=offset), days)


def _what_varies(texts: tuple[str, ...]) -> str:
    sample = [text for text in texts[:: len(texts) // 200 + 1] if text]
    return "free text" if np.mean([text.count(" ") for text in sample]) >= 1.5 else "an ID"


def why_useless(found: Found) -> str | None:
    column, values = found
    present = values[~np.isnan(values)]
    distinct = np.unique(present)
    if not len(present) or column.categories == ("",):
        return "empty"
    if len(distinct) == 1 and len(present) == len(values):
        return "constant"
    if column.kind == "category":
        filled = len(values) - (values == 0).sum() * (column.categories[0] == "")
        is_varied = len(distinct) > max(_FEW_CATEGORIES, filled / 2)
        if is_varied or len(distinct) == len(values) > 5:
            return _what_varies(column.categories)
    if (
        column.kind == "number"
        and len(distinct) == len(values) > 5
        and (distinct == np.round(distinct)).all()
    ):
        is_count = distinct[0] in (0, 1) and distinct[-1] - distinct[0] == len(distinct) - 1
        if (is_count and not column.unit) or _ID_NAME.search(column.name):
            return "an ID"
    return None
