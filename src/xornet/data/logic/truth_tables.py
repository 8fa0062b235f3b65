"""Enumerating inputs, the families of functions with a name, and tables given as columns."""

import re
import string

import numpy as np

from xornet.data.dataset import Dataset
from xornet.errors import DataError
from xornet.graph.interface import Column
from xornet.graph.layers import Array

MOST_INPUTS = 20
MOST_CELLS = 2**25
"""Rows times outputs."""


def check_size(name: str, inputs: int, outputs: int = 1) -> None:
    if inputs > MOST_INPUTS:
        raise DataError(
            f"{name} has {inputs:,} inputs, too many to list every row; the limit is {MOST_INPUTS}."
        )
    if outputs << inputs > MOST_CELLS:
        raise DataError(
            f"{name} has {outputs << inputs:,} output cells; the limit is {MOST_CELLS:,}."
        )


def all_rows(inputs: int) -> Array:
    """Every combination of bits, counting up with the first column highest."""
    return np.ascontiguousarray(np.indices((2,) * inputs, np.uint8).reshape(inputs, -1).T)


def named(name: str) -> Dataset | None:
    """`parity:N` or `majority:N`."""
    if not (match := re.fullmatch(r"(parity|majority):(\d{1,9})", name.lower())) or not int(
        match[2]
    ):
        return None
    check_size(name, inputs := int(match[2]))
    x = all_rows(inputs)
    y = x.sum(axis=1) % 2 if match[1] == "parity" else x.sum(axis=1) > inputs / 2
    return Dataset(
        name, x, y.astype(np.uint8), None, True, tuple(string.ascii_uppercase[:inputs]), (match[1],)
    )


def from_columns(
    name: str, header: list[str] | None, bits: Array, targets: list[int] | None, is_declared: bool
) -> Dataset | None:
    """A truth table lists every combination of its inputs once, unless it `is_declared` to be one.

    Without `targets`, the inputs are the first columns. −1 in `bits` is a don't-care.
    """
    rows, width = bits.shape
    is_power = rows & (rows - 1) == 0 and 0 < rows.bit_length() - 1 < width
    targets = targets or list(range(rows.bit_length() - 1 if is_power else width - 1, width))
    inputs = [at for at in range(width) if at not in targets]
    x, y = bits[:, inputs], bits[:, sorted(targets)]
    is_complete = rows == 2 ** len(inputs) and len(np.unique(x, axis=0)) == rows
    if not inputs or (x < 0).any() or not (is_complete or is_declared):
        return None
    names = [
        tuple(header[at] for at in part) if header else () for part in (inputs, sorted(targets))
    ]
    columns = tuple(
        Column(str(at + 1), "target" if at in targets else "number")
        for at in range(width)
        if not header
    )
    return Dataset(
        name,
        x.astype(np.uint8),
        y.clip(0).astype(np.uint8),
        None,
        True,
        names[0],
        names[1],
        cares=y >= 0,
        columns=columns,
    )
