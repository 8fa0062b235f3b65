"""Which of a table's rows are held out for its score."""

from typing import NamedTuple

import numpy as np

from xornet.data.tables.training import Table
from xornet.graph.layers import Array
from xornet.workflow.job import LEAST_ROWS, hold_out

_CHANCE = 0.05
"""A row that is less likely than this to have a twin by chance is taken for a copy of it."""


class Split(NamedTuple):
    rows: Array
    """In an order that depends on what they hold, and not on where they stand in the file."""
    kept: Array
    held: Array
    copies: int
    """How many rows repeat another, and were kept on its side."""


def split(table: Table) -> Split:
    keys = np.zeros(len(table.y), np.uint64)
    for _, values in *table.features, table.columns[table.target]:
        # As float32, so that a number keeps its place when it is saved again with other digits.
        bits = (np.nan_to_num(values, nan=np.pi).astype(np.float32) + 0).view(np.uint32)
        keys = (keys ^ (keys >> 29) ^ bits) * np.uint64(0x9E3779B97F4A7C15)
    rows = np.argsort(keys, kind="stable")
    is_new = np.diff(keys[rows], prepend=keys[rows[0]] ^ np.uint64(1)) != 0
    # A copy among the training rows gives a held-out row away. Twins that come by chance, as among
    # a few categories, will come in new data too.
    if is_new.all() or is_new.sum() < LEAST_ROWS or _twins_a_row(table, rows[is_new]) > _CHANCE:
        is_new[:] = True
    _, held = hold_out(int(is_new.sum()))
    is_held = np.isin(np.cumsum(is_new) - 1, held)
    return Split(rows, rows[~is_held], rows[is_held], int((~is_new).sum()))


def _twins_a_row(table: Table, rows: Array) -> float:
    """As expected among these rows if the columns were independent."""
    twins = float(len(rows))
    for _, values in table.features:
        shares = np.unique(values[rows], return_counts=True)[1] / len(rows)
        twins *= float(shares @ shares)
    return twins
