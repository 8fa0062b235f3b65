"""What is doubtful in the rows that a model is asked about, gathered over all their chunks."""

import datetime
from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
import pyarrow.compute as pc

from xornet.data.tables.categories import Lookup
from xornet.data.tables.numbers import first_outside
from xornet.data.tables.sheet import Cells
from xornet.graph.interface import CLOCK, Column
from xornet.graph.layers import Array

_MARGIN = 0.25
"""Of the width of the range seen in training."""
_MOST_LISTED = 5
_MISSING_TO_PANDAS = ("None", "NA")
"""The words that can be categories here, and that `pandas.read_csv` turns into NaN."""


class Doubts:
    """One example of each kind of doubt for each column, by the column's name."""

    def __init__(self, is_in_memory: bool) -> None:
        self._is_in_memory = is_in_memory
        self._unseen: dict[str, str] = {}
        self._outside: dict[str, str] = {}
        self._percents: dict[str, str] = {}
        self._zoneless: dict[str, str] = {}
        self._maybe_erased: dict[str, str] = {}
        self._not_erased: set[str] = set()

    def check_categories(self, column: Column, cells: Cells, codes: Array, lookup: Lookup) -> None:
        name = column.name
        if name not in self._unseen and (is_unseen := codes < 0).any():
            text = cells.text(is_unseen.argmax())
            self._unseen[name] = f"{text!r} in {name!r}"
            if text in _MISSING_TO_PANDAS and "" in lookup.exact:
                self._unseen[name] += " (if it learned from pandas.read_csv, that made it missing)"
        for word in _MISSING_TO_PANDAS if self._is_in_memory else ():
            if word not in lookup.exact:
                continue
            if (codes == lookup.exact[word]).any():
                self._not_erased.add(name)
            elif "" in cells.distinct()[0].to_pylist():
                self._maybe_erased[name] = f"{word!r} in {name!r}"

    def check_range(self, column: Column, cells: Cells, values: Array) -> None:
        if column.seen_range is None or column.name in self._outside:
            return
        low, high = column.seen_range
        margin = _MARGIN * (high - low)
        if (row := first_outside(values, low - margin, high + margin)) is not None:
            seen = f"{_shown(column, low)} to {_shown(column, high)}"
            cell = cells.text(row)
            if column.unit == "%" and not cell.endswith("%"):
                seen += f", and {cell} without a % sign is {_shown(column, values[row])}"
            self._outside[column.name] = f"{cell} in {column.name!r} (it saw {seen})"

    def check_percents(self, column: Column, cells: Cells) -> None:
        """A model that learned 5 for five percent would get 0.05 from "5%"."""
        if column.unit is None and column.seen_range and column.seen_range[1] > 1:
            row = pc.index(pc.match_substring(cells.values, "%"), True).as_py()
            if row >= 0:
                self._percents.setdefault(column.name, f"{cells.text(row)} in {column.name!r}")

    def check_zones(self, column: Column, lacks_zone: bool) -> None:
        if column.utc_offset is not None and lacks_zone:
            zone = datetime.timezone(datetime.timedelta(minutes=column.utc_offset))
            self._zoneless[column.name] = f"{zone} in {column.name!r}"

    def remarks(self) -> Iterator[str]:
        erased = {
            name: text for name, text in self._maybe_erased.items() if name not in self._not_erased
        }
        if erased:
            yield (
                f"Some cells are missing, and none is {_listed(erased.values())}, which the model "
                "knows as a category. pandas.read_csv makes that word missing: "
                "give it keep_default_na=False, or pass the file's path."
            )
        for start, examples in (
            ("Categories that the model has not learned count as none", self._unseen),
            ("Some rows lie far outside what the model saw, so it may be well off", self._outside),
            ("The model learned from plain numbers, and these count as hundredths", self._percents),
            ("The model learned from times with a zone, so those without count as", self._zoneless),
        ):
            if examples:
                yield f"{start}: {_listed(examples.values())}."


def _listed(examples: Iterable[str]) -> str:
    return ", ".join(islice(examples, _MOST_LISTED))


def _shown(column: Column, value: float) -> str:
    if column.kind == "date":
        return str(np.datetime64(int(value // 1), "D"))
    if column.unit == CLOCK:
        return str(np.timedelta64(round(value), "s").item())
    return f"{100 * value:g}%" if column.unit == "%" else f"{value:g}"
