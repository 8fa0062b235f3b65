"""The kinds of network that are tried on a table, and how the best mix of them is chosen."""

import dataclasses
import math
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from xornet.graph.layers import Array
from xornet.precision import Precision
from xornet.training.architecture import Architecture
from xornet.training.ensemble import best_mixture
from xornet.training.objectives import Correction, Objective
from xornet.training.settings import Settings
from xornet.training.state import State

MOST_PILOT_ROWS = 30_000
_LEAST_MEMBERS, _MOST_MEMBERS = 4, 8
_WEIGHTS = 140_000
"""So that predicting stays quick, members beyond the least may bring a model to no more."""
_NO_DIFFERENCE = 4.0
"""Log-likelihoods that are no further apart than this are no reason to prefer the larger model."""
_MIDDLING_ROWS = 16_000
_FIRST_LAYER_GAIN, _LAST_LAYER_GAIN = 0.5, 0.3


class Variant(NamedTuple):
    """Tables differ most in how noisy they are, so these range from a close fit to a smooth one."""

    hidden: tuple[int, ...]
    epochs: int
    """On a table of middling size."""
    learning_rate: float
    bend_gain: float
    importance_power: float
    shrinkage: float
    """AdamW's decay, summed over all steps."""
    l2: float = 0.0
    """Like `l1`, this is a penalty on all rows together, so it weighs less on more of them."""
    l1: float = 0.0
    dropout: float = 0.0
    input_dropout: float = 0.0
    label_smoothing: float = 0.0
    activation: str = "relu"


_FLOAT_VARIANTS = (
    Variant((64, 64), 30, 0.005, 0.25, 0.35, 4, l2=0.4, label_smoothing=0.02),
    Variant((96, 64), 50, 0.006, 0.2, 0.35, 1, l2=0.05, label_smoothing=0.1),
    Variant((128, 128, 128), 60, 0.004, 0, 0.1, 1, l2=0.1, dropout=0.15, label_smoothing=0.05),
    Variant(
        (48, 48, 48), 45, 0.015, 0.1, 0.35, 5, l2=1, dropout=0.2, input_dropout=0.2,
        label_smoothing=0.05,
    ),
    Variant((64, 64), 18, 0.015, 0.2, 0.5, 5, l2=1, l1=0.06, dropout=0.2, input_dropout=0.2),
    Variant((32,), 8, 0.02, 0.08, 0.15, 4, l2=2, l1=0.05, dropout=0.1, activation="elu"),
    Variant((16,), 30, 0.02, 0, 0.1, 1, l2=0.3),
)  # fmt: skip


def _few_bit_variants(precision: Precision) -> tuple[Variant, ...]:
    """The fewer the bits, the more neurons it takes to make up for them."""
    assert precision.weights
    bits = min(precision.weights.bits, precision.activation_bits or 8)
    width = max(256 // bits, 64)
    return tuple(
        Variant((width, width), 40, 0.006, 0.3, 0.2, 0, dropout=dropout, label_smoothing=0.1)
        for dropout in (0.0, 0.2, 0.5)
    )


class Choice(NamedTuple):
    variant: Variant
    correction: Correction = Correction()


class Search(NamedTuple):
    """What is tried on one table."""

    variants: tuple[Variant, ...]
    members: int
    """At most."""
    folds: int
    precision: str

    def with_layers(self, hidden: tuple[int, ...] | None, activation: str | None) -> "Search":
        """Given the hidden layers, the model is just that one network."""

        def changed(variant: Variant) -> Variant:
            variant = variant._replace(activation=activation or variant.activation)
            return variant if hidden is None else variant._replace(hidden=hidden)

        members = self.members if hidden is None else 1
        return self._replace(variants=tuple(map(changed, self.variants)), members=members)

    def settings(self, variant: Variant, rows: int) -> Settings:
        """Those that a user may change."""
        is_float = self.precision == "float"
        batch_size = 256 if rows > 50_000 else 128 if rows > 3000 or not is_float else 64
        # A small table gets more passes, so that there are enough steps, and a large one fewer.
        visits = min(max(rows, 40 * batch_size), math.sqrt(_MIDDLING_ROWS * rows))
        epochs = int(np.clip(variant.epochs * visits / rows, 4, 200))
        return Settings(epochs, batch_size, learning_rate=variant.learning_rate)

    def completed(
        self, settings: Settings, variant: Variant, objective: Objective, rows: int
    ) -> Settings:
        epochs, rate = settings.epochs or 1, settings.learning_rate or 1
        schedule = partial(_trapezoid, epochs)
        steps = sum(map(schedule, range(epochs))) * math.ceil(rows / (settings.batch_size or 1))
        return dataclasses.replace(
            settings,
            schedule=schedule,
            beta2=0.95,
            decoupled_decay=min(variant.shrinkage / steps, 0.01) / rate,
            weight_decay=variant.l2 / rows,
            l1=variant.l1 / rows,
            dropout=variant.dropout,
            input_dropout=variant.input_dropout,
            # Smoothing gives every row a little of each class, which would drown a rare one.
            label_smoothing=variant.label_smoothing * objective.evenness**2,
        )

    def start(
        self,
        variant: Variant,
        features: int,
        objective: Objective,
        rows: Array,
        random: np.random.Generator,
    ) -> State:
        sizes = (features, *variant.hidden, objective.outputs)
        architecture = Architecture(
            sizes, variant.activation, objective.output, self.precision, "float32"
        )
        parameters = architecture.initial(random)
        parameters.weights[0][1:] *= _FIRST_LAYER_GAIN
        parameters.weights[-1][1:] *= _LAST_LAYER_GAIN
        parameters.weights[-1][0] = objective.first_biases(rows)
        return State.of(architecture, "adam", parameters)

    def choose(
        self, objective: Objective, scores: Array, rows: Array, sizes: list[int]
    ) -> tuple[list[Choice], Array]:
        """From each candidate's scores on rows that it has not seen, and its number of weights.

        Also gives the mix's scores.
        """
        corrections = [objective.correction(each, rows) for each in scores]
        corrected = [each.apply(own) for each, own in zip(corrections, scores, strict=True)]
        loss = partial(objective.loss, rows=rows)
        chosen = best_mixture(corrected, loss, self.members)
        affordable = sum(total <= _WEIGHTS for total in accumulate(sizes[at] for at in chosen))
        chosen = chosen[: max(affordable, _LEAST_MEMBERS)]
        mixed = np.mean([corrected[at] for at in chosen], axis=0)
        smallest = int(np.argmin(sizes))
        if self.members > 1 and loss(corrected[smallest]) <= loss(mixed) + _NO_DIFFERENCE:
            chosen, mixed = [smallest], corrected[smallest]
        last = objective.last_correction(mixed, rows)
        choices = [Choice(self.variants[at], corrections[at].then(last)) for at in chosen]
        return choices, last.apply(mixed)


def _trapezoid(epochs: int, epoch: int) -> float:
    """The share of the learning rate: it rises for a tenth of the run, and falls for half."""
    done = (epoch + 0.5) / epochs
    return min(10 * done, 1, 2 * (1 - done))


def search_for(rows: int, precision: str) -> Search:
    if precision != "float":
        return Search(_few_bit_variants(Precision.named(precision)), 1, 1, precision)
    folds = 3 if rows < 1500 else 2 if rows < 4000 else 1
    return Search(_FLOAT_VARIANTS, _MOST_MEMBERS, folds, precision)
