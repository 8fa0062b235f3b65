"""What a way to multiply inputs by weights at inference consists of, and the ways for floats.

A microkernel walks the inputs in steps of a few channels. It may want them prepared first, as an
operand with a fixed number of elements a step.
"""

from dataclasses import dataclass
from functools import cache, reduce
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from xornet.kernels.jit import simd
from xornet.kernels.jit.calls import kernel
from xornet.kernels.jit.memory import Matrix, Shape, lanes_of, tile_shape, to_panels
from xornet.kernels.jit.reach import peeks, requires, writes
from xornet.kernels.jit.staging import Static
from xornet.kernels.jit.threads import share
from xornet.kernels.jit.values import Pointer, Tile
from xornet.kernels.tiles import Tiling, tiling

FLOAT32 = np.dtype(np.float32)
INT32 = np.dtype(np.int32)
UINT8 = np.dtype(np.uint8)
Inputs = tuple[Pointer, ...]
"""Where each of a tile's rows begins in the operand."""


@dataclass(frozen=True, eq=False)
class Microkernel(Static):
    """Multiply and add floats. The other microkernels override what they do differently."""

    tiles: Tiling

    channels_per_step: ClassVar[int] = 1
    operand_per_step: ClassVar[int] = 1
    weights_per_step: ClassVar[int] = 1
    """The elements of the packed weights that a step reads for each output."""
    operand_type: ClassVar[np.dtype[Any] | None] = None
    """None if the inputs are used as they are."""
    operand_offset: ClassVar[int] = 0
    """What is taken off each byte of the inputs before it is multiplied."""
    most_terms: ClassVar[int] = 2**62
    """How many products one sum may have before it could overflow."""
    cost: ClassVar[float] = 1.0
    """Vector instructions a step, for one row and one vector of outputs."""

    @property
    def steps_per_run(self) -> int:
        """How many steps may pass before `settle`."""
        return 2**62

    @property
    def weight_type(self) -> np.dtype[Any] | None:
        """That in which it multiplies, if `step` also takes narrower weights and converts them."""
        is_float = self.tiles.tall.dtype.kind == "f" and self.operand_type is None
        return self.tiles.tall.dtype if is_float else None

    def steps(self, channels: int) -> int:
        return -(-channels // self.channels_per_step)

    def source_width(self, channels: int) -> int:
        """The elements of a row that `prepare` reads. Those of XNOR microkernels are bytes."""
        return channels

    def operand_width(self) -> int:
        """The elements of a row's operand that one step reads."""
        return self.operand_per_step

    def pack(self, weights: NDArray[Any]) -> NDArray[Any]:
        """From (taps, channels, outputs) to panels, each with one row a step.

        In a row, each output's weights lie side by side.
        """
        by_output = self.by_step(weights).transpose(0, 2, 1)
        rows = by_output.reshape(len(by_output), -1)
        return to_panels(rows, self.weights_per_step * self.tiles.tall.columns, weights.dtype)

    def by_step(self, weights: NDArray[Any]) -> NDArray[Any]:
        """As (steps, channels a step, outputs), with each tap filled up to whole steps."""
        missing = -weights.shape[1] % self.channels_per_step
        filled = np.pad(weights, ((0, 0), (0, missing), (0, 0))) if missing else weights
        return filled.reshape(-1, self.channels_per_step, weights.shape[2])

    def _pack_bits(self, weights: NDArray[Any], width: int, dtype: np.dtype[Any]) -> NDArray[Any]:
        """Each `width` signs as a number, lowest bit first: (panels, steps, numbers, columns)."""
        groups = (self.by_step(weights) > 0).reshape(-1, width, weights.shape[2])
        numbers = np.zeros(groups[:, 0].shape, dtype)
        for bit in range(width):
            numbers |= groups[:, bit].astype(dtype) << bit
        panels = to_panels(numbers, self.tiles.tall.columns, dtype)
        return panels.reshape(len(panels), -1, self.channels_per_step // width, panels.shape[2])

    def surplus(self, panels: NDArray[Any]) -> NDArray[Any]:
        """For XNOR, (panels, steps, columns): by how much `total` is above the bits that differ."""
        return np.zeros((*panels.shape[:2], self.tiles.tall.columns), np.uint8)

    def prepare(self, source: Pointer, target: Pointer, step: Any, channels: Any) -> None:
        """Write one step of a row's operand. `channels` is None if the step is whole."""
        raise NotImplementedError

    def start(self, shape: Shape) -> Any:
        return shape.full(0)

    def step(self, shape: Shape, sums: Any, inputs: Inputs, at: Any, weights: Pointer) -> Any:
        column = simd.stack([row[at] for row in inputs])
        return simd.fma(column, shape.load(weights).astype(shape.dtype), sums)

    def settle(self, shape: Shape, sums: Any) -> Any:
        return sums

    def total(self, shape: Shape, sums: Any) -> Tile:
        return sums


class LaneProducts(Microkernel):
    """NEON multiplies by any lane of a register, so one load brings a row's inputs for four products."""

    channels_per_step = operand_per_step = weights_per_step = 4
    cost = 4.0

    def pack(self, weights: NDArray[Any]) -> NDArray[Any]:
        rows = weights.reshape(-1, weights.shape[2])
        panels = to_panels(rows, self.tiles.tall.columns, weights.dtype)
        return panels.reshape(len(panels), -1, self.weights_per_step * panels.shape[2])

    def step(self, shape: Shape, sums: Any, inputs: Inputs, at: Any, weights: Pointer) -> Any:
        seen = simd.load([row + at for row in inputs], 1, shape.lanes)
        for lane in range(shape.lanes):
            factors = shape.load(weights + lane * shape.columns).astype(shape.dtype)
            sums = simd.fma(simd.permute(seen, [lane] * shape.lanes), factors, sums)
        return sums


@dataclass(frozen=True, eq=False)
class PartialSums(Microkernel):
    """For so few outputs that they would leave lanes empty: a vector serves four, with several sums each."""

    sum_vectors: int

    channels_per_step = operand_per_step = lanes_of(FLOAT32) // 4
    weights_per_step = channels_per_step

    def start(self, shape: Shape) -> Any:
        return tile_shape(shape.dtype, shape.rows, self.sum_vectors).full(0)

    def step(self, shape: Shape, sums: Any, inputs: Inputs, at: Any, weights: Pointer) -> Any:
        factors = simd.load([weights], self.sum_vectors, shape.lanes).astype(shape.dtype)
        seen = simd.load([row + at for row in inputs], 1, self.channels_per_step)
        return simd.fma(simd.permute(seen, [*range(seen.lanes)] * 4), factors, sums)

    def total(self, shape: Shape, sums: Any) -> Tile:
        parts = self.channels_per_step
        zeros = [shape.full(0).each_vector()[0]] * (parts * shape.vectors - self.sum_vectors)
        joined = simd.with_lanes(simd.beside([sums, *zeros]), parts * shape.columns)
        columns = (simd.permute(joined, range(part, joined.lanes, parts)) for part in range(parts))
        return simd.with_lanes(reduce(Tile.__add__, columns), shape.lanes)


@cache
def cached_microkernel(
    kind: Any, dtype: np.dtype[Any], vectors: int, rows: int, *options: int, short_rows: int = 4
) -> Microkernel:
    return kind(tiling(dtype, vectors, rows, short_rows), *options)


@kernel(
    reach=lambda microkernel, source, target, rows, channels: [
        *requires(target.dtype == microkernel.operand_type, "the microkernel's type of operand"),
        peeks(source, rows, microkernel.source_width(channels)),
        writes(target, rows, microkernel.steps(channels) * microkernel.operand_per_step),
    ]
)
def prepare_operand(
    part: int,
    parts: int,
    microkernel: Microkernel,
    source: Matrix,
    target: Matrix,
    rows: int,
    channels: int,
) -> None:
    start, stop = share(part, parts, rows, 1)
    whole_steps = channels // microkernel.channels_per_step
    for row in range(start, stop):
        inputs, operand = source.row(row), target.row(row)
        for step in range(whole_steps):
            microkernel.prepare(inputs, operand + step * microkernel.operand_per_step, step, None)
        if channels % microkernel.channels_per_step:
            last = operand + whole_steps * microkernel.operand_per_step
            microkernel.prepare(inputs, last, whole_steps, channels)
