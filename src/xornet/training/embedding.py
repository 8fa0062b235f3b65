"""The fixed first layers of a table's model, which turn each input into a few well-scaled features.

Every feature is tanh of a linear function of one input. A wide one is the number itself, robustly
scaled and softly clipped. Narrow ones at its quantiles let a network bend there. For a category,
the function's absolute value is so steep that the feature only says whether the code matches.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from xornet.graph.graph import Graph, Scaling
from xornet.graph.interface import Column
from xornet.graph.layers import Activation, Affine, Array, Layer, PRelu
from xornet.graph.structure import Take
from xornet.training.scaling import SAMPLE_ROWS

_CLIP = 3.0
_STEEP = 20.0


@dataclass(frozen=True, eq=False)
class Embedding:
    scaling: Scaling
    sources: Array
    """The input that each feature comes from."""
    centres: Array
    slopes: Array
    is_match: Array
    is_bend: Array
    gains: Array

    @classmethod
    def fitted(cls, x: Array, columns: Sequence[Column], bends: int) -> Self:
        x = x[:: len(x) // (4 * SAMPLE_ROWS) + 1]
        codes = [len(column.categories) for column in columns for _ in range(column.inputs)]
        low, median, high = np.percentile(x, [25, 50, 75], axis=0)
        spread = np.where(
            high > low, high - low, np.minimum(np.ptp(x, axis=0) / 2, 4 * x.std(axis=0))
        )
        is_number = np.array(codes) == 0
        scaling = Scaling(median * is_number, 1 / np.where(is_number & (spread > 0), spread, 1))
        features: list[tuple[int, float, float, bool, bool, float]] = []
        for source, values in enumerate(((x - scaling.offset) * scaling.factor).T):
            features += [(source, code, _STEEP, True, False, 1) for code in range(codes[source])]
            if codes[source]:
                continue
            features.append((source, 0, 1 / _CLIP, False, False, _CLIP))
            knots = np.unique(
                np.quantile(values, np.linspace(0.005, 0.995, max(bends, 0) + 1), method="nearest")
            )
            for start, stop in pairwise(knots) if len(knots) > 2 else ():
                features.append(
                    (source, (start + stop) / 2, 2 / max(stop - start, 1e-4), False, True, 1)
                )
        return cls(scaling, *map(np.array, zip(*features, strict=True)))

    def with_gains(self, factors: Array) -> Self:
        return replace(self, gains=self.gains * factors)

    def layers(self) -> list[Layer]:
        def f32(*arrays: Array) -> list[Array]:
            return [array.astype(np.float32) for array in arrays]

        # A match is 1 − tanh|x|.
        signed = np.where(self.is_match, -self.gains, self.gains)
        return [
            Take(self.sources.astype(np.int32)),
            Affine(*f32(self.slopes, -self.centres * self.slopes)),
            *[PRelu(*f32(np.where(self.is_match, -1, 1)))] * bool(self.is_match.any()),
            Activation("tanh"),
            Affine(*f32(signed, self.gains * self.is_match)),
        ]

    def graph(self) -> Graph:
        return Graph.chain(len(self.scaling.offset), self.layers(), scaling=self.scaling)
