"""Targets so far from all the others that they are taken for slips, such as 99999 for 99.9."""

import numpy as np

from xornet.graph.layers import Array

_MOST_SLIPS, _ROWS_A_SLIP = 3, 100
"""At each end of the range. More than this are a part of what the model should learn."""
_FAR = 10
"""In widths of the other targets' range."""


def without_slips(y: Array) -> Array:
    """Each slip becomes the nearest end of the others' range. `y` has a column for each target."""
    most = min(_MOST_SLIPS, len(y) // _ROWS_A_SLIP)
    low, high = np.partition(y, [most, len(y) - 1 - most], axis=0)[[most, len(y) - 1 - most]]
    margin = np.where(high > low, _FAR * (high - low), np.inf)
    is_slip = (y < low - margin) | (y > high + margin)
    return np.where(is_slip, y.clip(low, high), y)
