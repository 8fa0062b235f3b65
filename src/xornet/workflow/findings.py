"""What a user is told about a table before training: its columns, and any leak."""

import numpy as np

from xornet.data.tables.inference import Found
from xornet.data.tables.training import Table
from xornet.graph.layers import Array

_SUSPICIOUS = 0.02
"""Of the errors, or squared errors, that a constant answer makes."""
_MOST_ROWS = 20_000
_MOST_NAMES = 40
_TITLES = {"number": "Numbers", "category": "Categories", "date": "Dates", "unused": "Left out"}


def describe(table: Table) -> list[str]:
    form = ", ".join(filter(None, [table.form, "" if table.has_header else "no header"]))
    task = f"{len(table.labels):,} classes" if table.labels else "regression"
    lines = [
        f"Read {len(table.y):,} rows of {len(table.columns):,} columns"
        + (f" ({form})." if form else "."),
        *table.remarks,
        f"Target: {table.columns[table.target].column.name!r}, column {table.target + 1}: {task}.",
    ]
    for kind, title in _TITLES.items():
        names = [
            _name(at, found) for at, found in enumerate(table.columns) if found.column.kind == kind
        ]
        more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
        if names:
            lines.append(f"{title}: {', '.join(names[:_MOST_NAMES])}{more}.")
    return lines


def _name(at: int, found: Found) -> str:
    column, values = found
    detail = column.note or column.date_order or len(column.categories)
    if column.kind == "number" and (missing := np.isnan(values).sum()):
        detail = f"{missing:,} missing"
    return (column.name or f"column {at + 1}") + (f" ({detail})" if detail else "")


def leaks(table: Table, kept: Array, held: Array) -> list[str]:
    """Each column alone answers the held-out rows with the target of the nearest training row."""
    kept, y = kept[:_MOST_ROWS], table.y

    def error(answers: Array) -> float:
        return float(
            np.mean(answers != y[held]) if table.labels else np.mean((answers - y[held]) ** 2)
        )

    usual = np.bincount(y[kept].astype(int)).argmax() if table.labels else y[kept].mean()
    baseline, found = error(np.array(usual)), []
    for column, values in table.features if len(table.features) > 1 and len(held) >= 10 else ():
        values = np.nan_to_num(values, nan=-1e35)
        order = kept[np.argsort(values[kept], kind="stable")]
        nearest = np.searchsorted((values[order[1:]] + values[order[:-1]]) / 2, values[held])
        if baseline and error(y[order[nearest]]) <= _SUSPICIOUS * baseline:
            found.append(
                f"The column {column.name!r} alone gives the target away. "
                "If it is not known when you predict, it is a leak: ignore it."
            )
    return found
