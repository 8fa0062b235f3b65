"""A table that is being read, a chunk of rows at a time."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xornet.errors import DataError
from xornet.graph.interface import NO_NUMBER
from xornet.graph.layers import Array

MOST_COLUMNS = 20_000

Row = tuple[int, list[Any]]
"""A line number and the cells."""


@dataclass(frozen=True, eq=False)
class Cells:
    """One column of a chunk: text or, if the source has types, numbers, booleans or durations."""

    source: str
    name: str
    values: pa.Array
    lines: Array
    is_category: bool = False
    """The source declares it to be one."""
    decimal_mark: str | None = None
    """If the source knows the one that these texts have."""

    @property
    def is_typed(self) -> bool:
        return not pa.types.is_string(self.values.type)

    def distinct(self) -> tuple[pa.Array, Array]:
        """The different texts, and each cell's index among them."""
        encoded = pc.dictionary_encode(self.values, null_encoding="encode")
        return pc.utf8_trim_whitespace(as_text(encoded.dictionary)), encoded.indices.to_numpy()

    def text(self, row: int | np.integer[Any]) -> str:
        return as_text(self.values.slice(int(row), 1))[0].as_py().strip()[:60]

    def error(self, row: int | np.integer[Any], problem: str) -> DataError:
        return DataError(
            f"{self.source}, line {self.lines[row]}, column {self.name}: {self.text(row)!r} {problem}."
        )


def as_text(values: pa.Array) -> pa.Array:
    """As a CSV file would spell them. A whole number has the same digits whatever its type."""
    if pa.types.is_duration(values.type):
        spans = values.cast(pa.duration("us"), safe=False).to_pylist()
        return pa.array(["" if span is None else str(span) for span in spans], pa.string())
    texts = values.cast(pa.string())
    if pa.types.is_floating(values.type):
        is_whole = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**63))
        texts = pc.if_else(is_whole, values.cast(pa.int64(), safe=False).cast(pa.string()), texts)
    return pc.fill_null(texts, "")


def flags(array: pa.Array) -> Array:
    return pc.fill_null(array, False).to_numpy(zero_copy_only=False)


def lacks_value(texts: pa.Array) -> Array:
    """For a column of numbers or dates, where more words can only mean "missing"."""
    return flags(pc.is_in(pc.utf8_lower(texts), pa.array(NO_NUMBER)))


class Chunk(NamedTuple):
    columns: list[pa.Array]
    lines: Array

    def where(self, keep: Array) -> "Chunk":
        return (
            self
            if keep.all()
            else Chunk([column.filter(keep) for column in self.columns], self.lines[keep])
        )


@dataclass(frozen=True, eq=False)
class Sheet:
    """An open table: its header, what its source declares of the columns, and its rows to come."""

    source: str
    header: list[str] | None
    width: int
    chunks: Iterator[Chunk]
    form: str = ""
    """How it was read, in words."""
    plain_numbers: set[int] = field(default_factory=set)
    """Columns that a reader may convert as it parses, which is faster, where all their cells allow."""
    categorical: Collection[int] = ()
    decimal_marks: Mapping[int, str] = field(default_factory=dict)
    index_width: int = 0
    """How many of the last columns were a data frame's index."""
    categories: dict[int, Collection[str]] = field(default_factory=dict)
    """Those that the caller knows in each column. If "Total" is one, it marks no row of totals."""
    remarks: list[str] = field(default_factory=list)
    """For the user. They are complete once all the chunks have been read."""

    @property
    def names(self) -> list[str]:
        return self.header or [str(number + 1) for number in range(self.width)]

    def cells(self, chunk: Chunk, index: int) -> Cells:
        name = repr(self.header[index]) if self.header and self.header[index] else str(index + 1)
        declared = index in self.categorical, self.decimal_marks.get(index)
        return Cells(self.source, name, chunk.columns[index], chunk.lines, *declared)


def without_padding(sheet: Sheet, chunk: Chunk) -> tuple[Sheet, Chunk]:
    """Without the nameless, empty columns that separators at the end of each line make."""
    width = sheet.width
    while width > 1:
        name = sheet.header[width - 1] if sheet.header else ""
        # This is pandas' name for a column without one.
        is_named = name not in ("", f"Unnamed: {width - 1}")
        if is_named or not is_blank(sheet.cells(chunk, width - 1).distinct()[0]):
            break
        width -= 1
    header = sheet.header and sheet.header[:width]
    return replace(sheet, header=header, width=width), Chunk(chunk.columns[:width], chunk.lines)


def check_width(source: str, width: int) -> None:
    if width > MOST_COLUMNS:
        raise DataError(f"{source} has {width:,} columns; the limit is {MOST_COLUMNS:,}.")


def is_blank(cells: Iterable[Any]) -> bool:
    return not any(str(cell).strip() for cell in cells)


def fitted_rows(source: str, rows: Iterable[Row], width: int) -> tuple[list[Sequence[Any]], Array]:
    """The columns and line numbers of the rows that are not blank, which must have `width` cells."""
    kept, lines = [], []
    for line, cells in rows:
        if is_blank(cells):
            continue
        if len(cells) < width or not is_blank(cells[width:]):
            cure = (
                "Quote a cell that holds the separator"
                if len(cells) > width
                else "Complete the line, or delete it"
            )
            raise DataError(
                f"{source}, line {line}: {len(cells)} cells, where other lines have {width}. {cure}."
            )
        kept.append(cells[:width])
        lines.append(line)
    return list(zip(*kept, strict=True)) or [()] * width, np.array(lines, np.int64)
