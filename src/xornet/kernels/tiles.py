"""The tiles of a matrix product, and its parts for threads. Training and inference share these."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from xornet.kernels.jit.memory import Shape, lanes_of, round_up, tile_shape
from xornet.kernels.jit.staging import Static, routine
from xornet.kernels.jit.target import TARGET

_FEW_TERMS = 32


@dataclass(frozen=True, eq=False)
class Tiling(Static):
    """Tiles of one width: the tallest that fits the registers, and two for the rows left over."""

    tall: Shape
    short: Shape
    single: Shape

    def for_product(self, most_rows: int, depth: int) -> "Tiling":
        """Without the tiles that gain nothing on so small a product, as each takes time to compile."""
        most = 1 if most_rows * depth <= _FEW_TERMS else most_rows
        if most >= self.tall.rows:
            return self
        rows = self.short.rows if most >= self.short.rows else 1
        return tiling(self.tall.dtype, self.tall.vectors, rows)


@cache
def tiling(dtype: np.dtype[Any], vectors: int, rows: int, short_rows: int = 4) -> Tiling:
    heights = rows, min(rows, short_rows), 1
    return Tiling(*(tile_shape(dtype, height, vectors) for height in heights))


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
def panels_of(part: int, parts: int, panels: int) -> tuple[int, int]:
    """The panels in which this part works. So far as they divide evenly, each core keeps its own weights."""
    if parts == 1:
        return 0, panels
    return part * panels // parts, ((part + 1) * panels + parts - 1) // parts


@routine
def rows_of(
    part: int, parts: int, panels: int, panel: int, rows: int, block: int
) -> tuple[int, int]:
    """This part's rows in one of its panels, cut at multiples of `block` if others share the panel."""
    begin, end = part * panels - panel * parts, (part + 1) * panels - panel * parts
    start, stop = 0, rows
    if begin > 0 or end < parts:
        blocks = (rows + block - 1) // block
        if begin > 0:
            start = blocks * begin // parts * block
        if end < parts:
            stop = blocks * end // parts * block
    return start, stop
