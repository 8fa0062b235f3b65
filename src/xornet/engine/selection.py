"""Which microkernel, with which tiles, multiplies a layer's inputs by its weights on this CPU."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xornet.engine.indirection import Geometry
from xornet.kernels.inference import integers, microkernels, sign_tables, xnor
from xornet.kernels.inference.channelwise import (
    Depthwise,
    IntegerDepthwise,
    channelwise_microkernel,
)
from xornet.kernels.inference.microkernels import FLOAT32, INT32, Microkernel, cached_microkernel
from xornet.kernels.jit.memory import lanes_of, round_up
from xornet.kernels.jit.target import TARGET
from xornet.kernels.tiles import panel_vectors, tiling_for
from xornet.plan.operations import Convolution, Encoding

_FLOAT, _SIGN, _INTEGER = Encoding.FLOAT, Encoding.SIGN, Encoding.INTEGER
_LEAST_RUN = 8
"""With fewer steps between them, widening 16-bit sums takes back what they gain."""


class _Entry(NamedTuple):
    inputs: Encoding
    weights: tuple[Encoding, ...]
    needs: tuple[str, ...]
    """Features of the CPU, by LLVM's names."""
    kind: Any
    """A subclass of `Microkernel`."""
    tile: Callable[[int], tuple[int, int]]
    """For so many outputs, a tile's vectors and rows."""
    suits: Callable[[Convolution], bool] = lambda convolution: True


def _tile(rows_by_vectors: dict[int, int]) -> Callable[[int], tuple[int, int]]:
    """Of these widths, the one that wastes least."""

    def tile(outputs: int) -> tuple[int, int]:
        vectors = panel_vectors(outputs, lanes_of(INT32), tuple(rows_by_vectors))
        return vectors, rows_by_vectors[vectors]

    return tile


def _majority_tile(outputs: int) -> tuple[int, int]:
    """Each panel adds up the rows' parities anew, which nearly doubles the time of one vector."""
    if outputs <= lanes_of(INT32):
        return 1, 4
    return _tile({5: 3, 4: 4, 3: 4, 2: 4})(outputs)


def _byte_tile(outputs: int) -> tuple[int, int]:
    """One or two vectors of bytes, which have as many outputs as four or eight of words."""
    return 4 * panel_vectors(outputs, lanes_of(np.uint8), (2, 1)), 4


