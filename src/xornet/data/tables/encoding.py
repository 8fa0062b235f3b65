"""From a column's values to a graph's inputs: fitted on the training rows, and then only applied."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from xornet.data.tables.inference import Found
from xornet.graph.interface import Column
from xornet.graph.layers import Array

MOST_CATEGORIES = 100_000
"""A model keeps this many of a column's commonest categories. The others are treated as unseen."""
_PERIODS = (365.2425, 7.0, 1.0)
_LEAST_CYCLES = 1.25
"""Unless a good part of a cycle comes twice, a season cannot be told from a trend."""


def fit_column(found: Found, rows: Array) -> Found:
    """The column as these rows show it, and all its values in the terms of that."""
    column, values = found
    seen = values[rows]
    if column.kind == "category":
        counts = np.bincount(seen, minlength=len(column.categories))
        kept = np.sort(
            np.argsort(-counts, kind="stable")[: min(MOST_CATEGORIES, np.count_nonzero(counts))]
        )
        codes = np.full(len(counts), -1)
        codes[kept] = np.arange(len(kept))
        return Found(
            dataclasses.replace(column, categories=tuple(column.categories[at] for at in kept)),
            codes[values],
        )
    present = seen[~np.isnan(seen)]
    fill = float(np.median(present)) if len(present) else 0.0
    periods = tuple(
        period
        for period in _PERIODS * (column.kind == "date" and len(present) > 0)
        if np.ptp(present) > _LEAST_CYCLES * period and np.ptp(present % period) > 1e-6
    )
    seen_range = (float(present.min()), float(present.max())) if len(present) else None
    column = dataclasses.replace(column, fill=fill, periods=periods, seen_range=seen_range)
    return Found(dataclasses.replace(column, flags_missing=len(present) < len(seen)), values)


def encode(columns: Sequence[tuple[Column, Array]]) -> Array:
    """(rows, inputs) in float64, as `Column` specifies."""
    inputs: list[Array] = []
    for column, values in columns:
        is_missing = np.isnan(values)
        filled = np.where(is_missing, column.fill or 0, values) if is_missing.any() else values
        inputs += filled, *(filled % period for period in column.periods)
        if column.flags_missing:
            inputs.append(is_missing)
    return np.ascontiguousarray(np.array(inputs, np.float64).T)
