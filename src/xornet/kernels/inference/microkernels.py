"""The ways to multiply a layer's inputs by its weights at inference, and how each packs them.

A microkernel walks the inputs in steps of a few channels. It may want them prepared first, as an
operand with a fixed number of elements a step.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from xornet.kernels.jit import simd
from xornet.kernels.jit.calls import kernel
from xornet.kernels.jit.memory import Matrix, Shape, lanes_of, to_panels
from xornet.kernels.jit.reach import reads, requires, writes
from xornet.kernels.jit.staging import Static
from xornet.kernels.jit.threads import share
from xornet.kernels.jit.values import Pointer, Tile, constant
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
        """From (taps, channels, outputs) to panels, each with one row a step."""
        return to_panels(self._by_step(weights)[:, 0], self.tiles.tall.columns, weights.dtype)

    def _by_step(self, weights: NDArray[Any]) -> NDArray[Any]:
        """As (steps, channels a step, outputs), with each tap filled up to whole steps."""
        missing = -weights.shape[1] % self.channels_per_step
        filled = np.pad(weights, ((0, 0), (0, missing), (0, 0))) if missing else weights
        return filled.reshape(-1, self.channels_per_step, weights.shape[2])

    def _pack_bits(self, weights: NDArray[Any], width: int, dtype: np.dtype[Any]) -> NDArray[Any]:
        """Each `width` signs as a number, lowest bit first: (panels, steps, numbers, columns)."""
        groups = (self._by_step(weights) > 0).reshape(-1, width, weights.shape[2])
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


class SignTables(Microkernel):
    """Real inputs, binary weights: a register holds every signed sum of 4 inputs (3 with AVX2).

    The weights' bits pick from it, so one permute and one add replace four multiply-adds.
    """

    operand_per_step = lanes_of(FLOAT32)
    channels_per_step = operand_per_step.bit_length() - 1
    operand_type = FLOAT32
    cost = 1.3

    def pack(self, weights: NDArray[Any]) -> NDArray[Any]:
        return self._pack_bits(weights, self.channels_per_step, UINT8)[:, :, 0]

    def prepare(self, source: Pointer, target: Pointer, step: Any, channels: Any) -> None:
        table = None
        for bit in range(self.channels_per_step):
            channel = step * self.channels_per_step + bit
            if channels is None:
                value = source[channel]
            else:
                value = simd.where(
                    channel < channels, source[simd.minimum(channel, channels - 1)], 0
                )
            signs = constant(
                [(n >> bit & 1) * 2 - 1 for n in range(self.operand_per_step)], FLOAT32
            )
            table = signs * value if table is None else simd.fma(signs, value, table)
        assert table is not None
        simd.store([target], table)

    def step(self, shape: Shape, sums: Any, inputs: Inputs, at: Any, weights: Pointer) -> Any:
        indices = shape.load(weights).astype(INT32)
        tables = [simd.load([row + at], 1, shape.lanes) for row in inputs]
        rows = zip(sums.each_row(), tables, strict=True)
        return simd.stack([row + simd.look_up_floats(table, indices) for row, table in rows])


class Majority(Microkernel):
    """XNOR with a vector popcount, in four instructions for a pair of words.

    Inputs and weights hold each pair as (first, first XOR second). Call the latter p for the inputs
    and s for the weights. In each bit, the two words' mismatches add up to 2·m + p − s, where m is
    the first word's mismatch if p = s, and otherwise s. So only m is counted for each row and output.
    """

    channels_per_step = 64
    operand_per_step = weights_per_step = 2
    operand_type = INT32
    cost = 2.0

    def source_width(self, channels: int) -> int:
        return 8 * self.steps(channels)

    def pack(self, weights: NDArray[Any]) -> NDArray[Any]:
        words = self._pack_bits(weights, 32, INT32)
        words[:, :, 1] ^= words[:, :, 0]
        return words.reshape(*words.shape[:2], -1)

    def surplus(self, panels: NDArray[Any]) -> NDArray[Any]:
        return np.bitwise_count(panels[:, :, self.tiles.tall.columns :].view(np.uint32))

    def prepare(self, source: Pointer, target: Pointer, step: Any, channels: Any) -> None:
        pair = source.view(np.int64)[step]
        target.view(np.int64)[0] = pair ^ (pair << 32)

    def start(self, shape: Shape) -> Any:
        return shape.full(0), simd.stack([constant(0, INT32)] * shape.rows)

    def step(self, shape: Shape, sums: Any, inputs: Inputs, at: Any, weights: Pointer) -> Any:
        first_weights, s = shape.load(weights), shape.load(weights + shape.columns)
        majorities = []
        for row, counted in zip(inputs, sums[0].each_row(), strict=True):
            mismatches = first_weights ^ row[at]
            m = simd.ternary(lambda x, s, p: (x & ~(p ^ s)) | (s & ~p), mismatches, s, row[at + 1])
            majorities.append(counted + simd.popcount(m))
        p = simd.stack([row[at + 1] for row in inputs])
        return simd.stack(majorities), sums[1] + simd.popcount(p)

    def total(self, shape: Shape, sums: Any) -> Tile:
        return sums[0] + sums[0] + sums[1]


def _mismatch_table() -> NDArray[np.uint8]:
    nibbles = np.arange(16, dtype=np.uint8)
    counts = np.bitwise_count(nibbles[:, None] ^ nibbles)
    return (counts[:, None] * 16 + counts[None, :]).astype(np.uint8).reshape(-1)


class NibbleTables(Microkernel):
    """XNOR without a vector popcount: a byte shuffle looks up how 4 weight bits differ from 4 inputs.

    A table serves two rows at once, one in each half of its bytes. Three look-ups add up to 12 at
    most, so they share one addition to the byte-wide sums.
    """

    channels_per_step = 12
    weights_per_step = 3
    operand_type = np.dtype(np.uint64)
    steps_per_run = 21
    cost = 0.6
    most_terms = 2**16 - 1

    def source_width(self, channels: int) -> int:
        return (self.steps(channels) - 1) * 3 // 2 + 2

    def pack(self, weights: NDArray[Any]) -> NDArray[Any]:
        nibbles = self._pack_bits(weights, 4, UINT8)
        return nibbles.reshape(*nibbles.shape[:2], -1)

    def prepare(self, source: Pointer, target: Pointer, step: Any, channels: Any) -> None:
        """Three 16-bit fields, each a nibble times the length of a table."""
        pair = (source + ((step * 3) >> 1)).view(np.uint16)[0].astype(np.uint64)
        bits = pair >> ((step & 1) * 4).astype(np.uint64)
        target[0] = ((bits & 0xFFF) * 0x1001_0010) & 0x00F0_00F0_00F0

    def _zeros(self, shape: Shape, rows: int, dtype: type) -> Tile:
        lanes = lanes_of(dtype)
        return Shape(np.dtype(dtype), rows, shape.columns // lanes, lanes).full(0)

    def start(self, shape: Shape) -> Any:
        pairs = self._zeros(shape, -(-shape.rows // 2), np.uint8)
        return pairs, pairs, self._zeros(shape, shape.rows, np.uint16)

    def step(self, shape: Shape, sums: Any, inputs: Inputs, at: Any, weights: Pointer) -> Any:
        plain, shifted, settled = sums
        tables = simd.read_only("mismatches", _mismatch_table())
        fields = [row[at] for row in inputs]
        found = []
        for index in range(0, shape.rows, 2):
            offsets = fields[index] + (fields[min(index + 1, shape.rows - 1)] << 4)
            counts = []
            for nibble in range(3):
                table = simd.load([tables + ((offsets >> 16 * nibble) & 0xFFFF)], 1, 16)
                table = simd.permute(table, list(range(16)) * (plain.lanes // 16))
                indices = simd.load([weights + nibble * shape.columns], plain.vectors, plain.lanes)
                counts.append(simd.look_up_bytes(table, indices))
            found.append(counts[0] + counts[1] + counts[2])
        both = simd.stack(found)
        return plain + both, shifted + (both.view(np.uint16) >> 4).view(UINT8), settled

    def settle(self, shape: Shape, sums: Any) -> Any:
        """Untangle the halves. In each pair of bytes, with the four counts as c0 to c3 and modulo
        256, `plain` is (c0 + 16·c1, c2 + 16·c3) and `shifted` is (c1 + 16·c2, c3).
        """
        plain, shifted, settled = (tile.view(np.uint16) for tile in sums)
        c3 = shifted >> 8
        c2 = ((plain >> 8) - (c3 << 4)) & 0xFF
        c1 = (shifted - (c2 << 4)) & 0xFF
        c0 = (plain - (c1 << 4)) & 0xFF
        halves = [_alternate(even, odd).each_row() for even, odd in ((c0, c2), (c1, c3))]
        rows = [row for pair in zip(*halves, strict=True) for row in pair][: shape.rows]
        return *self.start(shape)[:2], settled + simd.stack(rows)

    def total(self, shape: Shape, sums: Any) -> Tile:
        vectors = sums[2].each_vector()
        order = [lane // 2 + vectors[0].lanes * (lane % 2) for lane in range(2 * vectors[0].lanes)]
        joined = [
            simd.permute(simd.with_lanes(simd.beside(vectors[at : at + 2]), len(order)), order)
            for at in range(0, len(vectors), 2)
        ]
        return simd.with_lanes(simd.beside(joined), shape.lanes).astype(INT32)


def _alternate(even: Tile, odd: Tile) -> Tile:
    pairs = zip(even.each_vector(), odd.each_vector(), strict=True)
    return simd.beside([vector for pair in pairs for vector in pair])


class BytePopcount(Microkernel):
    """XNOR on any CPU: XOR, then count the bits of each byte, which is one instruction on Arm."""

    channels_per_step = 32
    operand_type = INT32
    steps_per_run = 31
    cost = 2.0

    def source_width(self, channels: int) -> int:
        return 4 * self.steps(channels)

    def pack(self, weights: NDArray[Any]) -> NDArray[Any]:
        return self._pack_bits(weights, 32, INT32)[:, :, 0]

    def prepare(self, source: Pointer, target: Pointer, step: Any, channels: Any) -> None:
        target[0] = source.view(INT32)[step]

    def start(self, shape: Shape) -> Any:
        return shape.full(0).view(UINT8), shape.full(0)

    def step(self, shape: Shape, sums: Any, inputs: Inputs, at: Any, weights: Pointer) -> Any:
        differences = shape.load(weights) ^ simd.stack([row[at] for row in inputs])
        return sums[0] + simd.popcount(differences.view(UINT8)), sums[1]

    def settle(self, shape: Shape, sums: Any) -> Any:
        words = sums[0].view(np.uint32)
        halves = (words & 0x00FF00FF) + ((words >> 8) & 0x00FF00FF)
        return self.start(shape)[0], sums[1] + (halves & 0xFFFF) + (halves >> 16)

    def total(self, shape: Shape, sums: Any) -> Tile:
        return sums[1]


@cache
def cached_microkernel(
    kind: Any, dtype: np.dtype[Any], vectors: int, rows: int, *options: int
) -> Microkernel:
    return kind(tiling(dtype, vectors, rows), *options)


@kernel(
    reach=lambda microkernel, source, target, rows, channels: [
        *requires(target.dtype == microkernel.operand_type, "the microkernel's type of operand"),
        reads(source, rows, microkernel.source_width(channels)),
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
