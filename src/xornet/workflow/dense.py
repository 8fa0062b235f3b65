"""A run that trains a dense network."""

import dataclasses

import numpy as np

from xornet.data.dataset import Dataset
from xornet.model import Model
from xornet.training import recipes, scaling
from xornet.training.architecture import Architecture
from xornet.training.automatic import AutomaticFit
from xornet.training.examples import Examples
from xornet.training.fit import Fit, History, Watcher
from xornet.training.settings import Settings, seeded
from xornet.training.state import State
from xornet.workflow.job import ArrayJob, Options, with_layers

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
        if self.is_truth_table:
            examples, validation, settings = (
                scaling.conditioned(examples, architecture),
                None,
                Settings(),
            )
        else:
            share = recipes.validation_share(len(examples.rows))
            examples, validation = self._scaled(examples).with_validation(share, random)
            settings = recipes.recipe(
                architecture, len(examples.rows), self._image_shape, self.interface.task
            )
        settings = options.over(settings)
        state = State(architecture, settings.optimizer)
        state.load(architecture.initial(random))
        kind = AutomaticFit if settings.epochs is None else Fit
        self._fit = kind(state, examples, settings, random, validation, watcher)

    def _architecture(self) -> Architecture:
        options, inputs = self.options, self.examples.x.shape[1]
        hidden = recipes.default_hidden(inputs, options.precision, self.is_truth_table)
        layers = {
            "hidden": hidden,
            "activation": "tanh" if self.is_truth_table else "relu",
        } | with_layers(options)
        sizes, activation = (inputs, *layers["hidden"], self.examples.outputs), layers["activation"]
        return Architecture(
            sizes, activation, _OUTPUTS[self.interface.task], options.precision, "float32"
        )

    def _scaled(self, examples: Examples) -> Examples:
        rows = examples.sample(scaling.SAMPLE_ROWS)
        x_scaling = (scaling.pixel_scaling if self._image_shape else scaling.standardiser)(
            examples.x[rows]
        )
        y_scaling = (
            scaling.standardiser(examples.y[rows]) if self.interface.task == "regression" else None
        )
        return dataclasses.replace(examples, x_scaling=x_scaling, y_scaling=y_scaling)

    def run(self) -> None:
        self._fit.run()

    def model(self) -> Model:
        examples, state = self._fit.examples, self._fit.state
        # A truth table's weights are for reading, so they take the scaling in.
        absorbed, kept = (
            (examples.x_scaling, None) if self.is_truth_table else (None, examples.x_scaling)
        )
        parameters = scaling.absorbed(state.parameters(), absorbed, examples.y_scaling)
        return Model(
            state.architecture.graph(parameters, kept), self.interface, self.options.threads
        )

    @property
    def history(self) -> History:
        return self._fit.history

    @property
    def has_stepped(self) -> bool:
        return self._fit.trainer.has_stepped
