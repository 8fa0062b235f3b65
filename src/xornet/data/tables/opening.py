"""Opening a table, whatever it is held in."""

import dataclasses
import io
import os
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

import pyarrow as pa

from xornet.data.dataset import Hints
from xornet.data.tables import delimited, typed
from xornet.data.tables.sheet import Sheet
from xornet.data.tables.totals import without_totals
from xornet.errors import DataError

_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


@contextmanager
def open_table(data: Any, hints: Hints, names: Collection[str]) -> Iterator[Sheet]:
    """`data` is a path, "-" for standard input, a file's bytes, or a table in memory.

    A last row of totals is left out. To keep every row, give a `Sheet`, which is taken as it is.
    """
    if isinstance(data, Sheet):
        yield data
        return
    with _open_source(data, hints, names) as sheet:
        yield dataclasses.replace(sheet, chunks=without_totals(sheet))


def is_in_memory(data: Any) -> bool:
    return not isinstance(data, str | os.PathLike | io.BytesIO)


@contextmanager
def _open_source(data: Any, hints: Hints, names: Collection[str]) -> Iterator[Sheet]:
    if is_in_memory(data):
        yield typed.from_memory(data)
        return
    if isinstance(data, io.BytesIO):
        source = "The file"
    else:
        source = "Standard input" if data == "-" else os.fspath(data)
    with ExitStack() as stack:
        file = data if isinstance(data, io.BytesIO) else _seekable(data, stack)
        start = file.read(4)
        file.seek(0)
        try:
            if start == b"PAR1":
                yield typed.read_parquet(source, file)
            elif start in _WORKBOOK_STARTS:
                yield typed.read_workbook(source, file, hints.sheet, names)
            else:
                yield delimited.read_delimited(source, file, hints.encoding, names, stack)
        except pa.ArrowException as error:
            raise DataError(f"{source} is damaged: {error}") from error


def _seekable(path: Any, stack: ExitStack) -> IO[bytes]:
    try:
        file = sys.stdin.buffer if path == "-" else stack.enter_context(open(path, "rb"))  # noqa: SIM115
        if file.seekable():
            return file
        copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(file, copy)
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror or error}.") from error
    copy.seek(0)
    return copy
