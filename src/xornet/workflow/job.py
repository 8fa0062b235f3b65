"""What every run of `xornet train` does, whatever network it trains: targets, splits and scores."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from xornet.data.arrays import as_rows
from xornet.data.dataset import Dataset
from xornet.data.splits import LEAST_ROWS, hold_out
from xornet.data.targets import encode_targets
from xornet.errors import DataError
from xornet.evaluation import score
from xornet.evaluation.report import details, headline
from xornet.evaluation.tallies import Scores
from xornet.graph.interface import Interface
from xornet.model import Model
from xornet.text import counted
from xornet.training.examples import Examples
from xornet.training.fit import History
from xornet.training.settings import Settings, check_whole


class Options(NamedTuple):
    """`xornet.train` documents these."""

    hidden: Sequence[int] | None = None
    arch: str | None = None
    precision: str = "float"
    task: str | None = None
    activation: str | None = None
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    image_size: int | None = None
    seed: int | None = 0
    threads: int | None = None
    target: str | int | Sequence[str | int] | None = None
    ignore: Sequence[str | int] = ()
    group: str | int | None = None
    time: str | int | None = None
    test: Any = None
    weight: str | int | None = None
    categories: Sequence[str | int] = ()
    encoding: str | None = None
    sheet: str | None = None
    dates: str | None = None

    def hidden_sizes(self) -> tuple[int, ...] | None:
        if self.hidden is None:
            return None
        sizes = tuple(self.hidden) if np.iterable(self.hidden) else (self.hidden,)
        for size in sizes:
            check_whole("A hidden layer's size", size, 1)
        return tuple(map(int, sizes))

    def over(self, settings: Settings) -> Settings:
        given = {
            name: getattr(self, name)
            for name in ("epochs", "batch_size", "learning_rate", "threads")
        }
        return dataclasses.replace(
            settings, **{name: v for name, v in given.items() if v is not None}
        )


class Job:
    options: Options
    interface: Interface

    def describe(self) -> list[str]:
        """What was found in the data, and what is about to be trained."""
        raise NotImplementedError

    def verdict(self, model: Model) -> str:
        """How well the model does."""
        raise NotImplementedError

    def account(self, seconds: float) -> str:
        """The work that `run` did in this time."""
        history = self.history
        text = f"Trained {counted(len(history.loss), 'epoch')} in {seconds:.3g} s"
        if history.restarts:
            text += f", after {counted(history.restarts, 'restart')}"
        if history.best_epoch is not None:
            text += f"; kept epoch {history.best_epoch + 1}"
        return f"{text}."

    def failure(self, model: Model) -> str | None:
        """Why the model is no use, if it is none."""
        return None

    def run(self) -> None:
        raise NotImplementedError

    def model(self) -> Model:
        """The best so far, also after Ctrl-C."""
        raise NotImplementedError

    @property
    def history(self) -> History:
        raise NotImplementedError

    @property
    def has_stepped(self) -> bool:
        raise NotImplementedError

    def _with_losses(self, interface: Interface) -> Interface:
        return dataclasses.replace(interface, losses=self.history.sketch())

    def finish(self) -> None:
        """The model is safe, so what was kept for resuming can go."""


class ArrayJob(Job):
    """For data that is already numbers."""

    network_name: str

    def __init__(self, dataset: Dataset, options: Options) -> None:
        self.dataset, self.options = dataset, options
        columns = dataset.x.T if dataset.x.ndim == 2 else ()
        inputs = ((column, False) for column in columns)
        found, y = encode_targets(dataset.targets, options.task, inputs)
        self.interface = Interface(
            found.task,
            found.labels,
            dataset.input_names,
            dataset.output_names,
            dataset.image_shape,
            bool(dataset.image_shape) and dataset.x.dtype == np.uint8,
        )
        outputs = len(found.labels) if found.task == "classification" else y[0].size
        x = as_rows(dataset.x, dataset.x.shape[1:])
        self.examples = Examples.checked(x, y, x.shape[1], outputs)
        self._test_rows = np.arange(0)
        if not dataset.test:
            if len(x) < LEAST_ROWS:
                raise DataError(
                    f"{dataset.name} has {len(x)} rows, too few to hold some out. "
                    "If it is a truth table, give the task as logic."
                )
            is_held = hold_out(np.arange(len(x)))
            rows, self._test_rows = np.flatnonzero(~is_held), np.flatnonzero(is_held)
            self.examples = dataclasses.replace(self.examples, rows=rows)

    def describe(self) -> list[str]:
        task = self.interface.task
        rows = f"{len(self.examples.rows):,} rows"
        kind = f"{len(self.interface.labels):,} classes" if task == "classification" else task
        return [f"Training {self.network_name} ({self.options.precision}) for {kind} on {rows}."]

    def test_score(self, model: Model) -> Scores:
        test = self.dataset.test or self.dataset
        rows = self._test_rows if len(self._test_rows) else slice(None)
        return score(model, test.x[rows], test.targets[rows])

    def verdict(self, model: Model) -> str:
        scores = self.test_score(model)
        first = f"Test {headline(scores, 'held-out row')}"
        return "\n".join([first, *details(scores)])
