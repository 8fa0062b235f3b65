"""At which whole sums a chain of layers steps from one level to the next, and lines that step alike."""

from collections.abc import Sequence

import numpy as np

from xornet.graph.layers import Array, Layer
from xornet.graph.quantisers import Quantise, Staircase
from xornet.graph.rewriting import first_where, through
from xornet.precision import Span

FEW_STEPS = 15
_MOST_MOVED, _MOST_MOVED_IN_ONE = 2**-13, 2**-8
"""The share of the sums that may round the other way with more steps: of all, and in any one channel.

Float32 rounding alone moves about a tenth as many. Ties that a wrong fold breaks are far more.
"""
_BISECTIONS = 50
_LEAST_SLOPE = 2.0**-8
"""In sums a step. With this, all of 255 steps lie between two neighbouring sums."""


def each_channel(numbers: Array, channels: int) -> Array:
    return numbers[:, None].repeat(channels, axis=1)


class Steps:
    """Those of monotone layers and the quantiser after them, on the whole numbers of a span."""

    def __init__(
        self, before: Sequence[Layer], last: Quantise | Staircase, span: Span, channels: int
    ) -> None:
        self._low, self._high, self._span = last.low, last.high, span
        self._counts = each_channel(np.arange(1, last.high - last.low + 1), channels)
        ends = each_channel(np.array([span.low, span.high], np.float32), channels)
        first, final = through([*before, last], ends)
        self.flip = final < first
        """The channels that fall."""
        self.thresholds = self._thresholds_of([*before, last])
        """(steps, channels): the least sum that has taken each step, or one past the span."""

    def _thresholds_of(self, chain: Sequence[Layer]) -> Array:
        def has_stepped(sums: Array) -> Array:
            levels = through(chain, sums.astype(np.float32))
            return np.where(self.flip, self._high - levels, levels - self._low) >= self._counts

        ends = self._span.low - 1, self._span.high + 1
        return first_where(has_stepped, *(np.full(self._counts.shape, end) for end in ends))

    def moved_by(self, other: Quantise) -> Array:
        """For each channel: of the sums from its first step to its last, the share that `other` changes."""
        distances = np.abs(self._thresholds_of([other]) - self.thresholds).sum(axis=0)
        is_valid = np.isfinite([other.scale, other.shift]).all(axis=0)
        is_valid &= (other.scale < 0) == self.flip
        return np.where(is_valid, distances / (np.ptp(self.thresholds, axis=0) + 1), np.inf)

    def allow(self, moved: Array) -> bool:
        """Whether so much change, as `moved_by` gives it, is no more than float rounding leaves open."""
        if len(self._counts) <= FEW_STEPS:
            return not moved.any()
        return bool(moved.mean() <= _MOST_MOVED and moved.max() <= _MOST_MOVED_IN_ONE)

    def fitted(self) -> Quantise:
        """The quantiser whose steps keep furthest inside the gaps just below the thresholds."""
        span, thresholds, counts = self._span, self.thresholds, self._counts
        width = span.high - span.low + 2.0
        # A threshold at an end of the span stands for any beyond that end, so its gap is wide open.
        above = np.where(thresholds > span.high, thresholds + width * len(counts), thresholds)
        below = np.where(thresholds <= span.low, thresholds - width * len(counts), thresholds - 1)
        least, most = np.full(len(self.flip), _LEAST_SLOPE), np.full(len(self.flip), width)
        for _ in range(_BISECTIONS):
            slope = (least + most) / 2
            ceilings, floors = above - slope * counts, below - slope * counts
            is_too_flat = floors.argmax(axis=0) >= ceilings.argmin(axis=0)
            least, most = np.where(is_too_flat, slope, least), np.where(is_too_flat, most, slope)
        # Step n is at start + n × slope, where the quantiser's own value must be n − ½.
        start = (ceilings.min(axis=0) + floors.max(axis=0)) / 2
        scale, shift = 1 / slope, -start / slope - 0.5
        line = np.where(self.flip, [-scale, self._high - shift], [scale, self._low + shift])
        scale, shift = line.astype(np.float32)
        return Quantise(scale, shift, self._low, self._high)
