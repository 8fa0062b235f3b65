"""The units that numbers are written with: "10 kg", "$12", "5%"."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xornet.data.spelling import unit_key
from xornet.data.tables.sheet import Cells
from xornet.graph.layers import Array

_SUFFIXED = (
    r"^(?P<number>[^\pL]*\d(?:[eE][-+]?\d+)?)[\s\x{a0}\x{202f}\x{2009}]*"
    r"(?P<unit>[\pL°℃℉/][\pL°²³/·. ]{0,14}|[\pL/]{0,6}m[23])$"
)
_SIGN = r"(?P<unit>[$€£¥₹%]|USD|EUR|GBP|CHF)"
_MOST_MIXED = 6
_PADDED_CODE = re.compile(r"0\d+[A-Z]+")
_CODE_ENDING = re.compile(r"\d([A-Z]|st|nd|rd|th)$")


def split_suffixes(texts: pa.Array) -> tuple[pa.Array, pa.Array]:
    """The texts without the letters that follow a number, and those letters or null."""
    found = pc.extract_regex(texts, _SUFFIXED)
    return pc.coalesce(pc.struct_field(found, "number"), texts), pc.struct_field(found, "unit")


class Units:
    """The different units in a column, and the cells that have each."""

    def __init__(self, cells: Cells, texts: pa.Array, indices: Array, suffixes: pa.Array) -> None:
        """`texts` and `indices` are `cells.distinct()`, and each text has a suffix or null."""
        self._cells, self._texts = cells, texts
        signs = pc.struct_field(pc.extract_regex(texts, _SIGN), "unit")
        encoded = pc.dictionary_encode(pc.coalesce(suffixes, signs, ""))
        self._spellings: list[str] = encoded.dictionary.to_pylist()
        self._codes = encoded.indices.to_numpy()[indices]
        self._counts = np.bincount(self._codes, minlength=len(self._spellings))
        commonest: dict[str, str] = {}
        for _, spelling in sorted(zip(-self._counts, self._spellings, strict=True)):
            if spelling:
                commonest.setdefault(unit_key(spelling), spelling)
        self.names = list(commonest.values())
        """Each unit in its commonest spelling, and the commonest unit first."""

    @property
    def count(self) -> int:
        """How many cells have a unit."""
        return int(self._counts[[bool(each) for each in self._spellings]].sum())

    @property
    def are_codes(self) -> bool:
        """Whether the letters tell things apart, as in the seat 12A, 007B, 3rd, or 12 Oak Road."""
        if len(self.names) > _MOST_MIXED:
            return True
        texts = [text for text in self._texts[:1000].to_pylist() if text[-1:].isalpha()]
        if any(_PADDED_CODE.fullmatch(text) for text in texts):
            return True
        endings = sum(bool(_CODE_ENDING.search(text)) and "." not in text for text in texts)
        return len(self.names) > 1 and endings > len(texts) / 2

    def require(self, unit: str, cure: str = "") -> None:
        """A cell with no unit is taken to be in this one."""
        key = unit_key(unit)
        is_other = np.array([bool(each) and unit_key(each) != key for each in self._spellings])
        if is_other.any():
            others = ", ".join(
                repr(name) for name in self.names[:_MOST_MIXED] if unit_key(name) != key
            )
            raise self._cells.error(
                is_other[self._codes].argmax(),
                f"is not in the column's unit, {unit!r}. Convert the cells in {others}{cure}",
            )
