"""Cities from a TSPLIB file, or from a table of coordinates."""

import os
import re
from typing import NamedTuple

import numpy as np

from xornet.errors import DataError
from xornet.files import read_text
from xornet.graph.layers import Array
from xornet.hopfield.tours import check_count

MOST_BYTES = 2**24
_KEYWORD = re.compile(r"^[ \t]*([A-Za-z][A-Za-z_]+)[ \t]*(?::(.*))?$", re.MULTILINE)
# The part of the matrix that a format lists row by row. Columns of one triangle are rows of the other.
_TRIANGLES = {"UPPER_ROW": 1, "LOWER_COL": 1, "UPPER_DIAG_ROW": 0, "LOWER_DIAG_COL": 0}
_LOWER = {"LOWER_ROW": -1, "UPPER_COL": -1, "LOWER_DIAG_ROW": 0, "UPPER_DIAG_COL": 0}
_LONGITUDES, _LATITUDES = ("lon", "lng", "long", "longitude"), ("lat", "latitude")
_EARTH_KM = 6371.0


class Cities(NamedTuple):
    distances: Array
    places: Array | None
    """(cities, 2), for drawing."""


def read_cities(path: str | os.PathLike[str]) -> Cities:
    text = read_text(path, MOST_BYTES)
    if "_SECTION" not in text.upper():
        return _from_table(path)
    _, *parts = _KEYWORD.split("\n".join(text.splitlines()))
    fields = {
        key.upper(): f"{value or ''} {rest}".strip()
        for key, value, rest in zip(*[iter(parts)] * 3, strict=True)
    }
    try:
        with np.errstate(all="ignore"):
            return _from_fields(fields)
    except DataError as error:
        raise DataError(f"{path}: {error}") from None
    except (KeyError, ValueError) as error:
        problem = (
            f"it lacks {error.args[0]}"
            if isinstance(error, KeyError)
            else f"a number is wrong or missing ({error})"
        )
        raise DataError(f"{path} is not a whole TSPLIB file: {problem}.") from None


def _from_fields(fields: dict[str, str]) -> Cities:
    if not fields.get("TYPE", "TSP").upper().startswith("TSP"):
        raise DataError(
            f"its type is {fields['TYPE'][:20]}, and only the symmetric TSP is supported."
        )
    check_count(count := int(fields["DIMENSION"]))
    kind, places = fields["EDGE_WEIGHT_TYPE"].upper(), None
    if section := fields.get("NODE_COORD_SECTION") or fields.get("DISPLAY_DATA_SECTION"):
        rows = np.array(section.split(), float).reshape(count, 3)
        places = rows[np.argsort(rows[:, 0], kind="stable"), 1:]
    if kind == "EXPLICIT":
        return Cities(
            _explicit(
                fields["EDGE_WEIGHT_FORMAT"].upper(),
                np.array(fields["EDGE_WEIGHT_SECTION"].split(), float),
                count,
            ),
            places,
        )
    if places is None:
        raise KeyError("NODE_COORD_SECTION")
    if kind == "GEO":
        # TSPLIB's own value of π, its radius, and coordinates in degrees and minutes.
        angles = 3.141592 * (np.trunc(places) + (places - np.trunc(places)) * 5 / 3) / 180
        return Cities(np.floor(6378.388 * _arcs(*angles.T) + 1), places[:, ::-1])
    straight = _straight(places)
    rounded = {
        "EUC_2D": np.floor(straight + 0.5),
        "CEIL_2D": np.ceil(straight),
        "ATT": np.ceil(np.sqrt(straight**2 / 10) - 1e-9),
    }
    if kind not in rounded:
        raise DataError(
            f"its distances are {kind[:20]}; supported are {', '.join(rounded)}, GEO and EXPLICIT."
        )
    return Cities(rounded[kind], places)


def _explicit(form: str, numbers: Array, count: int) -> Array:
    if form == "FULL_MATRIX":
        return numbers.reshape(count, count)
    matrix = np.zeros((count, count))
    where = (
        np.triu_indices(count, _TRIANGLES[form])
        if form in _TRIANGLES
        else np.tril_indices(count, _LOWER[form])
    )
    matrix[where] = numbers.reshape(where[0].shape)
    return matrix + matrix.T


def _straight(places: Array) -> Array:
    return np.linalg.norm(places[:, None] - places, axis=2)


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
        for column, values in read_columns(path, 8 * MOST_BYTES)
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
