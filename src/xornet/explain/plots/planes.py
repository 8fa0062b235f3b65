"""A network's inputs, or its hidden activations, as points on a plane."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from numpy.typing import ArrayLike

from xornet.errors import SettingError
from xornet.explain.plots.style import COLOURS, INK, MARKERS, axes_or_new, literal
from xornet.explain.plots.subjects import Network, has_label, model_of, rows_for
from xornet.explain.projection import plane_of
from xornet.graph.layers import Activation, Array, Dense, Threshold
from xornet.graph.rewriting import is_monotone
from xornet.model import Model

_GRID = 240
_MOST_POINTS, _MOST_LINES = 3000, 24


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
        ax.scatter(
            *points[has_label(y, label)].T,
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
    at, layers = 1, [*(node.layer for node in graph.nodes), None]
    while is_monotone(after := layers[at]) and not isinstance(after, Activation):
        at += 1
    return values[at] - (after.level.clip(-1e30, 1e30) if isinstance(after, Threshold) else 0)


def regions(net: Network, X: ArrayLike, y: ArrayLike, ax: Axes | None = None) -> Axes:
    """What the network answers across the plane of its two inputs, with each first-layer neuron's line."""
    model = model_of(net)
    x, y = rows_for(model, X, y)
    if x.shape[1] != 2:
        raise SettingError(
            f"Decision regions need two inputs, and this model has {x.shape[1]}: plot its hidden space."
        )
    ax = axes_or_new(ax)
    grid, extent = _grid_around(x.astype(float))
    options: dict[str, Any] = {}
    if model.interface.task == "regression":
        image, options = (
            model.run(grid)[:, 0],
            {"cmap": "cividis", "vmin": y.min(), "vmax": y.max()},
        )
    else:
        chances = model.chances(grid)
        if model.interface.task == "logic" and model.graph.sizes[-1][0] > 1:
            chances = np.column_stack([1 - chances[:, 0], chances[:, 0]])
        colours = [to_rgb(COLOURS[at % 10]) for at in range(chances.shape[1])]
        image = 0.62 + 0.38 * (chances @ colours).clip(0, 1)
    ax.imshow(
        image.reshape(_GRID, _GRID, *image.shape[1:]),
        extent=extent,
        origin="lower",
        aspect="auto",
        **options,
    )
    sides = _line_sides(model, grid)
    for side in () if sides is None or sides.shape[1] > _MOST_LINES else sides.T:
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
    model = model_of(net)
    x, y = (array[:_MOST_POINTS] for array in rows_for(model, X, y))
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
        regions(net, X, y, ax).set_title(model_of(net).layer_sizes)
        if ax is not axes[-1] and (legend := ax.get_legend()):
            legend.remove()
    return list(axes)
