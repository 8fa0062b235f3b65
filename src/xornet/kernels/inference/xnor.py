"""The microkernels that count how many signs of the inputs differ from those of the weights.

The parity of such a count is that of the inputs XOR that of the weights. So each microkernel counts
only the halves, for every row and output, and adds the parities once a row and once an output.
"""

from functools import reduce
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from xornet.kernels.inference.microkernels import INT32, UINT8, Inputs, Microkernel
from xornet.kernels.jit import simd
from xornet.kernels.jit.memory import Shape, lanes_of
from xornet.kernels.jit.values import Pointer, Tile, constant

_TABLE_BYTES = 16
_MOST_LOOK_UPS = 7
"""Halved counts are at most 2, so the sum of this many fits four bits."""


def _no_parities(shape: Shape) -> Tile:
    return simd.stack([constant(0, INT32)] * shape.rows)


class Majority(Microkernel):
    """With AVX-512's popcount, in four instructions for a pair of words.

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
        return shape.full(0), _no_parities(shape)

    def step(self, shape: Shape, sums: Any, inputs: Inputs, at: Any, weights: Pointer) -> Any:
        first_weights, s = shape.load(weights), shape.load(weights + shape.columns)
        majorities = []
        for row, counted in zip(inputs, sums[0].each_row(), strict=True):
            mismatches = first_weights ^ row[at]
            m = simd.ternary(lambda x, s, p: (x & ~(p ^ s)) | (s & ~p), mismatches, s, row[at + 1])
            majorities.append(simd.in_turn(counted + simd.popcount(m)))
        p = simd.stack([row[at + 1] for row in inputs])
        return simd.stack(majorities), sums[1] + simd.popcount(p)

    def total(self, shape: Shape, sums: Any) -> Tile:
        return sums[0] + sums[0] + sums[1]


class ByteMajority(Majority):
    """On any CPU, counting the bits of each byte. NEON takes `eor`, `eor`, `bsl`, `cnt` and `add`.

    The operand has the count of p as a third word, since these CPUs count a scalar's bits slowly.
    """

    operand_per_step = 3
    steps_per_run = 31
    cost = 3.0

    def prepare(self, source: Pointer, target: Pointer, step: Any, channels: Any) -> None:
        super().prepare(source, target, step, channels)
        target[2] = simd.popcount(target[1])

    def start(self, shape: Shape) -> Any:
        return *super().start(shape), shape.full(0).view(UINT8)

    def step(self, shape: Shape, sums: Any, inputs: Inputs, at: Any, weights: Pointer) -> Any:
        first_weights, s = shape.load(weights), shape.load(weights + shape.columns)
        majorities = []
        for row, counted in zip(inputs, sums[2].each_row(), strict=True):
            first, p = simd.load_pair(row + at, shape.lanes)
            tiles, vectors = (first_weights, s, counted), []
            for w, s_part, so_far in zip(*map(Tile.each_vector, tiles), strict=True):
                first, p = simd.in_turn(first), simd.in_turn(p)
                m = simd.select_bits(p ^ s_part, s_part, w ^ first)
                vectors.append(simd.in_turn(so_far + simd.popcount(m.view(UINT8))))
            majorities.append(simd.beside(vectors))
        parities = simd.stack([row[at + 2] for row in inputs])
        return sums[0], sums[1] + parities, simd.stack(majorities)

    def settle(self, shape: Shape, sums: Any) -> Any:
        counts = simd.add_pairs(simd.add_pairs(sums[2]))
        return sums[0] + counts, sums[1], self.start(shape)[2]


def _halved_counts() -> NDArray[np.uint8]:
    """For each two nibbles of inputs, a table over the weights' nibble, with one in each half of a byte."""
    nibbles = np.arange(16, dtype=np.uint8)
    parities = np.bitwise_count(nibbles) & 1
    halves = (np.bitwise_count(nibbles[:, None] ^ nibbles) + parities - parities[:, None]) // 2
    return (halves[:, None] * 16 + halves[None, :]).astype(np.uint8).reshape(-1)


