"""Dates and times as people write them, as days since 1970 on the clock as written."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xornet.data.tables.sheet import Cells, flags, lacks_value
from xornet.graph.layers import Array

ORDERS = ("dmy", "mdy")
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_PATTERN = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<a>\d{1,4}|[a-z]{3,9})(?P<gap>[-/., ]+)(?P<b>\d{1,2}|[a-z]{3,9})"
    r"(?:st|nd|rd|th)?[-/., ]+(?P<c>\d{1,4})"
    r"(?:[t, ]+(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))? ?(?P<half>[ap]m)?"
    r" ?(?:z|utc|gmt|[-+]\d\d(?::?\d\d)?)?)?$"
)


class Dates:
    """A column's cells, read with the day first and with the month first."""

    def __init__(self, cells: Cells) -> None:
        self._cells = cells
        texts, self._indices = cells.distinct()
        self._is_missing = lacks_value(texts)
        found = pc.extract_regex(pc.utf8_lower(texts), _PATTERN)
        parts = {
            field.name: pc.fill_null(pc.struct_field(found, field.name), "") for field in found.type
        }
        a, b, c, hour, minute, second = (
            _number(parts[name]) for name in ("a", "b", "c", "hour", "minute", "second")
        )
        is_year_first = flags(pc.match_substring_regex(parts["a"], r"^\d{4}$"))
        names_a, names_b = (flags(pc.utf8_is_alpha(parts[name])) for name in "ab")
        is_dotted = flags(pc.starts_with(parts["gap"], "."))
        year_digits = pc.utf8_length(parts["c"]).to_numpy()
        year = np.select(
            [is_year_first, year_digits == 4, year_digits == 2],
            [a, c, c + np.where(c < 69, 2000, 1900)],
            np.nan,
        )
        half = flags(pc.equal(parts["half"], "pm")) * 12.0
        hour = np.where(flags(pc.not_equal(parts["half"], "")), hour % 12 + half, hour)
        time = (
            np.nan_to_num(hour) / 24 + np.nan_to_num(minute) / 1440 + np.nan_to_num(second) / 86400
        )
        self._days = {}
        for order in ORDERS:
            is_day_first = ~names_a & (names_b | is_dotted | (order == "dmy"))
            month = np.where(is_year_first | is_day_first, b, a)
            self._days[order] = (
                _days(year, month, np.select([is_year_first, is_day_first], [c, a], b)) + time
            )

    def _bad(self, order: str) -> Array:
        return (np.isnan(self._days[order]) & ~self._is_missing)[self._indices]

    @property
    def share(self) -> tuple[int, int]:
        """How many cells are dates, and how many are something else than missing."""
        bad = int((self._bad("dmy") & self._bad("mdy")).sum())
        return int((~self._is_missing)[self._indices].sum()) - bad, bad

    def read(self, usual: str | None) -> tuple[Array, str | None]:
        """The days, and the order if it matters. `usual` settles it unless the cells prove it wrong."""
        faults = {order: self._bad(order).sum() for order in ORDERS}
        differ = (self._days["dmy"] != self._days["mdy"]) & ~self._is_missing
        order = usual if faults["dmy"] == faults["mdy"] else min(ORDERS, key=faults.__getitem__)
        if faults[order or "dmy"]:
            raise self._cells.error(
                self._bad(order or "dmy").argmax(), "is not a date like the others"
            )
        if order is None and differ.any():
            problem = "can be read with the day or the month first: give the dates as dmy or mdy"
            raise self._cells.error(differ[self._indices].argmax(), problem)
        return self._days[order or "dmy"][self._indices], order


def _number(texts: pa.Array) -> Array:
    months = pc.index_in(pc.utf8_slice_codeunits(texts, 0, 3), pa.array(_MONTHS)).cast(pa.float64())
    figures = pc.if_else(pc.match_substring_regex(texts, r"^\d"), texts, None).cast(pa.float64())
    return pc.coalesce(figures, pc.add(months, 1)).to_numpy(zero_copy_only=False)


def _days(year: Array, month: Array, day: Array) -> Array:
    is_valid = (month >= 1) & (month <= 12) & (day >= 1) & (year > 0)
    months = np.where(is_valid, (year - 1970) * 12 + month - 1, 0).astype(np.int64)
    start, end = (
        (months + ahead).astype("M8[M]").astype("M8[D]").astype(np.int64) for ahead in (0, 1)
    )
    return np.where(is_valid & (day <= end - start), start + day - 1, np.nan)
