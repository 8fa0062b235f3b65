"""Which microkernel, with which tiles, multiplies a layer's inputs by its weights on this CPU."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xornet.engine.indirection import Geometry
from xornet.kernels.inference import integers, microkernels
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


def _tile(rows_by_vectors: dict[int, int]) -> Callable[[int], tuple[int, int]]:
    """Of these widths, the one that wastes least."""

    def tile(outputs: int) -> tuple[int, int]:
        vectors = panel_vectors(outputs, lanes_of(INT32), tuple(rows_by_vectors))
        return vectors, rows_by_vectors[vectors]

    return tile


def _byte_tile(outputs: int) -> tuple[int, int]:
    """One or two vectors of bytes, which have as many outputs as four or eight of words."""
    return 4 * panel_vectors(outputs, lanes_of(np.uint8), (2, 1)), 2


_WHOLE = _SIGN, _INTEGER
_OF_32, _OF_16 = _tile({4: 5, 3: 8, 2: 8, 1: 8}), _tile({2: 6, 1: 8})
"""Tiles of integer sums, for so many registers."""
_TABLE = (
    _Entry(
        _SIGN, (_SIGN,), ("avx512bw", "avx512vpopcntdq"), microkernels.Majority,
        _tile({4: 4, 3: 4, 2: 4, 1: 4}),
    ),
    _Entry(_SIGN, (_SIGN,), ("avx2",), microkernels.NibbleTables, _byte_tile),
    _Entry(_SIGN, (_SIGN,), (), microkernels.BytePopcount, _tile({2: 4})),
    _Entry(_INTEGER, _WHOLE, ("avx512bw", "avx512vnni"), integers.ByteDots, _OF_32),
    _Entry(_INTEGER, _WHOLE, ("avx512bw",), integers.BytePairs, _OF_32),
    _Entry(_INTEGER, _WHOLE, ("avx512bw",), integers.ShortPairs, _OF_32),
    _Entry(_INTEGER, _WHOLE, ("avx2", "avxvnni"), integers.ByteDots, _OF_16),
    _Entry(_INTEGER, _WHOLE, ("avx2",), integers.BytePairs, _OF_16),
    _Entry(_INTEGER, _WHOLE, ("dotprod",), integers.SignedByteDots, _tile({4: 5, 2: 8})),
    _Entry(_INTEGER, _WHOLE, ("avx2",), integers.ShortPairs, _OF_16),
    _Entry(_INTEGER, _WHOLE, (), integers.ShortPairs, _tile({2: 4})),
    _Entry(_FLOAT, (_SIGN,), ("avx512bw",), microkernels.SignTables, _tile({4: 6, 3: 6, 2: 6, 1: 6})),
    _Entry(_FLOAT, (_SIGN,), ("avx2",), microkernels.SignTables, _tile({3: 3, 2: 3, 1: 3})),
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
        microkernel = cached_microkernel(entry.kind, INT32, *entry.tile(outputs))
        return microkernel, f"packed: XOR and bit count ({TARGET.name})"
    if entry and entry.inputs is _INTEGER:
        options = [_steps_in_16_bits(convolution)] if entry.kind is integers.BytePairs else []
        tile = entry.tile(outputs)
        if tile == (2, 6) and _has_small_regions(convolution) and outputs % 32 == 0:
            tile = 4, 2
        microkernel = cached_microkernel(entry.kind, INT32, *tile, *options)
        bits = 16 if isinstance(microkernel, integers.ShortPairs) else 8
        return microkernel, f"integers: {bits}-bit dot products ({TARGET.name})"
    if convolution.weights is _SIGN and convolution.group_channels == 1:
        # A look-up sums several channels at once, so it gains nothing on one.
        why = "one input" if convolution.origin else why
    elif entry:
        microkernel = cached_microkernel(entry.kind, FLOAT32, *entry.tile(outputs))
        return microkernel, f"packed weights, summed by look-up: {why}"
    elif convolution.weights is _SIGN:
        why += ", and look-ups need AVX2"
    return _float_microkernel(convolution, dtype), f"not packed: {why}"


def _fits(entry: _Entry, convolution: Convolution) -> bool:
    terms = convolution.window.taps * round_up(convolution.group_channels, 8)
    if not (
        entry.inputs is convolution.inputs
        and convolution.weights in entry.weights
        and all(map(TARGET.has, entry.needs))
        and terms <= entry.kind.most_terms
    ):
        return False
    if entry.inputs is not _INTEGER or entry.kind is integers.ShortPairs:
        return True
    if convolution.weights_span.low < -128 or convolution.weights_span.high > 127:
        return False
    return entry.kind is not integers.BytePairs or _steps_in_16_bits(convolution) >= _LEAST_RUN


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
