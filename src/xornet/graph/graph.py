"""A network as a list of layers, each of which names its inputs."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from xornet.errors import ModelError
from xornet.graph.layers import (
    Affine,
    Array,
    Layer,
    Signs,
    Size,
    Softmax,
    Threshold,
    Weighted,
    require,
)
from xornet.graph.spatial import Conv, MaxPool
from xornet.graph.structure import Add, Concat, Rearrangement, Slice

MOST_NODES = 10_000
MOST_VALUES = 2**28
"""In one layer's output, for one row of the batch."""


class Node(NamedTuple):
    layer: Layer
    inputs: tuple[int, ...]
    """Value 0 is the graph's input, and value n + 1 the output of node n."""


@dataclass(frozen=True, eq=False)
class Scaling:
    """(x − offset) × factor for each input, in float64 so that large offsets lose no digits.

    Arrays shorter than a row repeat along it, as an image's channels do.
    """

    offset: Array
    factor: Array

    def table(self, inputs: int) -> Array:
        return np.stack([np.resize(self.offset, inputs), np.resize(self.factor, inputs)])


@dataclass(frozen=True, eq=False)
class Graph:
    """Making one checks it: no kernel sees shapes that disagree. The last node is the output."""

    input_size: Size
    nodes: tuple[Node, ...]
    dtype: str = "float32"
    scaling: Scaling | None = None

    @classmethod
    def chain(
        cls,
        inputs: int | Size,
        layers: Iterable[Layer],
        dtype: str = "float32",
        scaling: Scaling | None = None,
    ) -> Self:
        nodes = tuple(Node(layer, (index,)) for index, layer in enumerate(layers))
        return cls((inputs,) if isinstance(inputs, int) else inputs, nodes, dtype, scaling)

    def __post_init__(self) -> None:
        require(self.dtype in ("float32", "float64"), f"{self.dtype!r} is not a float type")
        require(0 < len(self.nodes) <= MOST_NODES, f"a graph has 1 to {MOST_NODES:,} layers")
        check_size(self.input_size)
        for values in vars(self.scaling).values() if self.scaling else ():
            fits = (
                values.ndim == 1 and values.size and math.prod(self.input_size) % values.size == 0
            )
            require(fits and values.dtype == np.float64, "the scaling does not fit the inputs")
            require(np.isfinite(values).all(), "the scaling is not finite")
        require(all(self.sizes) and all(self.readers[:-1]), "a layer's output is not used")

    @cached_property
    def sizes(self) -> list[Size]:
        """Of every value."""
        sizes = [self.input_size]
        for layer, inputs in self.nodes:
            try:
                require(
                    all(0 <= value < len(sizes) for value in inputs), "its input does not exist"
                )
                self._check_arrays(layer)
                sizes.append(check_size(layer.output_size(*(sizes[value] for value in inputs))))
            except ModelError as error:
                raise ModelError(f"layer {len(sizes)} ({type(layer).__name__}): {error}") from None
        return sizes

    def _check_arrays(self, layer: Layer) -> None:
        for name, values in layer.arrays().items():
            if isinstance(values, Signs):
                require(self.dtype == "float32", "binary layers run in float32")
                continue
            expected = {"flip": "bool", "indices": "int32"}.get(name, self.dtype)
            require(values.dtype == expected, f"`{name}` is {values.dtype}, not {expected}")
            is_valid = (
                ~np.isnan(values) if name in ("level", "low", "high") else np.isfinite(values)
            )
            require(is_valid.all(), f"`{name}` has values that are not finite")

    @cached_property
    def readers(self) -> list[list[int]]:
        """For every value, the values that are computed from it."""
        readers: list[list[int]] = [[] for _ in range(len(self.nodes) + 1)]
        for value, node in enumerate(self.nodes, 1):
            for source in node.inputs:
                readers[source].append(value)
        return readers

    def node(self, value: int) -> Node:
        return self.nodes[value - 1]

    def layer(self, value: int) -> Layer | None:
        return self.nodes[value - 1].layer if value else None

    @cached_property
    def _signs(self) -> list[bool]:
        signs = [False]
        for layer, inputs in self.nodes:
            if isinstance(layer, MaxPool | Rearrangement | Slice | Concat):
                signs.append(all(signs[value] for value in inputs))
            else:
                signs.append(isinstance(layer, Threshold) or getattr(layer, "name", "") == "sign")
        return signs

    def holds_signs(self, value: int) -> bool:
        return self._signs[value]

    def holds_integers(self, value: int) -> bool:
        return self.precision(value) == "xnor" and "bias" not in self.node(value).layer.arrays()

    @cached_property
    def gives_probabilities(self) -> bool:
        """Whether the output is a softmax, or the mean of several."""
        value = len(self.nodes)
        while isinstance(self.layer(value), Affine | Add | Rearrangement):
            value = self.node(value).inputs[0]
        return isinstance(layer := self.layer(value), Softmax) and not layer.log

    def precision(self, value: int) -> str | None:
        """Of the layer that computes this value, if it has weights."""
        layer = self.layer(value)
        if not isinstance(layer, Weighted):
            return None
        if not layer.is_binary:
            return "float"
        has_whole_padding = not isinstance(layer, Conv) or layer.pad_value in (-1, 0, 1)
        return (
            "xnor"
            if self.holds_signs(self.node(value).inputs[0]) and has_whole_padding
            else "binary-weight"
        )

    def then(self, other: "Graph") -> Self:
        """This graph, with `other` applied to its output."""
        nodes = list(self.nodes)
        appended(nodes, other, len(nodes))
        return replace(self, nodes=tuple(nodes))

    def values(self, x: Array) -> list[Array]:
        """The reference forward pass: the input, then every layer's output."""
        x = np.asarray(x).reshape(len(x), math.prod(self.input_size))
        if self.scaling:
            offset, factor = self.scaling.table(x.shape[1])
            x = (x - offset) * factor
        values = [x.astype(self.dtype).reshape(-1, *self.input_size)]
        for layer, inputs in self.nodes:
            values.append(layer.forward(*(values[value] for value in inputs)))
        return values

    def forward(self, x: Array) -> Array:
        return self.values(x)[-1]


def appended(nodes: list[Node], graph: Graph, source: int) -> int:
    """Add a graph's nodes to others, with the value `source` as its input. Returns its output."""
    start = len(nodes)
    for layer, inputs in graph.nodes:
        nodes.append(Node(layer, tuple(start + value if value else source for value in inputs)))
    return len(nodes)


def check_size(size: Size) -> Size:
    require(min(size, default=0) > 0 and len(size) <= 8, f"{size} is not a size")
    require(math.prod(size) <= MOST_VALUES, f"{size} is more than {MOST_VALUES:,} values a row")
    return size
