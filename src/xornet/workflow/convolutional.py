"""A run that trains a convolutional network in PyTorch, and packs it."""

import dataclasses
import math
from pathlib import Path

import torch

from xornet.data.arrays import channels_last
from xornet.data.dataset import Dataset
from xornet.errors import DataError, SettingError
from xornet.graph.graph import Graph
from xornet.graph.layers import Softmax
from xornet.graph.structure import Reshape, Transpose
from xornet.model import Model
from xornet.torch.conversion import from_torch
from xornet.torch.fit import ConvolutionalFit
from xornet.torch.images import as_batch
from xornet.torch.networks import NETWORKS
from xornet.training import recipes, scaling
from xornet.training.fit import History, Watcher
from xornet.training.settings import Settings, check_whole, seeded
from xornet.workflow.job import ArrayJob, Options

_LEAST_STEPS, _MOST_EPOCHS = 600, 150


class ConvolutionalJob(ArrayJob):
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
        examples, validation = examples.with_validation(
            recipes.validation_share(len(examples.rows)), random
        )
        batch_size = 64
        epochs = max(
            NETWORKS[options.arch].epochs,
            min(math.ceil(_LEAST_STEPS * batch_size / len(examples.rows)), _MOST_EPOCHS),
        )
        settings = options.over(Settings(epochs, batch_size, learning_rate=0.003))
        check_whole("epochs", settings.epochs, 1)
        run = settings, int(random.integers(2**63)), checkpoint_stem, watcher
        self._fit = ConvolutionalFit(
            options.arch, options.precision, self._shape, examples, validation, *run
        )

    def run(self) -> None:
        self._fit.run()

    def model(self) -> Model:
        images = self.examples.x[self.examples.sample(4)].reshape(-1, *self._shape)
        example = as_batch(images, self._scaling, torch.device("cpu"))
        network = from_torch(self._fit.network, example).graph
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
