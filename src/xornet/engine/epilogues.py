"""A plan's epilogues as the steps that a kernel applies, with their tables padded to its width."""

from typing import assert_never

import numpy as np

from xornet.engine.buffers import Buffers, packed_flips
from xornet.graph import layers
from xornet.graph.layers import Array, unknown_layer
from xornet.graph.quantisers import Quantise, Staircase
from xornet.graph.structure import Add, Mask, Multiply
from xornet.kernels.inference import epilogue as kernel
from xornet.kernels.inference.epilogue import EpilogueStep
from xornet.kernels.jit.memory import padded
from xornet.plan import operations as ops

_COMBINATIONS = {Add: "add", Multiply: "multiply", Mask: "mask"}


class Epilogues:
    """Makes the steps for one operation, whose results have `pixels` rows of `width` a sample."""

    def __init__(self, buffers: Buffers, pixels: int, width: int) -> None:
        self._buffers, self._pixels, self._width = buffers, pixels, width

    def steps(self, epilogue: ops.Epilogue) -> list[EpilogueStep]:
        return [each for step in epilogue for each in self._steps(step)]

    def shift(self, shifts: Array | None) -> list[EpilogueStep]:
        return [] if shifts is None else [kernel.Shift(self._by_region(shifts))]

    def sums(self, inputs: ops.Encoding, constants: Array | None) -> list[EpilogueStep]:
        """From what a microkernel adds up, and its `Packed.constants`, to the layer's sums."""
        if inputs is ops.Encoding.FLOAT or constants is None:
            return self.shift(constants)
        table = padded(constants, self._width, np.int32)
        return [kernel.FromIntegers(table, inputs is ops.Encoding.SIGN)]

    def signs_of_mismatches(self, largest: Array, step: ops.StoreSigns) -> list[EpilogueStep]:
        """A threshold right after an XNOR layer compares its counts themselves, as integers."""
        # largest − 2·mismatches ≥ level, unless the mismatches reach this limit.
        limits = np.floor((largest - layers.ceiling(step.threshold.level)) / 2).clip(-1, 2**30) + 1
        compare = kernel.Compare(padded(limits, self._width, np.int32, 2**31 - 1))
        return [compare, self._store_bits(step.target, ~step.threshold.flip)]

    def _steps(self, step: ops.Step) -> list[EpilogueStep]:
        buffers = self._buffers
        match step:
            case ops.Apply(layer):
                return [self._apply(layer)]
            case ops.Combine(layer, other):
                spread = None if other.pixels == self._pixels else self._pixels
                operation = _COMBINATIONS[type(layer)]
                return [kernel.Combine(operation, buffers.get(other), other.channels > 1, spread)]
            case ops.Store(target) if target.encoding is ops.Encoding.SIGN:
                return [kernel.Store(buffers.new_signs(target, target.channels).view(np.int32))]
            case ops.Store(target) if target.encoding is ops.Encoding.INTEGER:
                return [kernel.StoreBytes(self._new(target), float(target.low))]
            case ops.Store(target):
                return [kernel.Store(self._new(target))]
            case ops.StoreSigns(threshold, target, zero_until):
                compare = kernel.Compare(self._by_region(threshold.level, np.nan))
                if zero_until is not None:
                    ends = self._by_channel(zero_until)
                    compare = kernel.Compare(compare.levels, ends, buffers.piece.zero_flag)
                return [compare, self._store_bits(target, threshold.flip)]
            case ops.FlipSigns(flip):
                return [kernel.FlipBits(packed_flips(flip, 32 * self._width).view(np.int32))]
        assert_never(step)

    def _apply(self, layer: layers.PerChannel) -> EpilogueStep:
        by_channel = self._by_channel
        match layer:
            case layers.Threshold(level, flip, zero_until):
                signs, ends = np.where(flip, -1, 1), level if zero_until is None else zero_until
                return kernel.SignOrZero(by_channel(level), by_channel(ends), by_channel(signs))
            case Quantise(scale, shift, low, high):
                limits = np.full(len(scale), low), np.full(len(scale), high)
                return kernel.Quantise(*map(by_channel, (scale, shift, *limits)))
            case Staircase(levels, flip, low):
                table = np.full((2 ** len(levels).bit_length() - 1, len(flip)), np.nan)
                table[: len(levels)] = levels
                starts, signs = np.where(flip, layer.high, low), np.where(flip, -1, 1)
                tables = by_channel(table), by_channel(starts), by_channel(signs)
                return kernel.Staircase(kernel.StepCount(len(table)), *tables)
            case layers.Activation(name):
                return kernel.Activate(name)
            case layers.Affine(scale, shift):
                return kernel.ScaleShift(by_channel(scale), by_channel(shift))
            case layers.Divide(divisor):
                return kernel.Divide(self._by_region(divisor, 1))
            case layers.PRelu(slope):
                return kernel.PRelu(by_channel(slope))
            case layers.Clip(low, high):
                return kernel.Clip(by_channel(low), by_channel(high))
        raise unknown_layer(layer)

    def _new(self, target: ops.Value) -> Array:
        return self._buffers.new(target, self._width)

    def _store_bits(self, target: ops.Value, flip: Array) -> EpilogueStep:
        bits = self._buffers.new_signs(target, self._width)
        return kernel.StoreBits(bits, packed_flips(flip, self._width))

    def _by_channel(self, values: Array, fill: float = 0) -> Array:
        return padded(values, self._width, self._buffers.dtype, fill)

    def _by_region(self, values: Array, fill: float = 0) -> Array:
        table = self._by_channel(values, fill)
        # With a stride of 0, one row serves every region.
        return table if table.ndim == 2 else np.broadcast_to(table, (2, self._width))
