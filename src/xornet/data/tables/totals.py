"""The row of totals with which a report may end."""

import re
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from xornet.data.tables.sheet import Chunk, Sheet

_TOTAL = re.compile(r"(grand )?(totals?|sum|totale|totaal|summe|gesamt) ?:?", re.IGNORECASE)


def without_totals(sheet: Sheet) -> Iterator[Chunk]:
    """The sheet's chunks that have rows. Each waits for the next, since only the last is cut."""
    held: list[Chunk] = []
    for chunk in sheet.chunks:
        if len(chunk.lines):
            yield from held[-1:]
            held = [*held[-1:], chunk]
    if not held:
        return
    last = held[-1]
    if _ends_in_totals(sheet, held):
        sheet.remarks.append(f"Left out line {last.lines[-1]}, a total.")
        last = last.where(last.lines != last.lines[-1])
    if len(last.lines):
        yield last


def _ends_in_totals(sheet: Sheet, chunks: list[Chunk]) -> bool:
    """The last row begins with such a word, and the rows above show that it is no category."""
    for at, column in enumerate(chunks[-1].columns):
        if not column[-1].is_valid:
            continue
        if not pa.types.is_string(column.type):
            return False
        if word := column[-1].as_py().strip():
            if not _TOTAL.fullmatch(word) or word in sheet.categories.get(at, ()):
                return False
            texts = pa.chunked_array(chunk.columns[at].cast(pa.string()) for chunk in chunks)
            uses = pc.sum(pc.equal(pc.utf8_trim_whitespace(texts), word)).as_py()
            return uses == 1 and len(texts) > 1
    return False
