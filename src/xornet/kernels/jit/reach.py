"""How a kernel states which part of each array it touches, and the check of such a statement.

An extent has one count for each axis of its array, from the array's first element on.
"""

import math
from operator import gt
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from xornet.kernels.jit.memory import Matrix, Shape, address_of, round_up
from xornet.kernels.jit.staging import Memory
from xornet.kernels.jit.variables import Address, Slot

Access: TypeAlias = tuple[Memory, str, tuple[int, ...]]
"""An array, what is done to it, and to what extent."""
Reach: TypeAlias = list[Access]


class ReachError(ValueError):
    """A kernel call whose arrays do not fit its counts. It is refused before anything runs."""


def reads(array: Memory, *extent: int) -> Access:
    return array, "reads", extent


def writes(array: Memory, *extent: int) -> Access:
    return array, "writes", extent


def peeks(array: Memory, *extent: int) -> Access:
    """Reads that may pass the end of a view's rows, as long as they stay in its buffer."""
    return array, "peeks at", extent


def requires(is_met: object, what: str) -> Reach:
    """For what a kernel assumes besides sizes. It adds nothing to a reach, or raises."""
    if not is_met:
        raise ReachError(f"requires {what}")
    return []


def tiled(shape: Shape, rows: int, columns: int) -> tuple[int, int]:
    """The extent of the whole tiles that cover these rows and columns."""
    return round_up(rows, shape.rows), round_up(columns, shape.columns)


def by_rows(shape: Shape, rows: int, columns: int) -> tuple[int, int]:
    """As `tiled`, for a kernel that takes one row at a time."""
    return rows, round_up(columns, _row_width(shape))


def in_panels(array: Memory, shape: Shape, panels: int, rows: int) -> tuple[int, ...]:
    """The extent of so many panels of a matrix or of `Panels`, each as wide as a one-row tile."""
    columns = _row_width(shape)
    return (rows, panels * columns) if array.ndim == 2 else (panels, rows, columns)


def _row_width(shape: Shape) -> int:
    if shape.rows != 1:
        raise ReachError("requires a tile of one row")
    return shape.vectors * shape.lanes


def row_stride(array: NDArray[Any]) -> int:
    return array.strides[-2] // array.itemsize


def misfit(array: Memory, verb: str, extent: tuple[int, ...]) -> str | None:
    """What is wrong with the array for this access, if anything."""
    if not isinstance(array, np.ndarray):
        return _address_misfit(array, verb, extent)
    if verb == "writes" and not array.flags.writeable:
        return "is read-only"
    shape = array.shape
    if len(extent) != len(shape):
        return f"has shape {shape}"
    if not any(map(gt, extent, shape)):
        return None
    if verb == "writes":
        return f"has shape {shape}"
    last_row = 0
    for count, length, stride in zip(extent[:-1], shape, array.strides, strict=False):
        # With a stride of 0, one row serves for any number.
        if count > length and (stride or not length):
            return f"has shape {shape}"
        last_row += (count - 1) * stride
    if extent[-1] <= shape[-1]:
        return None
    buffer = array.base if isinstance(array.base, np.ndarray) else array
    end = address_of(array) + last_row + extent[-1] * array.itemsize
    if verb == "peeks at" and buffer.flags.c_contiguous:
        is_inside = end <= address_of(buffer) + buffer.nbytes
        return None if is_inside else f"has shape {shape} and too little room after it"
    return f"has shape {shape}"


def _address_misfit(address: Address | Matrix, verb: str, extent: tuple[int, ...]) -> str | None:
    if isinstance(address, Matrix):
        if address.stride != extent[-1]:
            return f"has rows of {address.stride}"
        return misfit(address.data, verb, extent)
    if verb == "writes" and not address.is_writable:
        return "is read-only"
    if isinstance(address, Slot):
        return None if extent[-1] == address.columns else f"has rows of {address.columns}"
    return None if math.prod(extent) <= address.size else f"has {address.size} elements"
