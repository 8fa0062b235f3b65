"""`xornet.train`: from a source of data to a scored model, with no settings needed."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xornet.data.arrays import as_rows
from xornet.data.dataset import Dataset
from xornet.data.sources import Source, open_data
from xornet.data.targets import encode_targets
from xornet.errors import DataError, LearningWarning, SettingError
from xornet.evaluation import Scores, score
from xornet.graph.interface import Interface
from xornet.graph.layers import Array
from xornet.model import Model
from xornet.training import recipes, scaling
from xornet.training.architecture import Architecture
from xornet.training.automatic import AutomaticFit
from xornet.training.examples import Examples
from xornet.training.fit import Fit, Watcher
from xornet.training.settings import Settings, check_whole, seeded
from xornet.training.state import State

_MOST_TEST_ROWS = 10_000
_LEAST_ROWS = 10


class Options(NamedTuple):
    """`train` documents these."""

    hidden: Sequence[int] | None = None
    precision: str = "float"
    task: str | None = None
    activation: str | None = None
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    seed: int | None = 0
    threads: int | None = None


class Job:
    """One run of training on a dataset. `model` is the best so far, also after Ctrl-C."""

    def __init__(self, dataset: Dataset, options: Options, watcher: Watcher | None = None) -> None:
        self.dataset, self._threads = dataset, options.threads
        random = seeded(options.seed)
        task = options.task or ("logic" if dataset.is_truth_table else None)
        self.is_truth_table = dataset.is_truth_table or (task == "logic" and not dataset.test)
        if dataset.is_truth_table and task != "logic":
            raise SettingError(
                f"{dataset.name} is a truth table, so its task is logic, not {task}."
            )
        interface, y = encode_targets(dataset.targets, task)
        self.interface = Interface(
            interface.task,
            interface.labels,
            dataset.input_names,
            dataset.output_names,
            dataset.image_shape,
        )
        outputs = len(interface.labels) if interface.task == "classification" else y[0].size
        x = as_rows(dataset.x, dataset.x.shape[1:])
        self.architecture = _architecture(
            x.shape[1], outputs, interface, options, self.is_truth_table
        )
        examples, self._test_rows = self._split(Examples.checked(x, y, x.shape[1], outputs))
        self.training_rows = len(examples.rows)
        # Rows with several axes and negative values are measurements, each with a scale of its own.
        self._image_shape = dataset.image_shape if x[examples.sample(1000)].min() >= 0 else ()
        share = None if self.is_truth_table else recipes.validation_share(len(examples.rows))
        examples, validation = self._scaled(examples).with_validation(share, random)
        settings = Settings()
        if not self.is_truth_table:
            settings = recipes.recipe(
                self.architecture, len(examples.rows), self._image_shape, interface.task
            )
        given = {
            name: getattr(options, name)
            for name in ("epochs", "batch_size", "learning_rate", "threads")
        }
        settings = dataclasses.replace(
            settings, **{name: v for name, v in given.items() if v is not None}
        )
        state = State(self.architecture, settings.optimizer)
        state.load(self.architecture.initial(random))
        self.fit = (AutomaticFit if settings.epochs is None else Fit)(
            state, examples, settings, random, validation, watcher
        )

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

    def _scaled(self, examples: Examples) -> Examples:
        if self.is_truth_table:
            return scaling.conditioned(examples, self.architecture)
        rows = examples.sample(scaling.SAMPLE_ROWS)
        x_scaling = (scaling.pixel_scaling if self._image_shape else scaling.standardiser)(
            examples.x[rows]
        )
        y_scaling = (
            scaling.standardiser(examples.y[rows]) if self.interface.task == "regression" else None
        )
        return dataclasses.replace(examples, x_scaling=x_scaling, y_scaling=y_scaling)

    def model(self) -> Model:
        examples = self.fit.examples
        # A truth table's weights are for reading, so they take the scaling in.
        absorbed, kept = (
            (examples.x_scaling, None) if self.is_truth_table else (None, examples.x_scaling)
        )
        parameters = scaling.absorbed(self.fit.state.parameters(), absorbed, examples.y_scaling)
        return Model(self.architecture.graph(parameters, kept), self.interface, self._threads)

    def test_score(self, model: Model) -> Scores:
        """On the held-out rows, or on all of a truth table's."""
        test = self.dataset.test or self.dataset
        rows = self._test_rows if len(self._test_rows) else slice(None)
        return score(model, test.x[rows], test.targets[rows])


def _architecture(
    inputs: int, outputs: int, interface: Interface, options: Options, is_table: bool
) -> Architecture:
    hidden = options.hidden
    hidden = (
        recipes.default_hidden(inputs, options.precision, is_table) if hidden is None else hidden
    )
    for size in (hidden := tuple(hidden) if np.iterable(hidden) else (hidden,)):
        check_whole("A hidden layer's size", size, 1)
    output = {"classification": "softmax", "logic": "sigmoid", "regression": "identity"}[
        interface.task
    ]
    activation = options.activation or ("tanh" if is_table else "relu")
    return Architecture(
        (inputs, *map(int, hidden), outputs), activation, output, options.precision, "float32"
    )


def train(
    data: Source,
    *,
    hidden: Sequence[int] | None = None,
    precision: str = "float",
    task: str | None = None,
    activation: str | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    seed: int | None = 0,
    threads: int | None = None,
) -> Model:
    """Train as the command `xornet train` does. What is left out is chosen from the data.

    Parameters
    ----------
    data
        A built-in name, an `.npz` file or a folder of IDX files.
    hidden
        The number of neurons in each hidden layer.
    precision
        "float", "binary-weight" or "xnor".
    task
        "classification", "regression" or "logic".
    activation, epochs, batch_size, learning_rate, seed, threads
        As for `NeuralNetwork`.
    """
    options = Options(
        hidden, precision, task, activation, epochs, batch_size, learning_rate, seed, threads
    )
    job = Job(open_data(data, for_training=True), options)
    job.fit.run()
    if job.fit.history.diagnosis:
        warnings.warn(job.fit.history.diagnosis, LearningWarning, stacklevel=2)
    return job.model()
