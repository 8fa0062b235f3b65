"""What `xornet plot` draws, and saving it."""

import io
import math
import tempfile
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
from matplotlib.figure import Figure

from xornet.attribution.bars import Chart
from xornet.cli.inputs import open_arrays
from xornet.cli.output import remark
from xornet.data.sources import is_table
from xornet.errors import SettingError
from xornet.explain import plots
from xornet.files import write_atomically
from xornet.graph.layers import Activation, Array
from xornet.model import Model
from xornet.network import NeuralNetwork

_EPOCHS = 400
_MOST_CHARTS = 8


def draw(model: Model, data: str | None, kinds: Sequence[str], output: Path) -> None:
    if not kinds and output.suffix.lower() == ".gif" and data is not None:
        kinds = ["training"]
    if data is None and set(kinds) - {"network", "loss"}:
        raise click.UsageError("That kind of picture needs DATA.")
    if len(kinds) > 1 and {"compare", "training"} & set(kinds):
        raise click.UsageError("compare and training each take a picture of their own.")
    rows = () if data is None else _rows(model, data)
    if "training" in kinds:
        _animate(output, model, *rows)
    elif "compare" in kinds:
        _save(_compared(model, *rows), output)
    else:
        painters: dict[str, Callable[..., Any]] = {
            "network": partial(plots.network, model),
            "loss": partial(plots.loss_curves, model),
        }
        if rows:
            with_rows = {
                "regions": plots.regions,
                "hidden": plots.hidden_space,
                "confusion": plots.confusion_matrix,
            }
            painters = {
                kind: partial(paint, model, *rows) for kind, paint in with_rows.items()
            } | painters
        suited = [kind for kind, paint in painters.items() if _suits(paint)] if not kinds else []
        suited = [kind for kind in suited if kind != "confusion" or "regions" not in suited]
        _save(_panels([painters[kind] for kind in kinds or suited or ["network"]]), output)


def _rows(model: Model, data: str) -> tuple[Array, Array]:
    if not is_table(data):
        dataset, x = open_arrays(model, [data], None)
        return x, dataset.targets
    x, y = (
        np.concatenate(parts) for parts in zip(*model.read(data, with_target=True), strict=True)
    )
    labels = np.array(model.interface.labels)
    is_known = y[:, 0] >= 0 if len(labels) else ~np.isnan(y[:, 0])
    return x[is_known], labels[y[is_known, 0].astype(int)] if len(labels) else y[is_known]


def _suits(paint: Callable[..., Any]) -> bool:
    try:
        paint(ax=Figure().subplots())
    except SettingError:
        return False
    return True


def _panels(painters: list[Callable[..., Any]]) -> Figure:
    columns = 2 if len(painters) == 4 else min(len(painters), 3)
    rows = math.ceil(len(painters) / columns)
    figure = Figure((4.8 * columns, 4 * rows), layout="constrained")
    for number, paint in enumerate(painters, 1):
        paint(ax=figure.add_subplot(rows, columns, number))
    return figure


def _like(
    model: Model, y: Array, hidden: list[int] | None = None, seed: int = 0
) -> tuple[NeuralNetwork, Array]:
    """A new network for the model's task, with its hidden layers unless given; and its targets."""
    graph, labels = model.graph, model.interface.labels
    if hidden is None:
        hidden = [int(size) for size in model.layer_sizes.split("-")[1:-1]][:4]
    names = (
        layer.name
        for layer, _ in graph.nodes[:-1]
        if isinstance(layer, Activation) and layer.name in ("relu", "sigmoid")
    )
    targets = np.unique(y, return_inverse=True)[1] if labels and y.ndim == 1 else y
    outputs = len(labels) if len(labels) > 2 else y[0].size
    sizes = [math.prod(graph.input_size), *hidden, outputs]
    return NeuralNetwork(sizes, next(names, "tanh"), seed=seed), targets


def _compared(model: Model, x: Array, y: Array) -> Figure:
    plots.regions(model, x, y, Figure().subplots())  # Refuses now what could not be shown.
    with warnings.catch_warnings(action="ignore"):
        nets = [
            net.fit(x, targets)
            for net, targets in (_like(model, y, hidden) for hidden in ([], [2], [8], [16, 16]))
        ]
    figure = Figure((14, 3.5), layout="constrained")
    plots.side_by_side(nets, x, _like(model, y)[1], figure.subplots(1, len(nets)).tolist())
    return figure


def _animate(output: Path, model: Model, x: Array, y: Array) -> None:
    if output.suffix.lower() != ".gif":
        raise click.UsageError("An animation needs a name that ends in .gif.")
    plots.regions(model, x, y, Figure().subplots())  # Refuses now what could not be shown.

    # Of a few starts, the one to show is the one that ends best.
    def ending(seed: int) -> float:
        net, targets = _like(model, y, seed=seed)
        return net.fit(x, targets, epochs=_EPOCHS).history.loss[-1]

    net, targets = _like(model, y, seed=min(range(5), key=ending))
    with tempfile.TemporaryDirectory() as folder:
        plots.animation(net, x, targets, _EPOCHS).save(
            draft := Path(folder, "training.gif"), writer="pillow"
        )
        write_atomically(output, draft.read_bytes())


def draw_tour(places: Any, cities: list[int], length: float, output: Path) -> None:
    figure = Figure((6, 5), layout="constrained")
    plots.tour(places, cities, figure.subplots()).set_title(f"Length {length:,}")
    _save(figure, output)


def draw_charts(charts: list[Chart], output: Path) -> None:
    if len(charts) > _MOST_CHARTS:
        remark(f"The picture shows the first {_MOST_CHARTS} of {len(charts):,} outputs.")
    charts = charts[:_MOST_CHARTS]
    letters = max(len(bar.label) for chart in charts for bar in chart.shown())
    height = len(charts) * (1.2 + 0.28 * len(charts[0].shown()))
    figure = Figure((6 + 0.09 * letters, height), layout="constrained")
    for number, chart in enumerate(charts, 1):
        plots.columns(chart, figure.add_subplot(len(charts), 1, number))
    _save(figure, output)


def _save(figure: Figure, output: Path) -> None:
    # A missing glyph is drawn as a box, which says as much as the warning does.
    with warnings.catch_warnings(action="ignore"):
        figure.savefig(content := io.BytesIO(), format=output.suffix[1:].lower(), dpi=110)
    write_atomically(output, content.getvalue())
