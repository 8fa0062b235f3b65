"""Opening the model that a command names, and the data that it is given."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from xornet.cli.options import Range
from xornet.cli.output import remark

if TYPE_CHECKING:
    from xornet.data.dataset import Dataset
    from xornet.graph.layers import Array, Size
    from xornet.model import Model

_FAR_OFF = 6
"""Deviations from the mean of the pixels in training."""


def open_arrays(
    model: Model, sources: Sequence[str], pixels: Range | None
) -> tuple[Dataset, Array]:
    """Data that is not a table, and its rows as the model takes them."""
    import numpy as np

    from xornet.data.arrays import as_rows, channels_last, check_finite
    from xornet.data.sources import open_for_model

    if model.interface.columns and os.path.exists(sources[0]) and model.interface.task != "logic":
        raise click.UsageError(
            f"The model was trained on a table, and {' '.join(sources)} is not one table."
        )
    size, own_shape = model.graph.input_size, model.interface.image_shape
    is_planar = len(size) == 3 and size[0] <= 4 < size[2]
    shape = _image_shape(size, is_planar) if model.interface.is_imported else own_shape
    takes_bytes = model.interface.is_imported or model.interface.has_byte_pixels
    dataset = open_for_model(sources, shape, as_bytes=takes_bytes or bool(pixels))
    x = dataset.in_order_of(model.interface.input_names)
    if pixels and not dataset.image_shape:
        raise click.UsageError("--pixels is for images.")
    if not pixels and dataset.image_shape and (x.dtype == np.uint8 or dataset.has_byte_range):
        pixels = _usual_range(model, x)
    if pixels and pixels != (0, 255):
        x = x * np.float32(pixels[1] - pixels[0]) / 255 + np.float32(pixels[0])
    if is_planar and x.ndim == 4 and not own_shape:
        x = np.moveaxis(channels_last(x), -1, 1)
    elif x.ndim > 2 and len(size) == 1 and not own_shape:
        x = x.reshape(len(x), -1)
    x = as_rows(x, size, dataset.name, own_shape)
    check_finite(x, dataset.name)
    return dataset, x


def _usual_range(model: Model, pixels: Array) -> Range | None:
    """What 8-bit pixels become. A model that xornet trained knows their mean and spread."""
    if model.interface.input_range:
        return None
    if model.interface.is_imported:
        remark("Scaling pixels to 0–1. If the model was trained on another range, give --pixels.")
        return 0, 1
    if scaling := model.graph.scaling:
        mean, spread = scaling.offset.mean(), 1 / scaling.factor.min()
        if pixels.mean() > mean + _FAR_OFF * spread:
            problem = (
                f"These pixels average {pixels.mean():.3g}, and those in training {mean:.3g}. "
                "Give --pixels LOW,HIGH: the values that the model knows as black and white."
            )
            # Bytes may just have been dark.
            if not model.interface.has_byte_pixels:
                raise click.UsageError(problem)
            remark(problem)
    return None


def _image_shape(size: Size, is_planar: bool) -> Size:
    if len(size) == 1:
        side = math.isqrt(size[0])
        return (side, side) if side >= 8 and side * side == size[0] else ()
    return (*size[1:], size[0]) if is_planar else size


def open_model(name: str, threads: int | None = None, task: str | None = None) -> Model:
    """A file, or a gate with weights set by hand, such as `gate:xor`."""
    if name.lower().startswith("gate:"):
        from xornet.explain import gate

        return gate(name[5:].lower()).model
    from xornet.model import load

    return load(name, threads=threads, task=task)
