"""A network as a list of layers, each of which names its inputs."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from xornet.errors import ModelError
from xornet.graph import layers, quantisers, spatial, structure
from xornet.graph.layers import (
    OMITTED_IF_UNSET,
    Array,
    Bits,
    Layer,
    Size,
    Threshold,
    Weighted,
    require,
    unknown_layer,
)
from xornet.graph.spans import span_after, span_of_sums
from xornet.graph.spatial import Conv
from xornet.precision import SIGNS, Span

LAYER_TYPES: dict[str, type[Layer]] = {
    "Dense": layers.Dense,
    "Affine": layers.Affine,
    "Divide": layers.Divide,
    "BatchNorm": layers.BatchNorm,
    "Activation": layers.Activation,
    "PRelu": layers.PRelu,
    "Clip": layers.Clip,
    "Threshold": layers.Threshold,
    "Quantise": quantisers.Quantise,
    "Staircase": quantisers.Staircase,
    "Softmax": layers.Softmax,
    "Conv": spatial.Conv,
    "MaxPool": spatial.MaxPool,
    "AveragePool": spatial.AveragePool,
    "Add": structure.Add,
    "Multiply": structure.Multiply,
    "Mask": structure.Mask,
    "Concat": structure.Concat,
    "Slice": structure.Slice,
    "Take": structure.Take,
    "Embed": structure.Embed,
    "Reshape": structure.Reshape,
    "Transpose": structure.Transpose,
}
"""Every layer that a graph may hold, by its name in files."""
MOST_NODES = 10_000
MOST_VALUES = 2**28
"""In one layer's output, for one row of the batch."""
_FAR_DEVIATIONS = 1000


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

    @property
    def is_far(self) -> bool:
        """Whether float32 would lose digits of the inputs that matter once the offset is gone."""
        offset, factor = self.table(math.lcm(len(self.offset), len(self.factor)))
        return bool(np.abs(offset * factor).max() > _FAR_DEVIATIONS)

    def table(self, inputs: int) -> Array:
        return np.stack([np.resize(self.offset, inputs), np.resize(self.factor, inputs)])


@dataclass(frozen=True, eq=False)
class Graph:
    """Making one checks it: no kernel sees shapes that disagree. The last node is the output."""

    input_size: Size
    nodes: tuple[Node, ...]
    dtype: str = "float32"
    scaling: Scaling | None = None
    output_offset: Array | None = field(default=None, metadata=OMITTED_IF_UNSET)
    """Added to the last node's output in float64, where float32 would lose its small changes."""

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
        if (offset := self.output_offset) is not None:
            fits = offset.shape == self.sizes[-1] and offset.dtype == np.float64
            require(fits and np.isfinite(offset).all(), "the offset does not fit the outputs")

    @cached_property
    def sizes(self) -> list[Size]:
        """Of every value."""
        sizes = [self.input_size]
        for layer, inputs in self.nodes:
            try:
                require(
                    all(0 <= value < len(sizes) for value in inputs), "its input does not exist"
                )
                check_layer(layer, self.dtype)
                sizes.append(check_size(layer.output_size(*(sizes[value] for value in inputs))))
            except ModelError as error:
                raise ModelError(f"layer {len(sizes)} ({type(layer).__name__}): {error}") from None
        return sizes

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
    def spans(self) -> list[Span | None]:
        """For every value that is sure to hold only whole numbers, their limits."""
        spans: list[Span | None] = [None]
        for (layer, inputs), size in zip(self.nodes, self.sizes[1:], strict=True):
            spans.append(span_after(layer, [spans[value] for value in inputs], size))
        return spans

    def holds_signs(self, value: int) -> bool:
        return self.spans[value] == SIGNS

    def holds_bytes(self, value: int) -> bool:
        span = self.spans[value]
        return span is not None and span.fits_byte and self.dtype == "float32"

    def has_integer_sums(self, value: int) -> bool:
        """Whether this is a layer that multiplies bytes by packed weights, and fits 32 bits."""
        layer, (source, *_) = self.node(value)
        span = self.spans[source]
        if not isinstance(layer, Weighted) or not span or not span.fits_byte:
            return False
        return span_of_sums(layer, span, self.sizes[value][0]) is not None

    def precision(self, value: int) -> str | None:
        """Of the layer that computes this value, if it has weights. `a32` stands for real inputs."""
        layer = self.layer(value)
        if not isinstance(layer, Weighted):
            return None
        if not isinstance(layer.weights, Bits):
            return "float"
        (source,) = self.node(value).inputs
        has_whole_padding = not isinstance(layer, Conv) or layer.pad_value in (-1, 0, 1)
        if layer.is_binary and self.holds_signs(source) and has_whole_padding:
            return "xnor"
        if (span := self.spans[source]) and self.has_integer_sums(value):
            return f"w{layer.weights.width}a{span.bits}"
        return "binary-weight" if layer.is_binary else f"w{layer.weights.width}a32"

    def then(self, other: "Graph") -> Self:
        """This graph, with `other` applied to its output."""
        nodes = list(self.nodes)
        appended(nodes, other, len(nodes))
        return replace(self, nodes=tuple(nodes), output_offset=other.output_offset)

    def values(self, x: Array) -> list[Array]:
        """The reference forward pass: the input, then every layer's output."""
        x = np.asarray(x).reshape(len(x), math.prod(self.input_size))
        if self.scaling:
            offset, factor = self.scaling.table(x.shape[1])
            x = (x - offset) * factor
        values = [x.astype(self.dtype).reshape(-1, *self.input_size)]
        with np.errstate(all="ignore"):
            for layer, inputs in self.nodes:
                values.append(layer.forward(*(values[value] for value in inputs)))
        return values

    def forward(self, x: Array) -> Array:
        outputs = self.values(x)[-1]
        return outputs if self.output_offset is None else outputs + self.output_offset


def appended(nodes: list[Node], graph: Graph, source: int) -> int:
    """Add a graph's nodes to others, with the value `source` as its input. Returns its output."""
    start = len(nodes)
    for layer, inputs in graph.nodes:
        nodes.append(Node(layer, tuple(start + value if value else source for value in inputs)))
    return len(nodes)


def check_layer(layer: Layer, dtype: str) -> None:
    if type(layer) not in LAYER_TYPES.values():
        raise unknown_layer(layer)
    for name, values in layer.arrays().items():
        if isinstance(values, Bits):
            require(dtype == "float32", "layers with packed weights run in float32")
            continue
        expected = {"flip": "bool", "indices": "int32"}.get(name, dtype)
        require(values.dtype == expected, f"`{name}` is {values.dtype}, not {expected}")
        may_be_infinite = name in ("level", "levels", "zero_until", "low", "high")
        is_valid = ~np.isnan(values) if may_be_infinite else np.isfinite(values)
        require(is_valid.all(), f"`{name}` has values that are not finite")
    if isinstance(layer, Threshold) and layer.zero_until is not None:
        is_ordered = layer.zero_until.shape == layer.level.shape and all(
            layer.zero_until >= layer.level
        )
        require(is_ordered, "its zeros end before they begin")


def check_size(size: Size) -> Size:
    require(min(size, default=0) > 0 and len(size) <= 8, f"{size} is not a size")
    require(math.prod(size) <= MOST_VALUES, f"{size} is more than {MOST_VALUES:,} values a row")
    return size
