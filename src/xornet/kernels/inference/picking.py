"""Picking values by their places: from each row of a buffer, or from a table."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from xornet.kernels.inference.layout import gather
from xornet.kernels.jit.calls import Call, kernel
from xornet.kernels.jit.memory import Matrix, Shape, copied, padded, round_up, value_range
from xornet.kernels.jit.reach import by_rows, peeks, reads, requires, writes
from xornet.kernels.jit.simd import look_up
from xornet.kernels.jit.staging import Count, Memory
from xornet.kernels.jit.target import TARGET
from xornet.kernels.jit.threads import share
from xornet.kernels.jit.values import Pointer


def take(vector: Shape, source: Memory, indices: NDArray[Any], target: Memory, rows: Count) -> Call:
    """These entries of each row. Both buffers have room for a vector past their last column."""
    count = len(indices)
    groups = padded(indices, round_up(count, vector.lanes), np.int32, indices[-1])
    groups = groups.reshape(-1, vector.lanes)
    starts = groups.min(axis=1)
    offsets = groups - starts[:, None]
    if vector.dtype == np.float32 and TARGET.has("avx2") and offsets.max() < vector.lanes:
        tables = copied(starts, np.int64), copied(offsets.ravel(), np.int32)
        return _take_nearby(vector, source, *tables, target, rows, count)
    return gather(source, copied(indices[None], np.int64), target, rows, 1, count)


@kernel(
    reach=lambda vector, source, starts, offsets, target, rows, columns: [
        *requires(value_range(starts)[0] >= 0, "no start below 0"),
        peeks(source, rows, value_range(starts)[1] + vector.lanes),
        reads(starts, -(-columns // vector.lanes)),
        reads(offsets, round_up(columns, vector.lanes)),
        writes(target, *by_rows(vector, rows, columns)),
    ]
)
def _take_nearby(
    part: int,
    parts: int,
    vector: Shape,
    source: Matrix,
    starts: Pointer,
    offsets: Pointer,
    target: Matrix,
    rows: int,
    columns: int,
) -> None:
    """Each vector of the target comes from one vector of the source, by a single shuffle."""
    first, last = share(part, parts, rows, 1)
    for row in range(first, last):
        for column in range(0, columns, vector.lanes):
            nearby = source.load(vector, row, starts[column // vector.lanes])
            target.store(look_up(nearby, vector.load(offsets + column)), row, column)


@kernel(
    reach=lambda places, table, entries, target, rows, columns: [
        *requires(entries > 0, "an entry"),
        peeks(places, rows, columns),
        reads(table, entries),
        writes(target, rows, columns),
    ]
)
def embed(
    part: int,
    parts: int,
    places: Matrix,
    table: Pointer,
    entries: int,
    target: Matrix,
    rows: int,
    columns: int,
) -> None:
    start, stop = share(part, parts, rows, 1)
    for row in range(start, stop):
        for column in range(columns):
            place = places.row(row)[column]
            at = 0
            if place > 0:
                at = int(place) if place < entries else entries - 1
            target.row(row)[column] = table[at]
