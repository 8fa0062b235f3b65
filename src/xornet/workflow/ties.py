"""Columns that tie a table's rows together, so that rows held out at random may score too well."""

from typing import NamedTuple

import numpy as np

from xornet.data.tables.inference import Found
from xornet.data.tables.roles import with_gaps
from xornet.data.tables.training import Table
from xornet.data.variation import Variation, as_signals, variation
from xornet.graph.layers import Array

_MOST_SUSPECTS = 8
_LEAST_VALUES = 10
_LEAST_REPEATS = 0.1
"""The share of rows that repeat an ID."""
_LARGEST_GROUP = 0.25
_TIED = 0.25
"""The share of the target's variance, or of the inputs', that an ID accounts for."""
_MARKED = 0.8
"""The share of an input's variance, or its like spread over several, that lets a model tell the ID."""


class RepeatingId(NamedTuple):
    found: Found
    is_category: bool
    """Whether it may as well be an ordinary input, such as a store, that new rows will share."""


def find_repeating_id(table: Table) -> RepeatingId | None:
    """The column of many values whose rows resemble each other most, if any does."""
    best, strongest = None, 0.0
    for columns, is_input in (table.features, True), (table.left_out, False):
        for found, of_target in _suspects(table, columns, is_input):
            rows, groups = _as_groups(found)
            of_inputs = [
                _tie(found, variation(groups, as_signals(values[rows], column.kind == "category")))
                for column, values in table.features
                if column is not found.column
            ] or [0.0]
            likeness, least, sizes = float(np.mean(of_inputs)), _TIED, np.bincount(groups)
            if not is_input:
                is_learned = sum(of_inputs) >= _MARKED and of_target.between >= least
            elif len(sizes) < max(2 * _LEAST_VALUES, len(rows) ** 0.5 / 2):
                # An input of few values is a category, unless it all but fixes the other inputs.
                is_learned, least = False, _MARKED
            else:
                if found.column.kind == "number":
                    # Many values that occur once suggest a measurement, so more is asked of it.
                    least += float((sizes == 1).mean()) / 2
                is_learned = _tie(found, of_target) >= least
            are_alike, strength = likeness >= least, likeness + of_target.between
            if (are_alike or is_learned) and strength > strongest:
                best, strongest = RepeatingId(found, is_input and not are_alike), strength
    return best


def _suspects(table: Table, columns: list[Found], is_input: bool) -> list[tuple[Found, Variation]]:
    """Those that could be a repeating ID and say most of a target, with how much they say."""
    columns = [found for found in columns if _could_be_id(found)]
    if not columns:
        return []
    targets = [as_signals(table.columns[at].values, bool(table.labels)) for at in table.targets]
    suspects = []
    for found in columns:
        rows, groups = _as_groups(found)
        of_target = max(variation(groups, (each[rows] for each in target)) for target in targets)
        if of_target.between >= _TIED or not is_input:
            suspects.append((found, of_target))
    return sorted(suspects, key=lambda suspect: -sum(suspect[1]))[:_MOST_SUSPECTS]


def _as_groups(found: Found) -> tuple[Array, Array]:
    """The rows that have a value, and the group of each."""
    values = with_gaps(found)
    rows = np.flatnonzero(~np.isnan(values))
    return rows, np.unique(values[rows], return_inverse=True)[1]


def _could_be_id(found: Found) -> bool:
    if found.column.kind == "date" or found.column.unit or (found.values % 1 > 0).any():
        return False
    rows, groups = _as_groups(found)
    sizes = np.bincount(groups)
    return bool(
        len(sizes) >= _LEAST_VALUES
        and len(rows) - len(sizes) >= _LEAST_REPEATS * len(found.values)
        and sizes.max() <= _LARGEST_GROUP * len(rows)
    )


def _tie(found: Found, shares: Variation) -> float:
    """Rows with the same measurement are alike too, but no more than those with the next one."""
    return shares.abrupt if found.column.kind == "number" else shares.between


def find_date(table: Table) -> Found | None:
    """The column of dates that orders the rows. Of several, the one that the target follows most."""
    target = table.columns[table.targets[0]].values
    best, strongest = None, -1.0
    for found in *table.features, *table.left_out:
        column, days = found
        if column.kind != "date" or np.isnan(days).mean() > 0.5:
            continue
        edges = np.unique(
            np.nanquantile(days, np.linspace(0, 1, _LEAST_VALUES + 1), method="lower")
        )
        periods = np.unique(np.searchsorted(edges, days), return_inverse=True)[1]
        strength = variation(periods, as_signals(target, bool(table.labels))).between
        if len(edges) > 2 and strength > strongest:
            best, strongest = found, strength
    return best
