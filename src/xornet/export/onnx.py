"""A graph as ONNX's standard operators, with QDQ for its integers, or as QONNX."""

import math
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from xornet.export import onnx_integers as integers
from xornet.export.sources import description
from xornet.export.spellings import listed_spellings
from xornet.graph import layers, spatial, structure
from xornet.graph.graph import Graph
from xornet.graph.interface import Column, Interface
from xornet.graph.layers import Array, Size, unknown_layer
from xornet.graph.quantisers import Quantise, Staircase
from xornet.onnx.notes import Notes, write_notes

OPSET, ML_OPSET, IR_VERSION = 13, 2, 8
_QONNX = "qonnx.custom_op.general"
_SAME_NAMES = "relu sigmoid tanh abs exp sin erf sqrt reciprocal elu round floor"
_OPERATORS = {name: name.title() for name in _SAME_NAMES.split()}
_OPERATORS["float32"] = "Identity"


class _Writer:
    """The nodes, constants and shapes of the ONNX graph so far, and the names that are taken."""

    def __init__(self, is_qonnx: bool, taken: set[str]) -> None:
        self.is_qonnx, self._taken = is_qonnx, taken
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self.shapes: list[onnx.ValueInfoProto] = []
        self._fused: set[int] = set()
        """The quantisers whose scale and shift are in the weights and bias before them."""
        self.batch = 1 if is_qonnx else "rows"

    def name(self, wanted: str) -> str:
        """Users' column names are tensor names too, so others give way to them."""
        while wanted in self._taken:
            wanted += "_"
        self._taken.add(wanted)
        return wanted

    def add(self, operator: str, *inputs: Any, output: str | None = None, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        for index, name in enumerate(names):
            if self.is_qonnx and name in names[:index]:
                # QONNX's executor cannot give one tensor to a node twice.
                names[index] = self.add("Mul", name, 1.0)
        output = output or self.name(f"{operator.lower()}{len(self.nodes)}")
        self.nodes.append(
            helper.make_node(operator, names, [output], f"node{len(self.nodes)}", **attributes)
        )
        return output

    def _constant(self, value: Any) -> str:
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        self.constants.append(
            numpy_helper.from_array(array, self.name(f"constant{len(self.constants)}"))
        )
        return self.constants[-1].name

    def custom(self, operator: str, shape: Size, *inputs: Any, **attributes: Any) -> str:
        """Shape inference does not know QONNX's operators, so the result's shape is stated."""
        name = self.add(operator, *inputs, domain=_QONNX, **attributes)
        self.shapes.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
        return name

    def node(self, graph: Graph, value: int, inputs: list[str]) -> str:
        layer, (source, *_) = graph.node(value)
        x, add, size = inputs[0], self.add, graph.sizes[value]

        def by_channel(values: Array) -> Array:
            return values.astype(np.float32).reshape(-1, *[1] * (len(size) - 1))

        match layer:
            case layers.Dense() | spatial.Conv():
                return self._weighted(graph, value, layer, x)
            case Quantise(scale, shift, low, high):
                if value not in self._fused:
                    x = add("Add", add("Mul", x, by_channel(scale)), by_channel(shift))
                return integers.rounded(self, x, size, low, high)
            case Staircase():
                return integers.staircase(self, layer, x, size)
            case layers.Affine(scale, shift):
                return add("Add", add("Mul", x, by_channel(scale)), by_channel(shift))
            case layers.Divide(divisor):
                return add("Div", x, by_channel(divisor))
            case layers.Threshold(level, flip, np.ndarray() as ends):
                sides = by_channel(np.where(flip, -1, 1))
                below = add("Where", add("GreaterOrEqual", x, by_channel(level)), 0.0, -sides)
                return add("Where", add("GreaterOrEqual", x, by_channel(ends)), sides, below)
            case layers.Threshold(level, flip) if self.is_qonnx:
                sides = by_channel(np.where(flip, -1, 1))
                shifted = add("Sub", add("Mul", x, sides), sides * by_channel(_pivots(level, flip)))
                return self.custom("BipolarQuant", (1, *size), shifted, 1.0)
            case layers.Threshold(level, flip):
                sides = by_channel(np.where(flip, -1, 1))
                return add("Where", add("GreaterOrEqual", x, by_channel(level)), sides, -sides)
            case layers.Activation("step"):
                return add("Cast", add("GreaterOrEqual", x, 0.0), to=TensorProto.FLOAT)
            case layers.Activation("float16"):
                return add("Cast", add("Cast", x, to=TensorProto.FLOAT16), to=TensorProto.FLOAT)
            case layers.Activation(name):
                return add(_OPERATORS[name], x)
            case layers.PRelu(slope):
                return add("PRelu", x, by_channel(slope))
            case layers.Clip(low, high):
                return add("Min", add("Max", x, by_channel(low)), by_channel(high))
            case layers.Softmax(log):
                return add("LogSoftmax" if log else "Softmax", x, axis=1)
            case spatial.MaxPool(window):
                return self._max_pool(window, x)
            case spatial.AveragePool():
                return self._average_pool(layer, x, graph.sizes[source])
            case structure.Add():
                return add("Add", *inputs)
            case structure.Multiply():
                return add("Mul", *inputs)
            case structure.Mask():
                return add("Where", add("Greater", inputs[1], 0.0), x, 0.0)
            case structure.Concat():
                return add("Concat", *inputs, axis=1)
            case structure.Slice(start, stop):
                return add("Slice", x, [start], [stop], [1])
            case structure.Take(indices):
                return add("Gather", x, indices, axis=1)
            case structure.Embed(table):
                places = add("Cast", add("Clip", x, 0.0, len(table) - 1.0), to=TensorProto.INT64)
                # Processors cast NaN to 0 or to the lowest integer.
                return add("Gather", table, add("Max", places, 0))
            case structure.Transpose(order):
                return add("Transpose", x, perm=[0, *(axis + 1 for axis in order)])
            case structure.Reshape():
                return add("Reshape", x, [0, *size])
        raise unknown_layer(layer)

    def _weighted(self, graph: Graph, value: int, layer: layers.Weighted, x: str) -> str:
        weights: Any = layer.weights
        bias: list[Any] = [] if layer.bias is None else [layer.bias]
        if not self.is_qonnx and (after := integers.fused_requantisation(graph, value)):
            self._fused.update(graph.readers[value])
            weights, *bias = integers.scaled_weights_and_bias(self, layer, after)
        elif isinstance(weights, layers.Bits):
            is_integer = graph.has_integer_sums(value) and graph.precision(value) != "xnor"
            inputs = graph.spans[graph.node(value).inputs[0]] if is_integer else None
            weights = integers.weights(self, layer, inputs)
        if not isinstance(layer, spatial.Conv):
            return self.add("Gemm" if bias else "MatMul", x, weights, *bias)
        window = _window(layer.window)
        if layer.pad_value:
            x = self._padded(x, window.pop("pads"), layer.pad_value)
        return self.add("Conv", x, weights, *bias, group=layer.groups, **window)

    def _padded(self, x: str, pads: Size, value: float) -> str:
        top, left, bottom, right = pads
        return self.add("Pad", x, [0, 0, top, left, 0, 0, bottom, right], float(value))

    def _max_pool(self, window: spatial.Window, x: str) -> str:
        attributes = _window(window)
        if not _has_small_pads(window):
            x = self._padded(x, attributes.pop("pads"), -math.inf)
        return self.add("MaxPool", x, **attributes)

    def _average_pool(self, layer: spatial.AveragePool, x: str, size: Size) -> str:
        window = _window(layer.window)
        is_plain = layer.window.dilation == (1, 1) and _has_small_pads(layer.window)
        if is_plain and layer.counted_pads in ((0, 0, 0, 0), layer.window.pads):
            del window["dilations"]
            return self.add(
                "AveragePool", x, count_include_pad=int(any(layer.counted_pads)), **window
            )
        sums = self.add(
            "Conv",
            x,
            np.ones((size[0], 1, *layer.window.kernel), np.float32),
            group=size[0],
            **window,
        )
        return self.add("Div", sums, layer.divisors(size).astype(np.float32))

    def column(self, column: Column, name: str) -> list[str]:
        add = self.add
        if column.kind == "category":
            codes = listed_spellings(column.categories)
            table: dict[str, Any] = {
                "keys_strings": list(codes),
                "values_int64s": list(codes.values()),
                "default_int64": -1,
            }
            return [
                add(
                    "Cast",
                    add("LabelEncoder", name, domain="ai.onnx.ml", **table),
                    to=TensorProto.DOUBLE,
                )
            ]
        is_missing = add("IsNaN", name)
        if column.utc_offset:
            # Whole milliseconds add exactly, so midnight stays midnight.
            day, ahead = np.array([86_400_000.0]), np.array([60_000.0 * column.utc_offset])
            name = add("Div", add("Add", add("Round", add("Mul", name, day)), ahead), day)
        value = add("Where", is_missing, np.float64(column.fill or 0).reshape(1), name)
        periods = [np.array([period]) for period in column.periods]
        # Mod takes the sign of a date before 1970, so it is applied twice.
        phases = [
            add("Mod", add("Add", add("Mod", value, each, fmod=1), each), each, fmod=1)
            for each in periods
        ]
        return [
            value,
            *phases,
            *([add("Cast", is_missing, to=TensorProto.DOUBLE)] if column.flags_missing else []),
        ]


def _pivots(levels: Array, flip: Array) -> Array:
    """Finite numbers p such that x ≥ p, or x ≤ p where `flip` is set, gives the threshold's +1."""
    info = np.finfo(np.float32)
    below = np.nextafter(levels, np.float32(-np.inf))
    below = np.where(np.abs(levels) <= info.tiny, np.where(levels > 0, 0, -info.tiny), below)
    return np.where(flip, below, levels).clip(info.min, info.max)


def _has_small_pads(window: spatial.Window) -> bool:
    """ONNX Runtime refuses a pool whose padding is as large as its kernel."""
    return all(pad < side for pad, side in zip(window.pads, window.kernel * 2, strict=True))


def _window(window: spatial.Window) -> dict[str, Any]:
    return {
        "kernel_shape": window.kernel,
        "strides": window.stride,
        "dilations": window.dilation,
        "pads": window.pads,
    }


def to_onnx(graph: Graph, interface: Interface, is_qonnx: bool) -> onnx.ModelProto:
    """QONNX is for hardware, so it has a batch of 1, one input of numbers and no labels."""
    writer = _Writer(is_qonnx, set())
    inputs, start = _inputs(writer, graph, interface)
    values = [start]
    for value, node in enumerate(graph.nodes, 1):
        values.append(writer.node(graph, value, [values[at] for at in node.inputs]))
    if graph.output_offset is None:
        output = writer.add("Identity", values[-1], output=writer.name("output"))
    else:
        wide = writer.add("Cast", values[-1], to=TensorProto.DOUBLE)
        output = writer.add("Add", wide, graph.output_offset, output=writer.name("output"))
    element = TensorProto.FLOAT if graph.output_offset is None else TensorProto.DOUBLE
    outputs = [helper.make_tensor_value_info(output, element, [writer.batch, *graph.sizes[-1]])]
    if interface.labels and not is_qonnx:
        outputs.append(_labels(writer, graph, interface, output))
    proto = helper.make_graph(
        writer.nodes,
        "xornet",
        inputs,
        outputs,
        writer.constants,
        "\n".join(description(graph, interface)),
        writer.shapes,
    )
    versions = {"": OPSET, "ai.onnx.ml": ML_OPSET, _QONNX: 1}
    opsets = [
        helper.make_opsetid(domain, versions[domain])
        for domain in sorted({"", *(node.domain for node in writer.nodes)})
    ]
    model = helper.make_model(
        proto, opset_imports=opsets, ir_version=IR_VERSION, producer_name="xornet"
    )
    notes = Notes(interface)
    if start != inputs[0].name:
        arrays = vars(graph.scaling) if graph.scaling else {}
        scaling: dict[str, Any] = {name: tuple(array.tolist()) for name, array in arrays.items()}
        notes = Notes(interface, start, graph.input_size, **scaling)
    write_notes(model, notes)
    return onnx.shape_inference.infer_shapes(model) if is_qonnx else model


def _inputs(
    writer: _Writer, graph: Graph, interface: Interface
) -> tuple[list[onnx.ValueInfoProto], str]:
    """The file's inputs, and the tensor that the layers start from."""
    columns = [column for column in interface.columns if column.is_input and not writer.is_qonnx]
    scaling = graph.scaling
    is_double = bool(columns) or bool(scaling and scaling.is_far)
    if columns:
        names = [writer.name(column.name or "unnamed") for column in columns]
        kinds = (
            TensorProto.STRING if column.kind == "category" else TensorProto.DOUBLE
            for column in columns
        )
        inputs = [
            helper.make_tensor_value_info(name, kind, [writer.batch, 1])
            for name, kind in zip(names, kinds, strict=True)
        ]
        x = writer.add(
            "Concat",
            *(part for pair in zip(columns, names, strict=True) for part in writer.column(*pair)),
            axis=1,
        )
    else:
        x = writer.name("input")
        kind = TensorProto.DOUBLE if is_double else TensorProto.FLOAT
        inputs = [helper.make_tensor_value_info(x, kind, [writer.batch, *graph.input_size])]
    if scaling:
        is_uniform = len(scaling.offset) == len(scaling.factor) == 1
        table = (
            scaling.table(1)
            if is_uniform
            else scaling.table(math.prod(graph.input_size)).reshape(2, *graph.input_size)
        )
        offset, factor = table.astype(np.float64 if is_double else np.float32)
        x = writer.add("Mul", writer.add("Sub", x, offset), factor)
    return inputs, writer.add("Cast", x, to=TensorProto.FLOAT) if is_double else x


def _labels(
    writer: _Writer, graph: Graph, interface: Interface, output: str
) -> onnx.ValueInfoProto:
    outputs = math.prod(graph.sizes[-1])
    scores = output if len(graph.sizes[-1]) == 1 else writer.add("Flatten", output)
    if interface.task == "classification" and outputs > 1:
        index = writer.add("ArgMax", scores, axis=1, keepdims=0)
    else:
        index = writer.add(
            "Cast",
            writer.add("GreaterOrEqual", scores, interface.middle(graph)),
            to=TensorProto.INT64,
        )
        index = writer.add("Reshape", index, [-1]) if interface.task == "classification" else index
    labels = np.array(interface.labels)
    labels = labels if labels.dtype.kind in "ib" else labels.astype(str).astype(object)
    if labels.dtype == np.int64 and np.array_equal(labels, np.arange(len(labels))):
        name = writer.add("Identity", index, output=writer.name("label"))
    else:
        name = writer.add("Gather", labels, index, output=writer.name("label"))
    shape = [writer.batch, outputs] if interface.task == "logic" else [writer.batch]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(labels.dtype), shape)
