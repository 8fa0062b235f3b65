"""A second table, which a model is scored on and never learns from."""

import os
import warnings
from typing import Any, NamedTuple

import numpy as np

from xornet.data.dataset import Hints
from xornet.data.sources import is_table
from xornet.data.tables.applying import open_rows
from xornet.data.tables.encoding import fit_column
from xornet.data.tables.training import Table
from xornet.errors import DataError, DataWarning, SettingError
from xornet.graph.interface import Interface


class TestRows(NamedTuple):
    name: str
    data: Any
    hints: Hints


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
    is_any_known = False
    # Any doubts about the rows are told once, when they are scored.
    with (
        warnings.catch_warnings(action="ignore", category=DataWarning),
        open_rows(test, interface, 0, hints, with_target=True, with_weights=True) as reading,
    ):
        for (_, y), _, weights in reading.parts:
            assert y is not None
            counts = (y >= 0 if table.labels else ~np.isnan(y)).all(axis=1)
            is_any_known |= bool((counts if weights is None else counts * weights).any())
    if not is_any_known:
        raise DataError(f"No row of {name} counts and has a target like those of {table.source}.")
    return TestRows(name, test, hints)
