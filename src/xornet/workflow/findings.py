"""What a user is told about a table before training: its columns, and any leak."""

import numpy as np

from xornet.data.tables.inference import Found
from xornet.data.tables.training import Table
from xornet.graph.interface import CLOCK, Column
from xornet.graph.layers import Array
from xornet.text import figure
from xornet.training.outliers import without_slips

_SUSPICIOUS = 0.02
"""Of the errors, or squared errors, that a constant answer makes."""
_MOST_ROWS = 20_000
_MOST_NAMES = 40
_TITLES = {"number": "Numbers", "category": "Categories", "date": "Dates", "unused": "Left out"}


def describe(table: Table) -> list[str]:
    form = ", ".join(filter(None, [table.form, "" if table.has_header else "no header"]))
    lines = [
        f"Read {len(table.y):,} rows of {len(table.columns):,} columns"
        + (f" ({form})." if form else "."),
        *table.remarks,
        _targets(table),
        *_slips(table),
    ]
    for kind, title in _TITLES.items():
        names = [
            _name(at, found) for at, found in enumerate(table.columns) if found.column.kind == kind
        ]
        more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
        if names:
            lines.append(f"{title}: {', '.join(names[:_MOST_NAMES])}{more}.")
    return lines


def _targets(table: Table) -> str:
    if len(table.targets) == 1:
        task = f"{len(table.labels):,} classes" if table.labels else "regression"
        if unit := _unit(table.columns[table.targets[0]].column):
            task += f", {unit}"
        return f"Target: {table.target_names[0]!r}, column {table.targets[0] + 1}: {task}."
    task = " or ".join(map(repr, table.labels)) + " in each" if table.labels else "regression"
    return f"Targets: {', '.join(map(repr, table.target_names))}: {task}."


def _slips(table: Table) -> list[str]:
    if table.labels:
        return []
    y = table.y.reshape(len(table.y), -1)
    taken = without_slips(y)
    return [
        f"The value {figure(y[row, at])} of {table.target_names[at]!r} lies so far from all others "
        f"that training takes it as {figure(taken[row, at])}. If it is a slip, correct it."
        for row, at in np.argwhere(taken != y)[:_MOST_NAMES]
    ]


def _unit(column: Column) -> str:
    """That of a column's values, which are also those of a target's predictions."""
    if column.unit == "%":
        return "in %, as a fraction"
    return f"in {'seconds' if column.unit == CLOCK else column.unit}" if column.unit else ""


def _name(at: int, found: Found) -> str:
    column, values = found
    details = [column.note or column.date_order or _unit(column)]
    if column.categories:
        details.append(f"{len(column.categories):,}")
    if column.kind == "number" and (missing := np.isnan(values).sum()):
        details.append(f"{missing:,} missing")
    detail = ", ".join(filter(None, details))
    return (column.name or f"column {at + 1}") + (f" ({detail})" if detail else "")


def leaks(table: Table, kept: Array, held: Array) -> list[str]:
    return [
        f"The column {name!r} alone gives the target "
        + (f"{target.name!r} away. " if len(table.targets) > 1 else "away. ")
        + "If it is not known when you predict, it is a leak: ignore it."
        for target, y in (table.columns[at] for at in table.targets)
        for name in _leaks(table, y, kept[:_MOST_ROWS], held)
    ]


def _leaks(table: Table, y: Array, kept: Array, held: Array) -> list[str]:
    """Each column alone answers the held-out rows with the target of the nearest training row."""

    def error(answers: Array) -> float:
        return float(
            np.mean(answers != y[held]) if table.labels else np.mean((answers - y[held]) ** 2)
        )

    usual = np.bincount(y[kept].astype(int)).argmax() if table.labels else y[held].mean()
    baseline, found = error(np.array(usual)), []
    for column, values in table.features if len(table.features) > 1 and len(held) >= 10 else ():
        values = np.nan_to_num(values, nan=-1e35)
        order = kept[np.argsort(values[kept], kind="stable")]
        nearest = np.searchsorted((values[order[1:]] + values[order[:-1]]) / 2, values[held])
        if baseline and error(y[order[nearest]]) <= _SUSPICIOUS * baseline:
            found.append(column.name)
    return found
