"""A plan as a list of calls to the functions that every language's runtime implements.

Values lie pixel by pixel, channels last. Signs lie in 32-bit words, whole words for each pixel.
Integers lie in floats, which hold them exactly.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, assert_never

import numpy as np

from xornet.graph import layers, spatial, structure
from xornet.graph.graph import Graph, Scaling
from xornet.graph.layers import Array, Bits, Size, unknown_layer
from xornet.graph.quantisers import Quantise, Staircase
from xornet.graph.spatial import Window
from xornet.plan import operations as ops
from xornet.plan.layouts import is_planar
from xornet.plan.lowering import lower
from xornet.plan.operations import Encoding, Value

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


class Calls:
    """The calls for a float32 graph, in `ops`. `input_type` is "uint8", "float32" or "float64"."""

    def __init__(self, graph: Graph, input_type: str) -> None:
        self._plan, self._scaling, self._input_type = lower(graph), graph.scaling, input_type
        self.ops: list[Op] = []
        self.input = Buffer(self._plan.input.channels)
        self._buffers: dict[Value, Buffer] = {}
        for operation in self._plan.operations:
            self._add(operation)
        output = self._plan.output
        self.output = self._get(output)
        if self._plan.is_output_planar:
            self.output = self._emit(
                "transpose", output, self.output, output.pixels, output.channels
            )

    def _emit(self, function: str, like: Value, *arguments: Any, **options: Any) -> Buffer:
        """A call whose result has the size and encoding of `like`."""
        is_bits = like.encoding is Encoding.SIGN
        length = like.pixels * (words(like.channels) if is_bits else like.channels)
        self.ops.append(Op(function, arguments, Buffer(length, is_bits), **options))
        return self.ops[-1].result

    def _get(self, value: Value) -> Buffer:
        if value is self._plan.input and value not in self._buffers:
            self._buffers[value] = self.input
            if self._scaling or self._input_type != "float32":
                scaling = self._scaling or Scaling(np.zeros(1), np.ones(1))
                table = scaling.table(math.lcm(len(scaling.offset), len(scaling.factor)))
                arguments = self.input, value.channels, *table, table.shape[1]
                self._buffers[value] = self._emit("scale_input", value, *arguments)
        return self._buffers[value]

    def _add(self, operation: ops.Operation) -> None:
        match operation:
            case ops.Product():
                self._product(operation)
            case ops.Pool(source, layer, size, epilogue):
                result = Value(size, source.encoding)
                arguments: tuple[Any, ...] = self._get(source), _window(layer.window, source.size)
                function = "pool_bits" if source.encoding is Encoding.SIGN else "max_pool"
                if isinstance(layer, spatial.AveragePool):
                    function, arguments = "average_pool", (*arguments, *layer.counted_pads)
                self._finish(self._emit(function, result, *arguments), result, epilogue)
            case ops.Pointwise(source, epilogue):
                self._finish(self._get(source), source, epilogue)
            case ops.Unpack(source, target) if source.encoding is Encoding.INTEGER:
                self._buffers[target] = self._get(source)
            case ops.Unpack(source, target):
                arguments = self._get(source), target.pixels, target.channels
                self._buffers[target] = self._emit("unpack", target, *arguments)
            case ops.Move(source, picks, target):
                x = self._get(source)
                if is_planar(picks):
                    x = self._emit("transpose", target, x, target.channels, target.pixels)
                elif picks is not None:
                    x = self._emit("gather", target, x, picks.size, picks.ravel())
                self._buffers[target] = x
            case ops.Rowwise():
                self._buffers[operation.target] = self._rowwise(operation)
            case _:
                assert_never(operation)

    def _rowwise(self, operation: ops.Rowwise) -> Buffer:
        (source, *others), layer, target = operation
        x, rows, channels = self._get(source), source.pixels, source.channels
        match layer:
            case layers.Softmax(log):
                function = "log_softmax" if log else "softmax"
                return self._emit(function, target, x, rows, channels, is_in_place=True)
            case structure.Take(indices):
                return self._emit("gather", target, x, len(indices), indices)
            case structure.Embed(table):
                return self._emit("embed", target, x, channels, table, len(table) - 1)
            case structure.Slice(start, stop):
                return self._emit("slice_channels", target, x, rows, channels, start, stop)
            case structure.Concat():
                for other in others:
                    joined = Value((channels + other.channels, rows))
                    x = self._emit(
                        "join", joined, x, self._get(other), rows, channels, other.channels
                    )
                    channels = joined.channels
                return x
        assert_never(layer)

    def _finish(self, x: Buffer, like: Value, epilogue: ops.Epilogue) -> None:
        """An epilogue is a call for each step, which may work in place."""
        shape = like.pixels, like.channels
        for step in epilogue:
            match step:
                case ops.Store(target):
                    self._buffers[target] = x
                case ops.StoreSigns(threshold, target):
                    tables = threshold.level, packed(threshold.flip)
                    self._buffers[target] = self._emit("threshold", target, x, *shape, *tables)
                case ops.FlipSigns(flip):
                    arguments = x, like.pixels, words(like.channels), packed(flip)
                    x = self._emit("flip_bits", like, *arguments, is_in_place=True)
                case ops.Apply(layer):
                    function, *operands = _per_channel(layer, *shape)
                    x = self._emit(function, like, x, *operands, is_in_place=True)
                case ops.Combine(layer, other):
                    steps = other.channels * (other.pixels > 1), int(other.channels > 1)
                    operands = [self._get(other), *shape, *steps]
                    x = self._emit(_PAIRWISE[type(layer)], like, x, *operands, is_in_place=True)
                case _:
                    assert_never(step)

    def _product(self, product: ops.Product) -> None:
        source, convolution, size, epilogue, _ = product
        image, window, groups = convolution.size, convolution.window, convolution.groups
        if convolution.origin and source.encoding is not Encoding.SIGN:
            # Floats have no gaps between pixels, so a dense layer takes them as one row.
            image, window = (math.prod(image), 1, 1), Window((1, 1))
        weights = convolution.by_tap().reshape(window.taps, image[0] // groups, groups, -1)
        # In the order of the C struct.
        fields = {
            "window": _window(window, image),
            "outputs": convolution.outputs,
            "groups": groups,
            "pad": convolution.pad_value,
            "gain": 1.0,
            "weights": None,
            "signs": None,
            "bias": convolution.layer.bias,
            "levels": None,
            "flips": None,
        }
        patch = Buffer(0 if window == Window((1, 1)) else window.taps * image[0] // groups)
        codes: tuple[Any, ...] = ()
        if source.encoding is Encoding.SIGN:
            function, fields["signs"] = "xnor_layer", _xnor_blocks(weights[:, :, 0])
            patch = Buffer(2 * window.taps * words(image[0]), is_bits=True)
        elif convolution.weights is Encoding.SIGN and (groups == 1 or convolution.outputs > groups):
            function = "sign_layer"
            fields["signs"] = packed(weights > 0).transpose(2, 3, 0, 1).ravel()
            if source is self._plan.input and (
                scaling := self._pixel_scaling(convolution, weights)
            ):
                function, fields = "pixel_layer", fields | scaling
        elif (
            isinstance(bits := convolution.layer.weights, Bits) and not convolution.layer.is_binary
        ):
            function, is_whole = "integer_layer", int(source.encoding is Encoding.INTEGER)
            codes = _code_words(weights, bits), bits.width, bits.low, is_whole
        else:
            function = "float_layer"
            fields["weights"] = weights.transpose(2, 0, 1, 3).astype(np.float32).ravel()
        operand = self.input if function == "pixel_layer" else self._get(source)
        result, first = Value(size), epilogue[0]
        if isinstance(first, ops.StoreSigns) and groups == 1:
            fields |= {"levels": first.threshold.level, "flips": packed(first.threshold.flip)}
            result, epilogue = first.target, (ops.Store(first.target),)
        x = self._emit(function, result, operand, Record("layer", fields), *codes, scratch=patch)
        self._finish(x, result, epilogue)

    def _pixel_scaling(self, convolution: ops.Convolution, weights: Array) -> dict[str, Any] | None:
        """The gain and bias with which a first layer can read bytes as they are, if it can.

        Whole numbers add far faster on a microcontroller, and need no copy as floats.
        """
        scaling, bias = self._scaling, convolution.layer.bias
        is_uniform = scaling is None or len(scaling.offset) == len(scaling.factor) == 1
        if self._input_type != "uint8" or not is_uniform:
            return None
        offset, factor = scaling.table(1)[:, 0] if scaling else (0, 1)
        shift = (0 if bias is None else bias) - offset * factor * weights.sum(axis=(0, 1, 2))
        return {"gain": float(factor), "bias": shift.astype(np.float32)}


def _per_channel(layer: layers.PerChannel, rows: int, channels: int) -> tuple[Any, ...]:
    """The runtime's function for a layer, and its arguments after the input."""
    match layer:
        case layers.Activation(name):
            return f"apply_{name}", rows * channels
        case layers.Affine(scale, shift):
            return "affine", rows, channels, scale, shift
        case layers.Divide(divisor):
            return "divide", rows, channels, divisor
        case layers.PRelu(slope):
            return "prelu", rows, channels, slope
        case layers.Clip(low, high):
            return "clip", rows, channels, low, high
        case Quantise(scale, shift, low, high):
            return "quantise", rows, channels, scale, shift, low, high
        case Staircase(levels, flip, low):
            flips = flip.astype(np.int32)
            return "staircase", rows, channels, levels.T.ravel(), len(levels), flips, low
        case layers.Threshold(level, flip, ends):
            signs = np.where(flip, -1, 1).astype(np.float32)
            return "sign_or_zero", rows, channels, level, ends, signs
    raise unknown_layer(layer)


def _code_words(weights: Array, bits: Bits) -> Array:
    """From (taps, channels, groups, outputs): a row of words for each few terms, with one an output."""
    per_word, terms = WORD // bits.width, weights.shape[0] * weights.shape[1]
    codes: Array = (weights.reshape(terms, -1).astype(np.int32) - bits.low).astype(np.uint32)
    codes = np.pad(codes, ((0, -terms % per_word), (0, 0))).reshape(-1, per_word, codes.shape[1])
    shifts = bits.width * np.arange(per_word, dtype=np.uint32)
    return np.bitwise_or.reduce(codes << shifts[:, None], axis=1).ravel()


def _xnor_blocks(weights: Array) -> Array:
    """From (taps, channels, outputs): for each 32 outputs, and each word of a window, their words."""
    outputs = weights.shape[2]
    filters = packed(np.moveaxis(weights, 2, 0) > 0).reshape(outputs, -1)
    blocks = np.pad(filters, ((0, -outputs % WORD), (0, 0))).reshape(-1, WORD, filters.shape[1])
    return blocks.transpose(0, 2, 1).ravel()
