"""Sign, however it is spelled.

A comparison or a sign gives a tensor that depends only on whether its source is below, at or above
a constant. Any elementwise operator on such tensors can be worked out on those three cases alone.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
from onnx import helper

from xornet.graph.layers import Array, Size, Threshold, require
from xornet.onnx.tensors import Tensor
from xornet.onnx.values import InexactError


@dataclass(frozen=True, eq=False)
class Comparison:
    """A tensor that takes one of three values, by how its source compares with a pivot."""

    source: Tensor
    pivot: Array
    cases: Array
    """Along its first axis: the tensor's value where `source` is below, at and above `pivot`."""

    @classmethod
    def of(cls, source: Tensor, cases: Any, dtype: Any, pivot: Any = 0) -> Comparison:
        pivot, cases = np.asarray(pivot), np.array(np.broadcast_arrays(*cases), dtype)
        return cls(source.expanded(np.broadcast_shapes(pivot.shape, cases.shape[1:])), pivot, cases)

    @property
    def size(self) -> Size:
        return self.source.size

    @property
    def element(self) -> int:
        return helper.np_dtype_to_tensor_dtype(self.cases.dtype)

    def has_question_of(self, other: Comparison) -> bool:
        return self.source == other.source and bool(np.all(self.pivot == other.pivot))

    @cached_property
    def tensor(self) -> Tensor:
        cases = self.cases.astype(self.source.value.dtype)
        is_whole = self.cases.dtype.kind != "f"
        require(not np.isnan(cases).any(), "a function of a comparison in it can give NaN")
        if not np.array_equal(cases.astype(self.cases.dtype), self.cases):
            raise InexactError(f"its values of type {self.cases.dtype} cannot be held exactly")
        tensor = self._computed(*cases)
        bounds = (int(self.cases.min()), int(self.cases.max())) if is_whole else None
        return Tensor(replace(tensor.value, is_step=True), tensor.axes, self.element, bounds)

    def _computed(self, below: Array, at: Array, above: Array) -> Tensor:
        pivot = self.pivot.astype(below.dtype)
        if np.all((at == above) | (at == below)):
            # x > p is the opposite of −x ≥ −p.
            side = np.where(at == above, 1, -1)
            other = np.where(at == above, below, above)
            return either(self.source.affine(side), side * pivot, at, other)
        source, mirrored = self.source, self.source.affine(-1)
        if np.isfinite(pivot).all() and (scale_and_shift := _line_through(below, above, at)):
            return source.affine(1, -pivot).activated("signum").affine(*scale_and_shift)
        sides = either(source, pivot, 1, 0).plus(either(mirrored, -pivot, 1, 0))
        parts = [
            either(source, pivot, 0, below),
            either(sides, 2, at, 0),
            either(mirrored, -pivot, 0, above),
        ]
        needed = [part for part, case in zip(parts, (below, at, above), strict=True) if case.any()]
        return reduce(Tensor.plus, needed)


def either(source: Tensor, level: Any, at_or_above: Any, below: Any) -> Tensor:
    """Exactly one of two constants, by whether `source` reaches `level`."""
    dtype = source.value.dtype
    first, second = np.asarray(at_or_above, dtype), np.asarray(below, dtype)
    low, high = np.minimum(first, second), np.maximum(first, second)
    signs = source.per_channel(_threshold, level, first < second)
    if scale_and_shift := _line_through(low, high):
        return signs.affine(*scale_and_shift)
    if np.isfinite(low).all() and np.isfinite(high).all():
        return signs.affine(np.maximum(np.abs(low), np.abs(high))).clipped(low, high)
    return signs.divided(0).clipped(low, high)


def _threshold(level: Array, flip: Array) -> Threshold:
    return Threshold(level, flip != 0)


def _line_through(low: Array, high: Array, middle: Array | None = None) -> tuple[Array, ...]:
    """The scale and shift that take −1, +1 and 0 to exactly these values; nothing if none do."""
    scale, shift = high / 2 - low / 2, high / 2 + low / 2
    is_exact = (shift - scale == low) & (shift + scale == high)
    if middle is not None:
        is_exact = is_exact & (shift == middle)
    return (scale, shift) if is_exact.all() else ()
