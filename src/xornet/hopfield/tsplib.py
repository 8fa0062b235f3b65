"""Cities from a TSPLIB file, or from a table of coordinates."""

import math
import os
import re
from typing import NamedTuple

import numpy as np

from xornet.errors import DataError
from xornet.files import read_text
from xornet.graph.layers import Array
from xornet.hopfield.tours import Edge, check_count

MOST_BYTES = 2**24
_SIGN_OF_TSPLIB = re.compile(
    r"^[ \t]*(DIMENSION[ \t]*:|(NODE_COORD|EDGE_WEIGHT)_SECTION)", re.I | re.M
)
_KEYWORD = re.compile(r"([A-Za-z]\w*)\s*[:=]?\s*(.*)")
_SECTIONS = ("NODE_COORD", "EDGE_WEIGHT", "FIXED_EDGES", "DISPLAY_DATA", "TOUR")
_OTHER_PROBLEMS = ("SALESMEN", "VEHICLES", "SCALE")
"""Keywords that LKH adds to TSPLIB. With any value but 1 they change the answer."""
_DISTANCES = (
    "EUC_2D", "EUC_3D", "MAN_2D", "MAN_3D", "MAX_2D", "MAX_3D", "CEIL_2D", "ATT", "GEO", "EXPLICIT",
)  # fmt: skip
# The part of the matrix that a format lists row by row. Columns of one triangle are rows of the other.
_UPPER = {"UPPER_ROW": 1, "LOWER_COL": 1, "UPPER_DIAG_ROW": 0, "LOWER_DIAG_COL": 0}
_LOWER = {"LOWER_ROW": -1, "UPPER_COL": -1, "LOWER_DIAG_ROW": 0, "UPPER_DIAG_COL": 0}
_LONGITUDES, _LATITUDES = ("lon", "lng", "long", "longitude"), ("lat", "latitude")
_EARTH_KM = 6371.0


class Cities(NamedTuple):
    distances: Array
    places: Array | None
    """(cities, 2), for drawing."""
    fixed_edges: tuple[Edge, ...] = ()
    """Pairs of cities, from 0, that the tour must join."""


def read_cities(path: str | os.PathLike[str]) -> Cities:
    text = "\n".join(read_text(path, MOST_BYTES).splitlines())
    if not _SIGN_OF_TSPLIB.search(text):
        return _from_table(path)
    try:
        with np.errstate(all="ignore"):
            return _Tsplib(text).cities()
    except DataError as error:
        raise DataError(f"{path}: {error}") from None


class _Tsplib:
    """Holds a file's keywords with their values, and each section's lines with their numbers."""

    def __init__(self, text: str) -> None:
        self._values: dict[str, str] = {}
        self._sections: dict[str, list[tuple[int, str]]] = {}
        section: list[tuple[int, str]] = []
        for number, line in enumerate(text.split("\n"), 1):
            line = line.partition("#")[0].strip()
            if match := _KEYWORD.fullmatch(line):
                keyword, line, section = match[1].upper(), match[2], []
                if keyword == "EOF":
                    break
                # Early files leave out the suffix of FIXED_EDGES_SECTION.
                if keyword.endswith("_SECTION") or keyword == "FIXED_EDGES":
                    section = self._sections.setdefault(keyword.removesuffix("_SECTION"), [])
                else:
                    self._values[keyword] = line.upper()
            section.append((number, line))

    def cities(self) -> Cities:
        self._check_problem()
        if not (count_text := self._value("DIMENSION")).isdecimal() or len(count_text) > 20:
            raise DataError(f"its DIMENSION, {count_text[:20]!r}, is not a number of cities.")
        check_count(count := int(count_text))
        kind = self._choice("EDGE_WEIGHT_TYPE", _DISTANCES)
        names, places = np.arange(1.0, count + 1), None
        if kind != "EXPLICIT" or "NODE_COORD" in self._sections:
            is_solid = kind.endswith("3D") or (
                kind == "EXPLICIT" and self._values.get("NODE_COORD_TYPE") == "THREED_COORDS"
            )
            names, places = self._places("NODE_COORD", count, 3 if is_solid else 2)
        if kind == "EXPLICIT":
            distances = self._explicit(count)
        else:
            assert places is not None
            distances = _measured(kind, places)
        if "DISPLAY_DATA" in self._sections:
            _, places = self._places("DISPLAY_DATA", count, 2)
        elif places is not None:
            places = places[:, ::-1] if kind == "GEO" else places[:, :2]
        return Cities(distances, places, self._fixed_edges(names.tolist()))

    def _check_problem(self) -> None:
        if not re.match(r"S?TSP\b", kind := self._values.get("TYPE", "TSP")):
            raise DataError(f"its type is {kind[:20]}, and only the symmetric TSP is supported.")
        unsupported = [f"{name[:30]}_SECTION" for name in self._sections if name not in _SECTIONS]
        unsupported += [name for name in _OTHER_PROBLEMS if self._values.get(name, "1") != "1"]
        if unsupported:
            raise DataError(
                f"its {unsupported[0]} is not supported. "
                "Without it, one tour is found in which any city may follow any other."
            )

    def _value(self, keyword: str) -> str:
        if not self._values.get(keyword):
            raise DataError(f"it lacks {keyword}.")
        return self._values[keyword]

    def _choice(self, keyword: str, choices: tuple[str, ...]) -> str:
        if (value := self._value(keyword)) not in choices:
            raise DataError(f"its {keyword} is {value[:20]}; supported are {', '.join(choices)}.")
        return value

    def _numbers(self, section: str, count: int | None = None) -> Array:
        if section not in self._sections:
            raise DataError(f"it lacks {section}_SECTION.")
        numbers = np.array(
            [_number(word, at) for at, line in self._sections[section] for word in line.split()]
        )
        if count not in (None, len(numbers)):
            raise DataError(
                f"its {section}_SECTION has {len(numbers):,} numbers, where its DIMENSION and "
                f"kind of distances call for {count:,}."
            )
        return numbers

    def _places(self, section: str, count: int, axes: int) -> tuple[Array, Array]:
        """The cities' own numbers in rising order, and their coordinates."""
        rows = self._numbers(section, count * (1 + axes)).reshape(count, -1)
        names, order, repeats = np.unique(rows[:, 0], return_index=True, return_counts=True)
        if len(names) < count:
            raise DataError(f"its {section}_SECTION lists city {names[repeats.argmax()]:g} twice.")
        return names, rows[order, 1:]

    def _explicit(self, count: int) -> Array:
        form = self._choice("EDGE_WEIGHT_FORMAT", ("FULL_MATRIX", *_UPPER, *_LOWER))
        if form == "FULL_MATRIX":
            return self._numbers("EDGE_WEIGHT", count**2).reshape(count, count)
        if form in _UPPER:
            where = np.triu_indices(count, _UPPER[form])
        else:
            where = np.tril_indices(count, _LOWER[form])
        matrix = np.zeros((count, count))
        matrix[where] = self._numbers("EDGE_WEIGHT", len(where[0]))
        return matrix + matrix.T

    def _fixed_edges(self, names: list[float]) -> tuple[Edge, ...]:
        if "FIXED_EDGES" not in self._sections:
            return ()
        ends = [name for name in self._numbers("FIXED_EDGES").tolist() if name != -1]
        if strangers := set(ends) - set(names):
            raise DataError(f"its FIXED_EDGES_SECTION names {min(strangers):g}, which is no city.")
        if len(ends) % 2:
            raise DataError("its FIXED_EDGES_SECTION must list pairs of cities.")
        cities = [names.index(name) for name in ends]
        return tuple(zip(cities[::2], cities[1::2], strict=True))


