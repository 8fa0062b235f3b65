"""The importer's symbolic tensors.

A `Value` is a layer applied to other values. It becomes part of the graph only if the output needs
it, so the terms that cancel in a straight-through expression may hold any operator at all.
"""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from xornet.errors import ModelError
from xornet.graph.graph import Graph, Node, check_size
from xornet.graph.layers import Affine, Array, Layer, Size, require
from xornet.graph.structure import Add, Multiply, Pairwise, Reshape, Transpose

_MOST_TERMS = 16


@dataclass(frozen=True, eq=False)
class Value:
    size: Size
    layer: Layer | Refused | None = None
    inputs: tuple[Value, ...] = ()
    terms: dict[Value, int] | None = field(default=None, repr=False)
    """If it is a sum: how often each other value is in it."""

    def then(self, layer: Layer, *others: Value) -> Value:
        inputs = (self, *others)
        return Value(
            check_size(layer.output_size(*(value.size for value in inputs))), layer, inputs
        )

    def reshaped(self, size: Size) -> Value:
        source = self.inputs[0] if isinstance(self.layer, Reshape) else self
        return source if source.size == size else source.then(Reshape(size))


@dataclass(frozen=True)
class Tensor:
    """An ONNX tensor whose first axis is the batch. Its axis n + 1 is the value's axis `axes[n]`.

    A transposition only changes `axes`, so that pairs of them cancel.
    """

    value: Value
    axes: Size

    @classmethod
    def of(cls, value: Value) -> Tensor:
        return cls(value, tuple(range(len(value.size))))

    @property
    def size(self) -> Size:
        return tuple(self.value.size[axis] for axis in self.axes)

    def laid_out(self, axes: Size) -> Tensor:
        """The same tensor on a value with another order of axes."""
        if axes == self.axes:
            return self
        order = tuple(self.axes[axes.index(axis)] for axis in range(len(axes)))
        if self.value.size[order[0]] == 1 or self.value.size[0] == 1:
            kept = [axis for axis in order if self.value.size[axis] > 1]
            if kept == sorted(kept):
                return Tensor(
                    self.value.reshaped(tuple(self.value.size[axis] for axis in order)), axes
                )
        return Tensor(self.value.then(Transpose(order)), axes)

    @property
    def plain(self) -> Value:
        """A value with this tensor's own order of axes."""
        return self.laid_out(tuple(range(len(self.axes)))).value

    def with_channels_on(self, axis: int) -> Tensor:
        """`axis` does not count the batch."""
        if self.axes[axis] == 0:
            return self
        return self.laid_out(
            tuple(0 if at == axis else at + (at < axis) for at in range(len(self.axes)))
        )

    def then(self, layer: Layer) -> Tensor:
        return replace(self, value=self.value.then(layer))

    def per_channel(self, kind: Any, *constants: Array, **options: Any) -> Tensor:
        """Apply a per-channel layer whose arrays are these constants, broadcast as ONNX does."""
        arrays = [fitted(constant, self.size) for constant in constants]
        varying = {
            axis for array in arrays for axis, length in enumerate(array.shape) if length > 1
        }
        if len(varying) > 1:
            flat = self.plain.reshaped((math.prod(self.size),))
            layer = kind(
                *(np.broadcast_to(array, self.size).astype(np.float32).ravel() for array in arrays),
                **options,
            )
            return Tensor.of(flat.then(layer).reshaped(self.size))
        tensor = self.with_channels_on(varying.pop()) if varying else self
        channels = tensor.value.size[0]
        return tensor.then(
            kind(*(np.resize(array, channels).astype(np.float32) for array in arrays), **options)
        )

    def affine(self, scale: Any = 1, shift: Any = 0) -> Tensor:
        scale, shift = np.asarray(scale), np.asarray(shift)
        fitted(scale, self.size), fitted(shift, self.size)
        return (
            self
            if (scale == 1).all() and not shift.any()
            else self.per_channel(Affine, scale, shift)
        )

    def plus(self, other: Tensor, sign: int = 1) -> Tensor:
        whole, other = _matched(self, other)
        terms = Counter(whole.value.terms or {whole.value: 1})
        for value, count in (other.value.terms or {other.value: 1}).items():
            terms[value] += sign * count
        left = {value: count for value, count in terms.items() if count}
        if list(left.values()) == [1] and next(iter(left)).size == whole.value.size:
            return replace(whole, value=next(iter(left)))
        total = _joined(Add(), whole, other.affine(sign))
        return replace(
            total, value=replace(total.value, terms=left if 0 < len(left) <= _MOST_TERMS else None)
        )

    def times(self, other: Tensor) -> Tensor:
        return _joined(Multiply(), *_matched(self, other))


def _matched(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    require(len(first.size) == len(second.size), "its inputs have different numbers of axes")
    axes = max(first, second, key=lambda tensor: math.prod(tensor.size)).axes
    return first.laid_out(axes), second.laid_out(axes)


def _joined(layer: Pairwise, first: Tensor, second: Tensor) -> Tensor:
    larger, smaller = sorted((first, second), key=lambda tensor: -math.prod(tensor.size))
    return replace(larger, value=larger.value.then(layer, smaller.value))


def fitted(constant: Array, size: Size) -> Array:
    """A constant with as many axes as `size`, and length 1 along those where it does not vary."""
    require(
        constant.ndim <= len(size) + 1, "a constant has more axes than the tensor that it meets"
    )
    array = constant.reshape((1,) * (len(size) + 1 - constant.ndim) + constant.shape)
    for axis, length in enumerate(array.shape):
        require(
            length == 1 or not axis or length == size[axis - 1],
            f"a constant of {constant.shape} does not fit {size}",
        )
        first = array.take([0], axis) if length > 1 else array
        array = first if first is not array and (array == first).all() else array
    require(len(array) == 1, "a constant differs along the batch")
    return array[0]


@dataclass(frozen=True, eq=False)
class Refused:
    """Stands for a layer that cannot be imported. That is an error only if the output needs it."""

    reason: str


def to_nodes(output: Value) -> tuple[Node, ...]:
    """The values that `output` needs, each after its inputs."""
    numbers: dict[Value, int] = {}
    nodes: list[Node] = []
    pending = [output]
    while pending:
        value = pending[-1]
        if value in numbers or value.layer is None:
            numbers.setdefault(pending.pop(), 0)
        elif missing := [source for source in value.inputs if source not in numbers]:
            pending += missing
        elif isinstance(value.layer, Refused):
            raise ModelError(value.layer.reason)
        else:
            nodes.append(Node(value.layer, tuple(numbers[source] for source in value.inputs)))
            numbers[pending.pop()] = len(nodes)
    return tuple(nodes)


def to_graph(input_size: Size, output: Value) -> Graph:
    return Graph(input_size, to_nodes(output) or (Node(Reshape(input_size), (0,)),))
