"""The importer's symbolic tensors, and the arithmetic on them. Each step rounds as ONNX's does."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from xornet.graph.graph import check_size
from xornet.graph.layers import Activation, Affine, Array, Clip, Divide, Layer, Size
from xornet.graph.quantisers import MOST_LEVEL, Quantise
from xornet.graph.structure import Add, Concat, Mask, Multiply, Pairwise, Take, Transpose
from xornet.onnx.straight_through import add_up
from xornet.onnx.values import Value

DTYPES: dict[int, np.dtype[Any]] = {
    helper.np_dtype_to_tensor_dtype(np.dtype(code)): np.dtype(code)
    for code in ("f2", "f4", "f8", "?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8")
}
"""The ONNX element types that operators can be computed in."""


@dataclass(frozen=True)
class Tensor:
    """An ONNX tensor whose first axis is the batch. Its axis n + 1 is the value's axis `axes[n]`.

    A transposition only changes `axes`, so that pairs of them cancel. Sizes and axes leave the
    batch out, and a tensor with no other axis has a value of size (1,).
    """

    value: Value
    axes: Size
    element: int = TensorProto.FLOAT
    """Its ONNX type. Whatever that is, the value holds it in the graph's float type."""
    bounds: tuple[int, int] | None = None
    """Of an integer or Boolean tensor: proven limits of its elements."""
    expansion: tuple[Tensor, Tensor] | None = field(default=None, compare=False, repr=False)
    """A tensor before and after broadcasting. It applies while this one equals the second."""

    @property
    def size(self) -> Size:
        return tuple(self.value.size[axis] for axis in self.axes)

    def holding(self, value: Value, size: Size | None = None) -> Tensor:
        """A tensor of this type with another value's elements, in their order."""
        size = value.size if size is None else size
        return replace(self, value=value.reshaped(size or (1,)), axes=tuple(range(len(size))))

    def reshaped(self, size: Size) -> Tensor:
        return self if size == self.size else self.holding(self.plain, size)

    def laid_out(self, axes: Size) -> Tensor:
        """The same tensor on a value with another order of axes."""
        if axes == self.axes:
            return self
        order = tuple(self.axes[axes.index(axis)] for axis in range(len(axes)))
        if self.value.size[order[0]] == 1 or self.value.size[0] == 1:
            kept = [axis for axis in order if self.value.size[axis] > 1]
            if kept == sorted(kept):
                size = tuple(self.value.size[axis] for axis in order)
                return replace(self, value=self.value.reshaped(size), axes=axes)
        return replace(self, value=self.value.then(Transpose(order)), axes=axes)

    @property
    def plain(self) -> Value:
        """A value with this tensor's own order of axes."""
        return self.laid_out(tuple(range(len(self.axes)))).value

    def with_channels_on(self, axis: int) -> Tensor:
        if not self.axes or self.axes[axis] == 0:
            return self
        return self.laid_out(
            tuple(0 if at == axis else at + (at < axis) for at in range(len(self.axes)))
        )

    @property
    def numbers(self) -> Array:
        """Each element's number in a row. NumPy moves these about to make `picked`'s argument."""
        return np.arange(math.prod(self.size), dtype=np.int32).reshape(self.size)

    def picked(self, numbers: Array, fill: Any = None) -> Tensor:
        """Any rearrangement of a row. The number −1 stands for `fill`."""
        flat = self.plain.flat
        indices = np.where(numbers < 0, flat.size[0], numbers).astype(np.int32).ravel()
        if fill is not None:
            flat = flat.then(Concat(), flat.constant(np.asarray(fill)))
        return self.holding(flat.then(Take(indices)), numbers.shape)

    def expanded(self, size: Size) -> Tensor:
        size = np.broadcast_shapes(self.size, size)
        if size == self.size:
            return self
        result = self.picked(np.broadcast_to(self.numbers, check_size(size)))
        return replace(result, expansion=(self, result))

    @property
    def unexpanded(self) -> Tensor:
        return self.expansion[0] if self.expansion and self.expansion[1] == self else self

    def constant(self, row: Array) -> Tensor:
        """Another tensor with as many axes, which holds `row` for every row of the batch."""
        size = (1,) * (len(self.size) - row.ndim) + row.shape
        return self.holding(self.value.constant(row), size)

    def then(self, layer: Layer) -> Tensor:
        return replace(self, value=self.value.then(layer))

    def activated(self, name: str) -> Tensor:
        return self.then(Activation(name))

    def narrowed(self) -> Tensor:
        """Rounded to its own float type, if the graph's is wider."""
        dtype = DTYPES[self.element]
        if dtype.kind == "f" and dtype.itemsize < np.dtype(self.value.dtype).itemsize:
            return self.activated(dtype.name)
        return self

    def per_channel(self, kind: Any, *constants: Any) -> Tensor:
        """Apply a per-channel layer whose arrays are these constants, which broadcast with a row."""
        tensor = self.expanded(np.broadcast_shapes(*map(np.shape, constants)))
        arrays = [compacted(np.array(each, ndmin=len(tensor.size))) for each in constants]
        arrays = [array.astype(self.value.dtype) for array in arrays]
        varying = {
            axis for array in arrays for axis, length in enumerate(array.shape) if length > 1
        }
        if len(varying) > 1:
            layer = kind(*(np.broadcast_to(array, tensor.size).flatten() for array in arrays))
            return tensor.holding(tensor.plain.flat.then(layer), tensor.size)
        if varying:
            tensor = tensor.with_channels_on(varying.pop())
        return tensor.then(kind(*(np.resize(array, tensor.value.size[0]) for array in arrays)))

    def affine(self, scale: Any = 1, shift: Any = 0) -> Tensor:
        """With both a scale and a shift this may round once, where two operators round twice."""
        if np.all(scale == 1) and not np.any(shift):
            return self.expanded(np.broadcast_shapes(np.shape(scale), np.shape(shift)))
        return self.per_channel(Affine, scale, shift)

    def clipped(self, low: Any, high: Any) -> Tensor:
        return self.per_channel(Clip, low, high)

    def quantised(self, low: int, high: int) -> Tensor:
        """Clipped to these whole numbers, and rounded to the nearest."""
        if max(-low, high) > MOST_LEVEL:
            return self.clipped(low, high).activated("round")
        return self.then(Quantise.plain(self.value.size[0], low, high, self.value.dtype))

    def plus(self, other: Tensor | Array, sign: int = 1) -> Tensor:
        if not isinstance(other, Tensor):
            if np.isfinite(other).all():
                return self.affine(1, sign * other.astype(float))
            other = self.constant(other)
        first, second = _matched(self, other)
        total = _joined(Add(), first, second.affine(sign))
        return replace(total, value=add_up(total.value, first.value, second.value, sign))

    def times(self, other: Tensor | Array) -> Tensor:
        if not isinstance(other, Tensor):
            if np.isfinite(other).all():
                return self.affine(other)
            other = self.constant(other)
        if self.size != other.size:
            pair = self, other
        elif other.unexpanded is not other:
            pair = self, other.unexpanded
        else:
            pair = self.unexpanded, other
        return _joined(Multiply(), *_matched(*pair))

    def divided(self, divisor: Any) -> Tensor:
        fractions, exponents = np.frexp(np.abs(np.asarray(divisor, float)))
        has_exact_reciprocal = (fractions == 0.5).all() and (np.abs(exponents) < 100).all()
        if has_exact_reciprocal:
            return self.affine(1 / np.asarray(divisor, float))
        return self.per_channel(Divide, divisor)

    def masked(self, mask: Tensor) -> Tensor:
        whole, mask = _matched(self.expanded(mask.size), mask)
        return replace(whole, value=whole.value.then(Mask(), mask.value))

    def truncated(self) -> Tensor:
        """Rounded towards 0."""
        if self.value.limits[0] >= 0:
            return self.activated("floor")
        return self.activated("abs").activated("floor").times(self.activated("signum"))


def _matched(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """In one layout, and expanded unless a pairwise layer broadcasts the smaller one itself."""
    if math.prod(second.size) > math.prod(first.size):
        second, first = _matched(second, first)
        return first, second
    first = first.expanded(second.size)
    second = second.laid_out(first.axes)
    sides, other_sides = first.value.size[1:], second.value.size[1:]
    if other_sides != sides and math.prod(other_sides) > 1:
        second = second.expanded(first.size).laid_out(first.axes)
    return first, second


def _joined(layer: Pairwise, first: Tensor, second: Tensor) -> Tensor:
    larger, smaller = sorted((first, second), key=lambda tensor: -math.prod(tensor.size))
    return replace(larger, value=larger.value.then(layer, smaller.value))


def compacted(array: Array) -> Array:
    """With length 1 along the axes where it does not vary."""
    for axis, length in enumerate(array.shape):
        if length > 1 and (array == (first := array.take([0], axis))).all():
            array = first
    return array
