"""A dense network as neurons and the weights between them."""

from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from xornet.errors import SettingError
from xornet.explain.plots.style import BLUE, INK, ORANGE, axes_or_new, literal
from xornet.explain.plots.subjects import Network, model_of
from xornet.graph.layers import Array, Dense, Weighted
from xornet.model import Model

_MOST_NEURONS = 12


def network(net: Network, ax: Axes | None = None) -> Axes:
    """Blue weights are positive and orange ones negative; a neuron shows its bias."""
    model, ax = model_of(net), axes_or_new(ax)
    layers = [node.layer for node in model.graph.nodes if isinstance(node.layer, Weighted)]
    is_chain = all(node.inputs == (at,) for at, node in enumerate(model.graph.nodes))
    if not layers or not is_chain or not all(isinstance(layer, Dense) for layer in layers):
        raise SettingError(
            "Only a single dense network can be drawn: `show` lists the layers of this one."
        )
    sizes = [layers[0].weights.shape[0], *(layer.weights.shape[1] for layer in layers)]
    shown = np.minimum(sizes, _MOST_NEURONS)
    heights = [(count - 1) / 2 - np.arange(count) for count in shown]
    top, is_small = float(shown.max()) / 2, max(sizes) <= 4 and len(sizes) <= 4
    for column, (layer, (left, right)) in enumerate(zip(layers, pairwise(heights), strict=True)):
        weights = layer.plain_weights()[: len(left), : len(right)].astype(float)
        _draw_weights(ax, column, weights, left, right, is_small)
    circles: dict[str, Any] = {
        "s": 1300 if is_small else 130,
        "facecolors": "white",
        "edgecolors": INK,
    }
    for column, (size, ys) in enumerate(zip(sizes, heights, strict=True)):
        ax.scatter([column] * len(ys), ys, zorder=3, **circles)
        caption = f"{len(ys)} of {size}" if size > len(ys) else str(size)
        ax.text(column, -top - 0.1, caption, ha="center", va="top", color="#555555")
    if is_small:
        _label_neurons(ax, model, layers, heights)
    ax.set(xlim=(-0.3, len(sizes) - 0.7), ylim=(-top - 0.5, top), title="Weights and biases")
    ax.set_axis_off()
    return ax


def _draw_weights(
    ax: Axes, column: int, weights: Array, left: Array, right: Array, is_small: bool
) -> None:
    ends = [[(column, a), (column + 1, b)] for a in left for b in right]
    strengths = np.abs(weights.ravel()) / (np.abs(weights).max() or 1)
    widths = 0.3 + (3 if is_small else 1.2) * strengths
    colours = np.where(weights.ravel() >= 0, BLUE, ORANGE).tolist()
    ax.add_collection(LineCollection(ends, colors=colours, linewidths=widths, alpha=0.85))
    box = {"boxstyle": "round,pad=0.15", "facecolor": "white", "edgecolor": "none"}
    for (i, j), weight in np.ndenumerate(weights) if is_small else ():
        along = 0.5 if min(weights.shape) == 1 or left[i] == right[j] else 0.34
        height = float(left[i] + along * (right[j] - left[i]))
        ax.text(column + along, height, f"{weight:.3g}", ha="center", va="center", size=9, bbox=box)


def _label_neurons(ax: Axes, model: Model, layers: list[Weighted], heights: list[Array]) -> None:
    names = model.interface.input_names or [f"x{at + 1}" for at in range(len(heights[0]))]
    columns = [[literal(name)[:6] for name in names]]
    columns += [[] if layer.bias is None else [f"{b:.3g}" for b in layer.bias] for layer in layers]
    for column, (ys, texts) in enumerate(zip(heights, columns, strict=True)):
        for height, text in zip(ys, texts, strict=False):
            ax.text(column, height, text, ha="center", va="center", size=9, zorder=4)
