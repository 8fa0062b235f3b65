"""The options of one fit, and the defaults that depend on the network and the data."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, NamedTuple, Self

import numpy as np

from xornet.errors import SettingError
from xornet.graph.layers import Array
from xornet.training.architecture import Architecture, check_choice
from xornet.training.examples import Examples

OPTIMIZERS = ("sgd", "momentum", "nesterov", "adam")
LOSSES = ("squared", "cross-entropy", "poisson")
SCHEDULES: dict[str, Callable[[Array], Array]] = {
    "constant": np.ones_like,
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + np.cos(np.pi * done)) / 2,
    "exponential": lambda done: 0.01**done,
}
"""From the share of the epochs that is done to the share of the learning rate."""


class ScikitLearn(NamedTuple):
    """Train by scikit-learn's conventions.

    Its loss is a weighted mean over each batch, with cross-entropy cut off at the float type's
    precision, squared error averaged over the outputs, and a penalty of `alpha` over the batch's
    weight. Its Adam adds epsilon before the bias correction.
    """

    alpha: float
    beta1: float
    """Also the momentum, which may be 1 here."""
    beta2: float
    epsilon: float


@dataclass(frozen=True)
class Settings:
    """`NeuralNetwork.fit` documents most fields. None leaves one to be chosen."""

    epochs: int | None = None
    batch_size: int | None = None
    optimizer: str = "adam"
    learning_rate: float | None = None
    loss: str | None = None
    momentum: float = 0.9
    weight_decay: float = 0.0
    dropout: float = 0.0
    input_dropout: float = 0.0
    schedule: str | Callable[[int], float] = "constant"
    shuffle: bool = True
    patience: int | None = None
    monitor: str = "loss"
    """What picks the best epoch: the validation "loss", or the share of wrong rows, "error"."""
    pixel_strides: tuple[int, int] | None = None
    """If the rows are images to be moved a little at random: the values in a line, and in a pixel."""
    threads: int | None = None
    l1: float = 0.0
    """This times each weight's sign is added to its gradient."""
    decoupled_decay: float = 0.0
    """AdamW's: each step shrinks the weights by this times the rate."""
    beta2: float = 0.999
    label_smoothing: float = 0.0
    scikit_learn: ScikitLearn | None = None
    bfloat16_from: int | None = None
    """The first layer, if any, from which on a training step's products round their factors to bfloat16."""

    def __post_init__(self) -> None:
        check_choice("optimizer", self.optimizer, OPTIMIZERS)
        check_choice("monitor", self.monitor, ("loss", "error"))
        if self.loss is not None:
            check_choice("loss", self.loss, LOSSES)
        if not callable(self.schedule):
            check_choice("schedule", self.schedule, tuple(SCHEDULES))
        if self.epochs is None and self.schedule != "constant":
            raise SettingError("A schedule needs epochs. Without them, fit lowers the rate itself.")
        for name, least in ("epochs", 0), ("batch_size", 1), ("patience", 1):
            if (value := getattr(self, name)) is not None:
                check_whole(name, value, least)
        for name in "momentum", "dropout", "input_dropout":
            _check_real(name, getattr(self, name), 1)
        _check_real("weight_decay", self.weight_decay, math.inf)
        if self.learning_rate is not None:
            _check_real("learning_rate", self.learning_rate, math.inf)

    def completed(self, architecture: Architecture, examples: Examples) -> Self:
        """With a batch size, a rate and a loss."""
        if "step" in (architecture.output, *(plan.activation for plan in architecture.layers)):
            raise SettingError(
                "The step activation has no gradient, so it is only for weights set by hand. "
                'Train with "sigmoid", or with precision="xnor".'
            )
        rows = len(examples.rows)
        batch_size = self.batch_size
        rate = self.learning_rate
        batch_size = batch_size or _default_batch_size(architecture, rows, examples.looks_like_rule)
        check_batch(architecture.precision, min(batch_size, rows))
        if rate is None:
            rate = default_rate(architecture, self.optimizer, examples.looks_like_rule)
        loss = examples.loss_for(architecture.output, self.loss)
        return dataclasses.replace(self, batch_size=batch_size, learning_rate=rate, loss=loss)

    def rate_shares(self, first: int, count: int) -> Array:
        """The share of the learning rate for each of these epochs, counted from 0."""
        if not callable(self.schedule):
            return SCHEDULES[self.schedule](np.arange(first, first + count) / (self.epochs or 1))
        shares = [self.schedule(epoch) for epoch in range(first, first + count)]
        for share in shares:
            _check_real("What the schedule returns", share, math.inf)
        return np.array(shares, float)


def check_whole(name: str, value: Any, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int | Integral) or int(value) < least:
        raise SettingError(f"{name} must be a whole number from {least} up, not {value!r}.")


def check_batch(precision: str, rows: int) -> None:
    if precision != "float" and rows < 2:
        raise SettingError(
            "Networks of few bits use batch norm, which needs batches of 2 rows or more."
        )


def seeded(seed: int | None) -> np.random.Generator:
    if seed is not None:
        check_whole("seed", seed, 0)
    return np.random.default_rng(seed)


def _check_real(name: str, value: Any, limit: float) -> None:
    if not isinstance(value, float | Real) or not 0 <= float(value) < limit:
        allowed = "from 0 up" if limit == math.inf else f"from 0 to below {limit}"
        raise SettingError(f"{name} must be a number {allowed}, not {value!r}.")


def _default_batch_size(architecture: Architecture, rows: int, is_rule: bool) -> int:
    # Batch norm sees a truth table's exact statistics only if it sees the whole table.
    if is_rule and architecture.precision != "float":
        return 1024
    least = 32 if architecture.precision == "float" else 128
    return min(max(least, 1 << (rows // 128).bit_length() >> 1), 256)


def default_rate(architecture: Architecture, optimizer: str, is_rule: bool) -> float:
    widest = max(architecture.sizes[:-1])
    if optimizer == "adam":
        return min(max(0.6 / widest, 0.001), 0.05 if is_rule else 0.01)
    rate = 0.5 if is_rule and widest <= 32 else 0.1
    return rate if optimizer == "sgd" else rate / 5
