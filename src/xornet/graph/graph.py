"""A network as a list of layers, each of which names its inputs."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from xornet.errors import ModelError
from xornet.graph.layers import Activation, Array, Layer, Signs, Size, Threshold, Weighted, require

MOST_NODES = 10_000
MOST_VALUES = 2**28
"""In one layer's output, for one row of the batch."""


class Node(NamedTuple):
    layer: Layer
    inputs: tuple[int, ...]
    """Value 0 is the graph's input, and value n + 1 the output of node n."""


@dataclass(frozen=True, eq=False)
class Scaling:
    """(x − offset) × factor for each input, in float64 so that large offsets lose no digits."""

    offset: Array
    factor: Array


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
        inputs: int,
        layers: Iterable[Layer],
        dtype: str = "float32",
        scaling: Scaling | None = None,
    ) -> Self:
        nodes = tuple(Node(layer, (index,)) for index, layer in enumerate(layers))
        return cls((inputs,), nodes, dtype, scaling)

    def __post_init__(self) -> None:
        require(self.dtype in ("float32", "float64"), f"{self.dtype!r} is not a float type")
        require(0 < len(self.nodes) <= MOST_NODES, f"a graph has 1 to {MOST_NODES:,} layers")
        _check_size(self.input_size)
        for values in vars(self.scaling).values() if self.scaling else ():
            fits = values.shape == (math.prod(self.input_size),) and values.dtype == np.float64
            require(fits and np.isfinite(values).all(), "the scaling does not fit the inputs")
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
                sizes.append(_check_size(layer.output_size(*(sizes[value] for value in inputs))))
            except ModelError as error:
                raise ModelError(f"layer {len(sizes)} ({type(layer).__name__}): {error}") from None
        return sizes

    def _check_arrays(self, layer: Layer) -> None:
        for name, values in layer.arrays().items():
            if isinstance(values, Signs):
                require(self.dtype == "float32", "binary layers run in float32")
                continue
            expected = "bool" if name == "flip" else self.dtype
            require(values.dtype == expected, f"`{name}` is {values.dtype}, not {expected}")
            is_valid = ~np.isnan(values) if name == "level" else np.isfinite(values)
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

    def holds_signs(self, value: int) -> bool:
        layer = self.layer(value)
        return isinstance(layer, Threshold) or (
            isinstance(layer, Activation) and layer.name == "sign"
        )

    def precision(self, value: int) -> str | None:
        """Of the layer that computes this value, if it has weights."""
        layer = self.layer(value)
        if not isinstance(layer, Weighted):
            return None
        if not layer.is_binary:
            return "float"
        return "xnor" if self.holds_signs(self.node(value).inputs[0]) else "binary-weight"

    def values(self, x: Array) -> list[Array]:
        """The reference forward pass: the input, then every layer's output."""
        x = np.asarray(x).reshape(len(x), math.prod(self.input_size))
        if self.scaling:
            x = (x - self.scaling.offset) * self.scaling.factor
        values = [x.astype(self.dtype).reshape(-1, *self.input_size)]
        for layer, inputs in self.nodes:
            values.append(layer.forward(*(values[value] for value in inputs)))
        return values

    def forward(self, x: Array) -> Array:
        return self.values(x)[-1]


def _check_size(size: Size) -> Size:
    require(min(size, default=0) > 0, f"{size} is not a size")
    require(math.prod(size) <= MOST_VALUES, f"{size} is more than {MOST_VALUES:,} values a row")
    return size
