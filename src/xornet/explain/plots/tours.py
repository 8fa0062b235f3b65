"""A tour of cities."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from xornet.explain.plots.style import BLUE, ORANGE, axes_or_new


def tour(places: ArrayLike, cities: Sequence[int], ax: Axes | None = None) -> Axes:
    points, ax = np.asarray(places), axes_or_new(ax)
    ax.plot(
        *points[[*cities, cities[0]]].T,
        "o-",
        color=BLUE,
        markerfacecolor=ORANGE,
        markeredgecolor="white",
    )
    for number, point in enumerate(points if len(points) <= 80 else (), 1):
        ax.annotate(str(number), point, xytext=(3, 3), textcoords="offset points", size=7)
    ax.set_aspect("equal", "datalim")
    return ax
