"""How each layer with weights is run, and its weights packed for that."""

from functools import cached_property

import numpy as np

from xornet.engine.indirection import Geometry
from xornet.engine.layouts import as_image, origin_of
from xornet.graph.graph import Graph
from xornet.graph.layers import Array, Size, Weighted
from xornet.graph.spatial import Conv, Window
from xornet.kernels.inference import microkernels
from xornet.kernels.inference.channelwise import Depthwise, channelwise_microkernel
from xornet.kernels.jit.memory import round_up
from xornet.kernels.jit.target import TARGET

_WIDENING_GAIN = 0.85
"""Widening costs a pass of its own, so it must cut the steps to this share."""


class Packed:
    """A layer with weights, as a convolution. A dense one has a window as large as its input."""

    def __init__(self, graph: Graph, value: int) -> None:
        layer, (self.source,) = graph.node(value)
        assert isinstance(layer, Weighted)
        self.layer, self.outputs, self._origin = layer, graph.sizes[value][0], None
        if isinstance(layer, Conv):
            self.size, self.window = graph.sizes[self.source], layer.window
            self.groups, self._pad_value = layer.groups, layer.pad_value
        else:
            self._origin = origin = origin_of(graph, self.source)
            self.source, self.size = origin.value, as_image(origin.size)
            self.window = Window(self.size[1:])
            self.groups = 1
            self._pad_value = 0.0
        self.is_depthwise = self.groups == self.size[0] == self.outputs > 1
        self.groups = 1 if self.is_depthwise else self.groups
        self.channels = 1 if self.is_depthwise else self.size[0] // self.groups
        # Gathering one bit a tap into words costs more than the floats that it would replace.
        self._is_one_a_tap = isinstance(layer, Conv) and self.channels == 1
        self.is_xnor = graph.precision(value) == "xnor" and not self._is_one_a_tap
        self.microkernel, self.remark = self._choose(graph, value)
        self.pixel_bytes = -(-self.channels // 8)
        self.read = self._widened() if self.is_xnor and isinstance(layer, Conv) else None

    def _widened(self) -> tuple[Window, Size] | None:
        """The window and the image if the pixels under each line of a window are put side by side."""
        window, steps = self.window, self.microkernel.steps
        line_bits = 8 * self.pixel_bytes * window.kernel[1]
        if steps(line_bits) > _WIDENING_GAIN * window.kernel[1] * steps(self.channels):
            return None
        pads = window.pads[0], 0, window.pads[2], 0
        lines = Window((window.kernel[0], 1), (window.stride[0], 1), window.dilation, pads)
        return lines, (line_bits, self.size[1], window.output_sides(self.size)[1])

    def _choose(self, graph: Graph, value: int) -> tuple[microkernels.Microkernel, str]:
        dtype = np.dtype(graph.dtype)
        outputs = self.outputs // self.groups
        plain = microkernels.float_microkernel(dtype, outputs)
        if any(self.window.pads):
            regions = Geometry(self.window, self.size).regions
            rows = [len(down.outputs) * len(across.outputs) for down, across in regions]
            plain = microkernels.fitted_to_regions(plain, rows)
        if self.is_depthwise:
            microkernel = channelwise_microkernel(Depthwise, dtype, outputs)
            return microkernel, "not packed: depthwise, one input a tap"
        if not self.layer.is_binary:
            return plain, "not packed: its weights are real"
        if self._is_one_a_tap:
            return plain, "not packed: one input a tap"
        if self.is_xnor:
            terms = self.window.taps * round_up(self.channels, 8)
            return microkernels.xnor_microkernel(
                terms, outputs
            ), f"packed: XOR and bit count ({TARGET.name})"
        why = "real inputs"
        if graph.holds_signs(self.source):
            why = f"padded with {self._pad_value:g}"
        elif graph.holds_signs_or_zeros(self.source):
            why = "its Sign can give 0"
        microkernel = microkernels.binary_weight_microkernel(outputs)
        if microkernel.operand_type is None:
            return plain, f"not packed: {why}, and look-ups need AVX2"
        if self.channels == 1:
            return plain, "not packed: one input"
        return microkernel, f"packed weights, summed by look-up: {why}"

    @property
    def operand_channels(self) -> int:
        return self.read[1][0] if self.read else self.channels

    @cached_property
    def geometry(self) -> Geometry:
        return Geometry(self.window, self.size, self.read)

    def _by_tap(self) -> Array:
        weights = self.layer.by_tap()
        weights = self._origin.reordered(weights) if self._origin else weights
        return weights.reshape(self.window.taps, self.channels, self.outputs)

    @cached_property
    def panels(self) -> list[Array]:
        """For each group."""
        weights = self._by_tap()
        if self.read:
            weights = np.pad(weights, ((0, 0), (0, 8 * self.pixel_bytes - self.channels), (0, 0)))
            weights = weights.reshape(self.window.kernel[0], -1, self.outputs)
        if self.microkernel.operand_type is None and isinstance(self.layer, Conv):
            weights = weights.astype(self.microkernel.tiles.tall.dtype, copy=False)
        return [self.microkernel.pack(group) for group in np.split(weights, self.groups, axis=2)]

    @cached_property
    def constants(self) -> Array | None:
        """(regions, outputs): what the padding adds and, for XNOR, the sum if no bit differs."""
        inside = self.geometry.inside
        if not self.is_xnor and not self._pad_value:
            return None
        tap_sums = self._by_tap().sum(axis=1, dtype=np.float64)
        constants = self._pad_value * (~inside @ tap_sums)
        if self.is_xnor:
            is_read = inside
            if self.read:
                # A widened line is read whole, with zero bits, which stand for −1, as its padding.
                lines = inside.reshape(len(inside), *self.window.kernel)
                rows_inside = np.array([rows.inside for rows, _ in self.geometry.regions])
                is_read = np.broadcast_to(rows_inside[:, :, None], lines.shape).reshape(
                    inside.shape
                )
            constants += (
                self.channels * is_read.sum(axis=1, keepdims=True) + (is_read & ~inside) @ tap_sums
            )
        return constants
