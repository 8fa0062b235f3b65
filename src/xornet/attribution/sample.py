"""A bounded, fair sample of any data that a model takes, in one pass over it."""

import logging
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from xornet.attribution.subject import Subject, check_not_images
from xornet.data.arrays import as_numbers, as_rows, check_finite
from xornet.data.dataset import Hints
from xornet.data.sources import is_table, open_for_model
from xornet.data.targets import fitted_to_targets, plain_targets
from xornet.errors import DataError, SettingError
from xornet.graph.layers import Array

Chunk = tuple[Array, Array | None]
"""Inputs and any targets: a column each of values or label indices, with NaN where unknown."""


class Sample(NamedTuple):
    """Rows in a random order."""

    x: Array
    y: Array | None
    rows_read: int
    picked: Array | None
    """The row that was asked for by its index, if the data has it."""


def sample_with_targets(
    subject: Subject, data: Any, y: ArrayLike | None, hints: Hints | None, seed: int
) -> Sample:
    """Of the rows that have a target or, if none has, of all."""
    if y is not None or not _is_read_as_table(subject, data):
        return _draw(_chunks(subject, data, hints, y, with_target=True), subject.sample_rows, seed)
    with _readable_twice(data) as (table, message):
        try:
            return _draw(_table_with_targets(subject, table, hints), subject.sample_rows, seed)
        except DataError as error:
            # If it is the inputs that are at fault, this says so.
            sample = _draw(_chunks(subject, table, hints), subject.sample_rows, seed)
            logging.getLogger("xornet").info("The loss cannot be measured: %s", message(error))
            return sample


def row_and_background(
    subject: Subject, data: Any, row: Any, hints: Hints | None, seed: int
) -> tuple[Array, Sample]:
    """`row` is an index into `data`, or data of its own."""
    index = int(row) if isinstance(row, Integral) else None
    if index is not None and index < 0:
        raise SettingError(f"A row's index counts from 0, so it cannot be {index}.")
    sample = _draw(_chunks(subject, data, hints), subject.sample_rows, seed, index)
    if index is None:
        own = _draw(_chunks(subject, row, hints), 1, seed)
        if own.rows_read > 1:
            raise DataError(f"One row is explained at a time, not {own.rows_read:,}.")
        return own.x[0], sample
    if sample.picked is None:
        raise DataError(f"The data has only {sample.rows_read:,} rows, so there is no such row.")
    if sample.rows_read == 1:
        raise DataError(
            "A row is explained by how it differs from the others in the data, and there are none. "
            "Put it among rows such as those of training."
        )
    return sample.picked, sample


def _draw(chunks: Iterable[Chunk], most: int, seed: int, pick: int | None = None) -> Sample:
    """Each row gets a random key, and those with the lowest are kept."""
    if not isinstance(seed, Integral) or seed < 0:
        raise SettingError(f"seed must be a whole number from 0, not {seed!r}.")
    random, rows_read, picked = np.random.default_rng(seed), 0, None
    kept: list[Array] = []
    for x, y in chunks:
        if pick is not None and 0 <= pick - rows_read < len(x):
            picked = x[pick - rows_read].copy()
        rows_read += len(x)
        y = np.empty((len(x), 0)) if y is None else y
        # A row without a target gets a key above 1, so it is kept only where there is room.
        keys = random.random(len(x)) + np.isnan(y).all(axis=1)
        parts = _lowest([keys, x, y], most)
        if kept:
            parts = [np.concatenate(pair) for pair in zip(kept, parts, strict=True)]
        kept = _lowest(parts, most)
    if not rows_read:
        raise DataError("The data has no rows.")
    keys, x, y = kept
    has_target = keys < 1
    if has_target.any():
        return Sample(x[has_target], y[has_target], rows_read, picked)
    return Sample(x, None, rows_read, picked)


def _lowest(arrays: list[Array], most: int) -> list[Array]:
    """The rows of each array where the first is lowest."""
    order = np.argsort(arrays[0])[:most]
    return [array[order] for array in arrays]


