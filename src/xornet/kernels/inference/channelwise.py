"""The microkernels in which each channel meets only itself: depthwise convolution and pooling."""

import math
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xornet.kernels.inference.microkernels import (
    INT32,
    UINT8,
    Inputs,
    Microkernel,
    cached_microkernel,
)
from xornet.kernels.jit import simd
from xornet.kernels.jit.memory import Shape, lanes_of, tile_shape
from xornet.kernels.jit.values import Pointer, Tile
from xornet.kernels.tiles import Tiling


def _seen(shape: Shape, inputs: Inputs, at: Any) -> Tile:
    return shape.load(*(row + at for row in inputs))


class _Channelwise(Microkernel):
    def operand_width(self) -> int:
        return self.tiles.tall.columns


class _Pool(_Channelwise):
    weights_per_step = 0


class Depthwise(_Channelwise):
    def step(self, shape: Shape, sums: Any, inputs: Inputs, at: Any, weights: Pointer) -> Any:
        return simd.fma(_seen(shape, inputs, at), shape.load(weights).astype(shape.dtype), sums)


class IntegerDepthwise(_Channelwise):
    """Bytes times weights of up to 16 bits. The upper half of each lane meets a 0."""

    def pack(self, weights: NDArray[Any]) -> NDArray[Any]:
        return super().pack(weights.astype(INT32))

    def step(self, shape: Shape, sums: Any, inputs: Inputs, at: Any, weights: Pointer) -> Any:
        seen = _seen(shape, inputs, at).astype(INT32).view(np.int16)
        return sums + simd.dot_short_pairs(seen, shape.load(weights).view(np.int16))


class Sum(_Pool):
    def step(self, shape: Shape, sums: Any, inputs: Inputs, at: Any, weights: Pointer) -> Any:
        return sums + _seen(shape, inputs, at)


class Maximum(_Pool):
    def start(self, shape: Shape) -> Any:
        return shape.full(-math.inf if shape.dtype.kind == "f" else 0)

    def step(self, shape: Shape, sums: Any, inputs: Inputs, at: Any, weights: Pointer) -> Any:
        return simd.maximum(_seen(shape, inputs, at), sums)


class AnyBit(_Pool):
    """The maximum of packed signs."""

    def step(self, shape: Shape, sums: Any, inputs: Inputs, at: Any, weights: Pointer) -> Any:
        return sums | _seen(shape, inputs, at)


ANY_BIT = AnyBit(Tiling(*(tile_shape(INT32, rows, 1, 2) for rows in (4, 4, 1))))


@cache
def byte_maximum(lanes: int) -> Microkernel:
    return Maximum(Tiling(*(tile_shape(UINT8, rows, 1, lanes) for rows in (4, 4, 1))))


def channelwise_microkernel(kind: Any, dtype: np.dtype[Any], channels: int) -> Microkernel:
    lanes = lanes_of(dtype)
    return cached_microkernel(kind, dtype, 1 if channels <= lanes and lanes >= 8 else 2, 4)
