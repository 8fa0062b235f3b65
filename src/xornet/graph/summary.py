"""A graph in words and numbers."""

import math
from collections.abc import Mapping

import numpy as np

from xornet.graph.graph import Graph
from xornet.graph.layers import Activation, Bits, Layer, PerChannel, Size, Threshold, Weighted
from xornet.graph.quantisers import Quantise, Staircase
from xornet.graph.records import repeats
from xornet.graph.spatial import Conv, Pool
from xornet.text import aligned


def summarise(graph: Graph, runs: Mapping[int, tuple[str, str]], is_compact: bool) -> str:
    """One line a layer. `runs` has the precision that some layers run in, and a remark on how.

    `is_compact` is whether the model's file stores a value once if every channel has it.
    """
    lines = [
        ["layer", "output", "precision", "bits", "weights", "bytes", "multiply-adds", "runs as"]
    ]
    totals = [0, 0, 0]

    def add(described: list[str], counts: tuple[int, int, int], remark: str = "") -> None:
        totals[:] = (total + count for total, count in zip(totals, counts, strict=True))
        lines.append([*described, *(f"{n:,}" if n else "" for n in counts), remark])

    scaling = sum(array.nbytes for array in vars(graph.scaling).values()) if graph.scaling else 0
    add(["input", _size(graph.input_size), "", ""], (0, scaling, 0))
    for value, (layer, _) in enumerate(graph.nodes, 1):
        weights = layer.weights.size if isinstance(layer, Weighted) else 0
        counts = weights, _stored(layer, is_compact), weights * math.prod(graph.sizes[value][1:])
        precision, remark = runs.get(value, ("", ""))
        add(
            [_name(layer), _size(graph.sizes[value]), precision, _bits(graph, value)],
            counts,
            remark,
        )
    if graph.output_offset is not None:
        add(["offset", _size(graph.sizes[-1]), "", ""], (0, graph.output_offset.nbytes, 0))
    lines.append(["total", "", "", "", *(f"{total:,}" for total in totals), ""])
    text = aligned(lines, right=range(3, 7))
    as_floats = 4 * totals[0]
    if as_floats > 1.1 * totals[1]:
        text += f"\nAs float32 the weights take {as_floats:,} bytes: {as_floats / totals[1]:.1f}× as many."
    return text


def _stored(layer: Layer, is_compact: bool) -> int:
    total = 0
    for array in layer.arrays().values():
        is_by_channel = isinstance(layer, PerChannel) and not isinstance(array, Bits)
        is_once = is_compact and is_by_channel and repeats(np.asarray(array))
        total += array.nbytes // array.shape[-1] if is_once else array.nbytes
    return total


def _bits(graph: Graph, value: int) -> str:
    """Of each weight or, for a layer that makes few levels, of each output."""
    layer, span = graph.layer(value), graph.spans[value]
    if isinstance(layer, Weighted):
        weights = layer.weights
        return str(weights.width if isinstance(weights, Bits) else 8 * weights.itemsize)
    return str(span.bits) if span and isinstance(layer, Threshold | Quantise | Staircase) else ""


def _name(layer: Layer) -> str:
    if isinstance(layer, Conv | Pool):
        stride = f"/{_size(layer.window.stride)}" if max(layer.window.stride) > 1 else ""
        return f"{type(layer).__name__.lower()} {_size(layer.window.kernel)}{stride}"
    return layer.name if isinstance(layer, Activation) else type(layer).__name__.lower()


def _size(size: Size) -> str:
    return "×".join(map(str, size))
