"""Plain-text tables."""

from collections.abc import Container, Sequence


def aligned(lines: Sequence[Sequence[str]], right: Container[int] = ()) -> str:
    """Cells in columns, those numbered in `right` flush right."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(
            (cell.rjust if at in right else cell.ljust)(widths[at]) for at, cell in enumerate(line)
        ).rstrip()
        for line in lines
    )
