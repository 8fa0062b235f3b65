"""Random numbers from counters, so that neither threads nor vector width change them."""

from typing import Any

import numpy as np

from xornet.kernels.jit.calls import kernel
from xornet.kernels.jit.memory import Matrix, Shape
from xornet.kernels.jit.reach import by_rows, reads, writes
from xornet.kernels.jit.simd import where
from xornet.kernels.jit.staging import routine, traced
from xornet.kernels.jit.threads import share
from xornet.kernels.jit.values import Pointer

MOST_ROWS = 2**31 - 1
"""With more, the product in `draw_batch` would overflow."""
_GOLDEN = 0x9E3779B97F4A7C15


@traced
def random_word(seed: Any, counter: Any) -> Any:
    """63 random bits: SplitMix64's output number `counter`."""
    word = seed.astype(np.uint64) + counter.astype(np.uint64) * _GOLDEN
    word = (word ^ (word >> 30)) * 0xBF58476D1CE4E5B9
    word = (word ^ (word >> 27)) * 0x94D049BB133111EB
    return ((word ^ (word >> 31)) >> 1).astype(np.int64)


@traced
def _random_fractions(seed: Any, counters: Any) -> Any:
    """24 random bits a lane, by MurmurHash3's finaliser."""
    word = counters.astype(np.uint32) * (_GOLDEN >> 32) + seed
    word = (word ^ (word >> 16)) * 0x85EBCA6B
    word = (word ^ (word >> 13)) * 0xC2B2AE35
    return word >> 8


@routine
def draw_batch(order: Pointer, start: int, stop: int, total: int, seed: int) -> None:
    """Fill `order[start:stop]` at random from `order[start:total]`: a stretch of Fisher–Yates."""
    for index in range(start, stop):
        other = index + ((random_word(seed, index) >> 31) * (total - index) >> 32)
        order[index], order[other] = order[other], order[index]


@kernel(
    reach=lambda shape, source, target, rows, columns, rate, seed, layer: [
        reads(source, *by_rows(shape, rows, columns)),
        writes(target, *by_rows(shape, rows, columns)),
    ]
)
def drop_out(
    part: int,
    parts: int,
    shape: Shape,
    source: Matrix,
    target: Matrix,
    rows: int,
    columns: int,
    rate: float,
    seed: int,
    layer: int,
) -> None:
    """The same seed and layer drop the same units, so this is its own backward pass."""
    start, stop = share(part, parts, rows, 1)
    layer_seed = random_word(seed, -1 - layer)
    cut = int(rate * 2**24)
    gain = 1 / (1 - rate)
    for row in range(start, stop):
        row_seed = random_word(layer_seed, row)
        for column in range(0, columns, shape.columns):
            is_kept = _random_fractions(row_seed, shape.column_numbers(column)) >= cut
            target.store(where(is_kept, source.load(shape, row, column) * gain, 0.0), row, column)
