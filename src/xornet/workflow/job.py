"""What every run of `xornet train` does, whatever network it trains: targets, splits and scores."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xornet.data.arrays import as_rows
from xornet.data.dataset import Dataset
from xornet.data.targets import encode_targets
from xornet.errors import DataError, SettingError
from xornet.evaluation import Scores, score
from xornet.graph.interface import Interface
from xornet.graph.layers import Array
from xornet.model import Model
from xornet.training.examples import Examples
from xornet.training.fit import History
from xornet.training.settings import Settings

_MOST_TEST_ROWS = 10_000
_LEAST_ROWS = 10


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

    def over(self, settings: Settings) -> Settings:
        given = {
            name: getattr(self, name)
            for name in ("epochs", "batch_size", "learning_rate", "threads")
        }
        return dataclasses.replace(
            settings, **{name: v for name, v in given.items() if v is not None}
        )


class Job:
    network_name: str

    def __init__(self, dataset: Dataset, options: Options) -> None:
        self.dataset, self.options = dataset, options
        task = options.task or ("logic" if dataset.is_truth_table else None)
        self.is_truth_table = dataset.is_truth_table or (task == "logic" and not dataset.test)
        if dataset.is_truth_table and task != "logic":
            raise SettingError(
                f"{dataset.name} is a truth table, so its task is logic, not {task}."
            )
        found, y = encode_targets(dataset.targets, task)
        self.interface = Interface(
            found.task, found.labels, dataset.input_names, dataset.output_names, dataset.image_shape
        )
        outputs = len(found.labels) if found.task == "classification" else y[0].size
        x = as_rows(dataset.x, dataset.x.shape[1:])
        self.examples, self._test_rows = self._split(Examples.checked(x, y, x.shape[1], outputs))

    def _split(self, examples: Examples) -> tuple[Examples, Array]:
        """The test rows do not depend on the seed, so that runs can be compared."""
        rows = len(examples.rows)
        if self.is_truth_table or self.dataset.test:
            return examples, examples.rows[:0]
        if rows < _LEAST_ROWS:
            raise DataError(
                f"{self.dataset.name} has {rows} rows, too few to hold some out. "
                "If it is a truth table, give the task as logic."
            )
        order, held = np.random.default_rng(0).permutation(rows), min(rows // 5, _MOST_TEST_ROWS)
        return dataclasses.replace(examples, rows=np.sort(order[held:])), np.sort(order[:held])

    def test_score(self, model: Model) -> Scores:
        """On the held-out rows, or on all of a truth table's."""
        test = self.dataset.test or self.dataset
        rows = self._test_rows if len(self._test_rows) else slice(None)
        return score(model, test.x[rows], test.targets[rows])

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

    def finish(self) -> None:
        """The model is safe, so what was kept for resuming can go."""
