"""CSV, TSV and aligned columns, plain or gzipped."""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack
from itertools import islice
from typing import IO, Any

import charset_normalizer
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from xornet.data.tables.layout import HEAD_ROWS, find_layout, is_figure, name_key, usual_width
from xornet.data.tables.sheet import Chunk, Row, Sheet, fitted_rows, flags
from xornet.errors import DataError, SettingError

MOST_LINE_CHARACTERS = 2**24
_BLOCK = 2**22
_SEPARATORS = {
    "\t": "tabs",
    ";": "semicolons",
    "|": "bars",
    ",": "commas",
    "  ": "aligned columns",
    " ": "spaces",
}
# Other code pages cannot be told from Windows-1252 with any certainty.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_GAP = re.compile(r"\s{2,}|\t")


def read_delimited(
    source: str, raw: IO[bytes], encoding: str | None, names: Collection[str], stack: ExitStack
) -> Sheet:
    """`raw` can seek."""
    is_gzip = raw.read(2) == b"\x1f\x8b"
    raw.seek(0)
    stream: Any = stack.enter_context(gzip.GzipFile(fileobj=raw)) if is_gzip else raw
    text = _Text(source, stream, encoding)
    stack.callback(text.file.detach)
    head = list(islice(iter(text.line, ""), HEAD_ROWS))
    head[:1] = [line.lstrip("\ufeff") for line in head[:1]]
    separator = max(_SEPARATORS, key=lambda candidate: _fitness(source, head, candidate))
    if head and [name_key(head[0].strip('"\n'))] == list(map(name_key, names)):
        separator = "\t"  # One column, whose cells may hold spaces or commas.
    rows = list(_rows(source, head, separator, 1, is_strict=False))
    header, width, first_row = find_layout(source, rows, names)
    skipped = rows[first_row][0] - 1 if first_row < len(rows) else len(head)
    numbers: set[int] = set()
    chunks = _chunks(
        source, text.blocks("".join(head[skipped:])), separator, width, skipped + 1, numbers
    )
    return Sheet(
        source, header, width, chunks, f"{_SEPARATORS[separator]}, {text.encoding}", numbers
    )


class _Text:
    def __init__(self, source: str, stream: IO[bytes], encoding: str | None) -> None:
        self._source = source
        self.encoding = encoding or self._read(self._detect, stream)
        stream.seek(0)
        try:
            self.file = io.TextIOWrapper(stream, self.encoding)
        except LookupError:
            raise SettingError(f"There is no text encoding called {encoding!r}.") from None

    def _detect(self, stream: IO[bytes]) -> str:
        blocks = iter(lambda: stream.read(2**16) + stream.readline(2**16), b"")
        sample = next(
            (block for block in blocks if not block.isascii() or b"\0" in block), b"plain"
        )
        # Whole characters only: a wide encoding's line end goes on after the byte that readline stops at.
        sample += stream.read(-len(sample) % 4) if b"\0" in sample else b""
        match = charset_normalizer.from_bytes(sample, cp_isolation=_ENCODINGS, threshold=1.0).best()
        if match is None or "\0" in str(match):
            raise DataError(
                f"{self._source} is not text in UTF-8, "
                "UTF-16 or Windows-1252. If it is text, give its encoding."
            )
        return match.encoding.replace("_", "-")

    def _read(self, read: Any, argument: Any) -> str:
        try:
            return read(argument)
        except UnicodeError as error:
            raise DataError(
                f"{self._source} is not all in one encoding, or not in {self.encoding}: {error}."
            ) from None
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise DataError(f"{self._source} is cut short or damaged.") from error

    def line(self) -> str:
        line = self._read(self.file.readline, MOST_LINE_CHARACTERS)
        if len(line) == MOST_LINE_CHARACTERS:
            raise DataError(
                f"{self._source} has a line of over {MOST_LINE_CHARACTERS:,} characters."
            )
        return line

    def blocks(self, start: str) -> Iterator[str]:
        """Whole lines, and no block ends inside quotes."""
        while block := start + self._read(self.file.read, _BLOCK) + self.line():
            start = ""
            rest = list[str]()
            is_open = '"' in block and block.count('"') % 2
            while is_open and len(rest) < 10_000 and (line := self.line()):
                rest.append(line)
                is_open ^= line.count('"') % 2
            yield (block + "".join(rest)).rstrip("\x1a")


