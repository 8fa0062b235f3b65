"""What a page may ask for. Every field is checked, since it can come from a URL."""

from typing import Any, NamedTuple

from xornet.errors import SettingError
from xornet.training.settings import OPTIMIZERS

MOST_LAYERS, MOST_NEURONS, MOST_CLASSES, MOST_POINTS = 8, 32, 8, 2000
MOST_UPLOAD_BYTES = 5 * 2**20
SETS = (
    "table",
    "circles",
    "quadrants",
    "blobs",
    "moons",
    "spiral",
    "plane",
    "bumps",
    "drawn",
    "file",
)
FEATURES = ("x", "y", "xx", "yy", "xy", "sinx", "siny")
_CHOICES = {
    "data": SETS,
    "activation": ("tanh", "sigmoid", "relu", "elu", "identity"),
    "optimizer": OPTIMIZERS,
    "precision": ("float", "int8", "w4a4", "w2a2", "ternary", "binary-weight", "xnor"),
    "penalty": ("none", "l1", "l2", "dropout"),
}
_RANGES = {
    "noise": (0, 50),
    "split": (10, 100),
    "classes": (2, MOST_CLASSES),
    "batch": (1, MOST_POINTS),
    "seed": (0, 2**31),
    "rate": (0, 1000),
    "strength": (0, 0.9),
}


class Config(NamedTuple):
    data: str
    table: str
    """The four outputs of the truth table."""
    points: list[list[float]]
    """Drawn: x, y and class."""
    columns: list[int]
    """Of the file: x, y and target."""
    classes: int
    noise: int
    split: int
    features: list[str]
    hidden: list[int]
    activation: str
    precision: str
    optimizer: str
    rate: float
    batch: int
    penalty: str
    strength: float
    seed: int
    weights: list[Any]
    """To start from, in place of random ones."""


def is_number(value: Any, low: float, high: float) -> bool:
    return type(value) in (int, float) and low <= value <= high


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise SettingError(problem)


def checked(fields: Any) -> Config:
    _require(
        isinstance(fields, dict) and fields.keys() == set(Config._fields),
        "The settings are not complete.",
    )
    for name, choices in _CHOICES.items():
        _require(fields[name] in choices, f"{name} must be one of {', '.join(choices)}.")
    for name, (low, high) in _RANGES.items():
        is_whole = name in ("rate", "strength") or type(fields[name]) is int
        _require(
            is_number(fields[name], low, high) and is_whole,
            f"{name} must be a number from {low} to {high}.",
        )
    config = Config(**fields)
    lists = config.points, config.columns, config.features, config.hidden, config.weights
    _require(all(isinstance(each, list) for each in lists), "The settings are not complete.")
    fits = len(config.hidden) <= MOST_LAYERS and all(
        type(size) is int and 0 < size <= MOST_NEURONS for size in config.hidden
    )
    _require(
        fits,
        f"The playground takes up to {MOST_LAYERS} hidden layers of 1 to {MOST_NEURONS} neurons.",
    )
    _require(
        0 < len(config.features) <= len(FEATURES)
        and all(name in FEATURES for name in config.features),
        "Choose at least one input.",
    )
    _require(
        isinstance(config.table, str) and len(config.table) == 4 and set(config.table) <= set("01"),
        "The table needs four bits.",
    )
    _require(len(config.points) <= MOST_POINTS, f"You can draw up to {MOST_POINTS:,} points.")
    for point in config.points:
        is_point = (
            isinstance(point, list)
            and len(point) == 3
            and all(is_number(part, -2, 2) for part in point[:2])
        )
        _require(is_point and point[2] in range(MOST_CLASSES), "A drawn point is out of range.")
    return config
