"""Numbers as people write them: either decimal mark, groups of thousands, percents and units."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xornet.data.tables.sheet import Cells, flags, lacks_value
from xornet.data.tables.units import Units, split_suffixes
from xornet.graph.layers import Array

MARKS = (".", ",")
LARGEST_NUMBER = 1e30
_TIDYING = [
    (r"[$€£¥₹]|^(USD|EUR|GBP|CHF)|(USD|EUR|GBP|CHF)$", ""),
    (r"[\s\x{a0}\x{202f}\x{2009}'’]+", " "),
    (r"[−–]", "-"),
    (r"^ ?\( ?(.*?) ?\) ?$|^ ?(.*\d) ?-$", r"-\1\2"),
    (r"^ ?(?:\+|(-))? ?| ?%? ?$", r"\1"),
]


def _pattern(mark: str) -> str:
    group = "[, ]" if mark == "." else "[. ]"
    whole = rf"\d+|[1-9]\d{{0,2}}({group}\d{{3}})+" + (
        r"|[1-9]\d?(,\d\d)+,\d{3}" if mark == "." else ""
    )
    return rf"^-?(({whole})([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?$"


def plain_numbers(cells: Cells) -> Array | None:
    """The quick way, for cells that are typed, or are all written as programs write them."""
    values = cells.values
    if pa.types.is_duration(values.type):
        values = values.cast(pa.int64())
    if not cells.is_typed and pc.min(pc.binary_length(values)).as_py() == 0:
        values = pc.if_else(pc.equal(values, ""), None, values)
    try:
        return values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


class Numbers:
    """A column's cells, read with either decimal mark. `with_suffixes` allows "10 kg"."""

    def __init__(self, cells: Cells, with_suffixes: bool = False) -> None:
        self._cells = cells
        self.texts, self._indices = cells.distinct()
        self._is_missing = lacks_value(self.texts)
        self._tidy, self._suffixes = self.texts, pa.nulls(len(self.texts), pa.string())
        if with_suffixes:
            self._tidy, self._suffixes = split_suffixes(self.texts)
        for pattern, replacement in _TIDYING:
            self._tidy = pc.replace_substring_regex(self._tidy, pattern, replacement)
        self._fits = {
            mark: flags(pc.match_substring_regex(self._tidy, _pattern(mark))) for mark in MARKS
        }

    @cached_property
    def units(self) -> Units:
        return Units(self._cells, self.texts, self._indices, self._suffixes)

    @cached_property
    def share(self) -> tuple[int, int]:
        """How many cells are numbers, and how many are something else than missing."""
        fits = self._fits["."] | self._fits[","]
        return int(fits[self._indices].sum()), int((~fits & ~self._is_missing)[self._indices].sum())

    @cached_property
    def proven_mark(self) -> str | None:
        """The mark that some cell can only be read with. If both are, the commoner."""
        if self._cells.decimal_mark:
            return self._cells.decimal_mark
        dots, commas = (self._fits[own] & ~self._fits[other] for own, other in (MARKS, MARKS[::-1]))
        if self._cells.is_typed or not (dots.any() or commas.any()):
            return None
        return "." if dots[self._indices].sum() >= commas[self._indices].sum() else ","

    def first_with(self, mark: str) -> int | None:
        has_mark = flags(pc.match_substring(self._tidy, mark)) & ~self._is_missing
        return int(has_mark[self._indices].argmax()) if has_mark.any() else None

    def read(self, mark: str, cure: str = "") -> Array:
        fits = self._fits[mark]
        if (is_bad := ~fits & ~self._is_missing).any():
            row = is_bad[self._indices].argmax()
            is_mixed = self._fits["," if mark == "." else "."][self._indices[row]]
            problem = (
                f"does not have the decimal mark {mark!r} of the others"
                if is_mixed
                else "is not a number"
            )
            raise self._cells.error(row, problem + cure)
        digits = pc.replace_substring_regex(self._tidy, "[, ]" if mark == "." else "[. ]", "")
        values = pc.if_else(fits, pc.replace_substring(digits, ",", "."), None).cast(pa.float64())
        percents = np.where(flags(pc.ends_with(self.texts, "%")), 100, 1)
        return (values.to_numpy(zero_copy_only=False) / percents)[self._indices]


def first_outside(values: Array, low: float, high: float) -> int | None:
    """A missing value is not outside."""
    if np.fmin.reduce(values, initial=low) < low or np.fmax.reduce(values, initial=high) > high:
        return int(((values < low) | (values > high)).argmax())
    return None


def check_range(cells: Cells, values: Array) -> Array:
    if (row := first_outside(values, -LARGEST_NUMBER, LARGEST_NUMBER)) is not None:
        raise cells.error(row, "is infinite or too large")
    return values
