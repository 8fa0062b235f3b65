"""The networks and settings that `xornet train` uses for a table."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from xornet.graph.layers import Array
from xornet.training.architecture import Architecture
from xornet.training.settings import Settings
from xornet.training.state import State

MOST_PILOT_ROWS = 30_000
BEND_GAIN = 0.4
"""A number's bends are many, so each starts smaller than the number itself."""
_FIRST_LAYER_GAIN = 0.4
_MOST_FEATURE_VALUES = 3e8
_SCALE_POWER = 0.6


class Variant(NamedTuple):
    """Tables differ most in how noisy they are, so the pilots try several strengths of penalty."""

    penalty: float
    """Weight decay times rows."""
    dropout: float
    activation: str


_FLOAT_VARIANTS = (
    Variant(0.03, 0.05, "relu"),
    Variant(1, 0.1, "relu"),
    Variant(3, 0.05, "elu"),
    Variant(6, 0.1, "relu"),
    Variant(30, 0.1, "relu"),
)
_BINARY_VARIANTS = (Variant(0, 0, "relu"), Variant(0, 0.2, "relu"), Variant(0, 0.5, "relu"))


class Plan(NamedTuple):
    hidden: tuple[int, ...]
    pilot_hidden: tuple[int, ...]
    variants: tuple[Variant, ...]
    members: int
    folds: int
    bends: int
    precision: str
    settings: Settings

    def with_layers(
        self, hidden: tuple[int, ...] | None = None, activation: str | None = None
    ) -> "Plan":
        """Given the hidden layers, the model is just that one network."""
        variants = tuple(
            variant._replace(activation=activation or variant.activation)
            for variant in self.variants
        )
        plan = self._replace(variants=variants)
        return (
            plan if hidden is None else plan._replace(hidden=hidden, pilot_hidden=hidden, members=1)
        )

    def start(
        self, variant: Variant, sizes: tuple[int, ...], rows: int, random: np.random.Generator
    ) -> tuple[State, Settings]:
        output = "softmax" if self.settings.label_smoothing else "identity"
        architecture = Architecture(sizes, variant.activation, output, self.precision, "float32")
        parameters = architecture.initial(random)
        parameters.weights[0][1:] *= _FIRST_LAYER_GAIN
        decay = variant.penalty / rows
        settings = dataclasses.replace(self.settings, weight_decay=decay, dropout=variant.dropout)
        return State.of(architecture, settings.optimizer, parameters), settings


def plan(rows: int, numbers: int, classes: int, precision: str) -> Plan:
    """`numbers` counts the columns of numbers and dates."""
    is_large, is_float = rows > 8000, precision == "float"
    batch_size = 256 if rows > 50_000 else 128 if rows > 3000 or not is_float else 64
    epochs = max(min(50, 800_000 // rows), min(1200 * batch_size // rows, 200), 6)
    settings = Settings(
        epochs,
        batch_size,
        learning_rate=0.006,
        schedule="cosine",
        label_smoothing=0.1 if classes else 0.0,
    )
    bends = int(min(10, 400 / max(numbers, 1), _MOST_FEATURE_VALUES / rows / max(numbers, 1) - 1))
    folds = 4 if rows < 1200 else 2 if rows < 3000 else 1
    if not is_float:
        return Plan((256, 256), (256, 256), _BINARY_VARIANTS, 1, 1, bends, precision, settings)
    hidden = (256, 128) if is_large else (96, 96)
    return Plan(
        hidden, (64, 64), _FLOAT_VARIANTS, 4 if is_large else 6, folds, bends, precision, settings
    )


def best_mixture(errors: Array, members: int) -> list[int]:
    """From each variant's errors on the same rows: those, with repeats, whose mean errs least."""
    products, chosen = errors @ errors.T, list[int]()
    for _ in range(members):
        chosen.append(int(np.argmin(products.diagonal() + 2 * products[chosen].sum(axis=0))))
    return chosen


def column_scales(run: Callable[[Array], Array], x: Array, widths: Sequence[int]) -> Array:
    """A factor for each column, from how much the outputs move when its `widths` inputs are shuffled."""
    outputs, moves, start = run(x), [], 0
    for width in widths:
        shuffled = x.copy()
        shuffled[:, start : start + width] = np.roll(x[:, start : start + width], 1, axis=0)
        moves.append(np.mean((run(shuffled) - outputs) ** 2, dtype=np.float64))
        start += width
    scales = (np.array(moves) + 1e-4 * np.mean(moves) + 1e-300) ** (_SCALE_POWER / 2)
    return scales / np.sqrt(np.mean(scales**2))
