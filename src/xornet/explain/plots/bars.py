"""What each column does to a model's answers."""

import textwrap

from matplotlib.axes import Axes

from xornet.attribution.bars import Chart, number
from xornet.attribution.importance import Importance
from xornet.attribution.shapley import Contributions
from xornet.explain.plots.style import BLUE, INK, ORANGE, axes_or_new


def columns(result: Importance | Contributions | Chart, ax: Axes | None = None) -> Axes:
    """A bar for each column, from `Model.importance` or `Model.contributions` (its first output)."""
    chart = result if isinstance(result, Chart) else result.charts()[0]
    bars, ax = chart.shown(), axes_or_new(ax)
    values, places = [bar.value for bar in bars], range(len(bars))
    drawn = ax.barh(places, values, color=[ORANGE if value < 0 else BLUE for value in values])
    largest = max(map(abs, values))
    ax.bar_label(drawn, [number(value, largest, chart.adds_up) for value in values], padding=3)
    ax.set_yticks(places, [bar.label for bar in bars], parse_math=False)
    ax.axvline(0, color=INK, linewidth=0.8)
    ax.use_sticky_edges = min(values) >= 0
    ax.margins(x=0.25)
    ax.set_ylim(len(bars) - 0.5, -0.5)
    ax.set_title(textwrap.fill(chart.title, 50), parse_math=False)
    return ax
