"""Sign, however it is spelled.

A comparison or a sign gives a tensor that depends only on whether its source is below, at or above
zero. Any elementwise operator on such tensors can be worked out on those three cases alone.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from xornet.graph.layers import Activation, Affine, Array, Threshold
from xornet.graph.spatial import MaxPool
from xornet.graph.structure import Rearrangement
from xornet.onnx.tensors import Tensor, Value

_ABOVE_ZERO = np.finfo(np.float32).smallest_subnormal


@dataclass(frozen=True, eq=False)
class Step:
    source: Tensor
    cases: tuple[Array, ...]
    """The tensor's value where `source` is below, at and above zero."""

    @property
    def size(self) -> tuple[int, ...]:
        return self.source.size

    @cached_property
    def tensor(self) -> Tensor:
        below, at, above = (case.astype(np.float64) for case in np.broadcast_arrays(*self.cases))
        middle, half = (above + below) / 2, (above - below) / 2
        if ((at == above) | (at == below)).all():
            level = np.where(at == above, 0, _ABOVE_ZERO)
            return self.source.per_channel(_threshold, level, half < 0).affine(np.abs(half), middle)
        signum = self.source.then(Activation("signum"))
        if (at == middle).all():
            return signum.affine(half, middle)
        return signum.affine(half).plus(signum.then(Activation("abs")).affine(middle - at, at))


def _threshold(level: Array, flip: Array) -> Threshold:
    return Threshold(level, flip != 0)


def sign_of(
    source: Tensor, below: object, at: object, above: object, *, dtype: type = np.float32
) -> Step:
    return Step(source, tuple(np.array(case, dtype) for case in (below, at, above)))


def without_gain(value: Value) -> tuple[Value, float]:
    """Signs that were all scaled by one number, and that number: a layer can apply it afterwards."""
    path, scaled = [], value
    while isinstance(scaled.layer, MaxPool | Rearrangement):
        path.append(scaled)
        (scaled,) = scaled.inputs
    layer = scaled.layer
    if not isinstance(layer, Affine) or not isinstance(scaled.inputs[0].layer, Threshold):
        return value, 1.0
    if layer.shift.any() or (layer.scale != layer.scale[0]).any() or layer.scale[0] <= 0:
        return value, 1.0
    (signs,) = scaled.inputs
    for step in reversed(path):
        signs = replace(step, inputs=(signs,))
    return signs, float(layer.scale[0])
