"""The microkernels for binary weights: registers hold every signed sum of a few inputs.

The weights' bits pick from that table, so one look-up and one add replace several multiply-adds.
"""

from functools import reduce
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from xornet.kernels.inference.microkernels import FLOAT32, INT32, UINT8, Inputs, Microkernel
from xornet.kernels.jit import simd
from xornet.kernels.jit.memory import Shape, lanes_of
from xornet.kernels.jit.values import Pointer, Tile, constant


class SignTables(Microkernel):
    """Real inputs, 4 at a time with AVX-512 and 3 with AVX2."""

    operand_per_step = max(lanes_of(FLOAT32), 8)
    channels_per_step = operand_per_step.bit_length() - 1
    operand_type: ClassVar[np.dtype[Any]] = FLOAT32
    cost = 1.3

    def pack(self, weights: NDArray[Any]) -> NDArray[Any]:
        return self._pack_bits(weights, self.channels_per_step, UINT8)[:, :, 0]

    def _signs(self, bit: int) -> list[int]:
        """Those with which one of a step's inputs counts in each entry of the table."""
        return [(entry >> bit & 1) * 2 - 1 for entry in range(self.operand_per_step)]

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
            signs = constant(self._signs(bit), FLOAT32)
            table = signs * value if table is None else simd.fma(signs, value, table)
        assert table is not None
        simd.store([target], table)

    def _added(self, sums: Tile, inputs: Inputs, at: Any, indices: Tile) -> Tile:
        rows = []
        for row, so_far in zip(inputs, sums.each_row(), strict=True):
            table = simd.load([row + at], 1, self.operand_per_step)
            rows.append(simd.in_turn(so_far + simd.look_up(table, indices)))
        return simd.stack(rows)

    def step(self, shape: Shape, sums: Any, inputs: Inputs, at: Any, weights: Pointer) -> Any:
        return self._added(sums, inputs, at, shape.load(weights).astype(INT32))


class NeonSignTables(SignTables):
    """`tbl` picks bytes from two registers, which hold the sums of 3 real inputs.

    The cores that are too old for `sdot` do that more slowly than they multiply.
    """

    def pack(self, weights: NDArray[Any]) -> NDArray[Any]:
        panels = super().pack(weights)
        panels *= FLOAT32.itemsize
        return panels

    def step(self, shape: Shape, sums: Any, inputs: Inputs, at: Any, weights: Pointer) -> Any:
        starts = simd.load([weights], 1, shape.columns)
        each_byte = [
            simd.permute(starts, [first + byte // 4 for byte in range(16)])
            for first in range(0, shape.columns, 4)
        ]
        indices = simd.beside(each_byte) | constant([byte % 4 for byte in range(16)], UINT8)
        return self._added(sums, inputs, at, indices)


class ShortSignTables(SignTables):
    """AVX-512, for bytes: the sums of 5 fit 16 bits, so a look-up makes 160 products to VNNI's 64."""

    operand_per_step = 32
    channels_per_step = 5
    operand_type = np.dtype(np.int16)
    steps_per_run = (2**15 - 1) // (5 * 255)
    cost = 0.7

    def source_width(self, channels: int) -> int:
        return self.steps(channels) * self.channels_per_step + 1

    def pack(self, weights: NDArray[Any]) -> NDArray[Any]:
        """In each 64 outputs, those that `step` and `settle` will part lie side by side."""
        panels = super().pack(weights)
        panels[...] = panels.reshape(-1, 2, 2, 16).transpose(0, 3, 2, 1).reshape(panels.shape)
        return panels

    def prepare(self, source: Pointer, target: Pointer, step: Any, channels: Any) -> None:
        first, parts = step * self.channels_per_step, []
        signs = [*map(self._signs, range(self.channels_per_step)), [0] * self.operand_per_step]
        for bit in range(0, self.channels_per_step, 2):
            pair = (source + (first + bit)).view(np.uint16)[0]
            if channels is not None:
                left = channels - (first + bit)
                pair = simd.where(left > 1, pair, simd.where(left > 0, pair & 0xFF, 0))
            factors = constant(np.transpose(signs[bit : bit + 2]).ravel().tolist(), np.int8)
            parts.append(
                simd.dot_byte_pairs(pair.splat(self.operand_per_step).view(UINT8), factors)
            )
        simd.store([target], reduce(Tile.__add__, parts))

    def start(self, shape: Shape) -> Any:
        shorts = Shape(self.operand_type, shape.rows, shape.vectors // 2, self.operand_per_step)
        return shorts.full(0), shape.full(0)

    def step(self, shape: Shape, sums: Any, inputs: Inputs, at: Any, weights: Pointer) -> Any:
        # A look-up ignores the upper byte of a lane, so a load from one byte on gives the odd ones.
        starts = [weights + first + odd for first in range(0, shape.columns, 64) for odd in (0, 1)]
        indices = [
            simd.load([each.view(np.int16)], 1, self.operand_per_step) for each in starts[:-1]
        ]
        indices.append(indices[-1] >> 8)
        return self._added(sums[0], inputs, at, simd.beside(indices)), sums[1]

    def settle(self, shape: Shape, sums: Any) -> Any:
        """Multiplying parts the even and odd lanes, and leaves the shuffle units to the look-ups."""
        picks = [simd.held(constant(pick * shape.lanes, np.int16)) for pick in ([1, 0], [0, 1])]
        parts = [
            simd.dot_short_pairs(each, pick) for each in sums[0].each_vector() for pick in picks
        ]
        return self.start(shape)[0], sums[1] + simd.beside(parts)

    def total(self, shape: Shape, sums: Any) -> Tile:
        return sums[1]
