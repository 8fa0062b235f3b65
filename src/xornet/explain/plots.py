"""Pictures of a network or a `Model`. Each draws on `ax`, or on a new figure, and returns the axes."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from xornet.data.arrays import as_rows
from xornet.errors import DataError, SettingError
from xornet.explain.projection import plane_of
from xornet.explain.style import BLUE, COLOURS, INK, MARKERS, ORANGE, axes_or_new, literal
from xornet.graph.folding import is_monotone
from xornet.graph.layers import Activation, Array, Dense, Threshold, Weighted
from xornet.model import Model
from xornet.network import NeuralNetwork

Network = NeuralNetwork | Model
_GRID = 240
_MOST_POINTS, _MOST_NEURONS, _MOST_CLASSES = 3000, 12, 50


def _model(net: Network) -> Model:
    return net.model if isinstance(net, NeuralNetwork) else net


def _rows(model: Model, X: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
    x = as_rows(X, model.graph.input_size, "X", model.interface.image_shape)
    y = np.asarray(y)
    if y.shape[:1] != x.shape[:1]:
        raise DataError(f"y has shape {y.shape}, but X has {len(x)} rows.")
    if y.ndim == 2:
        y = (
            y.argmax(axis=1)
            if model.interface.task == "classification" and y.shape[1] > 1
            else y[:, 0]
        )
    return x, y


def _scatter(ax: Axes, model: Model, points: Array, y: Array) -> None:
    style: dict[str, Any] = {
        "edgecolors": "white",
        "linewidths": 0.6,
        "s": 130 if len(y) < 20 else 18,
        "zorder": 3,
    }
    if model.interface.task == "regression":
        ax.scatter(points[:, 0], points[:, 1], c=y, cmap="cividis", **style)
        return
    for index, label in enumerate(model.interface.labels):
        is_label = (
            y == label
            if (y.dtype.kind == "U") == isinstance(label, str)
            else y.astype(str) == str(label)
        )
        ax.scatter(
            *points[is_label].T,
            color=COLOURS[index % 10],
            marker=MARKERS[(index + index // 10) % 10],
            label=" " + literal(label),
            **style,
        )
    if len(model.interface.labels) <= 10:
        ax.legend(
            frameon=False,
            loc="upper left",
            bbox_to_anchor=(1, 1),
            handletextpad=0,
            borderaxespad=0,
            markerscale=0.7 if len(y) < 20 else 1.4,
        )


def _grid_around(points: Array) -> tuple[Array, tuple[float, float, float, float]]:
    margin = np.where(np.ptp(points, axis=0) > 0, np.ptp(points, axis=0), 1) * (
        0.3 if len(points) < 20 else 0.08
    )
    left, bottom = points.min(axis=0) - margin
    right, top = points.max(axis=0) + margin
    grid = np.stack(
        np.meshgrid(np.linspace(left, right, _GRID), np.linspace(bottom, top, _GRID)), axis=-1
    )
    return grid.reshape(-1, 2), (left, right, bottom, top)


def _hidden_values(model: Model) -> list[int]:
    graph = model.graph
    first = next((at for at in range(len(graph.sizes)) if graph.precision(at)), len(graph.sizes))
    return [
        at
        for at in range(first, len(graph.nodes))
        if isinstance(graph.layer(at), Activation | Threshold)
    ]


def _line_sides(model: Model, x: Array) -> Array | None:
    """For a first layer that is dense: something that changes sign at each neuron's line."""
    graph, values = model.graph, model.graph.values(x)
    if not isinstance(graph.layer(1), Dense):
        return None
    at = 1
    while is_monotone(graph.layer(at + 1) if at < len(graph.nodes) else None) and not isinstance(
        graph.layer(at + 1), Activation
    ):
        at += 1
    after = graph.layer(at + 1) if at < len(graph.nodes) else None
    return values[at] - (after.level.clip(-1e30, 1e30) if isinstance(after, Threshold) else 0)


