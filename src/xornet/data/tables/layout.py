"""Where a table's header and data begin, below any titles."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import NamedTuple

from xornet.data.tables.names import split_names
from xornet.data.tables.sheet import Row, Sheet, check_width, is_blank
from xornet.errors import DataError, SettingError
from xornet.graph.interface import MISSING

HEAD_ROWS = 300
_MOST_TITLE_ROWS = 30
_YEAR = re.compile(r"(19|20)\d\d")
_FIGURE = re.compile(r"[-+−(]?[$€£¥]? ?[.,]?\d[\d.,:/' \xa0\u202f+-]*([eET][-+\d:.Z]+)? ?[%$€£)]?")


class Layout(NamedTuple):
    header: list[str] | None
    width: int
    first_row: int
    """The index, among the rows given, of the first with data."""


def name_key(name: str) -> str:
    """Names match whatever their letter case and spacing."""
    return " ".join(unicodedata.normalize("NFKC", name).replace("_", " ").casefold().split())


def find_column(sheet: Sheet, wanted: str | int) -> int:
    """The index of the column that a user gave by its name or, failing that, its number from 1."""
    names, text = sheet.names, str(wanted).strip()
    matches = [at for at, name in enumerate(names) if name == text]
    matches = matches or [at for at, name in enumerate(names) if name_key(name) == name_key(text)]
    if len(matches) > 1:
        raise DataError(
            f"{sheet.source} has {len(matches)} columns named {text!r}: give its number, from 1."
        )
    if matches or (text.isdecimal() and 1 <= int(text) <= len(names)):
        return matches[0] if matches else int(text) - 1
    if sheet.header is None:
        raise SettingError(
            f"{sheet.source} has no header, "
            f"so give a column as a number from 1 to {len(names)}, not {text!r}."
        )
    for name in names:
        if "," in name and text in split_names(name):
            raise SettingError(
                f"{sheet.source} has no column {text!r}. In a list of columns, "
                f"a name with a comma needs double quotes: '\"{name}\"'."
            )
    near = difflib.get_close_matches(text, names, 1)
    hint = f"Did you mean {near[0]!r}?" if near else f"It has {listed_columns(names)}."
    raise SettingError(f"{sheet.source} has no column {text!r}. {hint}")


def listed_columns(names: Sequence[str]) -> str:
    return "the columns " + ", ".join(names[:30]) + ", …" * (len(names) > 30)


def is_figure(cell: str) -> bool:
    """Roughly: a number or a date."""
    return len(cell) < 40 and bool(_FIGURE.fullmatch(cell.strip()))


def usual_width(rows: Sequence[Sequence[str]]) -> tuple[int, int]:
    """The commonest number of cells and how many rows have it. Titles are narrower, so wider wins a tie."""
    counts = Counter(len(cells) for cells in rows if not is_blank(cells))
    count, width = max(((count, width) for width, count in counts.items()), default=(0, 0))
    return width, count


def find_layout(source: str, head: Sequence[Row], known_names: Collection[str]) -> Layout:
    """`known_names` are those that a header is expected to hold."""
    rows = [
        (at, [str(cell).strip() for cell in cells])
        for at, (_, cells) in enumerate(head)
        if not is_blank(cells)
    ]
    if not rows:
        raise DataError(f"{source} is empty.")
    width, _ = usual_width([cells for _, cells in rows])
    check_width(source, width)
    keys = set(map(name_key, known_names))
    for index, (at, cells) in enumerate(rows[:_MOST_TITLE_ROWS]):
        body = [other for _, other in rows[index + 1 :] if len(other) >= width]
        cells = [cells[0].removeprefix("#").strip() or cells[0], *cells[1:]]
        named = keys & set(map(name_key, cells))
        if len(named) >= max(len(keys) / 2, 2) or (
            len(keys) == 1 and named and len(cells) == 1 == width
        ):
            width = width if body and abs(len(cells) - width) <= 1 else len(cells)
            return Layout(_aligned(cells, width, body), width, at + 1)
        if _is_title(cells, width, body):
            continue
        if _is_header(cells, body, keys):
            width = len(cells) if len(rows) - index == 2 and len(cells) < width else width
            return Layout(_aligned(cells, width, body), width, at + 1)
        if len(cells) == width:
            # With no header below them, sparse rows that have the table's width and a figure are data.
            starts = (
                start for start, above in rows if len(above) == width and any(map(is_figure, above))
            )
            return Layout(None, width, min(at, next(starts, at)))
    return Layout(None, width, rows[0][0])


def _is_title(cells: list[str], width: int, body: list[list[str]]) -> bool:
    filled = sum(map(bool, cells))
    usual = max((sum(map(bool, other)) for other in body), default=width)
    return (len(cells) < width - 1 or filled <= max(usual // 3, 1)) and filled < usual


def _is_header(cells: list[str], body: list[list[str]], keys: set[str]) -> bool:
    if len(cells) > 2 and cells in (
        list(map(str, range(len(cells)))),
        ["", *map(str, range(len(cells) - 1))],
    ):
        return True
    if body and _are_years(cells) and not any(map(_are_years, body[:5])):
        return True
    is_alone, has_figures = [], False
    for cell, below in zip(cells, zip(*body, strict=False), strict=False):
        present = [other for other in below if other.lower() not in MISSING]
        is_word = (
            cell.lower() not in MISSING and any(map(str.isalpha, cell)) and not is_figure(cell)
        )
        holds_figures = sum(map(is_figure, present)) > 0.8 * len(present)
        is_alone.append(cell not in below)
        if is_word and is_alone[-1] and (holds_figures or name_key(cell) in keys):
            return True
        has_figures |= holds_figures and bool(cell)
    return not has_figures and all(is_alone) and not any(map(is_figure, cells))


def _are_years(cells: list[str]) -> bool:
    """Three or more years in a row, and else only words."""
    figures = [cell for cell in cells if is_figure(cell)]
    if len(figures) < 3 or not all(_YEAR.fullmatch(cell) for cell in figures):
        return False
    return {int(after) - int(before) for before, after in pairwise(figures)} in ({1}, {-1})


def _aligned(header: list[str], width: int, body: list[list[str]]) -> list[str]:
    """A header that is one short lacks the name of R's row labels, or a separator that ends each line."""
    if len(header) == width - 1 and any(other[width - 1] for other in body):
        return ["", *header]
    return (header + [""] * width)[:width]
