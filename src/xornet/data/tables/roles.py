"""What a user says of a table's columns: which to predict, leave out, group by or weigh by."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xornet.data.tables.inference import Found, Survey
from xornet.data.tables.layout import find_column, name_key
from xornet.data.tables.names import split_names
from xornet.data.tables.sheet import Cells, Sheet
from xornet.errors import DataError, SettingError
from xornet.graph.layers import Array

Name = str | int
"""A column's name or, failing that, its number from 1."""

_CLASHES = {
    "the target": ("ignored", "the group", "the time", "the weight", "a category"),
    "a category": ("ignored", "the group", "the weight"),
    "the group": ("the weight",),
}


class Roles(NamedTuple):
    """`xornet.train` documents these."""

    group: Name | None = None
    time: Name | None = None
    weight: Name | None = None
    categories: Sequence[Name] = ()

    @property
    def names(self) -> list[Name]:
        single = self.group, self.time, self.weight
        return [*(name for name in single if name is not None), *self.categories]


class Places(NamedTuple):
    """The columns that have a role, as indices into the table's."""

    targets: tuple[int, ...] = ()
    ignored: frozenset[int] = frozenset()
    categories: frozenset[int] = frozenset()
    group: int | None = None
    time: int | None = None
    weight: int | None = None


def find_places(
    sheet: Sheet, target: Name | Sequence[Name], ignore: Sequence[Name], roles: Roles
) -> Places:
    def find(name: Name | None) -> int | None:
        return None if name is None else find_column(sheet, name)

    places = Places(
        find_targets(sheet, target),
        frozenset(find_column(sheet, name) for name in ignore),
        frozenset(find_column(sheet, name) for name in roles.categories),
        find(roles.group),
        find(roles.time),
        find(roles.weight),
    )
    columns: dict[str, set[int | None]] = {
        "the target": {*places.targets},
        "ignored": {*places.ignored},
        "a category": {*places.categories},
        "the group": {places.group},
        "the time": {places.time},
        "the weight": {places.weight},
    }
    for role, others in _CLASHES.items():
        for other in others:
            for at in columns[role] & columns[other]:
                if at is not None:
                    name = sheet.names[at]
                    raise SettingError(f"The column {name!r} is {role}, so it cannot be {other}.")
    return places


def find_targets(sheet: Sheet, target: Name | Sequence[Name]) -> tuple[int, ...]:
    """A text that is no column's name may list several."""
    names = [target] if isinstance(target, str | int) else target
    if isinstance(target, str) and name_key(target) not in map(name_key, sheet.names):
        names = split_names(target) or names
    places = tuple(find_column(sheet, name) for name in names)
    if len(set(places)) < len(places):
        raise SettingError(f"The targets name a column twice: {target}.")
    # A model's outputs are matched to columns by name, so those of one name keep the table's order.
    has_namesakes = len({sheet.names[at] for at in places}) < len(places)
    return tuple(sorted(places)) if has_namesakes else places


def read_weights(survey: Survey, name: str, cells: Cells) -> Found:
    """NaN where a cell is empty."""
    found = survey.by_content(name, cells, cure=". Correct it")
    if found.column.kind != "number":
        raise DataError(f"The weights, column {name!r} of {cells.source}, must all be numbers.")
    if (is_negative := found.values < 0).any():
        raise cells.error(is_negative.argmax(), "is negative, which a weight cannot be")
    if not (found.values > 0).any():
        raise DataError(f"No row of {cells.source} has a weight above 0 in column {name!r}.")
    return found


def read_times(survey: Survey, name: str, cells: Cells) -> Found:
    found = survey.by_content(name, cells, cure=". Correct it, or empty the cell")
    if found.column.kind == "category":
        raise DataError(f"The time, column {name!r} of {cells.source}, must hold dates or numbers.")
    return found


def with_gaps(found: Found) -> Array:
    """A column's values, with NaN where one is missing even among categories."""
    column, values = found
    return np.where(values == 0, np.nan, values) if column.categories[:1] == ("",) else values
