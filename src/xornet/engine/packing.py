"""A layer's weights, packed for its microkernel."""

from functools import cached_property
from typing import Any

import numpy as np

from xornet.engine.indirection import Geometry
from xornet.engine.selection import select
from xornet.graph.layers import Array, Size
from xornet.graph.spatial import Window
from xornet.plan.operations import Convolution, Encoding

_WIDENING_GAIN = 0.85
"""Widening costs a pass of its own, so it must cut the steps to this share."""


class Packed:
    """A convolution's microkernel and its weights for that, which all of an engine's threads share."""

    def __init__(self, convolution: Convolution, dtype: np.dtype[Any]) -> None:
        self.convolution, self._window = convolution, convolution.window
        self.microkernel, self.remark = select(convolution, dtype)
        self.is_xnor = convolution.inputs is Encoding.SIGN
        self._channels = convolution.group_channels
        self.pixel_bytes = -(-self._channels // 8)
        self.widened = self._widened() if self.is_xnor and not convolution.origin else None

    def _widened(self) -> tuple[Window, Size] | None:
        """The window and the image if the pixels under each line of a window are put side by side."""
        window, size, steps = self._window, self.convolution.size, self.microkernel.steps
        line_bits = 8 * self.pixel_bytes * window.kernel[1]
        if steps(line_bits) > _WIDENING_GAIN * window.kernel[1] * steps(self._channels):
            return None
        pads = window.pads[0], 0, window.pads[2], 0
        lines = Window((window.kernel[0], 1), (window.stride[0], 1), window.dilation, pads)
        return lines, (line_bits, size[1], window.output_sides(size)[1])

    @property
    def operand_channels(self) -> int:
        return self.widened[1][0] if self.widened else self._channels

    @cached_property
    def geometry(self) -> Geometry:
        return Geometry(self._window, self.convolution.size, self.widened)

    @cached_property
    def panels(self) -> list[Array]:
        """For each group. One call takes all the groups of a depthwise layer."""
        convolution, weights = self.convolution, self.convolution.by_tap()
        if self.widened:
            weights = np.pad(weights, ((0, 0), (0, 8 * self.pixel_bytes - self._channels), (0, 0)))
            weights = weights.reshape(self._window.kernel[0], -1, convolution.outputs)
        if self.microkernel.operand_type is None and not convolution.origin:
            weights = weights.astype(self.microkernel.tiles.tall.dtype, copy=False)
        groups = 1 if convolution.is_depthwise else convolution.groups
        return [self.microkernel.pack(group) for group in np.split(weights, groups, axis=2)]

    @cached_property
    def constants(self) -> Array | None:
        """(regions, outputs): what the padding adds and, for XNOR, the sum if no bit differs."""
        inside, pad_value = self.geometry.inside, self.convolution.pad_value
        if not self.is_xnor and not pad_value:
            return None
        tap_sums = self.convolution.by_tap().sum(axis=1, dtype=np.float64)
        constants = pad_value * (~inside @ tap_sums)
        if not self.is_xnor:
            return constants
        is_read = inside
        if self.widened:
            # A widened line is read whole, with zero bits, which stand for −1, as its padding.
            rows_inside = np.array([rows.inside for rows, _ in self.geometry.regions])
            is_read = rows_inside.repeat(self._window.kernel[1], axis=1)
        taps_read = is_read.sum(axis=1, keepdims=True)
        return constants + self._channels * taps_read + (is_read & ~inside) @ tap_sums
