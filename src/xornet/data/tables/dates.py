"""Dates and times as people write them, as days since 1970."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xornet.data.tables.sheet import Cells, flags, lacks_value
from xornet.graph.layers import Array

ORDERS = ("dmy", "mdy", "m.d.y")
"""Dates with dots have the day first nearly everywhere, so only the last order changes them."""
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_ZONES = {
    "z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "bst": 1, "cet": 1, "cest": 2, "eet": 2,
    "eest": 3, "jst": 9, "aest": 10, "aedt": 11, "edt": -4, "est": -5, "cdt": -5, "cst": -6,
    "mdt": -6, "mst": -7, "pdt": -7, "pst": -8,
}  # fmt: skip
"""Hours ahead of UTC. Where a name has several meanings, as CST has, this is the usual one."""
_PATTERN = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<a>\d{1,4}|[a-z]{3,9})(?P<gap>[-/., ]+)(?P<b>\d{1,2}|[a-z]{3,9})"
    r"(?:st|nd|rd|th)?[-/., ]+(?P<c>\d{1,4})"
    r"(?:[t, ]+(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))? ?(?P<half>[ap]m)?"
    rf" ?(?P<zone>{'|'.join(_ZONES)}|[-+](?:[01]\d|2[0-3])(?::?[0-5]\d)?)?)?$"
)


def given_order(dates: str | None) -> str | None:
    """The order that a user means, who says that the month is first: with dots too."""
    return "m.d.y" if dates == "mdy" else dates


class Dates:
    """A column's cells, read with the day first and with the month first."""

    def __init__(self, cells: Cells) -> None:
        self._cells = cells
        texts, self._indices = cells.distinct()
        self._counts = np.bincount(self._indices, minlength=len(texts))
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
        self._minutes = np.nan_to_num(hour) * 60 + np.nan_to_num(minute)
        self._seconds = np.nan_to_num(second)
        zones = pc.dictionary_encode(parts["zone"])
        offsets = np.array([_minutes_ahead(zone) for zone in zones.dictionary.to_pylist()])
        self._offsets = offsets[zones.indices.to_numpy()]

        def days(is_day_first: Array | bool) -> Array:
            is_day_first = ~names_a & (names_b | is_day_first)
            month = np.where(is_year_first | is_day_first, b, a)
            return _days(year, month, np.select([is_year_first, is_day_first], [c, a], b))

        self._days = {"dmy": days(True), "mdy": days(is_dotted)}
        self._days["m.d.y"] = days(False) if is_dotted.any() else self._days["mdy"]

    def _bad(self, order: str) -> Array:
        return np.isnan(self._days[order]) & ~self._is_missing

    def differ(self, order: str, other: str) -> Array:
        """The texts that are other days in the other order."""
        return (self._days[order] != self._days[other]) & ~self._is_missing

    @property
    def share(self) -> tuple[int, int]:
        """How many cells are dates, and how many are something else than missing."""
        bad = int(self._counts[np.all([self._bad(order) for order in ORDERS], axis=0)].sum())
        return int(self._counts[~self._is_missing].sum()) - bad, bad

    @property
    def usual_offset(self) -> int | None:
        """The minutes by which the commonest zone is ahead of UTC, if any cell has a zone."""
        offsets = self._offsets[self._indices]
        values, counts = np.unique(offsets[~np.isnan(offsets)], return_counts=True)
        return int(values[counts.argmax()]) if len(values) else None

    @property
    def lacks_zone(self) -> bool:
        return bool((np.isnan(self._offsets) & ~self._is_missing).any())

    def read(self, usual: str | None, utc_offset: int | None) -> tuple[Array, str | None]:
        """The days, and the order if it matters. `usual` settles it unless the cells prove it wrong.

        Times with a zone are moved to the clock of `utc_offset`, if there is one.
        """
        faults = {order: self._counts[self._bad(order)].sum() for order in ORDERS}
        best = [order for order in ORDERS if faults[order] == min(faults.values())]
        order: str | None
        if usual in best:
            order = usual
        elif usual == "m.d.y" and "mdy" in best:
            order = "mdy"
        else:
            order = None if best[:2] == ["dmy", "mdy"] else best[0]
        if faults[order or "dmy"]:
            raise self._cells.error(
                self._bad(order or "dmy")[self._indices].argmax(), "is not a date like the others"
            )
        if order is None and (differ := self.differ("dmy", "mdy")).any():
            problem = "can be read with the day or the month first: give the dates as dmy or mdy"
            raise self._cells.error(differ[self._indices].argmax(), problem)
        # Whole minutes add exactly, so midnight stays midnight from any zone.
        minutes = self._days[order or "dmy"] * 1440 + self._minutes
        if utc_offset is not None:
            minutes += np.nan_to_num(utc_offset - self._offsets)
        return (minutes / 1440 + self._seconds / 86400)[self._indices], order


def _minutes_ahead(zone: str) -> float:
    if not zone.startswith(("+", "-")):
        return 60 * _ZONES.get(zone, np.nan)
    minutes = 60 * int(zone[1:3]) + int(zone[3:].lstrip(":") or 0)
    return -minutes if zone[0] == "-" else minutes


def _number(texts: pa.Array) -> Array:
    """Figures or a month's name. Each part of a date has few spellings, so each is read once."""
    encoded = pc.dictionary_encode(texts)
    texts = encoded.dictionary
    months = pc.index_in(pc.utf8_slice_codeunits(texts, 0, 3), pa.array(_MONTHS)).cast(pa.float64())
    figures = pc.if_else(pc.match_substring_regex(texts, r"^\d"), texts, None).cast(pa.float64())
    numbers = pc.coalesce(figures, pc.add(months, 1)).take(encoded.indices)
    return numbers.to_numpy(zero_copy_only=False)


def _days(year: Array, month: Array, day: Array) -> Array:
    is_valid = (month >= 1) & (month <= 12) & (day >= 1) & (year > 0)
    months = np.where(is_valid, (year - 1970) * 12 + month - 1, 0).astype(np.int64)
    start, end = (
        (months + ahead).astype("M8[M]").astype("M8[D]").astype(np.int64) for ahead in (0, 1)
    )
    return np.where(is_valid & (day <= end - start), start + day - 1, np.nan)
