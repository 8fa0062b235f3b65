"""What a plan is made of. A back end handles every record of `Step` and of `Operation`."""

from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from xornet.graph.layers import Array, Bits, PerChannel, Size, Softmax, Threshold, Weighted
from xornet.graph.spatial import AveragePool, MaxPool, Window
from xornet.graph.structure import Add, Concat, Embed, Mask, Multiply, Slice, Take
from xornet.plan.layouts import Origin, pixels
from xornet.precision import Span


class Encoding(Enum):
    """How the elements of a value, or a layer's weights, are held."""

    FLOAT = "float"
    SIGN = "sign"
    """One bit each: 1 for +1, and 0 for −1."""
    INTEGER = "integer"
    """Whole numbers within a span. Those of a value fit a byte each, as distances from its lowest."""


@dataclass(frozen=True, eq=False)
class Value:
    """What one operation stores for others to read. It lies pixel by pixel, channels last."""

    size: Size
    encoding: Encoding = Encoding.FLOAT
    low: int = 0
    """The lowest of integers."""

    @property
    def channels(self) -> int:
        return self.size[0]

    @property
    def pixels(self) -> int:
        return pixels(self.size)


class Apply(NamedTuple):
    layer: PerChannel


class Combine(NamedTuple):
    layer: Add | Multiply | Mask
    other: Value


class Store(NamedTuple):
    """Results are stored as integers only if they are sure to be within the target's span."""

    target: Value


class StoreSigns(NamedTuple):
    """A threshold's outcome, as bits. It ends an epilogue."""

    threshold: Threshold
    target: Value
    zero_until: Array | None = None
    """If given, the back end must notice a value from the level up to this, which has no sign."""

    @classmethod
    def of(cls, target: Value) -> Self:
        """For floats that are ±1 already."""
        zeros = np.zeros(target.channels, np.float32)
        return cls(Threshold(zeros, zeros != 0), target)


class FlipSigns(NamedTuple):
    flip: Array
    """For each channel."""


Step: TypeAlias = Apply | Combine | Store | StoreSigns | FlipSigns
Epilogue: TypeAlias = tuple[Step, ...]
"""What happens to an operation's results before they leave the registers. It ends in a store."""


@dataclass(frozen=True, eq=False)
class Convolution:
    """A layer with weights. A dense one has a window as large as the value that it reads."""

    layer: Weighted
    size: Size
    """Of its input, as an image."""
    outputs: int
    window: Window
    inputs: Encoding
    """How the inputs are multiplied. Groups get signs as floats even so, as they part mid-word."""
    groups: int = 1
    pad_value: float = 0.0
    origin: Origin | None = None
    """For a dense layer, which reorders its weights to spare its input a move."""
    why_float_inputs: str = ""
    span: Span | None = None
    """Of integer inputs."""

    @property
    def weights(self) -> Encoding:
        if not isinstance(self.layer.weights, Bits):
            return Encoding.FLOAT
        return Encoding.SIGN if self.layer.is_binary else Encoding.INTEGER

    @cached_property
    def weights_span(self) -> Span:
        """For packed weights."""
        weights = self.layer.plain_weights()
        return Span(int(weights.min()), int(weights.max()))

    @property
    def group_channels(self) -> int:
        return self.size[0] // self.groups

    @property
    def is_depthwise(self) -> bool:
        return self.groups == self.size[0] == self.outputs > 1

    def by_tap(self) -> Array:
        """The weights as (taps, channels of a group, outputs)."""
        weights = self.layer.by_tap()
        weights = self.origin.reordered(weights) if self.origin else weights
        return weights.reshape(self.window.taps, self.group_channels, self.outputs)


class Product(NamedTuple):
    source: Value
    convolution: Convolution
    size: Size
    epilogue: Epilogue
    node: int
    """The layer's number in the graph."""


class Pool(NamedTuple):
    source: Value
    layer: MaxPool | AveragePool
    size: Size
    epilogue: Epilogue


class Pointwise(NamedTuple):
    source: Value
    epilogue: Epilogue


class Unpack(NamedTuple):
    """From signs or integers to floats."""

    source: Value
    target: Value


class Move(NamedTuple):
    source: Value
    picks: Array | None
    """As in `Origin`. With None, the target may be a view of the source."""
    target: Value


class Rowwise(NamedTuple):
    """A layer that works along each pixel's channels. A slice may be a view of its source."""

    sources: tuple[Value, ...]
    layer: Softmax | Take | Embed | Slice | Concat
    target: Value


Operation: TypeAlias = Product | Pool | Pointwise | Unpack | Move | Rowwise


def _reads(operation: Operation) -> list[Value]:
    if isinstance(operation, Rowwise):
        return list(operation.sources)
    epilogue = () if isinstance(operation, Unpack | Move) else operation.epilogue
    return [operation.source, *(step.other for step in epilogue if isinstance(step, Combine))]


@dataclass(frozen=True, eq=False)
class Plan:
    """The operations that take one sample through a graph, in order."""

    input: Value
    """One flat row, after any scaling. A back end loads it when it is first read."""
    operations: tuple[Operation, ...]
    output: Value
    is_output_planar: bool
    """Whether the caller gets the output channel by channel, and not as it lies."""

    @cached_property
    def last_reads(self) -> list[list[Value]]:
        """For each operation, the values whose memory is free after it."""
        last = {self.output: len(self.operations)}
        for at, operation in reversed(list(enumerate(self.operations))):
            if isinstance(operation, Move) and operation.picks is None:
                last[operation.source] = max(last.get(operation.source, 0), last[operation.target])
            elif isinstance(operation, Rowwise) and isinstance(operation.layer, Slice):
                (source,) = operation.sources
                last[source] = max(last.get(source, 0), last[operation.target])
            for value in _reads(operation):
                last.setdefault(value, at)
        freed: list[list[Value]] = [[] for _ in range(len(self.operations) + 1)]
        for value, at in last.items():
            freed[at].append(value)
        return freed[:-1]
