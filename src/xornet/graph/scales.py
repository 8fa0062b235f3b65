"""Rewrites that keep whole numbers whole, by moving their scale past the layers that read them."""

import dataclasses

import numpy as np

from xornet.graph.graph import Graph, Node
from xornet.graph.layers import Affine, Bits, Layer, Weighted, is_uniform
from xornet.graph.rewriting import Replacements, in_sequence
from xornet.graph.spans import MOVES, whole_shift
from xornet.graph.spatial import Conv, MaxPool
from xornet.graph.structure import Concat


def _scaling(graph: Graph, value: int) -> tuple[Affine, int] | None:
    """If a value is a positive multiple of whole numbers, plus a shift: that layer and those numbers."""
    layer = graph.layer(value)
    if not isinstance(layer, Affine) or not (layer.scale > 0).all():
        return None
    (source,) = graph.node(value).inputs
    return (layer, source) if graph.spans[source] else None


def _uniform(scale: float, shift: float, channels: int) -> Affine:
    return Affine(np.full(channels, scale, np.float32), np.full(channels, shift, np.float32))


def scales_after_moves(graph: Graph) -> Replacements:
    replacements: Replacements = {}
    for value, (layer, inputs) in enumerate(graph.nodes, 1):
        if not isinstance(layer, MOVES | Concat):
            continue
        found = [each for source in inputs if (each := _scaling(graph, source))]
        if len(found) < len(inputs):
            continue
        scale = np.concatenate([affine.scale for affine, _ in found])
        shift = np.concatenate([affine.shift for affine, _ in found])
        if is_uniform(scale, shift):
            after = _uniform(scale[0], shift[0], graph.sizes[value][0])
        elif isinstance(layer, MaxPool):
            after = Affine(scale, shift)
        else:
            continue
        replacements[value] = [Node(layer, tuple(source for _, source in found)), Node(after, ())]
    return replacements


def joined_shifts(graph: Graph) -> Replacements:
    """A zero point that is added and taken off again leaves nothing."""
    replacements: Replacements = {}
    for value, (layer, (before, *_)) in enumerate(graph.nodes, 1):
        if not graph.spans[value] or not graph.spans[before] or value == len(graph.nodes):
            continue
        first, second = whole_shift(graph.layer(before)), whole_shift(layer)
        if first is not None and second is not None:
            (source,) = graph.node(before).inputs
            shift = _uniform(1, first + second, graph.sizes[value][0])
            replacements[value] = [Node(shift, (source,))] if first + second else source
    return replacements


def scales_after_products(graph: Graph) -> Replacements:
    replacements: Replacements = {}
    for value, (layer, (source, *_)) in enumerate(graph.nodes, 1):
        if not isinstance(layer, Weighted) or not isinstance(layer.weights, Bits):
            continue
        found = None if graph.spans[source] else _scaling(graph, source)
        if not found or layer.bias is not None or not graph.holds_bytes(found[1]):
            continue
        if moved := _product_first(found[0], layer, graph.sizes[value][0]):
            chain, gain = moved
            readers, replaced = graph.readers[value], value
            after = graph.layer(readers[0]) if len(readers) == 1 else None
            if isinstance(after, Affine) and np.isfinite(after.scale * gain.scale).all():
                replaced, gain = readers[0], Affine(after.scale * gain.scale, after.shift)
            replacements[replaced] = in_sequence(found[1], [*chain, gain])
    return replacements


def _product_first(
    scaling: Affine, layer: Weighted, outputs: int
) -> tuple[list[Layer], Affine] | None:
    """The layers that multiply the whole numbers, and the scale of their sums; None if there are none."""
    groups = layer.groups if isinstance(layer, Conv) else 1
    gains = scaling.scale.reshape(groups, -1)
    with np.errstate(over="ignore"):
        offsets = scaling.shift / scaling.scale
    shift = _uniform(1, offsets[0], len(offsets))
    if (gains != gains[:, :1]).any() or not is_uniform(offsets) or whole_shift(shift) is None:
        return None
    if isinstance(layer, Conv) and layer.pad_value:
        pad_value = float(layer.pad_value / gains[0, 0])
        if not is_uniform(gains) or not pad_value.is_integer():
            return None
        layer = dataclasses.replace(layer, pad_value=pad_value)
    gain = Affine(gains[:, 0].repeat(outputs // groups), np.zeros(outputs, np.float32))
    return ([shift, layer] if offsets[0] else [layer]), gain
