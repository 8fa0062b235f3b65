"""A bar for each column, as the terminal and the plot both show it."""

import math
from typing import NamedTuple

from xornet.text import aligned

_MOST_BARS = 30
_MOST_LETTERS = 40
_WIDTH = 30


class Bar(NamedTuple):
    name: str
    cell: str | None
    value: float

    @property
    def label(self) -> str:
        return printable(self.name) + ("" if self.cell is None else f" = {printable(self.cell)}")


class Chart(NamedTuple):
    """Its bars come with the largest first."""

    title: str
    bars: list[Bar]
    adds_up: bool = False

    def shown(self) -> list[Bar]:
        """Many small bars become one: their sum where that means something, or else the largest."""
        if len(self.bars) <= _MOST_BARS:
            return self.bars
        rest = [bar.value for bar in self.bars[_MOST_BARS - 1 :]]
        name = f"{len(rest):,} other columns" + ("" if self.adds_up else ", at most")
        return [*self.bars[: _MOST_BARS - 1], Bar(name, None, (sum if self.adds_up else max)(rest))]

    def __str__(self) -> str:
        bars = self.shown()
        values = [bar.value for bar in bars]
        low, high = min(0, *values), max(0, *values)
        largest, unit = max(-low, high), (high - low) / _WIDTH or 1
        lines = []
        for bar in bars:
            length = round(abs(bar.value) / unit)
            indent = round(-low / unit) - (length if bar.value < 0 else 0)
            drawn = " " * indent + ("░" if bar.value < 0 else "█") * length
            lines.append([bar.label, number(bar.value, largest, self.adds_up), drawn])
        if self.adds_up:
            lines.append(["Total", number(sum(values), largest, with_sign=True), ""])
        return f"{self.title}\n\n{aligned(lines, right=[1])}"


def number(value: float, scale: float, with_sign: bool = False) -> str:
    """With the decimals that give `scale` four digits."""
    sign = "+" if with_sign else ""
    if not 1e-9 < abs(scale) < 1e15:
        return f"{value:{sign}.4g}"
    decimals = max(3 - math.floor(math.log10(abs(scale))), 0)
    return f"{value:{sign}z,.{decimals}f}"


def printable(text: str) -> str:
    """Users' text on one short line, with nothing in it that a terminal would obey."""
    text = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
    if len(text) <= _MOST_LETTERS:
        return text
    return f"{text[: _MOST_LETTERS // 2]}…{text[1 - _MOST_LETTERS // 2 :]}"
