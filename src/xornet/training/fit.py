"""One fit: a given number of epochs, with early stopping and a watch for divergence."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from xornet.errors import DivergedError, SettingError
from xornet.training.architecture import Parameters
from xornet.training.examples import Examples
from xornet.training.settings import Settings
from xornet.training.state import State
from xornet.training.trainer import MOST_EPOCHS_AT_ONCE, Trainer

_BLOWN_UP = 1_000
"""Weights that grow this many times larger, and gain nothing by it, have diverged."""
_ABSURD_RATE = 100


@dataclass
class History:
    """What the last `fit` did. After restarts, the lists are those of the attempt that was kept."""

    loss: list[float] = field(default_factory=list)
    """Each epoch's mean loss over its batches, as they were before their updates."""
    validation_loss: list[float] = field(default_factory=list)
    validation_error: list[float] = field(default_factory=list)
    """The share of wrong rows, where the targets are classes or have two levels."""
    best_epoch: int | None = None
    """With validation rows, the index of the epoch whose weights were kept."""
    restarts: int = 0
    diagnosis: str | None = None
    """Why the data could not be learned, if it could not."""
    settings: Settings | None = field(default=None, repr=False)
    """With the batch size, rate and loss that were chosen."""

    def sketch(self) -> tuple[tuple[float, ...], ...]:
        """At most 100 points (epoch, loss, any validation loss), for a model to keep."""
        epochs = np.unique(
            np.linspace(0, len(self.loss) - 1, min(len(self.loss), 100)).astype(int)
        ).tolist()
        curves = [
            curve for curve in (self.loss, self.validation_loss) if len(curve) == len(self.loss)
        ]
        points = (
            (epoch + 1.0, *(float(f"{curve[epoch]:.4g}") for curve in curves)) for epoch in epochs
        )
        return tuple(point for point in points if math.isfinite(sum(point)))

    def __getstate__(self) -> dict[str, object]:
        # A schedule may be a function that cannot be pickled.
        return {
            **vars(self),
            "settings": self.settings and replace(self.settings, schedule="constant"),
        }


class Progress(NamedTuple):
    epochs_done: float
    epochs: int | None
    history: History
    unit: str = "epoch"
    """What the two counts are of. A job of many networks counts those."""


Watcher = Callable[[Progress], None]


class Fit:
    """Trains `state` in place. However `run` ends, even by Ctrl-C, it holds the best so far."""

    def __init__(
        self,
        state: State,
        examples: Examples,
        settings: Settings,
        random: np.random.Generator,
        validation: Examples | None = None,
        watcher: Watcher | None = None,
    ) -> None:
        if settings.patience and not validation:
            raise SettingError("patience needs validation rows: pass validation=0.1, or (X, y).")
        self.state, self.examples, self.validation = state, examples, validation
        self.settings = settings.completed(state.architecture, examples)
        self.rate = float(self.settings.learning_rate or 0)
        self.history = History(settings=self.settings)
        self.trainer = Trainer(state, examples, self.settings, int(random.integers(2**63)))
        self._watcher = watcher
        self._start_size = max(state.largest(), 1)
        self._best_score: tuple[float, ...] = (math.inf,)
        self._best_values: np.ndarray | None = None

    def run(self) -> None:
        try:
            self._train()
        finally:
            if self._best_values is None:
                self.trainer.calibrate()
            else:
                self.state.values[:] = self._best_values

    def present_parameters(self) -> Parameters:
        """For the watcher: the parameters as they would be kept now. Training is not affected."""
        if not math.isfinite(self.state.largest()):
            raise self._diverged()
        parameters, architecture = self.state.parameters(), self.state.architecture
        if architecture.precision == "float":
            return parameters
        # The running trainer is in the middle of an epoch, so another one measures batch norm. It
        # does that only after a step, which here has one batch and a rate of 0.
        state = State.of(architecture, self.state.rule, parameters)
        one_batch = replace(self.examples, rows=self.examples.rows[: self.trainer.batch_size])
        trainer = Trainer(state, one_batch, self.settings, seed=0)
        trainer.train(np.zeros(1))
        trainer.use(self.examples)
        trainer.calibrate()
        return state.parameters()

    def _train(self) -> None:
        epochs = self.settings.epochs or 0
        at_once = 1 if self.validation else MOST_EPOCHS_AT_ONCE
        for first in range(0, epochs, at_once):
            self._train_epochs(
                self.rate * self.settings.rate_shares(first, min(at_once, epochs - first))
            )
            if self.validation and self._validate(self.validation) >= (
                self.settings.patience or epochs
            ):
                break
        self._check_weights()

    def _train_epochs(self, rates: np.ndarray) -> None:
        before, watcher = len(self.history.loss), self._watcher

        def watch(done: float) -> None:
            if watcher:
                watcher(Progress(before + done, self.settings.epochs, self.history))

        self.history.loss += self.trainer.train(rates, watch).tolist()
        if not math.isfinite(self.history.loss[-1]):
            raise self._diverged()

    def _validate(self, validation: Examples) -> int:
        """Keep the weights if they are the best yet. Returns the epochs since the best."""
        history = self.history
        loss, outputs = self.trainer.assess(validation, validation.rows)
        history.validation_loss.append(loss)
        score: tuple[float, ...] = (loss,)
        if validation.has_two_levels and self.examples.has_two_levels:
            history.validation_error.append(
                float(validation.wrong(validation.rows, outputs).mean())
            )
            score = (
                (history.validation_error[-1], loss) if self.settings.monitor == "error" else score
            )
        if score < self._best_score:
            self._keep(score)
            history.best_epoch = len(history.loss) - 1
        return len(history.loss) - 1 - (history.best_epoch or 0)

    def _keep(self, score: tuple[float, ...]) -> None:
        self._best_score = score
        self._best_values = self.state.values.copy()

    def _check_weights(self) -> None:
        size, losses = self.state.largest(), self.history.loss
        has_grown = size > _BLOWN_UP * self._start_size
        if not math.isfinite(size) or (
            has_grown and (losses[-1] > losses[0] or self.rate >= _ABSURD_RATE)
        ):
            raise self._diverged()

    def _diverged(self) -> DivergedError:
        return DivergedError(
            f"Diverged by epoch {len(self.history.loss)} at learning rate {self.rate:g}. "
            "Lower the rate, or scale the inputs and targets to about ±1."
        )
