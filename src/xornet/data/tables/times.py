"""Times of day and durations. A time of day is the time since midnight."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xornet.data.tables.sheet import Cells, flags, lacks_value
from xornet.graph.interface import DAYS, TIME_UNITS
from xornet.graph.layers import Array

_SECONDS = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}
_TICKS = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_DAYS = r"(?P<days>-?\d+(?:\.\d+)?) ?days?"
_REST = r":(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?"
_FORMS = (
    # Python and pandas write "-1 days +23:00:00" for an hour ago: the days have their own sign.
    rf"^(?:{_DAYS},? )?(?P<sign>[-+])?(?P<hours>\d+){_REST}$",
    rf"^{_DAYS}$",
    rf"^(?P<hours>0?\d|1[0-2])(?:{_REST})?[ \x{{202f}}]?(?P<half>[ap])\.?m\.?$",
    r"^(?P<minutes>\d+):(?P<seconds>[0-5]\d\.\d+)$",
    r"^(?P<sign>-)?p(?:(?P<days>-?\d+)d)?t(?:(?P<hours>\d+)h)?(?:(?P<minutes>\d+)m)?"
    r"(?:(?P<seconds>\d+(?:\.\d+)?)s)?$",
)
_SPELLED = (
    r"^(?:(?P<days>\d+) ?d(?:ays?)?,? ?)?(?:(?P<hours>\d+) ?h(?:(?:ou)?rs?)?,? ?)?"
    r"(?:(?P<minutes>\d+) ?m(?:in(?:ute)?s?)?,? ?)?"
    r"(?:(?P<seconds>\d+(?:\.\d+)?) ?s(?:ec(?:ond)?s?)?)?$"
)
_TWO_PARTS = r"\d ?[a-z]+,? ?\d"
_PLAIN_DAYS = r"^(?P<days>-?\d+(?:\.\d+)?)$"


def is_duration(cells: Cells) -> bool:
    return pa.types.is_duration(cells.values.type)


class Times:
    """A column's cells in seconds. A plain number is a time only in a column that counts days."""

    def __init__(self, cells: Cells, unit: str | None = None) -> None:
        self._cells = cells
        if is_duration(cells):
            ticks = cells.values.cast(pa.int64()).cast(pa.float64(), safe=False)
            self.seconds = ticks.to_numpy(zero_copy_only=False) / _TICKS[cells.values.type.unit]
            self._is_bad = np.zeros(len(ticks), bool)
            return
        texts, indices = cells.distinct()
        seconds, is_bad = np.full(len(texts), np.nan), ~lacks_value(texts)
        texts = pc.utf8_lower(texts)
        forms = [*_FORMS, _PLAIN_DAYS] if unit == DAYS else [*_FORMS]
        if unit or _has_two_parts(texts):
            forms.append(_SPELLED)
        for form in forms:
            if is_bad.any():
                seconds[is_bad] = _seconds(texts.filter(is_bad), form)
                is_bad &= np.isnan(seconds)
        self.seconds, self._is_bad = seconds[indices], is_bad[indices]

    @property
    def share(self) -> tuple[int, int]:
        """How many cells are times, and how many are something else than missing."""
        return int((~np.isnan(self.seconds)).sum()), int(self._is_bad.sum())

    def read(self, unit: str, cure: str = "") -> Array:
        if self._is_bad.any():
            problem = "is not a time or a duration, such as 13:10 or 2 days 01:30:00"
            raise self._cells.error(self._is_bad.argmax(), problem + cure)
        return self.seconds / TIME_UNITS[unit]

    def refuse_minutes_first(self) -> None:
        """Beside 1:02:10, a result such as 59:30 means minutes, and would be read as hours."""
        if self._cells.is_typed:
            return
        is_short = flags(pc.match_substring_regex(self._cells.values, r"^\s*\d+:\d\d\s*$"))
        is_doubtful = is_short & (self.seconds > _SECONDS["days"])
        if is_doubtful.any() and (~is_short & ~np.isnan(self.seconds)).any():
            raise self._cells.error(
                is_doubtful.argmax(), "may begin with hours or minutes: write it as H:MM:SS"
            )


def _has_two_parts(texts: pa.Array) -> bool:
    """A lone "45m" may be metres, unless its column also has the likes of "1h 5m"."""
    spelled = texts.filter(pc.match_substring_regex(texts, _SPELLED))
    return bool(pc.any(pc.match_substring_regex(spelled, _TWO_PARTS)).as_py())


def _seconds(texts: pa.Array, form: str) -> Array:
    """NaN for a text of another form."""
    found = pc.extract_regex(texts, form)
    parts = {field.name: pc.struct_field(found, field.name) for field in found.type}
    amounts = dict.fromkeys(_SECONDS, np.zeros(len(texts)))
    for name in amounts.keys() & parts.keys():
        figures = pc.if_else(pc.equal(parts[name], ""), "0", parts[name])
        amounts[name] = figures.cast(pa.float64()).to_numpy(zero_copy_only=False)
    if "half" in parts:
        amounts["hours"] = amounts["hours"] % 12 + 12 * flags(pc.equal(parts["half"], "p"))
    days, hours, minutes, seconds = (amounts[name] * size for name, size in _SECONDS.items())
    total = days + hours + minutes + seconds
    if "sign" in parts:
        total = np.where(flags(pc.equal(parts["sign"], "-")), -total, total)
    return total
