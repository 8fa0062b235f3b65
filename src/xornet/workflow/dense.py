"""A run that trains a dense network."""

import dataclasses
from functools import partial

import numpy as np

from xornet.data.dataset import Dataset
from xornet.data.targets import output_for
from xornet.graph.graph import Graph, Scaling
from xornet.graph.layers import Activation, Affine, Array, Softmax
from xornet.graph.quantisers import Quantise
from xornet.model import Model
from xornet.precision import Precision
from xornet.training import recipes, scaling
from xornet.training.architecture import Architecture
from xornet.training.examples import Examples
from xornet.training.fit import Fit, History, Watcher
from xornet.training.settings import seeded
from xornet.training.state import State
from xornet.workflow import calibrating
from xornet.workflow.job import ArrayJob, Options


class DenseJob(ArrayJob):
    """Scaled arrays, the fit that the recipe sets up for them, and the calibration of its logits."""

    def __init__(self, dataset: Dataset, options: Options, watcher: Watcher | None = None) -> None:
        super().__init__(dataset, options)
        self._random, self._watcher = seeded(options.seed), watcher
        examples, task = self.examples, self.interface.task
        self._architecture = architecture = self._chosen_architecture()
        self.network_name = architecture.name
        # Rows with several axes and negative values are measurements, each with a scale of its own.
        self._image_shape = (
            dataset.image_shape if examples.x[examples.sample(1000)].min() >= 0 else ()
        )
        is_lopsided = calibrating.is_lopsided(examples, task)
        monitor = "loss" if is_lopsided else "error"
        examples = self._scaled(examples)
        examples, validation = calibrating.with_validation(examples, is_lopsided, self._random)
        recipe = recipes.recipe(architecture, len(examples.rows), self._image_shape, task)
        self._settings = options.over(dataclasses.replace(recipe, monitor=monitor))
        self._fit = self._new_fit(examples, validation)
        self._calibration: Affine | None = None

    def _new_fit(self, examples: Examples, validation: Examples | None) -> Fit:
        architecture, settings, random = self._architecture, self._settings, self._random
        state = State.of(architecture, settings.optimizer, architecture.initial(random))
        return Fit(state, examples, settings, random, validation, self._watcher)

    def _chosen_architecture(self) -> Architecture:
        options, inputs = self.options, self.examples.x.shape[1]
        if (hidden := options.hidden_sizes()) is None:
            hidden = recipes.default_hidden(inputs, options.precision)
        sizes = inputs, *hidden, self.examples.outputs
        output = output_for(self.interface.task, sizes[-1])
        return Architecture(
            sizes, options.activation or "relu", output, options.precision, "float32"
        )

    @property
    def _multiplies_bytes(self) -> bool:
        """Whether the first layer's product is of integers too, as the inputs are 8-bit pixels."""
        has_integers = Precision.named(self.options.precision).has_integers
        has_grid = self._architecture.layers[0].grid is not None
        return has_integers and has_grid and self.interface.has_byte_pixels

    def _scaled(self, examples: Examples) -> Examples:
        rows = examples.sample(scaling.SAMPLE_ROWS)
        fitted_to = scaling.pixel_scaling if self._image_shape else scaling.standardiser
        x_scaling = fitted_to(examples.x[rows])
        if self._multiplies_bytes:
            x_scaling = Scaling(np.round(x_scaling.offset), x_scaling.factor)
        y_scaling = (
            scaling.standardiser(examples.y[rows]) if self.interface.task == "regression" else None
        )
        return dataclasses.replace(examples, x_scaling=x_scaling, y_scaling=y_scaling)

    def run(self) -> None:
        fit = self._fit
        fit.run()
        if self.interface.task == "regression" or not fit.history.loss:
            return
        if self._needs_every_row(fit):
            fit = self._new_fit(dataclasses.replace(fit.examples, rows=self.examples.rows), None)
            fit.run()
            self._fit = fit
        self._calibration = calibrating.fit_calibration(
            fit.examples, fit.validation, partial(self._logits, fit), self._twin, self._random
        )

    def _needs_every_row(self, fit: Fit) -> bool:
        """A small, lopsided set gives up validation rows only if a full run learns its noise."""
        if not fit.validation or recipes.validation_share(len(self.examples.rows)):
            return False
        rows, output = fit.validation.rows, self._architecture.output
        baseline = fit.validation.baseline_loss(rows, output, "cross-entropy")
        return fit.history.validation_loss[-1] < baseline

    def _twin(self, examples: Examples) -> calibrating.Logits:
        twin = self._new_fit(examples, None)
        twin.run()
        return partial(self._logits, twin)

    def _logits(self, fit: Fit, rows: Array) -> Array:
        return Model(self._before_output(fit), threads=self.options.threads).run(
            fit.examples.x[rows]
        )

    def _before_output(self, fit: Fit) -> Graph:
        """The graph of the logits or, in regression, of the values."""
        architecture = dataclasses.replace(self._architecture, output="identity")
        graph = scaling.graph_to_targets(
            architecture, fit.state.parameters(), fit.examples.y_scaling
        )
        x_scaling = fit.examples.x_scaling
        if self._multiplies_bytes and x_scaling:
            inputs = architecture.sizes[0]
            offset, factor = x_scaling.table(inputs).astype(np.float32)
            front = Quantise.plain(inputs, 0, 255), Affine(factor, -offset * factor)
            return Graph.chain(inputs, front).then(graph)
        return dataclasses.replace(graph, scaling=x_scaling)

    def model(self) -> Model:
        graph = calibrating.calibrated(self._before_output(self._fit), self._calibration)
        if (output := self._architecture.output) != "identity":
            last = Softmax() if output == "softmax" else Activation(output)
            graph = graph.then(Graph.chain(graph.sizes[-1], [last]))
        return Model(graph, self._with_losses(self.interface), self.options.threads)

    @property
    def history(self) -> History:
        return self._fit.history

    @property
    def has_stepped(self) -> bool:
        return self._fit.trainer.has_stepped
