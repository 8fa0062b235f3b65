"""A run that trains a dense network."""

import dataclasses

from xornet.data.dataset import Dataset
from xornet.model import Model
from xornet.training import recipes, scaling
from xornet.training.architecture import Architecture
from xornet.training.examples import Examples
from xornet.training.fit import Fit, History, Watcher
from xornet.training.settings import seeded
from xornet.training.state import State
from xornet.workflow.job import ArrayJob, Options

_OUTPUTS = {"classification": "softmax", "logic": "sigmoid", "regression": "identity"}


class DenseJob(ArrayJob):
    def __init__(self, dataset: Dataset, options: Options, watcher: Watcher | None = None) -> None:
        super().__init__(dataset, options)
        random, examples = seeded(options.seed), self.examples
        architecture = self._architecture()
        self.network_name = architecture.name
        # Rows with several axes and negative values are measurements, each with a scale of its own.
        self._image_shape = (
            dataset.image_shape if examples.x[examples.sample(1000)].min() >= 0 else ()
        )
        share = recipes.validation_share(len(examples.rows))
        examples, validation = self._scaled(examples).with_validation(share, random)
        settings = options.over(
            recipes.recipe(architecture, len(examples.rows), self._image_shape, self.interface.task)
        )
        state = State.of(architecture, settings.optimizer, architecture.initial(random))
        self._fit = Fit(state, examples, settings, random, validation, watcher)

    def _architecture(self) -> Architecture:
        options, inputs = self.options, self.examples.x.shape[1]
        if (hidden := options.hidden_sizes()) is None:
            hidden = recipes.default_hidden(inputs, options.precision)
        sizes, output = (inputs, *hidden, self.examples.outputs), _OUTPUTS[self.interface.task]
        return Architecture(
            sizes, options.activation or "relu", output, options.precision, "float32"
        )

    def _scaled(self, examples: Examples) -> Examples:
        rows = examples.sample(scaling.SAMPLE_ROWS)
        fitted_to = scaling.pixel_scaling if self._image_shape else scaling.standardiser
        x_scaling = fitted_to(examples.x[rows])
        y_scaling = (
            scaling.standardiser(examples.y[rows]) if self.interface.task == "regression" else None
        )
        return dataclasses.replace(examples, x_scaling=x_scaling, y_scaling=y_scaling)

    def run(self) -> None:
        self._fit.run()

    def model(self) -> Model:
        examples, state = self._fit.examples, self._fit.state
        graph = scaling.graph_to_targets(state.architecture, state.parameters(), examples.y_scaling)
        return Model(
            dataclasses.replace(graph, scaling=examples.x_scaling),
            self._with_losses(self.interface),
            self.options.threads,
        )

    @property
    def history(self) -> History:
        return self._fit.history

    @property
    def has_stepped(self) -> bool:
        return self._fit.trainer.has_stepped
