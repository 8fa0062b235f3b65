"""Plain-text tables, counts and figures."""

from collections.abc import Container, Sequence


def counted(count: int, noun: str) -> str:
    """Such as "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def figure(value: float) -> str:
    """Four significant digits, or all the whole ones of an amount such as a price."""
    return f"{value:,.0f}" if 9999.5 <= abs(value) < 1e12 else f"{value:,.4g}"


def aligned(lines: Sequence[Sequence[str]], right: Container[int] = ()) -> str:
    """Cells in columns, those numbered in `right` flush right."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(
            (cell.rjust if at in right else cell.ljust)(widths[at]) for at, cell in enumerate(line)
        ).rstrip()
        for line in lines
    )
