"""A table that is being read, a chunk of rows at a time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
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
    """One column of a chunk: text, or numbers if the source has types."""

    source: str
    name: str
    values: pa.Array
    lines: Array

    @property
    def is_typed(self) -> bool:
        return not pa.types.is_string(self.values.type)

    def distinct(self) -> tuple[pa.Array, Array]:
        """The different texts, and each cell's index among them."""
        encoded = pc.dictionary_encode(pc.fill_null(self.values.cast(pa.string()), ""))
        return pc.utf8_trim_whitespace(encoded.dictionary), encoded.indices.to_numpy()

    def error(self, row: int | np.integer[Any], problem: str) -> DataError:
        value = str(self.values[int(row)].as_py()).strip()[:60]
        return DataError(
            f"{self.source}, line {self.lines[row]}, column {self.name}: {value!r} {problem}."
        )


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
    source: str
    header: list[str] | None
    width: int
    chunks: Iterator[Chunk]
    form: str = ""
    """How it was read, in words."""
    plain_numbers: set[int] = field(default_factory=set)
    """Columns that a reader may convert as it parses, which is faster, where all their cells allow."""

    @property
    def names(self) -> list[str]:
        return self.header or [str(number + 1) for number in range(self.width)]

    def cells(self, chunk: Chunk, index: int) -> Cells:
        name = repr(self.header[index]) if self.header and self.header[index] else str(index + 1)
        return Cells(self.source, name, chunk.columns[index], chunk.lines)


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
