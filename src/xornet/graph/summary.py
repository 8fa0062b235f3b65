"""A graph in words and numbers."""

import math
from collections.abc import Mapping

from xornet.graph.graph import Graph
from xornet.graph.layers import Activation, Layer, Size, Weighted
from xornet.graph.spatial import Conv, Pool
from xornet.text import aligned


def summarise(graph: Graph, runs: Mapping[int, tuple[str, str]]) -> str:
    """One line a layer. `runs` has the precision that some layers run in, and a remark on how."""
    header = ["layer", "output", "precision", "weights", "bytes", "multiply-adds", "runs as"]
    lines = [header, ["input", _size(graph.input_size), "", "", "", "", ""]]
    totals = [0, 0, 0]
    for value, (layer, _) in enumerate(graph.nodes, 1):
        weights = layer.weights.size if isinstance(layer, Weighted) else 0
        stored = sum(array.nbytes for array in layer.arrays().values())
        counts = weights, stored, weights * math.prod(graph.sizes[value][1:])
        totals = [total + count for total, count in zip(totals, counts, strict=True)]
        precision, remark = runs.get(value, ("", ""))
        described = [_name(layer), _size(graph.sizes[value]), precision]
        lines.append([*described, *(f"{n:,}" if n else "" for n in counts), remark])
    lines.append(["total", "", "", *(f"{total:,}" for total in totals), ""])
    text = aligned(lines, right=range(3, 6))
    as_floats = 4 * totals[0]
    if as_floats > 1.1 * totals[1]:
        text += f"\nAs float32 the weights take {as_floats:,} bytes: {as_floats / totals[1]:.1f}× as many."
    return text


def _name(layer: Layer) -> str:
    if isinstance(layer, Conv | Pool):
        stride = f"/{_size(layer.window.stride)}" if max(layer.window.stride) > 1 else ""
        return f"{type(layer).__name__.lower()} {_size(layer.window.kernel)}{stride}"
    return layer.name if isinstance(layer, Activation) else type(layer).__name__.lower()


def _size(size: Size) -> str:
    return "×".join(map(str, size))
