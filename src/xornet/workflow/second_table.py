"""A second table, which a model is scored on and never learns from."""

import dataclasses
import os
import warnings
from typing import Any, NamedTuple

import numpy as np

from xornet.data.dataset import Hints
from xornet.data.sources import is_table
from xornet.data.tables.applying import read_rows
from xornet.data.tables.encoding import fit_column
from xornet.data.tables.layout import name_key
from xornet.data.tables.opening import open_table
from xornet.data.tables.training import WEIGHT_NOTE, Table
from xornet.errors import DataError, DataWarning, SettingError
from xornet.graph.interface import Column, Interface
from xornet.graph.layers import Array


class TestRows(NamedTuple):
    name: str
    data: Any
    hints: Hints
    weights: Array | None
    """One for each row, if both tables have the column of weights."""


def open_test(test: Any, training_data: Any, table: Table, hints: Hints) -> TestRows:
    """It is read through here, so that a fault in it is found before any training."""
    is_path = isinstance(test, str | os.PathLike)
    name = os.fspath(test) if is_path else "the test table"
    if is_path and not (os.path.isfile(test) and is_table(test)):
        raise DataError(f"The test rows must be a table in a file, and {name} is none.")
    is_same_file = (
        is_path
        and isinstance(training_data, str | os.PathLike)
        and os.path.exists(training_data)
        and os.path.samefile(test, training_data)
    )
    if is_same_file or test is training_data:
        raise SettingError("The test rows are the training rows. Give another table, or none.")
    rows = np.arange(len(table.y))
    columns = [
        (fit_column(found, rows) if found.column.is_input else found).column
        for found in table.columns
    ]
    interface = Interface(
        table.task, table.labels, columns=tuple(columns), has_header=table.has_header
    )
    # A row counts if it has every target, and is known if the model could get it right.
    is_known: list[Any] = [np.zeros(0, bool)]
    # Any doubts about the rows are told once, when they are scored.
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        for _, y in read_rows(test, interface, 0, hints, with_target=True):
            assert y is not None
            is_known.append((y >= 0 if table.labels else ~np.isnan(y)).all(axis=1))
        weights = _read_weights(test, interface, hints)
    counts = np.concatenate(is_known)
    if weights is not None:
        if (is_bad := (weights < 0) | (np.isnan(weights) & counts)).any():
            raise DataError(
                f"Row {is_bad.argmax() + 1:,} of {name} has a weight that is negative or missing."
            )
        counts &= weights > 0
    if not counts.any():
        raise DataError(f"No row of {name} counts and has a target like those of {table.source}.")
    return TestRows(name, test, hints, weights)


def _read_weights(test: Any, interface: Interface, hints: Hints) -> Array | None:
    weight = next((column for column in interface.columns if column.note == WEIGHT_NOTE), None)
    if weight is None:
        return None
    with open_table(test, hints, [weight.name]) as sheet:
        if sheet.header and interface.has_header:
            has_weights = name_key(weight.name) in map(name_key, sheet.header)
        else:
            has_weights = sheet.width == len(interface.columns)
    if not has_weights:
        return None
    # They are read as the only input of a model would be, so that they line up with the rows.
    columns = tuple(
        Column(column.name, "number", fill=0.0, flags_missing=True)
        if column is weight
        else Column(column.name, "unused" if column.is_input else column.kind)
        for column in interface.columns
    )
    only_weights = dataclasses.replace(interface, columns=columns)
    parts = [np.where(x[:, 1], np.nan, x[:, 0]) for x, _ in read_rows(test, only_weights, 0, hints)]
    return np.concatenate([np.zeros(0), *parts])
