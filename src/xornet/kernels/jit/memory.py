"""Arrays as kernels see them, and the shapes of the tiles that are loaded from them."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from xornet.kernels.jit import simd
from xornet.kernels.jit.staging import Count, Memory, Static
from xornet.kernels.jit.target import TARGET
from xornet.kernels.jit.values import Pointer, Tile, constant

CACHE_LINE = 64
DATA_OFFSET = object.__basicsize__
"""Where an array object keeps its data's address. NumPy's C interface fixes this."""
_DATA_ADDRESSES = ctypes.cast(DATA_OFFSET, ctypes.POINTER(ctypes.c_uint64))
"""Memory as words from `DATA_OFFSET` on, so that an array's own address picks that of its data."""


def address_of(array: NDArray[Any]) -> int:
    """`array.ctypes.data`, in a tenth of the time."""
    return _DATA_ADDRESSES[id(array) >> 3]


def allocate(
    shape: Sequence[int], dtype: DTypeLike, zeroed: bool = True, aligned: bool = True
) -> NDArray[Any]:
    """A buffer for kernels. All come from here, so that the tests can put guard pages around them.

    Starting on a cache line takes a microsecond, which an array made for a single run may not repay.
    """
    make = np.zeros if zeroed else np.empty
    if not aligned:
        return make(shape, dtype)
    raw = make(math.prod(shape) * np.dtype(dtype).itemsize + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, raw, -address_of(raw) % CACHE_LINE)


def copied(values: ArrayLike, dtype: DTypeLike) -> NDArray[Any]:
    """A table of these values, in a buffer of its own."""
    source = np.asarray(values)
    result = allocate(source.shape, dtype, zeroed=False, aligned=False)
    result[...] = source
    return result


def value_range(array: NDArray[Any]) -> tuple[int, int]:
    """The least and greatest of some integers. On a few, `min` and `max` take five times as long."""
    return array.item(array.argmin()), array.item(array.argmax())


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def lanes_of(dtype: DTypeLike) -> int:
    return TARGET.vector_bytes // np.dtype(dtype).itemsize


@dataclass(frozen=True, eq=False)
class Shape(Static):
    """The size of a tile. Make one with `tile_shape`."""

    dtype: np.dtype[Any]
    rows: int
    vectors: int
    lanes: int

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes

    def full(self, value: Any) -> Tile:
        scalar = value if isinstance(value, Tile) else constant(value, self.dtype)
        vector = scalar.astype(self.dtype).splat(self.lanes).cells[0][0]
        return Tile(self.dtype, [[vector] * self.vectors] * self.rows)

    def load(self, *rows: Pointer) -> Tile:
        return simd.load(rows, self.vectors, self.lanes)

    def load_first(self, at: Pointer, count: Any) -> Tile:
        return simd.load_first(at, self.lanes, count)

    def store(self, row: Pointer, tile: Tile) -> None:
        simd.store([row], tile)

    def column_numbers(self, first: Any) -> Tile:
        numbers = np.arange(self.columns).reshape(self.vectors, self.lanes).tolist()
        return simd.beside([constant(vector, np.int32) for vector in numbers]) + first


@cache
def tile_shape(dtype: np.dtype[Any], rows: int = 1, vectors: int = 1, lanes: int = 0) -> Shape:
    return Shape(dtype, rows, vectors, lanes or lanes_of(dtype))


class Matrix(NamedTuple):
    """A two-dimensional array whose rows are contiguous."""

    data: Memory
    stride: Count

    def row(self, index: Any) -> Any:
        return self.data + index * self.stride

    def rows(self, count: int, row: Any, column: Any) -> list[Pointer]:
        corner = self.row(row) + column
        return [corner + self.stride * below for below in range(count)]

    def load(self, shape: Shape, row: Any, column: Any = 0) -> Tile:
        return shape.load(*self.rows(shape.rows, row, column))

    def store(self, tile: Tile, row: Any, column: Any = 0) -> None:
        simd.store(self.rows(tile.rows, row, column), tile)

    def scalars(self, shape: Shape, row: Any, column: Any) -> Tile:
        return simd.stack([at[0] for at in self.rows(shape.rows, row, column)])

    def panel(self, shape: Shape, index: Any) -> Matrix:
        return Matrix(self.data + index * shape.columns, self.stride)


class Transposed(NamedTuple):
    """A matrix read with rows and columns swapped."""

    matrix: Memory

    def scalars(self, shape: Shape, row: Any, column: Any) -> Tile:
        corner = self.matrix.row(column) + row
        return simd.stack([corner[below] for below in range(shape.rows)])


class Panels(NamedTuple):
    """A matrix cut into strips of columns, each contiguous: an array (panels, rows, columns)."""

    data: Memory
    stride: Count
    step: Count

    def panel(self, shape: Shape, index: Any) -> Matrix:
        return Matrix(self.data + index * self.step, self.stride)


def fill_panels(panels: NDArray[Any], matrix: NDArray[Any]) -> None:
    width = panels.shape[2]
    for index, panel in enumerate(panels):
        strip = matrix[:, index * width : (index + 1) * width]
        panel[:, : strip.shape[1]] = strip


def to_panels(matrix: NDArray[Any], columns: int, dtype: DTypeLike) -> NDArray[Any]:
    panels = allocate((-(-matrix.shape[1] // columns), len(matrix), columns), dtype)
    fill_panels(panels, matrix)
    return panels


def from_panels(panels: NDArray[Any], width: int) -> NDArray[Any]:
    return panels.transpose(1, 0, 2).reshape(panels.shape[1], -1)[:, :width].copy()


def padded(values: NDArray[Any], width: int, dtype: DTypeLike, fill: float = 0) -> NDArray[Any]:
    """A copy whose last axis is filled up to `width`."""
    result = allocate((*values.shape[:-1], width), dtype)
    result[..., : values.shape[-1]] = values
    result[..., values.shape[-1] :] = fill
    return result