def regions(net: Network, X: ArrayLike, y: ArrayLike, ax: Axes | None = None) -> Axes:
    """What the network answers across the plane of its two inputs, with each first-layer neuron's line."""
    model = _model(net)
    x, y = _rows(model, X, y)
    if x.shape[1] != 2:
        raise SettingError(
            f"Decision regions need two inputs, and this model has {x.shape[1]}: plot its hidden space."
        )
    ax = axes_or_new(ax)
    grid, extent = _grid_around(x.astype(float))
    if model.interface.task == "regression":
        image = model.run(grid)[:, 0]
        options = {"cmap": "cividis", "vmin": y.min(), "vmax": y.max()}
    else:
        chances = model.chances(grid)
        chances = (
            np.column_stack([1 - chances[:, 0], chances[:, 0]])
            if model.interface.task == "logic" and model.graph.sizes[-1][0] > 1
            else chances
        )
        image = 0.62 + 0.38 * (
            chances @ [to_rgb(COLOURS[at % 10]) for at in range(chances.shape[1])]
        ).clip(0, 1)
        options = {}
    ax.imshow(
        image.reshape(_GRID, _GRID, *image.shape[1:]),
        extent=extent,
        origin="lower",
        aspect="auto",
        **options,
    )
    sides = _line_sides(model, grid)
    for side in () if sides is None or sides.shape[1] > 2 * _MOST_NEURONS else sides.T:
        if side.min() < 0 < side.max():
            ax.contour(
                side.reshape(_GRID, _GRID),
                [0],
                extent=extent,
                colors=INK,
                linewidths=0.8,
                linestyles="--",
            )
    _scatter(ax, model, x[:_MOST_POINTS], y[:_MOST_POINTS])
    names = model.interface.input_names or [c.name for c in model.interface.columns if c.is_input]
    first, second = names if len(names) == 2 else ("x₁", "x₂")
    ax.set(xlabel=literal(first), ylabel=literal(second), title="Decision regions")
    return ax


