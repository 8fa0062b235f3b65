"""The points on the playground's plane, and the features that a network gets from them."""

from typing import NamedTuple

import numpy as np

from xornet.data.builtin import CURVES, points_on
from xornet.data.logic.truth_tables import all_rows
from xornet.data.tables.inference import Found
from xornet.errors import DataError
from xornet.graph.graph import Graph, Node, Scaling
from xornet.graph.interface import Label
from xornet.graph.layers import Activation, Affine, Array
from xornet.graph.structure import Concat, Multiply, Take
from xornet.playground.config import MOST_CLASSES, MOST_POINTS, Config
from xornet.training.scaling import by_range

_POINTS = 500
_WAVES = 5
_VIEW = (-1.2, 1.2, -1.2, 1.2)


class Problem(NamedTuple):
    x: Array
    y: Array
    """Class numbers or, without labels, values from about −1 to 1."""
    labels: tuple[Label, ...]
    names: tuple[str, str] = ("x", "y")
    view: tuple[float, ...] = _VIEW
    """Left, right, bottom, top."""
    x_scaling: Scaling | None = None
    y_scaling: Scaling | None = None
    """From a file's own targets to `y`."""
    note: str = ""


def problem_of(config: Config, columns: list[Found]) -> Problem:
    random = np.random.RandomState(config.seed)
    noise = config.noise / 200
    classes = config.classes
    if config.data == "table":
        return Problem(
            all_rows(2).astype(float),
            np.array(list(map(int, config.table))),
            (0, 1),
            ("A", "B"),
            (-0.3, 1.3, -0.3, 1.3),
        )
    if config.data == "file":
        return _from_file(config.columns, columns, random)
    if config.data == "drawn":
        points = np.array(config.points, float).reshape(-1, 3)
        return Problem(
            points[:, :2],
            points[:, 2].astype(int),
            tuple(range(int(points[:, 2].max(initial=1)) + 1)),
        )
    if config.data in CURVES:
        classes = 2 if config.data == "moons" else classes
        return Problem(
            *points_on(config.data, _POINTS, noise + 0.01, random, classes), tuple(range(classes))
        )
    x = random.uniform(-1, 1, (_POINTS, 2))
    jitter = random.normal(0, noise, (_POINTS, 2))
    if config.data == "blobs":
        y = np.arange(_POINTS) % classes
        angles = 2 * np.pi * y / classes + np.pi / 4
        return Problem(
            0.6 * np.column_stack([np.cos(angles), np.sin(angles)])
            + random.normal(0, 0.1 + noise, x.shape),
            y,
            tuple(range(classes)),
        )
    across, up = (x + jitter).T
    if config.data == "quadrants":
        return Problem(x, (across * up < 0).astype(int), (0, 1))
    return Problem(
        x, (across + up) / 2 if config.data == "plane" else np.sin(4 * across) * np.cos(3 * up), ()
    )


def _from_file(chosen: list[int], columns: list[Found], random: np.random.RandomState) -> Problem:
    if len(chosen) != 3 or not all(type(at) is int and 0 <= at < len(columns) for at in chosen):
        raise DataError("A link does not carry your file: drop it on the page.")
    first, second, (target, y) = (columns[at] for at in chosen)
    if "category" in (first.column.kind, second.column.kind):
        raise DataError("The two axes must be columns of numbers.")
    x = np.column_stack([first.values, second.values])
    y = np.where(y == 0, np.nan, y) if target.categories[:1] == ("",) else y
    whole = np.flatnonzero(~np.isnan(np.column_stack([x, y])).any(axis=1))
    rows = np.sort(random.permutation(whole)[:MOST_POINTS])
    note = f"Using {len(rows):,} of {len(x):,} rows" + (
        "; those with a missing value are left out." if len(whole) < len(x) else "."
    )
    x = x[rows]
    y = y[rows]
    values, codes = np.unique(y, return_inverse=True)
    if len(values) < 2:
        raise DataError(
            f"{target.name!r} needs two different values in rows where both axes have one."
        )
    x_scaling = by_range(x)
    (left, bottom), (right, top) = (
        x_scaling.offset + side / x_scaling.factor for side in _VIEW[:2]
    )
    shared = (first.column.name, second.column.name), (left, right, bottom, top), x_scaling
    if len(values) <= MOST_CLASSES:
        labels = [target.categories[int(v)] if target.categories else f"{v:g}" for v in values]
        return Problem(x, codes, tuple(labels), *shared, None, note)
    if target.kind == "category":
        raise DataError(
            f"{target.name!r} has {len(values):,} classes, and the playground draws {MOST_CLASSES}."
        )
    y_scaling = by_range(y[:, None])
    return Problem(x, (y - y_scaling.offset) * y_scaling.factor, (), *shared, y_scaling, note)


def feature_graph(features: list[str], scaling: Scaling | None) -> Graph:
    """The features as layers, so that a downloaded model takes the two raw inputs."""
    nodes: list[Node] = []

    def add(node: Node) -> int:
        nodes.append(node)
        return len(nodes)

    def axis(letter: str) -> int:
        return add(Node(Take(np.array(["xy".index(letter)], np.int32)), (0,)))

    def feature(name: str) -> int:
        if name.startswith("sin"):
            faster = add(
                Node(
                    Affine(np.full(1, _WAVES, np.float32), np.zeros(1, np.float32)),
                    (axis(name[-1]),),
                )
            )
            return add(Node(Activation("sin"), (faster,)))
        return axis(name) if len(name) == 1 else add(Node(Multiply(), tuple(map(axis, name))))

    add(Node(Concat(), (0,) if features == ["x", "y"] else tuple(map(feature, features))))
    return Graph((2,), tuple(nodes), scaling=scaling)
