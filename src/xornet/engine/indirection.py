"""The tables that lead the product kernel through a layer's inputs.

Output pixels whose windows have the same taps inside the image form a region, so padding is never
stored or multiplied. What it would add is a constant of the region.
"""

from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from xornet.graph.layers import Array, Size
from xornet.graph.spatial import Window
from xornet.kernels.inference.microkernels import Microkernel
from xornet.kernels.inference.product import Indirection
from xornet.kernels.jit.memory import copied


class Stretch(NamedTuple):
    """Along one axis: some outputs, and which of their taps are inside the image."""

    outputs: Array
    inside: Array


def _stretches(inside: Array, within_margins: Array) -> list[Stretch]:
    changes = np.diff(np.hstack([inside, within_margins]), axis=0).any(axis=1)
    starts = [0, *np.flatnonzero(changes) + 1, len(inside)]
    return [Stretch(np.arange(start, stop), inside[start]) for start, stop in pairwise(starts)]


class Geometry:
    """A window over an image: its regions, from which it makes the indirection tables."""

    def __init__(
        self,
        window: Window,
        size: Size,
        read: tuple[Window, Size] | None = None,
        margins: Size = (0, 0, 0, 0),
    ) -> None:
        """`read` is the window over the operand, if that is not the layer's input as it stands.

        Regions also part where windows cross the `margins` around the image.
        """
        self.sides = window.output_sides(size)
        down, across = (
            _stretches(window.inside(size, axis), window.inside(size, axis, margins))
            for axis in (0, 1)
        )
        self.regions = [(rows, columns) for rows in down for columns in across]
        self._window, self._size = read or (window, size)

    @cached_property
    def inside(self) -> Array:
        """(regions, taps)."""
        return np.array(
            [np.outer(rows.inside, columns.inside).ravel() for rows, columns in self.regions]
        )

    def first_pixels(self, values: Array) -> Array:
        """From a value for each output pixel, one for each region."""
        return np.array(
            [values[rows.outputs[0], columns.outputs[0]] for rows, columns in self.regions]
        )

    def indirection(
        self,
        microkernel: Microkernel,
        operand: Array,
        steps: int,
        items: int,
        panel_offset: int = 0,
        line_steps: int = 0,
    ) -> Indirection:
        """`steps` is how many the microkernel takes for one tap. See `Packed` for `line_steps`."""
        stride, (_, height, width) = operand.strides[0] // operand.itemsize, self._size
        ys, xs = (self._window.positions(self._size, axis) for axis in (0, 1))
        item = np.arange(items)[:, None]
        regions, tables, runs, first_row = [], [], list[list[int]](), 0
        for rows, columns in self.regions:
            y, x = ys[rows.outputs], xs[columns.outputs]
            reads = np.add.outer(y[:, 0] * width, x[:, 0]).ravel() + item * height * width
            writes = np.add.outer(rows.outputs * self.sides[1], columns.outputs).ravel()
            writes = writes + item * self.sides[0] * self.sides[1]
            tables.append(np.column_stack([reads.ravel() * stride, writes.ravel()]))
            offsets = np.add.outer((y[0] - y[0, 0]) * width, x[0] - x[0, 0]).ravel() * stride
            is_read = np.outer((y[0] >= 0) & (y[0] < height), (x[0] >= 0) & (x[0] < width)).ravel()
            first_run, taps, length = len(runs), np.flatnonzero(is_read), steps
            first_steps = taps * steps
            if line_steps and columns.inside.all():
                taps, length = taps[:: len(columns.inside)], line_steps
                first_steps = len(is_read) * steps + taps // len(columns.inside) * line_steps
            runs += _runs(microkernel, offsets[taps].tolist(), first_steps.tolist(), length)
            regions.append([first_row, reads.shape[1], first_run, len(runs)])
            first_row += reads.size
        arrays = regions, np.concatenate(tables), runs or [[0, 0, 0]]
        region_table, row_table, run_table = (copied(array, np.int64) for array in arrays)
        return Indirection(
            operand[0], region_table, row_table, run_table, len(regions), panel_offset
        )


def _runs(
    microkernel: Microkernel, offsets: list[int], first_steps: list[int], steps: int
) -> list[list[int]]:
    """Join taps that follow each other in both operand and weights, then cut to the microkernel's limit."""
    joined: list[list[int]] = []
    for offset, first_step in zip(offsets, first_steps, strict=True):
        last = joined[-1] if joined else None
        if last and (last[0] + last[2] * microkernel.operand_per_step, last[1] + last[2]) == (
            offset,
            first_step,
        ):
            last[2] += steps
        else:
            joined.append([offset, first_step, steps])
    return [
        [
            offset + done * microkernel.operand_per_step,
            first + done,
            min(count - done, microkernel.steps_per_run),
        ]
        for offset, first, count in joined
        for done in range(0, count, microkernel.steps_per_run)
    ]
