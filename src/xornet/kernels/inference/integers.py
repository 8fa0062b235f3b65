"""The microkernels that multiply unsigned bytes by whole weights, with exact 32-bit sums."""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xornet.kernels.inference.microkernels import INT32, UINT8, Inputs, Microkernel
from xornet.kernels.jit import simd
from xornet.kernels.jit.memory import CACHE_LINE, Shape
from xornet.kernels.jit.values import Pointer, Tile

_BUSY_SUMS = 4
_TOP_BITS = 0x80808080 - 2**32
_FEW_ROWS, _FETCHED_AHEAD = 4, 4096
"""A tile of so few rows would wait for its weights, so it asks for those so many bytes on."""


class _Dots(Microkernel):
    """A step's inputs fill 32 bits, which are copied to every lane. There they meet one output's weights."""

    def _words(self, shape: Shape, inputs: Inputs, at: Any) -> Tile:
        return simd.stack([(row + at).view(INT32)[0] for row in inputs]).splat(shape.lanes)


class ByteDots(_Dots):
    """VNNI: one instruction adds four products to each sum."""

    channels_per_step = operand_per_step = weights_per_step = 4

    def start(self, shape: Shape) -> Any:
        """A small tile would wait on its sums, so it has several sets of them, which take turns."""
        return (shape.full(0),) * max(_BUSY_SUMS // (shape.rows * shape.vectors), 1)

    def step(self, shape: Shape, sums: Any, inputs: Inputs, at: Any, weights: Pointer) -> Any:
        words = self._words(shape, inputs, at)
        return *sums[1:], simd.dot_bytes(sums[0], words, shape.load(weights.view(INT32)))

    def total(self, shape: Shape, sums: Any) -> Tile:
        return reduce(Tile.__add__, sums)


class SignedByteDots(ByteDots):
    """Arm's `sdot` takes signed bytes. Flipping an unsigned one's top bit takes 128 off it."""

    operand_offset = 128

    def _words(self, shape: Shape, inputs: Inputs, at: Any) -> Tile:
        return super()._words(shape, inputs, at) ^ _TOP_BITS


class SignedLaneDots(SignedByteDots):
    """`sdot` by lane, for which one load and one flip bring a row's inputs for four."""

    channels_per_step = operand_per_step = weights_per_step = 16
    cost = 4.0

    def pack(self, weights: NDArray[Any]) -> NDArray[Any]:
        panels = SignedByteDots(self.tiles).pack(weights)
        return panels.reshape(len(panels), -1, 4 * panels.shape[2])

    def step(self, shape: Shape, sums: Any, inputs: Inputs, at: Any, weights: Pointer) -> Any:
        seen = simd.load([(row + at).view(INT32) for row in inputs], 1, shape.lanes) ^ _TOP_BITS
        for lane in range(shape.lanes):
            factors = shape.load(weights.view(INT32) + lane * shape.columns)
            words = simd.permute(seen, [lane] * shape.lanes)
            sums = *sums[1:], simd.dot_bytes(sums[0], words, factors)
        return sums


@dataclass(frozen=True, eq=False)
class BytePairs(_Dots):
    """`vpmaddubsw` into 16-bit sums, for products so small that many fit one. Nothing saturates."""

    most_steps: int

    channels_per_step = operand_per_step = weights_per_step = 4
    cost = 1.5

    @staticmethod
    def steps_that_fit(largest_product: int) -> int:
        return (2**15 - 1) // (2 * max(largest_product, 1))

    @property
    def steps_per_run(self) -> int:
        return self.most_steps

    def start(self, shape: Shape) -> Any:
        return shape.full(0).view(np.int16), shape.full(0)

    def step(self, shape: Shape, sums: Any, inputs: Inputs, at: Any, weights: Pointer) -> Any:
        seen = self._words(shape, inputs, at).view(UINT8)
        pairs = simd.dot_byte_pairs(seen, shape.load(weights.view(INT32)).view(np.int8))
        return sums[0] + pairs, sums[1]

    def settle(self, shape: Shape, sums: Any) -> Any:
        ones = shape.full(0x0001_0001).view(np.int16)
        return self.start(shape)[0], sums[1] + simd.dot_short_pairs(sums[0], ones)

    def total(self, shape: Shape, sums: Any) -> Tile:
        return sums[1]


class ShortPairs(_Dots):
    """Any CPU, and weights of up to 16 bits: the inputs are widened to 16 bits beforehand.

    Weights that fit a byte may stay one in memory.
    """

    channels_per_step = operand_per_step = weights_per_step = 2
    operand_type = np.dtype(np.int16)
    cost = 1.5

    @property
    def weight_type(self) -> np.dtype[Any]:
        return np.dtype(np.int16)

    def step(self, shape: Shape, sums: Any, inputs: Inputs, at: Any, weights: Pointer) -> Any:
        if shape.rows <= _FEW_ROWS:
            ahead = weights.view(np.int8) + _FETCHED_AHEAD
            for line in range(0, 2 * shape.columns * weights.dtype.itemsize, CACHE_LINE):
                simd.prefetch(ahead + line)
        pairs = simd.load([weights], shape.vectors, 2 * shape.lanes).astype(np.int16)
        return self._added(sums, self._words(shape, inputs, at).view(np.int16), pairs)

    def _added(self, sums: Tile, seen: Tile, pairs: Tile) -> Tile:
        return sums + simd.dot_short_pairs(seen, pairs)


class WideningPairs(ShortPairs):
    """NEON's `smlal` adds each product to a sum of its own, so a pair's two meet only at the end."""

    cost = 2.0

    def start(self, shape: Shape) -> Any:
        return simd.beside([shape.full(0)] * 2)

    def _added(self, sums: Tile, seen: Tile, pairs: Tile) -> Tile:
        return sums + simd.with_lanes(seen.astype(INT32) * pairs.astype(INT32), sums.lanes)

    def total(self, shape: Shape, sums: Any) -> Tile:
        joined = simd.with_lanes(sums, sums.lanes * sums.vectors)
        even, odd = (simd.permute(joined, range(first, joined.lanes, 2)) for first in (0, 1))
        return simd.with_lanes(even + odd, shape.lanes)
