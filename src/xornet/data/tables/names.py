"""Lists of column names, as they are typed on a command line."""

import csv


def split_names(text: str) -> list[str]:
    """At commas. A name that holds one goes in double quotes."""
    lines = csv.reader(text.splitlines(), skipinitialspace=True)
    return [name for names in lines for name in names if name]