def hidden_space(net: Network, X: ArrayLike, y: ArrayLike, ax: Axes | None = None) -> Axes:
    """The rows as the last hidden layer has moved them: by principal components past two neurons."""
    model = _model(net)
    x, y = (array[:_MOST_POINTS] for array in _rows(model, X, y))
    if not (hidden := _hidden_values(model)):
        raise SettingError("This model has no hidden layer.")
    pieces = np.array_split(x, len(x) // 100 + 1)
    a = np.concatenate(
        [model.graph.values(piece)[hidden[-1]].reshape(len(piece), -1) for piece in pieces]
    )
    ax = axes_or_new(ax)
    points = plane_of(a)
    name = "hidden neuron" if a.shape[1] <= 2 else "principal component"
    _scatter(ax, model, points, y)
    grid, extent = _grid_around(points)
    output = model.graph.layer(hidden[-1] + 1)
    if (
        a.shape[1] == 2
        and isinstance(output, Dense)
        and output.bias is not None
        and model.interface.labels
        and len(output.bias) <= 2
    ):
        z = output.forward(grid) @ ([1] if len(output.bias) == 1 else [-1, 1])
        if z.min() < 0 < z.max():
            ax.contour(z.reshape(_GRID, _GRID), [0], extent=extent, colors=INK, linewidths=1.2)
    ax.set(
        xlim=extent[:2],
        ylim=extent[2:],
        xlabel=f"{name} 1",
        ylabel=f"{name} 2",
        title="Hidden space",
    )
    return ax


def network(net: Network, ax: Axes | None = None) -> Axes:
    """Blue weights are positive and orange ones negative; a neuron shows its bias."""
    model, ax = _model(net), axes_or_new(ax)
    layers = [node.layer for node in model.graph.nodes if isinstance(node.layer, Weighted)]
    is_chain = all(node.inputs == (at,) for at, node in enumerate(model.graph.nodes))
    if not layers or not is_chain or not all(isinstance(layer, Dense) for layer in layers):
        raise SettingError(
            "Only a single dense network can be drawn: `show` lists the layers of this one."
        )
    sizes = [layers[0].weights.shape[0], *(layer.weights.shape[1] for layer in layers)]
    tallest = min(max(sizes), _MOST_NEURONS)
    is_small = max(sizes) <= 4 and len(sizes) <= 4
    heights = [((shown := min(size, _MOST_NEURONS)) - 1) / 2 - np.arange(shown) for size in sizes]
    for column, (layer, (left, right)) in enumerate(zip(layers, pairwise(heights), strict=True)):
        weights = layer.plain_weights()[: len(left), : len(right)].astype(float)
        ends = [[(column, a), (column + 1, b)] for a in left for b in right]
        widths = 0.3 + (3 if is_small else 1.2) * np.abs(weights.ravel()) / (
            np.abs(weights).max() or 1
        )
        ax.add_collection(
            LineCollection(
                ends,
                colors=np.where(weights.ravel() >= 0, BLUE, ORANGE).tolist(),
                linewidths=widths,
                alpha=0.85,
            )
        )
        for (i, j), weight in np.ndenumerate(weights) if is_small else ():
            along = 0.5 if min(weights.shape) == 1 or left[i] == right[j] else 0.34
            box = {"boxstyle": "round,pad=0.15", "facecolor": "white", "edgecolor": "none"}
            ax.text(
                column + along,
                float(left[i] + along * (right[j] - left[i])),
                f"{weight:.3g}",
                ha="center",
                va="center",
                size=9,
                bbox=box,
            )
    names = model.interface.input_names or [f"x{at + 1}" for at in range(sizes[0])]
    for column, (size, ys) in enumerate(zip(sizes, heights, strict=True)):
        ax.scatter(
            [column] * len(ys),
            ys,
            s=1300 if is_small else 130,
            facecolors="white",
            edgecolors=INK,
            zorder=3,
        )
        ax.text(
            column,
            -tallest / 2 - 0.1,
            f"{len(ys)} of {size}" if size > len(ys) else str(size),
            ha="center",
            va="top",
            color="#555555",
        )
        bias = layers[column - 1].bias if column else None
        texts = (
            [literal(name)[:6] for name in names]
            if column == 0
            else []
            if bias is None
            else [f"{b:.3g}" for b in bias]
        )
        for height, text in zip(ys, texts if is_small else (), strict=False):
            ax.text(column, height, text, ha="center", va="center", size=9, zorder=4)
    ax.set(
        xlim=(-0.3, len(sizes) - 0.7),
        ylim=(-tallest / 2 - 0.5, tallest / 2),
        title="Weights and biases",
    )
    ax.set_axis_off()
    return ax


def loss_curves(net: Network, ax: Axes | None = None) -> Axes:
    points = np.array(_model(net).interface.losses)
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
    model = _model(net)
    labels = [str(label) for label in model.interface.labels]
    x, y = _rows(model, X, y)
    if not 0 < len(labels) <= _MOST_CLASSES:
        raise SettingError(
            f"A confusion matrix needs a classifier with at most {_MOST_CLASSES} classes."
        )
    answers = model.answer(x, as_indices=True).reshape(len(x), -1)[:, 0]
    truths = [
        y.astype(str) == str(label) if y.dtype.kind == "U" or isinstance(label, str) else y == label
        for label in model.interface.labels
    ]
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


def side_by_side(
    nets: Sequence[Network], X: ArrayLike, y: ArrayLike, axes: Sequence[Axes] | None = None
) -> list[Axes]:
    """The decision regions of several networks, each titled with its layers."""
    if axes is None:
        from matplotlib import pyplot

        axes = list(
            pyplot.subplots(
                1, len(nets), figsize=(3.6 * len(nets), 3.4), layout="constrained", squeeze=False
            )[1][0]
        )
    for net, ax in zip(nets, axes, strict=True):
        regions(net, X, y, ax).set_title(_model(net).layer_sizes)
        if ax is not axes[-1] and (legend := ax.get_legend()):
            legend.remove()
    return list(axes)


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
