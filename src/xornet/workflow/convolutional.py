"""A run that trains a convolutional network in PyTorch, and packs it."""

import dataclasses
import logging
import math
from functools import partial
from pathlib import Path

import torch

from xornet.data.arrays import channels_last
from xornet.data.dataset import Dataset
from xornet.errors import DataError, SettingError
from xornet.graph.graph import Graph
from xornet.graph.layers import Affine, Softmax
from xornet.graph.structure import Reshape, Transpose
from xornet.model import Model
from xornet.torch.cluster import Cluster
from xornet.torch.conversion import from_torch
from xornet.torch.fit import ConvolutionalFit
from xornet.torch.images import as_batch
from xornet.torch.networks import NETWORKS
from xornet.training import recipes, scaling
from xornet.training.examples import Examples
from xornet.training.fit import History, Watcher
from xornet.training.settings import Settings, check_whole, seeded
from xornet.workflow import calibrating
from xornet.workflow.job import ArrayJob, Options

_LEAST_STEPS, _MOST_EPOCHS = 600, 150


class ConvolutionalJob(ArrayJob):
    """Images split for validation, the PyTorch fit on them, and the calibration of its logits."""

    def __init__(
        self,
        dataset: Dataset,
        options: Options,
        watcher: Watcher | None,
        checkpoint_stem: Path | None,
    ) -> None:
        assert options.arch
        if len(dataset.image_shape) not in (2, 3):
            raise DataError(
                f"{options.arch} needs images, and {dataset.name} has rows of shape {dataset.x.shape[1:]}."
            )
        test = dataset.test and dataclasses.replace(dataset.test, x=channels_last(dataset.test.x))
        super().__init__(
            dataclasses.replace(dataset, x=channels_last(dataset.x), test=test), options
        )
        if self.interface.task != "classification":
            raise SettingError(
                f"{options.arch} is a classifier, and these targets set a {self.interface.task} task."
            )
        self.network_name, self._shape = options.arch, (*self.dataset.image_shape, 1)[:3]
        random, examples = seeded(options.seed), self.examples
        self._scaling = scaling.pixel_scaling(examples.x[examples.sample(scaling.SAMPLE_ROWS)])
        examples = dataclasses.replace(examples, x_scaling=self._scaling)
        has_rows_to_spare = recipes.validation_share(len(examples.rows)) is not None
        by_class = has_rows_to_spare and calibrating.is_lopsided(examples, "classification")
        examples, validation = calibrating.with_validation(examples, by_class, random)
        batch_size = 64
        epochs = max(
            NETWORKS[options.arch].epochs,
            min(math.ceil(_LEAST_STEPS * batch_size / len(examples.rows)), _MOST_EPOCHS),
        )
        settings = options.over(Settings(epochs, batch_size, learning_rate=0.003))
        check_whole("epochs", settings.epochs, 1)
        self._cluster, self._random = Cluster(), random
        self._new_fit = partial(
            ConvolutionalFit,
            options.arch,
            options.precision,
            self._shape,
            settings=settings,
            seed=int(random.integers(2**63)),
            cluster=self._cluster,
            checkpoint_stem=checkpoint_stem,
            watcher=watcher,
        )
        self._fit = self._new_fit(examples, validation)
        self._calibration: Affine | None = None

    def run(self) -> None:
        fit, cluster = self._fit, self._cluster
        together = f", in {cluster.size} processes" * (cluster.size > 1)
        self._remark(f"PyTorch trains on {cluster.device.type}{together}.")
        fit.run()
        self._calibration = calibrating.fit_calibration(
            fit.examples, fit.validation, fit.logits, self._train_twin, self._random
        )
        cluster.close()

    def _train_twin(self, examples: Examples) -> calibrating.Logits:
        self._remark("Training a second network on fewer rows, to calibrate the probabilities.")
        twin = self._new_fit(examples, None, checkpoint_stem=None)
        twin.run()
        return twin.logits

    def _remark(self, text: str) -> None:
        if self._cluster.rank == 0:
            logging.getLogger("xornet").info(text)

    def model(self) -> Model:
        images = self.examples.x[self.examples.sample(4)].reshape(-1, *self._shape)
        example = as_batch(images, self._scaling, torch.device("cpu"))
        network = calibrating.calibrated(
            from_torch(self._fit.network, example).graph, self._calibration
        )
        to_planes = Reshape(self._shape), Transpose((2, 0, 1))
        front = Graph.chain(self.dataset.image_shape, to_planes, scaling=self._scaling)
        graph = front.then(network).then(Graph.chain(network.sizes[-1], [Softmax()]))
        return Model(graph, self._with_losses(self.interface), self.options.threads)

    @property
    def history(self) -> History:
        return self._fit.history

    @property
    def has_stepped(self) -> bool:
        return self._fit.has_stepped

    def finish(self) -> None:
        self._fit.discard_checkpoint()
