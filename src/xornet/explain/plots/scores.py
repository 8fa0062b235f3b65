"""How well a network does, and how it got there."""

from typing import Any

import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from xornet.errors import SettingError
from xornet.explain.plots.planes import regions
from xornet.explain.plots.style import BLUE, INK, ORANGE, axes_or_new, literal
from xornet.explain.plots.subjects import Network, has_label, model_of, rows_for
from xornet.network import NeuralNetwork

_MOST_CLASSES = 50


def loss_curves(net: Network, ax: Axes | None = None) -> Axes:
    points = np.array(model_of(net).interface.losses)
    ax = axes_or_new(ax)
    if points.ndim != 2 or not points.size:
        raise SettingError("This model was not trained by xornet, so it has no loss curve.")
    for losses, label, colour, line in zip(
        points.T[1:], ("training", "validation"), (BLUE, ORANGE), ("-", "--"), strict=False
    ):
        ax.plot(
            points[:, 0],
            losses,
            line,
            color=colour,
            label=label,
            marker="o" if len(points) == 1 else None,
        )
    ax.set(
        xlabel="epoch",
        ylabel="loss",
        yscale="log" if points[:, 1:].min() > 0 else "linear",
        title="Loss",
    )
    ax.legend(frameon=False)
    return ax


def confusion_matrix(net: Network, X: ArrayLike, y: ArrayLike, ax: Axes | None = None) -> Axes:
    model = model_of(net)
    labels = [str(label) for label in model.interface.labels]
    x, y = rows_for(model, X, y)
    if not 0 < len(labels) <= _MOST_CLASSES:
        raise SettingError(
            f"A confusion matrix needs a classifier with at most {_MOST_CLASSES} classes."
        )
    answers = model.interface.answers(model.graph, model.run(x)).reshape(len(x), -1)[:, 0]
    truths = [has_label(y, label) for label in model.interface.labels]
    counts = np.array([np.bincount(answers[rows], minlength=len(labels)) for rows in truths])
    ax = axes_or_new(ax)
    ax.imshow(counts, cmap="Blues", vmin=0)
    for (row, column), count in np.ndenumerate(counts) if len(labels) <= 26 else ():
        colour = "white" if count > counts.max() / 2 else INK
        ax.text(
            column,
            row,
            str(count or ""),
            ha="center",
            va="center",
            color=colour,
            size=10 if len(labels) <= 10 else 5,
        )
    ticks = [literal(label[:20]) for label in labels]
    is_long = max(map(len, ticks)) > 3
    ax.set_xticks(
        range(len(labels)), ticks, rotation=35 * is_long, ha="right" if is_long else "center"
    )
    ax.set_yticks(range(len(labels)), ticks)
    ax.set(xlabel="predicted", ylabel="true", title=f"{counts.trace() / len(x):.1%} right")
    return ax


def animation(
    net: NeuralNetwork,
    X: ArrayLike,
    y: ArrayLike,
    epochs: int = 400,
    frames: int = 30,
    figure: Figure | None = None,
    **settings: Any,
) -> FuncAnimation:
    """Trains `net`, with any `settings` of `fit`, and shows its regions beside its loss. Use `.save`."""
    stops = np.unique(np.geomspace(1, epochs, frames).round().astype(int))
    models, losses = [], list[float]()
    for stop in stops:
        losses += net.fit(X, y, epochs=int(stop) - len(losses), **settings).history.loss
        models.append(net.model)
    figure = figure or Figure((8, 3.6), dpi=80, layout="constrained")
    left, right = figure.subplots(1, 2)

    def draw(frame: int) -> list[Any]:
        left.clear()
        right.clear()
        regions(models[frame], X, y, left).set_title(f"Epoch {stops[frame]}")
        axes_or_new(right).plot(np.arange(1, stops[frame] + 1), losses[: stops[frame]], color=BLUE)
        right.set(
            xscale="log",
            xlim=(1, max(epochs, 2)),
            ylim=(0, 1.05 * max(losses) or 1),
            xlabel="epoch",
            title="Loss",
        )
        return []

    draw(0)
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    return FuncAnimation(figure, draw, [*range(len(stops)), *[len(stops) - 1] * 4], interval=150)
