"""Fixed features in front of a network, each a clipped linear function of one input."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from xornet.graph.layers import Affine, Array, Clip, Layer, PRelu
from xornet.graph.structure import Take
from xornet.kernels.inference import epilogue, picking
from xornet.kernels.jit.calls import Call
from xornet.kernels.jit.memory import Shape, padded, round_up
from xornet.kernels.jit.staging import Count


@dataclass(frozen=True, eq=False)
class Ramps:
    """clip(slope × d + shift, low, high) for each feature, where d is an input less a centre.

    A trainer makes them for one batch at a time, so many features cost no memory for each row.
    """

    sources: Array
    centres: Array
    is_folded: Array
    """Where d is taken without its sign, which makes a peak that picks out one category."""
    slopes: Array
    shifts: Array
    lows: Array
    highs: Array

    def __len__(self) -> int:
        return len(self.sources)

    def only(self, wanted: Array) -> Self:
        return type(self)(*(getattr(self, field.name)[wanted] for field in fields(self)))

    def rescaled(self, gains: Array | float, offsets: Array | float = 0) -> Self:
        """Each feature less its offset, and times its gain, which is positive."""
        return replace(
            self,
            slopes=self.slopes * gains,
            shifts=(self.shifts - offsets) * gains,
            lows=(self.lows - offsets) * gains,
            highs=(self.highs - offsets) * gains,
        )

    def layers(self) -> list[Layer]:
        centring, folds, line, limits = self._tables().astype(np.float32)
        folding = [PRelu(folds[0])] if self.is_folded.any() else []
        take = Take(self.sources.astype(np.int32))
        return [take, Affine(*centring), *folding, Affine(*line), Clip(*limits)]

    def calls(self, vector: Shape, inputs: Array, features: Array, rows: Count) -> list[Call]:
        """What `layers` does, from one of a trainer's buffers to another."""
        width = round_up(len(self), vector.columns)
        centring, folds, line, limits = padded(self._tables(), width, features.dtype)
        chain = (
            epilogue.ScaleShift(*centring),
            epilogue.PRelu(folds[0]),
            epilogue.ScaleShift(*line),
            epilogue.Clip(*limits),
            epilogue.Store(features),
        )
        return [
            picking.take(vector, inputs, self.sources, features, rows),
            epilogue.pointwise(vector, features, chain, rows, len(self)),
        ]

    def _tables(self) -> Array:
        # The centre comes off by itself, so that a steep ramp far from 0 loses no digits.
        folds = np.where(self.is_folded, -1, 1)
        return np.array(
            [
                (np.ones(len(self)), -self.centres),
                (folds, folds),
                (self.slopes, self.shifts),
                (self.lows, self.highs),
            ]
        )