def _number(word: str, line: int) -> float:
    try:
        value = float(word)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise DataError(
            f"line {line} has {word[:20]!r}. Write numbers as 1234.5, with spaces between them."
        )
    return value


def _measured(kind: str, places: Array) -> Array:
    """Distances between coordinates, rounded to whole numbers as TSPLIB defines them."""
    if kind == "GEO":
        # TSPLIB's own value of π, its radius, and coordinates in degrees and minutes.
        angles = 3.141592 * (np.trunc(places) + (places - np.trunc(places)) * 5 / 3) / 180
        return np.floor(6378.388 * _arcs(*angles.T) + 1)
    if kind == "CEIL_2D":
        return np.ceil(_straight(places))
    if kind == "ATT":
        return np.ceil(np.sqrt(_straight(places) ** 2 / 10) - 1e-9)
    order = {"MAN": 1, "EUC": 2, "MAX": math.inf}[kind[:3]]
    return np.floor(_straight(places, order) + 0.5)


def _straight(places: Array, order: float = 2) -> Array:
    return np.linalg.norm(places[:, None] - places, order, axis=2)


def _arcs(latitudes: Array, longitudes: Array) -> Array:
    across = np.outer(np.cos(latitudes), np.cos(latitudes)) * np.cos(
        longitudes[:, None] - longitudes
    )
    return np.arccos((np.outer(np.sin(latitudes), np.sin(latitudes)) + across).clip(-1, 1))


def _from_table(path: str | os.PathLike[str]) -> Cities:
    """Columns named x and y, or latitude and longitude; or else the last two of numbers."""
    from xornet.data.tables.training import read_columns

    columns = [
        (column.name.lower(), values)
        for column, values in read_columns(path, 8 * MOST_BYTES)[0]
        if column.kind == "number"
    ]
    named = dict(columns)
    earth = [named[name] for names in (_LONGITUDES, _LATITUDES) for name in names if name in named]
    pair = earth if len(earth) == 2 else [named[name] for name in "xy" if name in named]
    if len(pair) != 2:
        is_numbered = len(columns) == 3 and bool((np.diff(columns[0][1]) == 1).all())
        pair = [values for _, values in columns[is_numbered:]]
    if len(pair) != 2 or np.isnan(pair).any():
        raise DataError(
            f"{path} needs two full columns of numbers, named x and y or latitude and longitude."
        )
    check_count(len(places := np.column_stack(pair)))
    return Cities(
        _EARTH_KM * _arcs(*np.radians(places.T[::-1])) if len(earth) == 2 else _straight(places),
        places,
    )
