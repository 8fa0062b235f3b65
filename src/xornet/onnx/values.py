"""Layers applied to other values. One becomes part of the graph only if the output needs it."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from xornet.errors import ModelError
from xornet.graph.graph import Graph, Node, check_layer, check_size
from xornet.graph.layers import Array, Clip, Layer, PerChannel, Size, Weighted
from xornet.graph.structure import Reshape, Take


class InexactError(ModelError):
    """The graph's float type cannot hold a tensor exactly. A wider one, or smaller inputs, may."""


@dataclass(frozen=True, eq=False)
class Refused:
    """Stands for a result that cannot be imported. That is an error only if the output needs it."""

    error: ModelError


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    """A layer with the values that it reads or, with no layer, the graph's input."""

    size: Size
    dtype: str
    """The float type of the whole graph."""
    layer: Layer | Refused | None = None
    inputs: tuple[Value, ...] = ()
    is_step: bool = False
    """Whether it is a sign, or some other function of one."""
    terms: dict[Value, int] | None = None
    """If it is a sum: how often each other value is in it."""
    as_written: Value | None = None
    """If it is a sign that stands for a straight-through sum: that sum."""

    def then(self, layer: Layer, *others: Value) -> Value:
        inputs = (self, *others)
        check_layer(layer, self.dtype)
        size = check_size(layer.output_size(*(value.size for value in inputs)))
        return Value(size, self.dtype, layer, inputs)

    def reshaped(self, size: Size) -> Value:
        source = self.inputs[0] if isinstance(self.layer, Reshape) else self
        if isinstance(layer := source.layer, PerChannel) and size[0] == source.size[0] > 1:
            # Exporters add an axis of length 1 for a batch norm, which would keep it from folding.
            (before,) = source.inputs
            if isinstance(before.layer, Reshape) and before.inputs[0].size == size != source.size:
                return before.inputs[0].then(layer)
        return source if source.size == size else source.then(Reshape(size))

    @property
    def flat(self) -> Value:
        return self.reshaped((math.prod(self.size),))

    @property
    def limits(self) -> tuple[float, float]:
        """Of its elements, as far as the clips that end in this value show."""
        clips, source = [], self
        while isinstance(source.layer, Clip):
            clips.append(source.layer)
            (source,) = source.inputs
        ends = np.array([[-np.inf], [np.inf]])
        for clip in reversed(clips):
            ends = clip.forward(ends)
        return float(ends.min()), float(ends.max())

    def constant(self, values: Array) -> Value:
        """A vector that is the same in every row: copies of one input, clipped from both sides.

        The graph's input is finite, so that is exact for infinite values too.
        """
        origin = self
        while origin.inputs:
            origin = origin.inputs[0]
        limits = values.astype(self.dtype).ravel()
        return origin.flat.then(Take(np.zeros(len(limits), np.int32))).then(Clip(limits, limits))


def to_graph(origin: Value, output: Value) -> Graph:
    """Signs stand for straight-through sums only where there are binary weights to pack."""
    graph = _in_order(origin, output, keeps_sums=False)
    if any(isinstance(layer, Weighted) and layer.is_binary for layer, _ in graph.nodes):
        return graph
    return _in_order(origin, output, keeps_sums=True)


def _in_order(origin: Value, output: Value, keeps_sums: bool) -> Graph:
    """The values that `output` needs, each after its inputs."""
    numbers = {origin: 0}
    nodes: list[Node] = []
    pending = [output]
    while pending:
        value = pending[-1]
        if value in numbers:
            pending.pop()
        elif keeps_sums and value.as_written:
            if value.as_written in numbers:
                numbers[value] = numbers[value.as_written]
            else:
                pending.append(value.as_written)
        elif missing := [source for source in value.inputs if source not in numbers]:
            pending += missing
        elif isinstance(value.layer, Refused):
            raise value.layer.error
        else:
            assert value.layer
            nodes.append(Node(value.layer, tuple(numbers[source] for source in value.inputs)))
            numbers[pending.pop()] = len(nodes)
    return Graph(origin.size, tuple(nodes) or (Node(Reshape(origin.size), (0,)),), origin.dtype)
