"""The layer records that turn reals into a few whole numbers."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from xornet.graph.layers import Array, PerChannel, Size, per_channel, require

MOST_LEVEL = 2**22
"""Up to here, a float32 rounds to a whole number when a larger one is added and taken off."""
MOST_STEPS = 255


@dataclass(frozen=True, eq=False)
class Quantise(PerChannel):
    """x × scale + shift, each rounded as a float, to the nearest whole number from `low` to `high`.

    A tie goes to the even number, and NaN gives `low`.
    """

    scale: Array
    shift: Array
    low: int
    high: int

    @classmethod
    def plain(cls, channels: int, low: int, high: int, dtype: str = "float32") -> Self:
        """One that only rounds and clips."""
        return cls(np.ones(channels, dtype), np.zeros(channels, dtype), low, high)

    def _size_from(self, size: Size) -> Size:
        require(-MOST_LEVEL <= self.low <= self.high <= MOST_LEVEL, "its range is impossible")
        return super()._size_from(size)

    def forward(self, *inputs: Array) -> Array:
        (x,) = inputs
        x = x * per_channel(self.scale, x) + per_channel(self.shift, x)
        return np.round(np.minimum(np.fmax(x, self.low), self.high)) + 0


@dataclass(frozen=True, eq=False)
class Staircase(PerChannel):
    """`low` and one more for each level that x reaches; where `flip` is set, for each that it does not."""

    levels: Array
    """(steps, channels), rising from step to step."""
    flip: Array
    low: int

    @property
    def high(self) -> int:
        return self.low + len(self.levels)

    def _size_from(self, size: Size) -> Size:
        fits = self.levels.shape[1:] == self.flip.shape == size[:1]
        require(fits and 0 < len(self.levels) <= MOST_STEPS, f"its levels do not fit {size}")
        require((self.levels[:-1] <= self.levels[1:]).all(), "its levels do not rise")
        require(abs(self.low) <= MOST_LEVEL, "its range is impossible")
        return size

    def forward(self, *inputs: Array) -> Array:
        (x,) = inputs
        reached = sum((x >= per_channel(level, x)).astype(x.dtype) for level in self.levels)
        return np.where(per_channel(self.flip, x), self.high - reached, self.low + reached)
