"""The tiles of a matrix product, and its parts for threads. Training and inference share these."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from xornet.kernels.jit.memory import Shape, lanes_of, round_up, tile_shape
from xornet.kernels.jit.staging import Static, routine
from xornet.kernels.jit.target import TARGET
from xornet.kernels.jit.threads import share


@dataclass(frozen=True, eq=False)
class Tiling(Static):
    """Tiles of one width: the tallest that fits the registers, and two for the rows left over."""

    tall: Shape
    short: Shape
    single: Shape

    def for_rows(self, most: int) -> "Tiling":
        """Without the tiles that so few rows never fill, each of which takes time to compile."""
        if most >= self.tall.rows:
            return self
        rows = self.short.rows if most >= self.short.rows else 1
        return tiling(self.tall.dtype, self.tall.vectors, rows)


@cache
def tiling(dtype: np.dtype[Any], vectors: int, rows: int) -> Tiling:
    return Tiling(*(tile_shape(dtype, height, vectors) for height in (rows, min(rows, 4), 1)))


def panel_vectors(columns: int, lanes: int, widths: tuple[int, ...]) -> int:
    """The width that wastes least: wide panels reuse each load more, but pad more columns."""
    return min(widths, key=lambda width: round_up(columns, width * lanes) * (1 + 0.2 / width**2))


@cache
def tiling_for(dtype: np.dtype[Any], columns: int) -> Tiling:
    widths = (4, 3, 2, 1) if TARGET.registers == 32 else (3, 2, 1)
    if TARGET.vector_bytes == 64 and -(-columns // lanes_of(dtype)) == 7:
        # No narrower panels fit seven vectors, which scikit-learn's default of 100 neurons takes.
        return tiling(dtype, 7, 3)
    vectors = panel_vectors(columns, lanes_of(dtype), widths)
    rows = (TARGET.registers - vectors - 1) // vectors
    if TARGET.is_arm:
        # Each row's factor takes a register of its own.
        rows = (TARGET.registers - vectors) // (vectors + 1)
    return tiling(dtype, vectors, min(rows, 8))


@routine
def split_product(
    part: int, parts: int, panels: int, rows: int, block: int
) -> tuple[tuple[int, int], tuple[int, int]]:
    """This part's panels and rows. Whole panels are best: each core then keeps its own weights."""
    if parts == 1 or panels % parts == 0 or panels >= 3 * parts:
        return share(part, parts, panels, 1), (0, rows)
    return (0, panels), share(part, parts, rows, block)
