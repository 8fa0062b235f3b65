"""A graph as exports compute it: in float32, on machines that may treat denormal numbers as 0."""

import logging
import math
from dataclasses import replace

import numpy as np

from xornet.errors import SettingError
from xornet.graph.graph import Graph, Node, Scaling
from xornet.graph.interface import Interface
from xornet.graph.layers import (
    Activation,
    Affine,
    Array,
    Divide,
    Layer,
    Threshold,
    Weighted,
    is_above_zero,
)
from xornet.graph.rewriting import Replacements, rewritten
from xornet.graph.structure import Concat, Embed, Reshape

_FAR = 2**16
"""A shift beyond this leaves a float32 sum too few digits for the part that varies."""
_CANCELLED = 1e-12
"""Weights whose sum is a smaller share of their sizes take away what their inputs have in common."""
_FEW_WEIGHTS = 16


def for_export(graph: Graph, interface: Interface) -> Graph:
    if graph.dtype == "float64" and interface.is_imported:
        graph = _with_first_steps_as_scaling(graph)
        _check_float32_will_do(graph, interface)
    nodes = tuple(node._replace(layer=_narrowed(node.layer)) for node in graph.nodes)
    return replace(graph, nodes=nodes, dtype="float32")


def _check_float32_will_do(graph: Graph, interface: Interface) -> None:
    """A file does not say how large its inputs are, so what is only in doubt gets a warning."""
    is_centred = graph.scaling is not None and graph.scaling.offset.all()
    is_short = max(map(abs, interface.input_range or [math.inf])) <= _FAR
    may_be_long = not (is_centred or is_short)
    needs_float64 = any(_needs_float64(layer) for layer, _ in graph.nodes)
    if needs_float64 or _uses_last_digits(graph, may_be_long):
        raise SettingError(
            "This model needs float64 for its large numbers or integers, and exports compute "
            "in float32. Save it as .safetensors, or use the file that it came from."
        )
    if may_be_long:
        logging.getLogger("xornet").warning(
            "This model computes in float64, and its export keeps 7 digits of each input. "
            "If later digits matter, as a timestamp's do, save it as .safetensors."
        )


def _with_first_steps_as_scaling(graph: Graph) -> Graph:
    """Exports do compute an input's scaling in float64."""
    inputs, pixels = math.prod(graph.input_size), math.prod(graph.input_size[1:])
    offset, factor = graph.scaling.table(inputs) if graph.scaling else (0, 1)
    replacements: Replacements = {}
    for value, (layer, _) in enumerate(graph.nodes, 1):
        if graph.readers[value - 1] != [value]:
            break
        if isinstance(layer, Affine) and layer.scale.all():
            factor = factor * layer.scale.repeat(pixels)
            offset = offset - layer.shift.repeat(pixels) / factor
        elif isinstance(layer, Divide) and layer.divisor.all():
            factor = factor / layer.divisor.repeat(pixels)
        else:
            break
        replacements[value] = [Node(Reshape(graph.input_size), (value - 1,))]
    if not replacements:
        return graph
    scaling = Scaling(offset + np.zeros(inputs), factor + np.zeros(inputs))
    return replace(rewritten(graph, replacements), scaling=scaling)


def _uses_last_digits(graph: Graph, may_be_long: bool) -> bool:
    """Whether inputs meet each other or a periodic function, as timestamps and identifiers do."""
    is_raw = [True]
    for layer, inputs in graph.nodes:
        raw_inputs = sum(is_raw[source] for source in inputs)
        if raw_inputs > 1 and not isinstance(layer, Concat):
            return True
        if raw_inputs and isinstance(layer, Activation) and layer.name in ("sin", "cos"):
            return True
        if raw_inputs and may_be_long and isinstance(layer, Weighted) and _takes_differences(layer):
            return True
        is_spent = isinstance(layer, Threshold | Embed) or "weights" in layer.arrays()
        is_raw.append(raw_inputs > 0 and not is_spent)
    return False


def _takes_differences(layer: Weighted) -> bool:
    """Whether all of a neuron's weights cancel, or two of them do. Trained ones hardly ever do."""
    taps = layer.by_tap()
    for weights in taps.reshape(-1, taps.shape[-1]).T:
        sizes = np.abs(weights)
        # Among many weights, some two are opposite by chance.
        is_largest = sizes == sizes.max()
        has_opposites = np.ptp(weights[is_largest]) > 0 or (
            np.count_nonzero(weights) <= _FEW_WEIGHTS
            and np.isin(weights[weights > 0], -weights).any()
        )
        if has_opposites or abs(weights.sum()) < _CANCELLED * sizes.sum():
            return True
    return False


def _needs_float64(layer: Layer) -> bool:
    if isinstance(layer, Activation):
        return layer.name == "floor"
    arrays = layer.arrays()
    for name in "shift", "bias", "level":
        values = arrays.get(name)
        if isinstance(values, np.ndarray) and (np.abs(values[np.isfinite(values)]) > _FAR).any():
            return True
    return False


def _narrowed(layer: Layer) -> Layer:
    arrays = {}
    for name, values in layer.arrays().items():
        if isinstance(values, np.ndarray) and values.dtype.kind == "f":
            with np.errstate(over="ignore"):
                arrays[name] = values.astype(np.float32, copy=False)
            if isinstance(layer, Threshold):
                levels = _still_strict(arrays[name], values)
                arrays[name] = _without_denormals(levels, is_above_zero(values))
    return replace(layer, **arrays)


def _still_strict(narrow: Array, wide: Array) -> Array:
    """`x > 3` has the next float above 3 as its level, and must have in float32 too."""
    is_strict = (narrow < wide) & (narrow == np.nextafter(wide, -np.inf))
    return np.where(is_strict, np.nextafter(narrow, np.float32(np.inf)), narrow)


def _without_denormals(levels: Array, is_positive: Array) -> Array:
    """A level just above 0 must stay above it."""
    return np.where(is_positive, np.maximum(levels, np.finfo(np.float32).tiny), levels)
