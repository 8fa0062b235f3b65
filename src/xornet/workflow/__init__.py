"""`xornet.train`: from a source of data to a scored model, with no settings needed."""

import warnings
from collections.abc import Sequence
from pathlib import Path

from xornet.data.sources import Source, open_for_training
from xornet.errors import LearningWarning, SettingError
from xornet.extras import require_extra
from xornet.model import Model
from xornet.training.architecture import check_choice
from xornet.training.fit import Watcher
from xornet.training.settings import check_whole
from xornet.workflow.dense import DenseJob
from xornet.workflow.job import Job, Options


def start(
    data: Source,
    options: Options,
    watcher: Watcher | None = None,
    checkpoint_stem: Path | None = None,
) -> Job:
    is_fixed = options.image_size is not None
    if is_fixed:
        check_whole("image_size", options.image_size, 1)
    if options.arch is None:
        return DenseJob(
            open_for_training(data, options.image_size or 32, is_fixed), options, watcher
        )
    if options.hidden is not None or options.activation is not None:
        raise SettingError("An arch has its own layers: leave out hidden and activation.")
    require_extra("torch", "Training a convolutional network")
    from xornet.torch.networks import NETWORKS
    from xornet.workflow.convolutional import ConvolutionalJob

    check_choice("arch", options.arch, tuple(NETWORKS))
    dataset = open_for_training(
        data, options.image_size or NETWORKS[options.arch].image_side, is_fixed
    )
    return ConvolutionalJob(dataset, options, watcher, checkpoint_stem)


def train(
    data: Source,
    *,
    hidden: Sequence[int] | None = None,
    arch: str | None = None,
    precision: str = "float",
    task: str | None = None,
    activation: str | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    image_size: int | None = None,
    seed: int | None = 0,
    threads: int | None = None,
) -> Model:
    """Train as the command `xornet train` does. What is left out is chosen from the data.

    Parameters
    ----------
    data
        A built-in name, an `.npz` file, or a folder of IDX files or of images by class.
    hidden
        The number of neurons in each hidden layer.
    arch
        In place of `hidden`: "convnet", "vgg-small" or "bireal18", trained in PyTorch.
    precision
        "float", "binary-weight" or "xnor".
    task
        "classification", "regression" or "logic".
    image_size
        The side of the square that image files are scaled to.
    activation, epochs, batch_size, learning_rate, seed, threads
        As for `NeuralNetwork`.
    """
    settings = epochs, batch_size, learning_rate, image_size, seed, threads
    job = start(data, Options(hidden, arch, precision, task, activation, *settings))
    job.run()
    if job.history.diagnosis:
        warnings.warn(job.history.diagnosis, LearningWarning, stacklevel=2)
    return job.model()
