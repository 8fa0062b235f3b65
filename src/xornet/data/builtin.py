"""The built-in sets. Each is the same on every machine, and so are its test rows."""

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from xornet.data.dataset import Dataset
from xornet.data.logic.truth_tables import all_rows
from xornet.graph.layers import Array

GATES = {
    "xor": (0, 1, 1, 0),
    "xnor": (1, 0, 0, 1),
    "and": (0, 0, 0, 1),
    "nand": (1, 1, 1, 0),
    "or": (0, 1, 1, 1),
    "nor": (1, 0, 0, 0),
    "not": (1, 0),
}
_POINTS = 1000


def _spiral(along: Array, y: Array) -> Array:
    return (0.1 + 0.9 * along) * np.exp(1j * np.pi * (3.5 * along + y))


def _circles(along: Array, y: Array) -> Array:
    return (0.9 - 0.45 * y) * np.exp(2j * np.pi * along)


def _moons(along: Array, y: Array) -> Array:
    return (np.exp(1j * np.pi * along) - 0.5 - 0.25j) * (1 - 2 * y) / 1.6


CURVES: dict[str, tuple[Callable[[Array, Array], Array], float]] = {
    "spiral": (_spiral, 0.03),
    "circles": (_circles, 0.07),
    "moons": (_moons, 0.07),
}
"""Each class's curve in the complex plane, and the noise around it."""
NAMES = (*GATES, *CURVES, "digits")


def points_on(
    name: str, count: int, noise: float, random: np.random.RandomState, classes: int = 2
) -> tuple[Array, Array]:
    y = np.arange(count) % classes
    points = CURVES[name][0](random.uniform(size=count), y * 2 / classes)
    return np.column_stack([points.real, points.imag]) + random.normal(0, noise, (count, 2)), y


def _digits() -> tuple[Array, Array]:
    """From scikit-learn's file, as importing scikit-learn takes longer than training on it."""
    package = find_spec("sklearn")
    assert package and package.origin
    path = Path(package.origin).parent / "datasets" / "data" / "digits.csv.gz"
    rows = np.loadtxt(path, np.uint8, delimiter=",")
    return rows[:, :-1].reshape(-1, 8, 8), rows[:, -1].astype(np.int64)


def builtin(name: str) -> Dataset:
    if name in GATES:
        y = np.array(GATES[name])
        inputs = len(y).bit_length() - 1
        return Dataset(name, all_rows(inputs), y, None, True, ("A", "B")[:inputs], (name,))
    names: tuple[str, ...] = ()
    if name == "digits":
        x, y = _digits()
    else:
        # The legacy generator is the one whose numbers NumPy promises never to change.
        x, y = points_on(name, _POINTS, CURVES[name][1], np.random.RandomState(0))
        names = "x", "y"
    is_test = np.arange(len(x)) % 5 == 4
    test = Dataset(name, x[is_test], y[is_test], input_names=names)
    return Dataset(name, x[~is_test], y[~is_test], test, input_names=names)
