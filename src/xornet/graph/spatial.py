"""The layer records that slide a window over images of (channels, height, width)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from xornet.graph.layers import Array, Layer, Size, Weighted, per_channel, require

MOST_TAPS = 2**20
MOST_REACH = 2**16
"""Of a stride, a dilation or a padding."""


@dataclass(frozen=True)
class Window:
    """Which pixels each output of a convolution or a pool sees. A tap is one place in its kernel."""

    kernel: Size
    stride: Size = (1, 1)
    dilation: Size = (1, 1)
    pads: Size = (0, 0, 0, 0)
    """Top, left, bottom, right."""

    @property
    def taps(self) -> int:
        return math.prod(self.kernel)

    def reach(self, axis: int, outputs: int = 1) -> int:
        """How many pixels along one axis the windows of so many outputs span."""
        return (outputs - 1) * self.stride[axis] + (self.kernel[axis] - 1) * self.dilation[axis] + 1

    def output_sides(self, size: Size) -> tuple[int, int]:
        steps = (*self.stride, *self.dilation)
        lengths = [len(part) for part in (size, self.kernel, self.stride, self.dilation, self.pads)]
        require(lengths == [3, 2, 2, 2, 4], f"a window needs an image of 3 axes, not {size}")
        require(min(*self.kernel, *steps) > 0 and min(self.pads) >= 0, "its window is impossible")
        require(
            self.taps <= MOST_TAPS and max(*steps, *self.pads) <= MOST_REACH,
            "its window is too large",
        )
        padded = [size[axis + 1] + sum(self.pads[axis::2]) for axis in (0, 1)]
        height, width = (
            (padded[axis] - self.reach(axis)) // self.stride[axis] + 1 for axis in (0, 1)
        )
        require(min(height, width) > 0, f"its window does not fit an image of {size}")
        return height, width

    def positions(self, size: Size, axis: int) -> Array:
        """(outputs, taps) along one axis: where each tap reads. Padding lies outside the image."""
        starts = np.arange(self.output_sides(size)[axis]) * self.stride[axis] - self.pads[axis]
        return starts[:, None] + np.arange(self.kernel[axis]) * self.dilation[axis]

    def inside(self, size: Size, axis: int, margins: Size = (0, 0, 0, 0)) -> Array:
        """Which of `positions` are in the image, or within these margins of it."""
        positions = self.positions(size, axis)
        before, after = margins[axis::2]
        return (positions >= -before) & (positions < size[axis + 1] + after)

    def each_tap(self, x: Array, fill: float) -> Iterator[Array]:
        """What each tap sees, shaped as the output."""
        top, left, bottom, right = self.pads
        padded = np.pad(x, ((0, 0), (0, 0), (top, bottom), (left, right)), constant_values=fill)
        rows, columns = (self.positions(x.shape[1:], axis).T + self.pads[axis] for axis in (0, 1))
        for ys in rows:
            for xs in columns:
                yield padded[
                    :, :, ys[0] : ys[-1] + 1 : self.stride[0], xs[0] : xs[-1] + 1 : self.stride[1]
                ]


@dataclass(frozen=True, eq=False, kw_only=True)
class Conv(Weighted):
    """Weights are (outputs, inputs of a group, height, width)."""

    window: Window
    groups: int = 1
    pad_value: float = 0.0

    def _size_from(self, size: Size) -> Size:
        sides, shape = self.window.output_sides(size), self.weights.shape
        fits = shape[2:] == self.window.kernel and shape[1] * self.groups == size[0]
        require(
            fits and shape[0] % self.groups == 0, f"weights of {shape} do not fit inputs of {size}"
        )
        require(abs(self.pad_value) < 1e38, "its pad value is not finite")
        self._check_bias(shape[0])
        return (shape[0], *sides)

    def by_tap(self) -> Array:
        weights = self.plain_weights()
        return weights.reshape(*weights.shape[:2], -1).T

    def forward(self, *inputs: Array) -> Array:
        (x,) = inputs
        size = self._size_from(x.shape[1:])
        shape = len(x), self.groups, size[0] // self.groups, size[1] * size[2]
        sums = np.zeros(shape, self._sum_type(x))
        for seen, weights in zip(
            self.window.each_tap(x, self.pad_value), self.by_tap(), strict=True
        ):
            filters = np.ascontiguousarray(weights.T, sums.dtype).reshape(
                self.groups, -1, len(weights)
            )
            sums += filters @ seen.reshape(len(x), self.groups, len(weights), sums.shape[-1])
        sums = sums.reshape(len(x), *size).astype(x.dtype, copy=False)
        return sums if self.bias is None else sums + per_channel(self.bias, sums)


@dataclass(frozen=True, eq=False)
class Pool(Layer):
    window: Window

    def _size_from(self, size: Size) -> Size:
        return (size[0], *self.window.output_sides(size))


@dataclass(frozen=True, eq=False)
class MaxPool(Pool):
    def _size_from(self, size: Size) -> Size:
        has_taps = all(self.window.inside(size, axis).any(axis=1).all() for axis in (0, 1))
        require(has_taps, "one of its windows holds only padding")
        return super()._size_from(size)

    def forward(self, *inputs: Array) -> Array:
        largest, *others = self.window.each_tap(inputs[0], -np.inf)
        for seen in others:
            largest = np.maximum(largest, seen)
        return largest


@dataclass(frozen=True, eq=False)
class AveragePool(Pool):
    counted_pads: Size = (0, 0, 0, 0)
    """How much of the padding counts as zeros in the mean. The rest is left out of it."""

    def _size_from(self, size: Size) -> Size:
        result, pads = super()._size_from(size), self.counted_pads
        require(
            len(pads) == 4 and 0 <= min(pads) <= max(pads) <= MOST_REACH,
            "its counted padding is impossible",
        )
        require(self.divisors(size).all(), "one of its windows holds only padding")
        return result

    def divisors(self, size: Size) -> Array:
        return np.outer(
            *(self.window.inside(size, axis, self.counted_pads).sum(axis=1) for axis in (0, 1))
        )

    def forward(self, *inputs: Array) -> Array:
        (x,) = inputs
        return sum(self.window.each_tap(x, 0)) / self.divisors(x.shape[1:]).astype(x.dtype)