def _fitness(source: str, head: list[str], separator: str) -> tuple[float, ...]:
    """The right separator gives every line as many cells, and cuts no number in two."""
    try:
        rows = [cells for _, cells in _rows(source, head, separator, 1, is_strict=False)]
    except DataError:
        return (-1,)
    width, count = usual_width(rows)
    cells = [cell for row in rows[:50] if len(row) == width for cell in row[:200]]
    figures = sum(is_figure(cell) and not _GAP.search(cell.strip()) for cell in cells) / max(
        len(cells), 1
    )
    is_uncut = any(other in cell for cell in cells for other in ",;\t")
    if width == 1:
        return (0.8 * count if separator == ";" and not is_uncut else 0,)
    # A few ragged lines must not make it spaces: they get an error of their own later.
    return count * (0.7 if " " in separator and is_uncut else 1), figures


def _rows(
    source: str, lines: Iterable[str], separator: str, first_line: int, is_strict: bool = True
) -> Iterator[Row]:
    if " " in separator:
        lines = (_GAP.sub(" " if separator == " " else "\t", line.strip()) + "\n" for line in lines)
    reader = csv.reader(
        lines,
        delimiter="\t" if separator == "  " else separator,
        skipinitialspace=True,
        strict=is_strict,
    )
    line = first_line
    try:
        for cells in reader:
            yield line, cells
            line = first_line + reader.line_num
    except csv.Error as error:
        raise DataError(
            f"{source}, line {line}: a quote is not closed, or a cell is too long ({error})."
        ) from None


def _chunks(
    source: str, blocks: Iterator[str], separator: str, width: int, line: int, numbers: set[int]
) -> Iterator[Chunk]:
    for block in blocks:
        content = block.encode()
        count = int(np.count_nonzero(np.frombuffer(content, np.uint8) == ord("\n"))) + (
            not block.endswith("\n")
        )
        chunk = _regular(block, content, separator, width, np.arange(line, line + count), numbers)
        if chunk is None:
            numbers.clear()
            padded = (
                re.sub(rf'" +(?=[{separator}\n])', '"', block) if " " not in separator else block
            )
            columns, lines = fitted_rows(
                source, _rows(source, io.StringIO(padded), separator, line), width
            )
            chunk = Chunk([pa.array(column, pa.string()) for column in columns], lines)
        line += count
        yield chunk


def _regular(
    block: str, content: bytes, separator: str, width: int, lines: np.ndarray, numbers: set[int]
) -> Chunk | None:
    """Arrow's parser is ten times faster, for a block with one full row on each line."""
    if " " in separator or ('"' in block and (f'{separator} "' in block or block.count('"') % 2)):
        return None
    names = list(map(str, range(width)))
    types = {name: pa.float64() if at in numbers else pa.string() for at, name in enumerate(names)}
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(content),
            arrow_csv.ReadOptions(
                use_threads=False, block_size=len(content) + 1, column_names=names
            ),
            arrow_csv.ParseOptions(delimiter=separator),
            arrow_csv.ConvertOptions(check_utf8=False, column_types=types, null_values=["", "NA"]),
        )
    except pa.ArrowInvalid:
        had_numbers = bool(numbers)
        numbers.clear()
        return _regular(block, content, separator, width, lines, numbers) if had_numbers else None
    if len(table) != len(lines):
        return None
    chunk = Chunk([column.combine_chunks() for column in table.columns], lines)
    is_filled = np.zeros(len(lines), bool)
    for column in chunk.columns:
        is_text = pa.types.is_string(column.type)
        is_filled |= flags(
            pc.not_equal(pc.utf8_trim_whitespace(column), "") if is_text else column.is_valid()
        )
        if is_filled.all():
            break
    return chunk.where(is_filled)