class NibbleTables(Microkernel):
    """Without a vector popcount: a byte shuffle looks up how 4 weight bits differ from 4 inputs.

    A table serves two rows at once, one in each half of its bytes. It holds (mismatches + the weights'
    parity − the inputs') / 2, so several look-ups share one addition to the byte-wide sums. The
    operand has each nibble times the length of a table, and then the sum of the nibbles' parities.
    """

    channels_per_step: ClassVar[int] = 24
    weights_per_step: ClassVar[int] = 6
    operand_per_step: ClassVar[int] = 8
    operand_type = np.dtype(np.uint16)
    most_terms = 2**16 - 1
    cost: ClassVar[float] = 1.0

    @property
    def steps_per_run(self) -> int:
        return 255 // (2 * self.weights_per_step)

    def source_width(self, channels: int) -> int:
        return (self.steps(channels) - 1) * self.channels_per_step // 8 + 8

    def pack(self, weights: NDArray[Any]) -> NDArray[Any]:
        nibbles = self._pack_bits(weights, 4, UINT8)
        return nibbles.reshape(*nibbles.shape[:2], -1)

    def surplus(self, panels: NDArray[Any]) -> NDArray[Any]:
        parities = np.bitwise_count(panels) & 1
        return parities.reshape(*panels.shape[:2], self.weights_per_step, -1).sum(2, np.uint8)

    def prepare(self, source: Pointer, target: Pointer, step: Any, channels: Any) -> None:
        nibbles, at = self.weights_per_step, source + step * (self.channels_per_step // 8)
        lanes = range(min(self.operand_per_step, 16))
        doubled = simd.permute(simd.load([at], 1, 8), [lane // 2 for lane in lanes])
        factors = constant([1 if lane % 2 else _TABLE_BYTES for lane in lanes], np.uint16)
        simd.store([target], (doubled.astype(np.uint16) * factors) & 0xF0)
        bits = at.view(np.uint64)[0]
        bits ^= bits >> 1
        target[nibbles] = simd.popcount((bits ^ (bits >> 2)) & int("1" * nibbles, 16))

    def _zeros(self, shape: Shape, rows: int, dtype: type) -> Tile:
        lanes = lanes_of(dtype)
        return Shape(np.dtype(dtype), rows, shape.columns // lanes, lanes).full(0)

    def start(self, shape: Shape) -> Any:
        pairs = self._zeros(shape, -(-shape.rows // 2), np.uint8)
        return pairs, pairs, self._zeros(shape, shape.rows, np.uint16), _no_parities(shape)

    def step(self, shape: Shape, sums: Any, inputs: Inputs, at: Any, weights: Pointer) -> Any:
        plain, shifted, settled, parities = sums
        nibbles = np.arange(self.weights_per_step)
        for group in np.array_split(nibbles, -(-len(nibbles) // _MOST_LOOK_UPS)):
            found = (self._look_up(shape, inputs, at, weights, int(nibble)) for nibble in group)
            both = reduce(lambda total, each: simd.held(total + each), found)
            plain = simd.held(plain + both)
            shifted = simd.held(shifted + (both.view(np.uint16) >> 4).view(UINT8))
        parities += simd.stack([row[at + len(nibbles)] for row in inputs]).astype(INT32)
        return plain, shifted, settled, parities

    def _look_up(
        self, shape: Shape, inputs: Inputs, at: Any, weights: Pointer, nibble: int
    ) -> Tile:
        tables, lanes = simd.read_only("halved_counts", _halved_counts()), lanes_of(UINT8)
        indices = simd.load([weights + nibble * shape.columns], shape.columns // lanes, lanes)
        words = [(row + at).view(np.uint64)[nibble // 4] for row in inputs]
        found = []
        for index in range(0, shape.rows, 2):
            offsets = words[index] + (words[min(index + 1, shape.rows - 1)] << 4)
            table = simd.load([tables + ((offsets >> nibble % 4 * 16) & 0xFFFF)], 1, _TABLE_BYTES)
            table = simd.permute(table, [lane % _TABLE_BYTES for lane in range(lanes)])
            found.append(simd.look_up_bytes(table, indices))
        return simd.stack(found)

    def settle(self, shape: Shape, sums: Any) -> Any:
        """Untangle the halves. In each pair of bytes, with the four counts as c0 to c3 and modulo
        256, `plain` is (c0 + 16·c1, c2 + 16·c3) and `shifted` is (c1 + 16·c2, c3).
        """
        plain, shifted, settled = (tile.view(np.uint16) for tile in sums[:3])
        c3 = shifted >> 8
        c2 = ((plain >> 8) - (c3 << 4)) & 0xFF
        c1 = (shifted - (c2 << 4)) & 0xFF
        c0 = (plain - (c1 << 4)) & 0xFF
        halves = [_alternate(even, odd).each_row() for even, odd in ((c0, c2), (c1, c3))]
        rows = [row for pair in zip(*halves, strict=True) for row in pair][: shape.rows]
        return *self.start(shape)[:2], settled + simd.stack(rows), sums[3]

    def total(self, shape: Shape, sums: Any) -> Tile:
        vectors = sums[2].each_vector()
        order = [lane // 2 + vectors[0].lanes * (lane % 2) for lane in range(2 * vectors[0].lanes)]
        joined = [
            simd.permute(simd.with_lanes(simd.beside(vectors[at : at + 2]), len(order)), order)
            for at in range(0, len(vectors), 2)
        ]
        halves = simd.with_lanes(simd.beside(joined), shape.lanes).astype(INT32)
        return halves + halves + sums[3]


class NibbleTablesOf32(NibbleTables):
    """Longer steps have less overhead, where the channels fill them."""

    channels_per_step = 32
    weights_per_step = 8
    operand_per_step = 12
    cost = 1.3


class NibbleTablesOf64(NibbleTables):
    channels_per_step = 64
    weights_per_step = 16
    operand_per_step = 20
    cost = 2.5


def _alternate(even: Tile, odd: Tile) -> Tile:
    pairs = zip(even.each_vector(), odd.each_vector(), strict=True)
    return simd.beside([vector for pair in pairs for vector in pair])
