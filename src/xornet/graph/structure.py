"""The layer records that join values or rearrange them."""

import math
from dataclasses import dataclass

import numpy as np

from xornet.graph.layers import Array, Layer, Size, require

MOST_PLACES = 2**24
"""Up to here, float32 holds every whole number."""


@dataclass(frozen=True, eq=False)
class Pairwise(Layer):
    """The second input has the first's size, or 1 for the channels, or 1 for all other axes, or both."""

    def output_size(self, *sizes: Size) -> Size:
        require(len(sizes) == 2, "it takes two inputs")
        first, second = sizes
        fits = second[0] in (1, first[0]) and second[1:] in (first[1:], (1,) * (len(first) - 1))
        require(fits, f"inputs of {first} and {second} do not fit each other")
        return first


@dataclass(frozen=True, eq=False)
class Add(Pairwise):
    def forward(self, *inputs: Array) -> Array:
        return inputs[0] + inputs[1]


@dataclass(frozen=True, eq=False)
class Multiply(Pairwise):
    def forward(self, *inputs: Array) -> Array:
        return inputs[0] * inputs[1]


@dataclass(frozen=True, eq=False)
class Mask(Pairwise):
    """The first input where the second is positive, and elsewhere 0, even in place of infinity."""

    def forward(self, *inputs: Array) -> Array:
        return np.where(inputs[1] > 0, inputs[0], 0)


@dataclass(frozen=True, eq=False)
class Concat(Layer):
    """Along the channels."""

    def output_size(self, *sizes: Size) -> Size:
        require(len({size[1:] for size in sizes}) == 1, f"inputs of {sizes} do not fit each other")
        return (sum(size[0] for size in sizes), *sizes[0][1:])

    def forward(self, *inputs: Array) -> Array:
        return np.concatenate(inputs, axis=1)


@dataclass(frozen=True, eq=False)
class Slice(Layer):
    """Of the channels."""

    start: int
    stop: int

    def _size_from(self, size: Size) -> Size:
        require(0 <= self.start < self.stop <= size[0], f"it reaches outside {size[0]} channels")
        return (self.stop - self.start, *size[1:])

    def forward(self, *inputs: Array) -> Array:
        return inputs[0][:, self.start : self.stop]


@dataclass(frozen=True, eq=False)
class Take(Layer):
    """Entries of a vector, in any order and as often as wanted."""

    indices: Array

    def _size_from(self, size: Size) -> Size:
        fits = (
            self.indices.ndim == len(size) == 1
            and ((self.indices >= 0) & (self.indices < size[0])).all()
        )
        require(fits, f"its indices reach outside {size}")
        return self.indices.shape

    def forward(self, *inputs: Array) -> Array:
        return inputs[0][:, self.indices]


@dataclass(frozen=True, eq=False)
class Embed(Layer):
    """Each entry of a vector is a place in a table, and gives what is there.

    A place is rounded down, and one that is outside the table gives its nearest end.
    """

    table: Array

    def _size_from(self, size: Size) -> Size:
        fits = self.table.ndim == len(size) == 1 and 0 < len(self.table) <= MOST_PLACES
        require(fits, f"it takes a vector, and a table of 1 to {MOST_PLACES:,} entries")
        return size

    def forward(self, *inputs: Array) -> Array:
        return self.table[np.nan_to_num(inputs[0]).clip(0, len(self.table) - 1).astype(int)]


@dataclass(frozen=True, eq=False)
class Rearrangement(Layer):
    """Moves values about and changes none."""


@dataclass(frozen=True, eq=False)
class Reshape(Rearrangement):
    size: Size

    def _size_from(self, size: Size) -> Size:
        require(math.prod(size) == math.prod(self.size), f"{size} cannot become {self.size}")
        return self.size

    def forward(self, *inputs: Array) -> Array:
        return inputs[0].reshape(len(inputs[0]), *self.size)


@dataclass(frozen=True, eq=False)
class Transpose(Rearrangement):
    order: Size
    """The axes of a row, counted from 0."""

    def _size_from(self, size: Size) -> Size:
        require(
            sorted(self.order) == list(range(len(size))),
            f"{self.order} does not order the axes of {size}",
        )
        return tuple(size[axis] for axis in self.order)

    def forward(self, *inputs: Array) -> Array:
        return inputs[0].transpose(0, *(axis + 1 for axis in self.order))
