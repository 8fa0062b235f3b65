"""What the pictures share. The colours are Okabe and Ito's, which colour-blind readers can tell apart."""

from typing import Any

from matplotlib.axes import Axes

BLUE, ORANGE, INK = "#0072B2", "#E69F00", "#222222"
COLOURS = (
    ORANGE,
    BLUE,
    "#009E73",
    "#CC79A7",
    "#56B4E9",
    "#D55E00",
    "#F0E442",
    "#000000",
    "#999999",
    "#661100",
)
MARKERS = "os^DvP*X<>"


def axes_or_new(ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(5, 4.5), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def literal(text: Any) -> str:
    """matplotlib would read text between dollar signs as a formula."""
    return str(text).replace("$", r"\$")
