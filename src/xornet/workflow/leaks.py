"""Columns that give the target away."""

import numpy as np

from xornet.data.tables.training import Table
from xornet.graph.layers import Array

_SUSPICIOUS = 0.02
"""Of the errors, or squared errors, that a constant answer makes."""
_MOST_ROWS = 20_000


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
