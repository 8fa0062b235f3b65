"""A layer's weights, packed for its microkernel."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from xornet.engine.indirection import Geometry
from xornet.engine.selection import select
from xornet.graph.layers import Array, Size
from xornet.graph.spatial import Window
from xornet.kernels.jit.memory import from_panels, padded
from xornet.plan.operations import Convolution, Encoding

_WIDENING_GAIN = 0.85
"""Widening costs a pass of its own, so it must cut the steps to this share."""
_LINE_GAIN = 0.7
"""Reading whole lines may need a pass that closes the gaps between pixels, so it must gain this."""
_MANY_PIXELS = 32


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

    @cached_property
    def line_steps(self) -> int:
        """The steps for a whole line of the window, if its few channels of bytes are best read so.

        The packed weights then hold each line after the taps. Windows that overhang the image's side
        still go tap by tap.
        """
        convolution, microkernel, taps = self.convolution, self.microkernel, self._window.kernel[1]
        reads_bytes = convolution.inputs is Encoding.INTEGER and microkernel.operand_type is None
        if not reads_bytes or convolution.origin or convolution.groups > 1:
            return 0
        steps = microkernel.steps(taps * self._channels)
        gains = steps <= _LINE_GAIN * taps * microkernel.steps(self._channels)
        return steps if gains and self._window.dilation[1] == 1 else 0

    @property
    def operand_channels(self) -> int:
        return self.widened[1][0] if self.widened else self._channels

    @property
    def operand_bytes(self) -> int:
        """For one sample, if the inputs are prepared."""
        microkernel, pixels = self.microkernel, math.prod(self.convolution.size[1:])
        if microkernel.operand_type is None:
            return 0
        elements = microkernel.steps(self.operand_channels) * microkernel.operand_per_step
        return pixels * elements * microkernel.operand_type.itemsize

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
        if self.line_steps:
            lines = weights.reshape(self._window.kernel[0], -1, convolution.outputs)
            weights = np.concatenate([self.microkernel.by_step(each) for each in (weights, lines)])
        if math.prod(self.geometry.sides) >= _MANY_PIXELS:
            # Each weight is read many times, so converting it once is worth the memory.
            weights = weights.astype(self.microkernel.weight_type or weights.dtype, copy=False)
        groups = 1 if convolution.is_depthwise else convolution.groups
        return [self.microkernel.pack(group) for group in np.split(weights, groups, axis=2)]

    @cached_property
    def tall_panels(self) -> list[Array]:
        """Those that tall tiles read.

        A dense layer is quickest on bytes for a few rows, and on 16-bit weights for many, if its
        microkernel multiplies those. So it keeps both.
        """
        if self.convolution.origin and self.microkernel.weight_type == np.int16:
            return [padded(panels, panels.shape[-1], np.int16) for panels in self.panels]
        return self.panels

    @cached_property
    def constants(self) -> Array | None:
        """(regions, outputs): what the padding adds, and the sum if the microkernel's own is 0."""
        inside, pad_value = self.geometry.inside, self.convolution.pad_value
        inputs, span = self.convolution.inputs, self.convolution.span
        if inputs is Encoding.FLOAT and not pad_value:
            return None
        tap_sums = self.convolution.by_tap().sum(axis=1, dtype=np.float64)
        constants = pad_value * (~inside @ tap_sums)
        if inputs is Encoding.FLOAT:
            return constants
        if inputs is Encoding.INTEGER:
            assert span
            constants += (span.low + self.microkernel.operand_offset) * (inside @ tap_sums)
            # The layer's sums fit 32 bits, so it does no harm if their two parts wrap round.
            return constants.astype(np.int64).astype(np.int32)
        is_read = taps_of_panels = inside
        if self.widened:
            # A widened line is read whole, with zero bits, which stand for −1, as its padding.
            taps_of_panels = np.array([rows.inside for rows, _ in self.geometry.regions])
            is_read = taps_of_panels.repeat(self._window.kernel[1], axis=1)
        taps_read = is_read.sum(axis=1, keepdims=True)
        constants += 2 * (taps_of_panels @ self._surplus(taps_of_panels.shape[1]))
        return constants + self._channels * taps_read + (is_read & ~inside) @ tap_sums

    def _surplus(self, taps: int) -> Array:
        """(taps, outputs): what an XNOR microkernel counts beyond the bits that differ."""
        groups = []
        for panels in self.panels:
            by_step = self.microkernel.surplus(panels)
            by_tap = by_step.reshape(len(panels), taps, -1, by_step.shape[2]).sum(2, np.int64)
            groups.append(from_panels(by_tap, self.convolution.outputs // len(self.panels)))
        return np.hstack(groups)
