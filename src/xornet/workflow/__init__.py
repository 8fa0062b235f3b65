"""`xornet.train`: from a source of data to a scored model, with no settings needed."""

import logging
import os
import warnings
from collections.abc import Sequence
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from xornet.data.dataset import Dataset, Hints
from xornet.data.sources import is_table, open_for_training
from xornet.data.tables.names import as_names
from xornet.errors import LearningWarning, SettingError
from xornet.extras import require_extra
from xornet.graph.interface import TASKS
from xornet.model import Model
from xornet.precision import Precision
from xornet.training.architecture import check_choice
from xornet.training.fit import Watcher
from xornet.training.settings import check_whole
from xornet.workflow.dense import DenseJob
from xornet.workflow.job import Job, Options
from xornet.workflow.logic import LogicJob

_APART = (
    "train takes one table, and the name or number of each target column, once. "
    "For X and y apart, use TableClassifier, TableRegressor, MLPClassifier or NeuralNetwork."
)


def start(
    data: Any,
    options: Options,
    watcher: Watcher | None = None,
    checkpoint_stem: Path | None = None,
) -> Job:
    Precision.named(options.precision)
    if options.task is not None:
        check_choice("task", options.task, TASKS)
    if isinstance(data, tuple) and len(data) == 2:
        raise SettingError(_APART)
    options = options._replace(
        target=_target(options.target),
        ignore=as_names(options.ignore),
        categories=as_names(options.categories),
    )
    if is_table(data):
        return _start_table(data, options, watcher)
    _refuse_table_options(data, options)
    is_fixed = options.image_size is not None
    if is_fixed:
        check_whole("image_size", options.image_size, 1)
    if options.arch is None:
        dataset = open_for_training(data, options.image_size or 32, is_fixed)
        is_logic = dataset.is_truth_table or (options.task == "logic" and not dataset.test)
        return (LogicJob if is_logic else DenseJob)(dataset, options, watcher)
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


def _target(target: Any) -> str | int | list[str | int] | None:
    if target is None or isinstance(target, str):
        return target
    names = as_names(target)
    is_valid = all(isinstance(name, str | Integral) for name in names)
    if not (names and is_valid and len(set(names)) == len(names)):
        raise SettingError(_APART)
    return names if np.iterable(target) else int(target)


def _refuse_table_options(data: Any, options: Options) -> None:
    given = [
        name
        for name in ("target", "group", "time", "test", "weight")
        if getattr(options, name) is not None
    ]
    given += [name for name in ("ignore", "categories") if getattr(options, name)]
    if not given:
        return
    if not os.path.exists(data):
        # If the name is that of a missing file, this says so.
        open_for_training(data)
    raise SettingError(f"The option {given[0]} is for a table in one file, not {data}.")


def _start_table(data: Any, options: Options, watcher: Watcher | None) -> Job:
    from xornet.data.tables.roles import Roles
    from xornet.data.tables.training import read_table
    from xornet.workflow.second_table import open_test
    from xornet.workflow.tabular import TableJob

    if options.arch:
        raise SettingError(
            f"{options.arch} is for images. For a table, give the hidden layers or nothing."
        )
    if options.dates is not None:
        check_choice("dates", options.dates, ("dmy", "mdy"))
    hints = Hints(options.encoding, options.sheet, options.dates)
    roles = Roles(options.group, options.time, options.weight, options.categories)
    table = read_table(data, options.target, options.ignore, options.task, hints, roles)
    if isinstance(table, Dataset):
        if options.test is not None:
            raise SettingError(
                f"{table.name} is a truth table, which is learned whole, with no test rows. "
                "To treat it as a table, give the task as classification."
            )
        return LogicJob(table, options, watcher)
    test = None if options.test is None else open_test(options.test, data, table, hints)
    return TableJob(table, options, watcher, test)


def train(
    data: Any,
    target: str | int | Sequence[str | int] | None = None,
    *,
    ignore: Sequence[str | int] = (),
    group: str | int | None = None,
    time: str | int | None = None,
    test: Any = None,
    weight: str | int | None = None,
    categories: Sequence[str | int] = (),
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
    encoding: str | None = None,
    sheet: str | None = None,
    dates: str | None = None,
    verbose: bool = True,
) -> Model:
    """Train as the command `xornet train` does. What is left out is chosen from the data.

    Parameters
    ----------
    data
        A table (a path or a data frame), a built-in name, an `.npz` file, or a folder of IDX
        files or of images by class.
    target, ignore
        For a table: the column to predict, and columns to leave out, by name or by number from 1.
        Several targets must all be numbers, or all have the same two values.
    group
        A column, such as a patient's ID, whose rows of one value are held out together. It is no input.
    time
        A column of dates or numbers. The latest rows are held out.
    test
        A second table, which is never trained on, and on which the returned model is scored.
    weight
        A column that says how much each row counts, in training and in the score. It is no input.
    categories
        Columns to read as categories, even if they look like numbers or IDs.
    hidden
        The number of neurons in each hidden layer.
    arch
        In place of `hidden`: "convnet", "vgg-small" or "bireal18", trained in PyTorch.
    precision
        "float", "binary-weight", "xnor", "ternary", "int8", or such as "w4a2" for 4-bit weights and
        2-bit activations.
    task
        "classification", "regression" or "logic".
    image_size
        The side of the square that image files are scaled to.
    activation, epochs, batch_size, learning_rate, seed, threads
        As for `NeuralNetwork`.
    encoding, sheet, dates
        What a table's file cannot say of itself. `dates` is "dmy" or "mdy".
    verbose
        Whether what was inferred and the held-out score go to the logger "xornet" as warnings,
        which Python prints, or as information.
    """
    given = locals()
    job = start(data, Options(**{name: given[name] for name in Options._fields}))
    report = partial(
        logging.getLogger("xornet").log, logging.WARNING if verbose else logging.INFO, "%s"
    )
    report("\n".join(job.describe()))
    job.run()
    model = job.model()
    if failure := job.failure(model):
        warnings.warn(failure, LearningWarning, stacklevel=2)
    report(job.verdict(model))
    return model
