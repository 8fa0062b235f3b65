"""Tables whose cells have types: workbooks, Parquet, data frames and rows in memory."""

import datetime
import zipfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xornet.data.dataset import check_bytes
from xornet.data.tables.layout import HEAD_ROWS, find_layout
from xornet.data.tables.numbers import Numbers
from xornet.data.tables.sheet import Cells, Chunk, Sheet, check_width, fitted_rows
from xornet.errors import DataError

_CHUNK_CELLS = 2**20
_LEAST_BATCH_ROWS = 2**13
"""Each column of a batch costs some calls, which would add up in a wide table."""


def _arrow(column: Any) -> Any:
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return column
    try:
        array = pa.array(column, from_pandas=True)
        is_objects = getattr(column, "dtype", object) == object  # noqa: E721
        if not (is_objects and pa.types.is_temporal(array.type) and _mixes_times(column)):
            return array
    except (pa.ArrowException, OverflowError, TypeError, ValueError):
        pass
    return pa.array(map(_text, column), pa.string())


def _mixes_times(cells: Iterable[Any]) -> bool:
    """Arrow gives all cells the first one's type, which would drop their times or make up zones."""
    kinds = {
        (isinstance(cell, datetime.datetime), getattr(cell, "tzinfo", None) is None)
        for cell in cells
        # NaT alone differs from itself.
        if isinstance(cell, datetime.date) and cell == cell
    }
    return len(kinds) > 1


def _text(cell: Any) -> str:
    if isinstance(cell, np.timedelta64 | np.datetime64):
        cell = cell.astype(f"{cell.dtype.kind}8[us]").item()
    return "" if cell is None else str(cell)


def _plain(column: Any) -> pa.Array:
    """As numbers, booleans, durations or text."""
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if pa.types.is_dictionary(column.type):
        # Arrow cannot decode a dictionary of string views, which is what Polars makes.
        values = column.dictionary
        values = values.cast(pa.string()) if pa.types.is_string_view(values.type) else values
        column = values.take(column.indices)
    kind = column.type
    if pa.types.is_decimal(kind) or pa.types.is_float16(kind):
        return column.cast(pa.float64(), safe=False)
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind)
    if is_number or pa.types.is_boolean(kind) or pa.types.is_duration(kind):
        return column
    try:
        return pc.fill_null(column.cast(pa.string()), "")
    except pa.ArrowException:
        return pa.array(map(str, column.to_pylist()), pa.string())


def _sheet(
    source: str,
    header: Sequence[Any] | None,
    width: int,
    batches: Iterable[Sequence[Any]],
    **facts: Any,
) -> Sheet:
    """`batches` hold Arrow's arrays, and `facts` are further fields of the sheet."""

    def chunks() -> Any:
        done = 0
        for batch in batches:
            columns = [_plain(column) for column in batch]
            if len({len(column) for column in columns}) != 1:
                raise DataError(f"{source} has no columns, or columns of different lengths.")
            yield Chunk(columns, np.arange(done + 1, (done := done + len(columns[0])) + 1))

    check_width(source, width)
    return Sheet(
        source, [str(name).strip() for name in header or ()] or None, width, chunks(), **facts
    )


def read_parquet(source: str, file: IO[bytes]) -> Sheet:
    from pyarrow import parquet

    with _as_damage(source):
        reader = parquet.ParquetFile(file)
        schema = reader.schema_arrow
        names = [name for name in schema.names if not name.startswith("__index_level_")]
        declared, counted = _pandas_notes(source, schema, reader.metadata.num_rows)
    declared |= {field.name for field in schema if pa.types.is_dictionary(field.type)}

    def batches() -> Iterator[Sequence[Any]]:
        done = 0
        with _as_damage(source):
            for batch in reader.iter_batches(_CHUNK_CELLS // max(len(names), 1) + 1, columns=names):
                batch.validate(full=True)
                rows = slice(done, done := done + len(batch))
                yield [*batch.columns, *(pa.array(index[rows]) for index in counted.values())]

    header = [*names, *counted]
    categorical = {at for at, name in enumerate(names) if name in declared}
    facts = {"form": "Parquet", "categorical": categorical, "index_width": len(counted)}
    return _sheet(source, header, len(header), batches(), **facts)


def _pandas_notes(source: str, schema: pa.Schema, rows: int) -> tuple[set[str], dict[str, range]]:
    """What pandas keeps beside the data: which columns are categories, and an index in even steps."""
    try:
        notes = schema.pandas_metadata or {}
        categorical = {
            column["name"]
            for column in notes.get("columns", ())
            if column["pandas_type"] == "categorical"
        }
        counted = {
            str(index["name"]): range(index["start"], index["stop"], index["step"])
            for index in notes.get("index_columns", ())
            if isinstance(index, dict) and index["name"] not in (None, *schema.names)
        }
    except (ValueError, KeyError, TypeError) as error:
        raise DataError(f"{source} is damaged: its notes from pandas cannot be read.") from error
    # Other tools keep the notes when they filter the rows.
    return categorical, {name: index for name, index in counted.items() if len(index) == rows}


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
        visible = [
            sheet.name
            for sheet in book.sheets_metadata
            if sheet.visible == python_calamine.SheetVisibleEnum.Visible
        ]
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False)
            for name in book.sheet_names
            if name == wanted or (wanted is None and (name in visible or not visible))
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
    marks = {at: mark for at, column in enumerate(columns) if (mark := _mixed_mark(column))}
    arrays = [
        _plain(_arrow([_with_mark(cell, marks.get(at)) for cell in column]))
        for at, column in enumerate(columns)
    ]
    chunks = iter([Chunk(arrays, lines)])
    return Sheet(source, header, width, chunks, f"sheet {name!r}", decimal_marks=marks)


def _mixed_mark(cells: Sequence[Any]) -> str | None:
    """Where typed fractions stand among texts, the decimal mark in which to write them too."""
    texts = [cell for cell in cells if isinstance(cell, str) and cell]
    if not texts or not any(isinstance(cell, float) and cell % 1 for cell in cells):
        return None
    written = Cells("", "", pa.array(texts), np.arange(len(texts)))
    return Numbers(written, with_suffixes=True).proven_mark or "."


def _with_mark(cell: Any, mark: str | None) -> Any:
    if mark and isinstance(cell, float):
        return str(cell).replace(".", mark)
    return None if cell == "" else cell


def from_memory(data: Any, with_index: bool = True) -> Sheet:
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
    index = _named_index(data) if with_index and hasattr(data, "iloc") else {}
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
    arrays = [_arrow(column) for column in (*columns, *index.values())]
    categorical = {at for at, array in enumerate(arrays) if pa.types.is_dictionary(array.type)}
    facts = {"categorical": categorical, "index_width": len(index)}
    return _sheet(source, [*names, *index], len(arrays), _batches(arrays), **facts)


def _batches(arrays: list[pa.Array]) -> Iterator[list[pa.Array]]:
    """Slices, so that a prediction encodes only a few rows at once. There is one at least."""
    rows = max(_CHUNK_CELLS // max(len(arrays), 1), _LEAST_BATCH_ROWS)
    for start in range(0, max([1, *map(len, arrays)]), rows):
        yield [array[start : start + rows] for array in arrays]


def _named_index(frame: Any) -> dict[Any, Any]:
    """The levels that are columns in all but name. They come last, as in a Parquet file."""
    return {
        name: frame.index.get_level_values(level)
        for level, name in enumerate(frame.index.names)
        if name is not None and name not in frame.columns
    }
