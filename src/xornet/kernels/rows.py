"""Moving rows between the caller's arrays and padded buffers."""

from typing import Any, NamedTuple

import numpy as np

from xornet.kernels.jit import simd
from xornet.kernels.jit.calls import kernel
from xornet.kernels.jit.memory import Matrix, Shape
from xornet.kernels.jit.reach import Reach, by_rows, peeks, reads, requires, writes
from xornet.kernels.jit.simd import first_lane, fma, row_sum, store_first, where
from xornet.kernels.jit.staging import Count, Memory, traced
from xornet.kernels.jit.threads import share
from xornet.kernels.jit.values import Pointer, Tile
from xornet.kernels.jit.variables import Slot
from xornet.kernels.noise import random_word

LOOK_AHEAD = 4
"""An `order` is read this far past a batch's end, to fetch rows before they are needed."""


class Jitter(NamedTuple):
    """Moves each image by up to a pixel each way, by reading it from a little before or after.

    What comes in at an edge is a line of the image's other side or of its neighbour: mere noise.
    """

    seed: Count
    down: Count
    across: Count
    images: Count
    """The rows of the array. Its first and last stay in place, as they lack a neighbour."""

    def offset(self, image: Any) -> Any:
        word = random_word(self.seed, image + self.images)
        # Two bits less one give −1, 0, 0 or +1.
        down, across = (((word >> at) & 1) + ((word >> at + 1) & 1) - 1 for at in (0, 2))
        has_neighbours = (image > 0) & (image < self.images - 1)
        return where(has_neighbours, down * self.down + across * self.across, 0)


class Source(NamedTuple):
    """Contiguous rows, taken in `order` if given, and standardised if `scaling` is given."""

    data: Memory
    columns: Count
    order: Memory = None
    scaling: Memory = None
    """Float64 offsets, over the factors that follow them. Both are padded to whole vectors."""
    jitter: Jitter | None = None

    def reach(self, shape: Shape, rows: int) -> Reach:
        reach = [reads(self.data, rows, self.columns)]
        if self.order is not None:
            # Whoever binds an array to the slot checks the order against its length.
            requires(isinstance(self.data, Slot), "a slot for rows that are taken in an order")
            reach.append(reads(self.order, rows + LOOK_AHEAD))
        if self.scaling is not None:
            reach.append(reads(self.scaling, *by_rows(shape, 2, self.columns)))
        if self.jitter:
            _, down, across, images = self.jitter
            requires(abs(down) + abs(across) <= self.columns, "a jitter of one image at most")
            requires(images.words is self.data.words, "the jitter to count the slot's own rows")
        return reach

    def row(self, index: Any) -> Any:
        number = index if self.order is None else self.order[index]
        start = self.data + number * self.columns
        return start + self.jitter.offset(number) if self.jitter else start

    def prefetch(self, index: Any, column: Any) -> None:
        if self.order is not None:
            simd.prefetch(self.row(index + LOOK_AHEAD) + column)

    def whole(self, shape: Shape, row: Pointer, column: Any) -> Tile:
        return self._converted(shape, shape.load(row + column), column)

    def partial(self, shape: Shape, row: Pointer, column: Any) -> Tile:
        vector = shape.load_first(row + column, self.columns - column)
        return self._converted(shape, vector, column)

    def _converted(self, shape: Shape, vector: Tile, column: Any) -> Tile:
        if self.scaling is not None:
            offset, factor = (self.scaling.load(shape, line, column) for line in (0, 1))
            vector = (vector.astype(np.float64) - offset) * factor
        return vector.astype(shape.dtype)


@traced
def _poisoned(zeros: Tile, vector: Tile) -> Tile:
    """Still zeros, unless a value of the vector is not finite."""
    return fma(vector, 0.0, zeros) if vector.dtype.kind == "f" else zeros


@kernel(
    reach=lambda shape, source, target, rows, fault: [
        *source.reach(shape, rows),
        writes(target, rows, source.columns),
        writes(fault, 1),
    ]
)
def load_rows(
    part: int, parts: int, shape: Shape, source: Source, target: Matrix, rows: int, fault: Pointer
) -> None:
    """Fill `target`, and set `fault[0]` if a value is not finite."""
    start, stop = share(part, parts, rows, 1)
    whole_columns = source.columns - source.columns % shape.columns
    poison = shape.full(0)
    for row in range(start, stop):
        data, zeros = source.row(row), shape.full(0)
        for column in range(0, whole_columns, shape.columns):
            source.prefetch(row, column)
            vector = source.whole(shape, data, column)
            target.store(vector, row, column)
            zeros = _poisoned(zeros, vector)
        if whole_columns < source.columns:
            source.prefetch(row, whole_columns)
            vector = source.partial(shape, data, whole_columns)
            store_first(target.row(row) + whole_columns, vector, source.columns - whole_columns)
            zeros = _poisoned(zeros, vector)
        poison += zeros
    if first_lane(row_sum(poison)) != 0:
        fault[0] = 1


@kernel(
    reach=lambda shape, classes, target, rows, columns, smoothing: [
        *requires(classes.columns == 1, "one class a row"),
        *classes.reach(shape, rows),
        writes(target, *by_rows(shape, rows, columns)),
    ]
)
def load_one_hot(
    part: int,
    parts: int,
    shape: Shape,
    classes: Source,
    target: Matrix,
    rows: int,
    columns: int,
    smoothing: float,
) -> None:
    start, stop = share(part, parts, rows, 1)
    for row in range(start, stop):
        classes.prefetch(row, 0)
        hot = classes.row(row)[0]
        for column in range(0, columns, shape.columns):
            numbers = shape.column_numbers(column)
            floor = where(numbers < columns, shape.full(smoothing / columns), 0.0)
            target.store(where(numbers.equals(hot), floor + (1 - smoothing), floor), row, column)


@kernel(
    reach=lambda shape, source, target, first_row, rows, columns: [
        peeks(source, *by_rows(shape, rows, columns)),
        writes(target, first_row + rows, columns),
    ]
)
def store_rows(
    part: int,
    parts: int,
    shape: Shape,
    source: Matrix,
    target: Pointer,
    first_row: int,
    rows: int,
    columns: int,
) -> None:
    start, stop = share(part, parts, rows, 1)
    whole_columns = columns - columns % shape.columns
    for row in range(start, stop):
        line = target + (first_row + row) * columns
        for column in range(0, whole_columns, shape.columns):
            shape.store(line + column, source.load(shape, row, column))
        if whole_columns < columns:
            rest = source.load(shape, row, whole_columns)
            store_first(line + whole_columns, rest, columns - whole_columns)
