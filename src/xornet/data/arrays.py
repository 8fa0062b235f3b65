"""From what users pass for an array to one that the kernels can read."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from xornet.errors import DataError
from xornet.graph.layers import Array, Size

READABLE_TYPES = tuple(map(np.dtype, (np.float32, np.float64, np.uint8)))
"""Data of these types is read where it lies. Each more would be one more kernel to compile."""


def as_numbers(values: ArrayLike, name: str) -> Array:
    """An array of booleans, integers or reals, without a copy where it already is one."""
    if hasattr(values, "toarray"):
        raise DataError(f"{name} is a sparse matrix; make it dense with .toarray().")
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        raise DataError(f"{name} has masked values; fill them first.")
    try:
        array = np.asarray(values)
        array = array.astype(np.float64) if array.dtype.kind == "O" else array
    except (TypeError, ValueError, RuntimeError) as error:
        raise DataError(f"{name} is not a rectangular array of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        kind = "text" if array.dtype.kind in "US" else array.dtype.name
        raise DataError(f"{name} must hold real numbers, not {kind}.")
    return array


def readable(array: Array) -> Array:
    """C-contiguous, as the narrowest of uint8, float32 and float64 that holds its values."""
    dtype: Any = array.dtype.newbyteorder("=")
    if dtype not in READABLE_TYPES:
        is_short = dtype.itemsize <= 2 or (
            dtype.kind != "f" and array.size and max(int(array.max()), -int(array.min())) <= 2**24
        )
        dtype = np.uint8 if dtype.kind == "b" else np.float32 if is_short else np.float64
    return np.ascontiguousarray(array, dtype)


def as_rows(values: ArrayLike, size: Size, name: str = "x", image_shape: Size = ()) -> Array:
    """A readable array (rows, inputs), from rows that are flat, or have `size` or `image_shape`.

    Axes of length 1 do not count, and one row may come without the batch axis. Images whose
    channels are last may come with them first.
    """
    array, inputs = as_numbers(values, name), math.prod(size)
    shapes = [_squeezed(shape) for shape in ((inputs,), size, image_shape) if shape]
    if (
        len(image_shape) == 3
        and array.shape[1:] == (image_shape[2], *image_shape[:2]) != image_shape
    ):
        array = np.moveaxis(array, 1, -1)
    is_batch = array.ndim > 0 and _squeezed(array.shape[1:]) in shapes
    if not is_batch and array.shape not in ((inputs,), size, image_shape or size):
        expected = " or ".join(dict.fromkeys(str(s) for s in ((inputs,), size, image_shape) if s))
        found = f"rows of shape {array.shape[1:]}" if array.ndim > 1 else f"shape {array.shape}"
        raise DataError(f"{name} has {found}, but the network takes rows of shape {expected}.")
    return readable(array).reshape(-1, inputs)


def channels_last(images: Array) -> Array:
    """A batch of images with channels first, known by there being few of them, turned round."""
    is_planar = images.ndim == 4 and images.shape[1] <= 4 < images.shape[3]
    return np.moveaxis(images, 1, -1) if is_planar else images


def _squeezed(shape: Size) -> Size:
    return tuple(length for length in shape if length != 1)


def check_finite(array: Array, name: str) -> None:
    # A sum is one pass with no temporary. Only if it is not finite is the cause looked for.
    with np.errstate(over="ignore", invalid="ignore"):
        if array.dtype.kind != "f" or np.isfinite(np.einsum("i->", array.reshape(-1))):
            return
    is_finite = np.isfinite(array).reshape(len(array), -1).all(axis=1)
    if not is_finite.all():
        raise DataError(f"Row {is_finite.argmin() + 1} of {name} has a missing or infinite value.")
