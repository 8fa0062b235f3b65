"""Tables whose cells have types: workbooks, Parquet, data frames and rows in memory."""

import zipfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xornet.data.dataset import check_bytes
from xornet.data.tables.layout import HEAD_ROWS, find_layout
from xornet.data.tables.sheet import Chunk, Sheet, check_width, fitted_rows
from xornet.errors import DataError

_CHUNK_CELLS = 2**20


def _plain(column: Any) -> pa.Array:
    """As numbers, booleans or text."""
    if not isinstance(column, pa.Array | pa.ChunkedArray):
        try:
            column = pa.array(column, from_pandas=True)
        except (pa.ArrowException, OverflowError):
            column = pa.array(["" if cell is None else str(cell) for cell in column])
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
    kind = column.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        return column
    if pa.types.is_decimal(kind) or pa.types.is_duration(kind):
        return (column.cast(pa.int64()) if pa.types.is_duration(kind) else column).cast(
            pa.float64(), safe=False
        )
    try:
        return pc.fill_null(column.cast(pa.string()), "")
    except pa.ArrowException:
        return pa.array(map(str, column.to_pylist()), pa.string())


def _sheet(
    source: str,
    header: Sequence[Any] | None,
    width: int,
    batches: Iterable[Sequence[Any]],
    form: str = "",
) -> Sheet:
    def chunks() -> Any:
        done = 0
        for batch in batches:
            columns = [_plain(column) for column in batch]
            if len({len(column) for column in columns}) != 1:
                raise DataError(f"{source} has no columns, or columns of different lengths.")
            yield Chunk(columns, np.arange(done + 1, (done := done + len(columns[0])) + 1))

    check_width(source, width)
    return Sheet(
        source, [str(name).strip() for name in header or ()] or None, width, chunks(), form
    )


def read_parquet(source: str, file: IO[bytes]) -> Sheet:
    from pyarrow import parquet

    with _as_damage(source):
        reader = parquet.ParquetFile(file)
    names = [name for name in reader.schema_arrow.names if not name.startswith("__index_level_")]

    def batches() -> Iterator[Sequence[Any]]:
        with _as_damage(source):
            for batch in reader.iter_batches(_CHUNK_CELLS // max(len(names), 1) + 1, columns=names):
                batch.validate(full=True)
                yield batch.columns

    return _sheet(source, names, len(names), batches(), "Parquet")


@contextmanager
def _as_damage(source: str) -> Iterator[None]:
    """Arrow reports a page that it cannot decode as a failure to read."""
    try:
        yield
    except (OSError, UnicodeError) as error:
        raise DataError(f"{source} is damaged: {error}") from error


def read_workbook(
    source: str, file: IO[bytes], wanted: str | None, names: Collection[str]
) -> Sheet:
    import python_calamine

    try:
        if zipfile.is_zipfile(file):
            check_bytes(
                source, sum(member.file_size for member in zipfile.ZipFile(file).infolist())
            )
        file.seek(0)
        book = python_calamine.load_workbook(file)
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False)
            for name in book.sheet_names
            if wanted in (None, name)
        }
    except (python_calamine.CalamineError, zipfile.BadZipFile) as error:
        raise DataError(f"{source} is not a readable workbook: {error}.") from error
    if not sheets:
        raise DataError(f"{source} has no sheet {wanted!r}, only: {', '.join(book.sheet_names)}.")
    name = max(sheets, key=lambda name: sheets[name].height * sheets[name].width)
    rows = list(enumerate(sheets[name].to_python(), (sheets[name].start or (0, 0))[0] + 1))
    head = [
        (line, [f"{cell:.15g}" if isinstance(cell, float) else cell for cell in cells])
        for line, cells in rows[:HEAD_ROWS]
    ]
    header, width, first_row = find_layout(source, head, names)
    columns, lines = fitted_rows(source, rows[first_row:], width)
    chunk = Chunk(
        [_plain([None if cell == "" else cell for cell in column]) for column in columns], lines
    )
    return Sheet(source, header, width, iter([chunk]), f"sheet {name!r}")


def from_memory(data: Any) -> Sheet:
    """A data frame, a mapping of columns, one record or a list of them, or rows without names."""
    source = "The table"
    if hasattr(data, "iloc") and data.ndim == 1:
        data = data.to_dict()
    if isinstance(data, Mapping) and all(np.ndim(value) == 0 for value in data.values()):
        data = [data]
    if isinstance(data, Sequence) and data and all(isinstance(row, Mapping) for row in data):
        data = {
            name: [row.get(name) for row in data]
            for name in dict.fromkeys(name for row in data for name in row)
        }
    if hasattr(data, "items"):
        names, columns = zip(*data.items(), strict=True) if len(data.keys()) else ((), ())
    elif hasattr(data, "__arrow_c_stream__"):
        table = pa.table(data)
        names, columns = table.column_names, table.columns
    else:
        rows = np.atleast_2d(data if isinstance(data, np.ndarray) else np.array(data, object))
        if rows.ndim != 2 or np.ndim(data if isinstance(data, np.ndarray) else rows[0, :1]) == 0:
            raise DataError(
                f"The data must be a path, a data frame or rows, not an array of shape {rows.shape}."
            )
        names, columns = (), tuple(rows.T)
    return _sheet(source, names, len(columns), [columns])
