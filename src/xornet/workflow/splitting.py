"""Which of a table's rows are held out for its score. The order of the rows has no part in that."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from xornet.data.splits import LEAST_ROWS, hold_out, hold_out_last
from xornet.data.tables.inference import Found
from xornet.data.tables.roles import with_gaps
from xornet.data.tables.training import Table
from xornet.errors import DataError
from xornet.graph.layers import Array

_CHANCE = 0.05
"""A row that is less likely than this to have a twin by chance is taken for a copy of it."""
_TIME_BLOCKS = 25


class Split(NamedTuple):
    """Indices into a table's rows."""

    rows: Array
    """All, in an order that depends on what they hold, and not on where they stand in the file."""
    kept: Array
    held: Array
    groups: Array | None
    """A number from 0 for each of the table's rows, if some must stay together: the table's groups,
    blocks of time in their order, or copies of a row."""


def split(table: Table) -> Split:
    """About a fifth is held out: whole groups, the latest rows, or the groups that start last.

    The table needs two rows. Without a group or a time, copies of a row stay together.
    """
    used = [*table.features, *(table.columns[at] for at in table.targets)]
    keys = _hashes(found.values for found in used)
    roles = [found.values for found in (table.group, table.time) if found]
    rows = np.lexsort([*roles, *([] if table.weights is None else [table.weights]), keys])
    # Ranks in that order stand for the rows, as their places in the file must not.
    ranks = np.argsort(rows)
    groups: Array | None
    if table.group:
        groups = _groups(table.source, table.group, ranks)
        if table.time:
            starts = np.full(groups.max() + 1, np.inf)
            np.minimum.at(starts, groups, _moments(table.source, table.time))
            groups = np.argsort(np.argsort(starts, kind="stable"))[groups]
        is_held = hold_out_last(groups) if table.time else hold_out(groups)
    elif table.time:
        moments = _moments(table.source, table.time)
        is_held = hold_out_last(moments)
        sizes = np.bincount(moments)
        groups = _numbered(((np.cumsum(sizes) - sizes) * _TIME_BLOCKS // len(rows))[moments])
    else:
        groups = _copies(table, keys)
        is_held = hold_out(ranks if groups is None else groups)
    return Split(rows, rows[~is_held[rows]], rows[is_held[rows]], groups)


def _hashes(columns: Iterable[Array]) -> Array:
    keys = np.zeros(1, np.uint64)
    for values in columns:
        # As float32, so that a number keeps its place when it is saved again with other digits.
        bits = (np.nan_to_num(values, nan=np.pi).astype(np.float32) + 0).view(np.uint32)
        keys = (keys ^ (keys >> 29) ^ bits) * np.uint64(0x9E3779B97F4A7C15)
    return keys


def _numbered(values: Array) -> Array:
    return np.unique(values, return_inverse=True)[1]


def _groups(source: str, group: Found, ranks: Array) -> Array:
    """A row that names no group is one by itself."""
    values = with_gaps(group)
    is_missing = np.isnan(values)
    _check_varied(source, group, values[~is_missing])
    return _numbered(np.where(is_missing, np.nanmax(values) + 1 + ranks, values))


def _moments(source: str, time: Found) -> Array:
    """The different times, numbered in order. A row that has none counts among the earliest."""
    is_missing = np.isnan(time.values)
    _check_varied(source, time, time.values[~is_missing])
    return _numbered(np.where(is_missing, np.nanmin(time.values), time.values))


def _check_varied(source: str, found: Found, present: Array) -> None:
    if not len(present) or not np.ptp(present):
        raise DataError(
            f"The column {found.column.name!r} of {source} needs two different values at least, "
            "for some rows to be held out by it."
        )


def _copies(table: Table, keys: Array) -> Array | None:
    """A copy among the training rows gives a held-out row away. Twins that come by chance, as among
    a few categories, will come in new data too, so they may part."""
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    if not LEAST_ROWS <= len(firsts) < len(keys) or _twins_a_row(table, firsts) > _CHANCE:
        return None
    return groups


def _twins_a_row(table: Table, rows: Array) -> float:
    """As expected among these rows if the columns were independent."""
    twins = float(len(rows))
    for _, values in table.features:
        shares = np.unique(values[rows], return_counts=True)[1] / len(rows)
        twins *= float(shares @ shares)
    return twins