def _narrow_tile(outputs: int) -> tuple[int, int]:
    sum_vectors = -(-outputs // 4)
    rows = (TARGET.registers - sum_vectors - 1) // sum_vectors
    return -(-outputs // lanes_of(FLOAT32)), min(rows, 6)


def _in_whole_steps(channels: int) -> Callable[[Convolution], bool]:
    return lambda convolution: convolution.group_channels % channels == 0


def _repays_tables(convolution: Convolution) -> bool:
    """Making the table of a few inputs takes as long as some 100 outputs gain by it."""
    outputs = convolution.outputs // convolution.groups
    return (
        convolution.group_channels >= 32
        and outputs >= 64
        and outputs * convolution.window.taps >= 256
    )


def _is_narrow_and_deep(convolution: Convolution) -> bool:
    """As the last layer of a classifier is."""
    channels = convolution.group_channels
    is_deep = channels % 4 == 0 and channels * convolution.window.taps >= 64
    return is_deep and convolution.origin is not None and convolution.outputs <= 16


def _has_byte_weights(convolution: Convolution) -> bool:
    return convolution.weights_span.low >= -128 and convolution.weights_span.high <= 127


def _has_small_products(convolution: Convolution) -> bool:
    return _has_byte_weights(convolution) and _steps_in_16_bits(convolution) >= _LEAST_RUN


def _suits_lane_dots(convolution: Convolution) -> bool:
    return _has_byte_weights(convolution) and convolution.group_channels % 16 == 0


_BINARY, _WHOLE, _ANY = (_SIGN,), (_SIGN, _INTEGER), tuple(Encoding)
_AVX2, _AVX512, _NEON = ("avx2",), ("avx512bw",), ("neon",)
_OF_32, _OF_16 = _tile({4: 5, 3: 8, 2: 8, 1: 8}), _tile({2: 6, 1: 8})
"""Tiles of integer sums, for so many registers."""
_OF_NEON = _tile({4: 4, 2: 8})
_TABLE = (
    _Entry(_SIGN, _BINARY, (*_AVX512, "avx512vpopcntdq"), xnor.Majority, _majority_tile),
    _Entry(_SIGN, _BINARY, _AVX2, xnor.NibbleTablesOf64, _byte_tile, _in_whole_steps(64)),
    _Entry(_SIGN, _BINARY, _AVX2, xnor.NibbleTablesOf32, _byte_tile, _in_whole_steps(32)),
    _Entry(_SIGN, _BINARY, _AVX2, xnor.NibbleTables, _byte_tile),
    _Entry(_SIGN, _BINARY, _NEON, xnor.ByteMajority, _tile({4: 4})),
    _Entry(_SIGN, _BINARY, (), xnor.ByteMajority, _tile({2: 2})),
    _Entry(_INTEGER, _BINARY, _AVX512, sign_tables.ShortSignTables, _tile({8: 6, 4: 8}), _repays_tables),
    _Entry(_INTEGER, _WHOLE, (*_AVX512, "avx512vnni"), integers.ByteDots, _OF_32, _has_byte_weights),
    _Entry(_INTEGER, _WHOLE, _AVX512, integers.BytePairs, _OF_32, _has_small_products),
    _Entry(_INTEGER, _WHOLE, _AVX512, integers.ShortPairs, _OF_32),
    _Entry(_INTEGER, _WHOLE, (*_AVX2, "avxvnni"), integers.ByteDots, _OF_16, _has_byte_weights),
    _Entry(_INTEGER, _WHOLE, _AVX2, integers.BytePairs, _OF_16, _has_small_products),
    _Entry(_INTEGER, _WHOLE, _AVX2, integers.ShortPairs, _OF_16),
    _Entry(_INTEGER, _WHOLE, ("dotprod",), integers.SignedLaneDots, _OF_NEON, _suits_lane_dots),
    _Entry(_INTEGER, _WHOLE, ("dotprod",), integers.SignedByteDots, _OF_NEON, _has_byte_weights),
    _Entry(_INTEGER, _WHOLE, _NEON, integers.WideningPairs, _tile({2: 4})),
    _Entry(_INTEGER, _WHOLE, (), integers.ShortPairs, _tile({2: 4})),
    _Entry(_FLOAT, _BINARY, _AVX512, sign_tables.SignTables, _tile({4: 6, 3: 6, 2: 6, 1: 6})),
    _Entry(_FLOAT, _BINARY, _AVX2, sign_tables.SignTables, _tile({3: 3, 2: 3, 1: 3})),
    _Entry(_FLOAT, _BINARY, ("dotprod",), sign_tables.NeonSignTables, _tile({4: 4, 2: 4})),
    _Entry(_FLOAT, _ANY, _AVX2, microkernels.PartialSums, _narrow_tile, _is_narrow_and_deep),
    _Entry(_FLOAT, _ANY, _NEON, microkernels.LaneProducts, _OF_NEON, _in_whole_steps(4)),
)  # fmt: skip
"""The first entry that fits is taken. Without one, weights of any encoding are multiplied as floats."""


def select(convolution: Convolution, dtype: np.dtype[Any]) -> tuple[Microkernel, str]:
    """Also gives a remark on how the layer runs."""
    why, outputs = convolution.why_float_inputs, convolution.outputs // convolution.groups
    if convolution.is_depthwise and convolution.inputs is _INTEGER:
        microkernel = channelwise_microkernel(IntegerDepthwise, INT32, convolution.outputs)
        return microkernel, f"integers: depthwise ({TARGET.name})"
    if convolution.is_depthwise:
        microkernel = channelwise_microkernel(Depthwise, dtype, convolution.outputs)
        return microkernel, "not packed: depthwise, one input a tap"
    entry = next((entry for entry in _TABLE if _fits(entry, convolution)), None)
    if entry and entry.inputs is _SIGN:
        # The edges of a padded image often leave two rows over.
        short_rows = 2 if any(convolution.window.pads) else 4
        microkernel = cached_microkernel(
            entry.kind, INT32, *entry.tile(outputs), short_rows=short_rows
        )
        return microkernel, f"packed: XOR and bit count ({TARGET.name})"
    if entry and entry.inputs is _INTEGER:
        options = [_steps_in_16_bits(convolution)] if entry.kind is integers.BytePairs else []
        tile = entry.tile(outputs)
        if tile == (2, 6) and _has_small_regions(convolution) and outputs % 32 == 0:
            tile = 4, 2
        microkernel = cached_microkernel(entry.kind, INT32, *tile, *options)
        if isinstance(microkernel, sign_tables.SignTables):
            return microkernel, f"integers: summed by look-up ({TARGET.name})"
        bits = 16 if isinstance(microkernel, integers.ShortPairs) else 8
        return microkernel, f"integers: {bits}-bit dot products ({TARGET.name})"
    if convolution.weights is _SIGN and convolution.group_channels == 1:
        # A look-up sums several channels at once, so it gains nothing on one.
        entry = None
        if convolution.origin:
            why = "one input"
    elif convolution.weights is _SIGN and not entry:
        why += ", and look-ups need AVX2 or a newer Arm"
    if not entry or dtype != FLOAT32:
        return _float_microkernel(convolution, dtype), f"not packed: {why}"
    options = [-(-outputs // 4)] if entry.kind is microkernels.PartialSums else []
    microkernel = cached_microkernel(entry.kind, FLOAT32, *entry.tile(outputs), *options)
    how = "packed weights, summed by look-up" if convolution.weights is _SIGN else "not packed"
    return microkernel, f"{how}: {why}"


def _fits(entry: _Entry, convolution: Convolution) -> bool:
    terms = convolution.window.taps * round_up(convolution.group_channels, 8)
    return (
        entry.inputs is convolution.inputs
        and convolution.weights in entry.weights
        and all(map(TARGET.has, entry.needs))
        and terms <= entry.kind.most_terms
        and entry.suits(convolution)
    )


def _has_small_regions(convolution: Convolution) -> bool:
    """Those of a small padded image have a row or two, which would leave a tall tile half empty."""
    window = convolution.window
    return any(window.pads) and math.prod(window.output_sides(convolution.size)) <= 16


def _steps_in_16_bits(convolution: Convolution) -> int:
    """As a power of two, since each count is compiled anew."""
    assert convolution.span
    product = (convolution.span.high - convolution.span.low) * convolution.weights_span.largest
    return 1 << integers.BytePairs.steps_that_fit(product).bit_length() >> 1


def _float_microkernel(convolution: Convolution, dtype: np.dtype[Any]) -> Microkernel:
    outputs = convolution.outputs // convolution.groups
    # A row of a tile must make whole bytes when it is packed.
    tall = tiling_for(dtype, round_up(outputs, 8)).tall
    vectors, rows = tall.vectors, tall.rows
    if dtype == FLOAT32 and tall.columns % 8:
        vectors, rows = 2, 6
    elif TARGET.vector_bytes == 64 and panel_vectors(outputs, tall.lanes, (vectors, 5)) == 5:
        # Five rows of five vectors would fit the registers, but run a quarter slower.
        vectors, rows = 5, 4
    microkernel = cached_microkernel(Microkernel, dtype, vectors, rows)
    if any(convolution.window.pads) and _wastes_rows(microkernel, convolution):
        return cached_microkernel(Microkernel, dtype, vectors, rows - 1)
    return microkernel


def _wastes_rows(microkernel: Microkernel, convolution: Convolution) -> bool:
    """Whether a small image's regions leave clearly fewer rows unused in a tile with one row less."""
    tall, short = microkernel.tiles.tall.rows, microkernel.tiles.short.rows
    regions = Geometry(convolution.window, convolution.size).regions
    sizes = [len(down.outputs) * len(across.outputs) for down, across in regions]

    def rows_run(height: int) -> int:
        # A single row waits on its sums for as long as two rows take.
        rests = [0, 2, *[short] * (short - 1), *[height] * height]
        return sum(rows - rows % height + rests[rows % height] for rows in sizes)

    return tall > short + 1 and rows_run(tall - 1) < 0.92 * rows_run(tall)