def _is_read_as_table(subject: Subject, data: Any) -> bool:
    return is_table(data) and subject.model.takes_as_table(data)


def _chunks(
    subject: Subject,
    data: Any,
    hints: Hints | None,
    y: ArrayLike | None = None,
    with_target: bool = False,
) -> Iterator[Chunk]:
    cares = None
    if _is_read_as_table(subject, data):
        inputs: Iterable[Array] = (rows.x for rows in subject.model.read(data, hints))
    else:
        name = "The input"
        if not is_table(data):
            if subject.interface.columns and subject.interface.task != "logic":
                raise DataError(f"The model was trained on a table, and {data} is not one table.")
            dataset = open_for_model([data], ())
            check_not_images(dataset.image_shape)
            name, data = dataset.name, dataset.in_order_of(subject.interface.input_names)
            if with_target and y is None:
                y, cares = dataset.y, dataset.cares
        x = as_rows(data, subject.model.graph.input_size, name)
        check_finite(x, name)
        inputs = [x]
    if y is None:
        yield from ((x, None) for x in inputs)
        return
    targets, done = _encoded(subject, np.atleast_1d(np.asarray(y))), 0
    if cares is not None:
        targets[~cares.reshape(targets.shape)] = np.nan
    for x in inputs:
        done += len(x)
        if done <= len(targets):
            yield x, targets[done - len(x) : done]
    if done != len(targets):
        raise DataError(f"The data has {done:,} rows, but y has {len(targets):,}.")


def _table_with_targets(subject: Subject, table: Any, hints: Hints | None) -> Iterator[Chunk]:
    for rows in subject.model.read(table, hints, with_target=True):
        y = rows.y.astype(np.float64)
        _check_width(subject, y)
        if subject.interface.labels:
            y[y < 0] = np.nan
        yield rows.x, y


def _encoded(subject: Subject, y: Array) -> Array:
    if y.dtype.kind == "O":
        y = np.array(y.tolist())
    y = y[:, 0] if y.shape[1:] == (1,) else y
    subject.interface = fitted_to_targets(subject.interface, subject.model.graph, y)
    labels = subject.interface.labels
    if labels:
        y = plain_targets(y) if subject.interface.task == "classification" else y
        # A folder named 7 holds the class 7.
        codes = {key: at for at, label in enumerate(labels) for key in (str(label), label)}
        values, places = np.unique(y, return_inverse=True)
        found = [codes.get(value, codes.get(str(value), np.nan)) for value in values.tolist()]
        if np.isnan(found).all():
            raise DataError(
                f"The targets, such as {values[:3].tolist()}, "
                f"are not the model's labels, such as {list(labels[:3])}."
            )
        y = np.array(found)[places]
    y = as_numbers(y, "y").astype(np.float64).reshape(len(y), -1)
    _check_width(subject, y)
    check_finite(np.where(np.isnan(y), 0, y), "y")
    return y


def _check_width(subject: Subject, y: Array) -> None:
    wanted = 1 if subject.has_classes else subject.outputs
    if y.shape[1] != wanted:
        raise DataError(f"The model has {wanted} targets, and the data has {y.shape[1]}.")


@contextmanager
def _readable_twice(table: Any) -> Iterator[tuple[Any, Callable[[Exception], str]]]:
    """A pipe is copied to a file. With it comes a function that gives errors the pipe's name."""
    is_path = isinstance(table, str | os.PathLike)
    if not is_path or (table != "-" and os.path.isfile(table)):
        yield table, str
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "input")
        with (
            nullcontext(sys.stdin.buffer) if table == "-" else open(table, "rb") as source,
            copy.open("wb") as file,
        ):
            shutil.copyfileobj(source, file)

        def message(error: Exception) -> str:
            return str(error).replace(str(copy), "Standard input" if table == "-" else str(table))

        try:
            yield copy, message
        except DataError as error:
            raise DataError(message(error)) from None
