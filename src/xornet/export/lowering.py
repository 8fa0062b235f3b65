"""From a graph to a list of calls that every language's runtime implements.

Values lie pixel by pixel, channels last. Signs lie in 32-bit words, whole words for each pixel.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from xornet.engine.layouts import as_image, is_planar, origin_of, pixels
from xornet.graph import layers, spatial, structure
from xornet.graph.graph import Graph, Scaling
from xornet.graph.layers import Array, Size, unknown_layer
from xornet.graph.spatial import Window

WORD = 32
_PAIRWISE = {structure.Add: "add", structure.Multiply: "multiply", structure.Mask: "keep_where"}


@dataclass(frozen=True, eq=False)
class Buffer:
    length: int
    is_bits: bool = False


class Record(NamedTuple):
    """A `window` or a `layer`, as the runtimes declare them."""

    kind: str
    fields: dict[str, Any]


class Op(NamedTuple):
    function: str
    arguments: tuple[Any, ...]
    result: Buffer
    scratch: Buffer | None = None
    is_in_place: bool = False
    """Whether the result may take the place of the first argument."""


def words(channels: int) -> int:
    return -(-channels // WORD)


def packed(flags: Array) -> Array:
    """The last axis as words, lowest bit first."""
    filled = np.zeros((*flags.shape[:-1], WORD * words(flags.shape[-1])), bool)
    filled[..., : flags.shape[-1]] = flags
    return np.packbits(filled, axis=-1, bitorder="little").view("<u4")


def _window(window: Window, size: Size) -> Record:
    names = (
        "channels",
        "height",
        "width",
        "kernel_y",
        "kernel_x",
        "stride_y",
        "stride_x",
        "dilation_y",
        "dilation_x",
    )
    values = (
        *size,
        *window.kernel,
        *window.stride,
        *window.dilation,
        *window.pads[:2],
        *window.output_sides(size),
    )
    return Record(
        "window", dict(zip((*names, "top", "left", "out_height", "out_width"), values, strict=True))
    )


def _gives_bits(layer: layers.Layer | None) -> TypeGuard[layers.Threshold]:
    return isinstance(layer, layers.Threshold) and layer.zero_until is None


class Lowering:
    """The calls for a float32 graph. `input_type` is "uint8", "float32" or "float64"."""

    def __init__(self, graph: Graph, input_type: str) -> None:
        self._graph = graph
        self._input_type = input_type
        self.ops: list[Op] = []
        self.input = Buffer(math.prod(graph.input_size))
        self._reals: dict[int, Buffer] = {}
        self._bits: dict[int, Buffer] = {}
        self._scaled: Buffer | None = None
        for value, (layer, inputs) in enumerate(graph.nodes, 1):
            if value not in self._bits and not isinstance(layer, structure.Rearrangement):
                self._lower(value, layer, inputs)
        last, size = len(graph.nodes), graph.sizes[-1]
        self.output = self._get(last)
        if pixels(size) > 1 and size[0] > 1:
            self.output = self._emit(
                "transpose", self.output.length, self.output, pixels(size), size[0]
            )

    def _emit(
        self, function: str, length: int, *arguments: Any, is_bits: bool = False, **options: Any
    ) -> Buffer:
        self.ops.append(Op(function, arguments, Buffer(length, is_bits), **options))
        return self.ops[-1].result

    def _stored(self, value: int) -> Buffer:
        """A computed value, or the input as it is given."""
        if value:
            return self._get(value)
        if self._scaled is None:
            self._scaled, scaling = self.input, self._graph.scaling
            if scaling or self._input_type != "float32":
                scaling = scaling or Scaling(np.zeros(1), np.ones(1))
                offset, factor = scaling.table(math.lcm(len(scaling.offset), len(scaling.factor)))
                self._scaled = self._emit(
                    "scale_input",
                    self.input.length,
                    self.input,
                    self.input.length,
                    offset,
                    factor,
                    len(offset),
                )
        return self._scaled

    def _get(self, value: int) -> Buffer:
        size = self._graph.sizes[value]
        if value not in self._reals and value in self._bits:
            self._reals[value] = self._emit(
                "unpack", math.prod(size), self._bits[value], pixels(size), size[0]
            )
        if value not in self._reals:
            origin, _, picks = origin_of(self._graph, value)
            source = self._stored(origin)
            if is_planar(picks):
                source = self._emit("transpose", source.length, source, size[0], pixels(size))
            elif picks is not None:
                source = self._emit("gather", picks.size, source, picks.size, picks.ravel())
            self._reals[value] = source
        return self._reals[value]

    def _get_bits(self, value: int) -> Buffer:
        if value not in self._bits:
            zeros = np.zeros(self._graph.sizes[value][0], np.float32)
            self._bits[value] = self._threshold(value, layers.Threshold(zeros, zeros != 0))
        return self._bits[value]

    def _threshold(self, source: int, layer: layers.Threshold) -> Buffer:
        size = self._graph.sizes[source]
        arguments = self._get(source), pixels(size), size[0], layer.level, packed(layer.flip)
        return self._emit("threshold", pixels(size) * words(size[0]), *arguments, is_bits=True)

    def _lower(self, value: int, layer: layers.Layer, inputs: tuple[int, ...]) -> None:
        size, source = self._graph.sizes[value], inputs[0]
        if isinstance(layer, layers.Dense | spatial.Conv):
            self._weighted(value, layer, source)
        elif _gives_bits(layer) and source in self._bits and not layer.level.any():
            arguments = self._bits[source], pixels(size), words(size[0]), packed(layer.flip)
            self._bits[value] = self._emit(
                "flip_bits", self._bits[source].length, *arguments, is_bits=True, is_in_place=True
            )
        elif _gives_bits(layer):
            self._bits[value] = self._threshold(source, layer)
        elif isinstance(layer, spatial.MaxPool) and source in self._bits:
            window = _window(layer.window, self._graph.sizes[source])
            self._bits[value] = self._emit(
                "pool_bits", pixels(size) * words(size[0]), self._bits[source], window, is_bits=True
            )
        elif isinstance(layer, structure.Concat):
            result, channels = self._get(source), self._graph.sizes[source][0]
            for other in inputs[1:]:
                more = self._graph.sizes[other][0]
                result = self._emit(
                    "join",
                    pixels(size) * (channels + more),
                    result,
                    self._get(other),
                    pixels(size),
                    channels,
                    more,
                )
                channels += more
            self._reals[value] = result
        else:
            function, *operands = self._on_reals(layer, size, inputs)
            is_in_place = isinstance(layer, layers.PerChannel | layers.Softmax | structure.Pairwise)
            self._reals[value] = self._emit(
                function, math.prod(size), self._get(source), *operands, is_in_place=is_in_place
            )

    def _on_reals(
        self, layer: layers.Layer, size: Size, inputs: tuple[int, ...]
    ) -> tuple[Any, ...]:
        shape = (pixels(size), size[0])
        before = self._graph.sizes[inputs[0]]
        match layer:
            case layers.Activation(name):
                return f"apply_{name}", math.prod(size)
            case layers.Softmax(log):
                return "log_softmax" if log else "softmax", *shape
            case spatial.MaxPool(window):
                return "max_pool", _window(window, before)
            case spatial.AveragePool(window, counted):
                return "average_pool", _window(window, before), *counted
            case structure.Take(indices):
                return "gather", len(indices), indices
            case structure.Embed(table):
                return "embed", size[0], table, len(table) - 1
            case structure.Slice(start, stop):
                return "slice_channels", pixels(size), before[0], start, stop
            case layers.Affine(scale, shift):
                return "affine", *shape, scale, shift
            case layers.Divide(divisor):
                return "divide", *shape, divisor
            case layers.PRelu(slope):
                return "prelu", *shape, slope
            case layers.Clip(low, high):
                return "clip", *shape, low, high
            case layers.Threshold(level, flip, ends):
                return "sign_or_zero", *shape, level, ends, np.where(flip, -1, 1).astype(np.float32)
            case structure.Add() | structure.Multiply() | structure.Mask():
                other = self._graph.sizes[inputs[1]]
                steps = other[0] * (pixels(other) > 1), int(other[0] > 1)
                return _PAIRWISE[type(layer)], self._get(inputs[1]), *shape, *steps
        raise unknown_layer(layer)

    def _weighted(self, value: int, layer: layers.Weighted, source: int) -> None:
        graph, weights, outputs = self._graph, layer.by_tap(), self._graph.sizes[value][0]
        is_xnor = graph.precision(value) == "xnor"
        if isinstance(layer, spatial.Conv):
            size, window, get = graph.sizes[source], layer.window, self._get
            groups, pad = layer.groups, float(layer.pad_value)
        else:
            origin = origin_of(graph, source)
            source, weights = origin.value, origin.reordered(weights)
            size = as_image(origin.size) if is_xnor else (math.prod(origin.size), 1, 1)
            window, get, groups, pad = Window(size[1:]), self._stored, 1, 0.0
        weights = weights.reshape(window.taps, size[0] // groups, groups, outputs // groups)
        # In the order of the C struct.
        fields = {
            "window": _window(window, size),
            "outputs": outputs,
            "groups": groups,
            "pad": pad,
            "gain": 1.0,
            "weights": None,
            "signs": None,
            "bias": layer.bias,
            "levels": None,
            "flips": None,
        }
        patch = Buffer(0 if window == Window((1, 1)) else window.taps * size[0] // groups)
        if is_xnor and groups == 1:
            function, operand = "xnor_layer", self._get_bits(source)
            fields["signs"] = _xnor_blocks(weights[:, :, 0])
            patch = Buffer(2 * window.taps * words(size[0]), is_bits=True)
        elif layer.is_binary and (groups == 1 or outputs > groups):
            fields["signs"] = packed(weights > 0).transpose(2, 3, 0, 1).ravel()
            if source == 0 and (scaling := self._pixel_scaling(layer, weights)):
                function, operand, fields = "pixel_layer", self.input, fields | scaling
            else:
                function, operand = "sign_layer", get(source)
        else:
            function, operand = "float_layer", get(source)
            fields["weights"] = weights.transpose(2, 0, 1, 3).astype(np.float32).ravel()
        readers, per_sample = graph.readers[value], pixels(graph.sizes[value])
        after = graph.layer(readers[0]) if len(readers) == groups == 1 else None
        if _gives_bits(after):
            record = Record("layer", fields | {"levels": after.level, "flips": packed(after.flip)})
            self._bits[readers[0]] = self._emit(
                function, per_sample * words(outputs), operand, record, is_bits=True, scratch=patch
            )
        else:
            record = Record("layer", fields)
            self._reals[value] = self._emit(
                function, per_sample * outputs, operand, record, scratch=patch
            )

    def _pixel_scaling(self, layer: layers.Weighted, weights: Array) -> dict[str, Any] | None:
        """The gain and bias with which a first layer can read bytes as they are, if it can.

        Whole numbers add far faster on a microcontroller, and need no copy as floats.
        """
        scaling = self._graph.scaling
        is_uniform = scaling is None or len(scaling.offset) == len(scaling.factor) == 1
        if self._input_type != "uint8" or not isinstance(layer, layers.Dense) or not is_uniform:
            return None
        offset, factor = scaling.table(1)[:, 0] if scaling else (0, 1)
        bias = 0 if layer.bias is None else layer.bias
        shift = bias - offset * factor * weights.sum(axis=(0, 1, 2))
        return {"gain": float(factor), "bias": shift.astype(np.float32)}


def _xnor_blocks(weights: Array) -> Array:
    """From (taps, channels, outputs): for each 32 outputs, and each word of a window, their words."""
    outputs = weights.shape[2]
    filters = packed(np.moveaxis(weights, 2, 0) > 0).reshape(outputs, -1)
    blocks = np.pad(filters, ((0, -outputs % WORD), (0, 0))).reshape(-1, WORD, filters.shape[1])
    return blocks.transpose(0, 2, 1).ravel()
