"""Lists of column names, as they are given in Python or typed on a command line."""

import csv
from collections.abc import Iterable
from typing import Any


def as_names(names: Any) -> list[Any]:
    """From several, one or None."""
    if names is None:
        return []
    return list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]


def split_names(text: str) -> list[str]:
    """At commas. A name that holds one goes in double quotes."""
    lines = csv.reader(text.splitlines(), skipinitialspace=True)
    return [name for names in lines for name in names if name]
