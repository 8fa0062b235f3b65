"""Where a value's elements lie. A value has a row for each pixel, with the channels along it."""

import math
from typing import NamedTuple

import numpy as np

from xornet.graph.graph import Graph
from xornet.graph.layers import Array, Size
from xornet.graph.structure import Rearrangement


def pixels(size: Size) -> int:
    return math.prod(size[1:])


def as_image(size: Size) -> Size:
    return size if len(size) == 3 else (size[0], 1, pixels(size))


def by_pixel(elements: Array) -> Array:
    return elements.reshape(len(elements), -1).T


class Origin(NamedTuple):
    """A value as a rearrangement of the one that a kernel computed."""

    value: int
    size: Size
    """Of the origin as it is stored: the graph's input is one flat row."""
    picks: Array | None
    """(pixels, channels): each element's number in the origin, counted by pixel. None if in order."""

    def reordered(self, weights: Array) -> Array:
        """A dense layer's (taps, inputs, outputs), for reading the origin where it lies."""
        return weights if self.picks is None else weights[:, np.argsort(self.picks.ravel())]


def origin_of(graph: Graph, value: int) -> Origin:
    chain, source = [], value
    while isinstance(layer := graph.layer(source), Rearrangement):
        chain.append(layer)
        (source,) = graph.node(source).inputs
    size = graph.sizes[source]
    stored = size if source else (math.prod(size),)
    if not chain and (source or pixels(size) == 1):
        return Origin(source, stored, None)
    numbers = np.arange(math.prod(size), dtype=np.int32)
    elements = numbers.reshape(-1, stored[0]).T.reshape(1, *size)
    for layer in reversed(chain):
        elements = layer.forward(elements)
    picks = by_pixel(elements[0])
    return Origin(source, stored, None if np.array_equal(picks.ravel(), numbers) else picks)


def is_planar(picks: Array | None) -> bool:
    """Whether these picks read one channel's pixels after another."""
    return picks is not None and np.array_equal(picks.T.ravel(), np.arange(picks.size))
