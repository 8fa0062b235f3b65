"""Making a plan: which values are bits or bytes, which layers are fused, and which moves are needed."""

import math
from collections.abc import Mapping
from typing import TypeGuard

import numpy as np

from xornet.graph.graph import Graph
from xornet.graph.layers import (
    Array,
    Bits,
    Layer,
    PerChannel,
    Softmax,
    Threshold,
    Weighted,
    unknown_layer,
)
from xornet.graph.spatial import AveragePool, Conv, MaxPool, Window
from xornet.graph.structure import (
    Add,
    Concat,
    Embed,
    Mask,
    Multiply,
    Pairwise,
    Rearrangement,
    Slice,
    Take,
)
from xornet.plan import operations as ops
from xornet.plan.layouts import Origin, as_image, by_pixel, origin_of, pixels
from xornet.plan.operations import Convolution, Encoding, Epilogue, Plan, Value

_MOST_FUSED = 10
_FEW_CHANNELS = 4
"""Integers are multiplied four channels at a time, so a dense layer takes fewer as one flat row."""


def lower(graph: Graph, watched: Mapping[int, Array] | None = None) -> Plan:
    """`graph` is folded. `watched` gives some of its thresholds a `StoreSigns.zero_until`."""
    return _Lowering(graph, watched or {}).plan()


class _Lowering:
    """The operations so far, and the values that hold each node's output in each encoding.

    In float32, a threshold stores bits, and few whole numbers are stored as integers for the readers
    that take those. A reader that needs another encoding has it made when it asks.
    """

    def __init__(self, graph: Graph, watched: Mapping[int, Array]) -> None:
        self._graph, self._watched = graph, watched
        self._input = Value((math.prod(graph.input_size),))
        self._operations: list[ops.Operation] = []
        self._floats: dict[int, Value] = {}
        self._signs: dict[int, Value] = {}
        self._integers: dict[int, Value] = {}
        self._fused: set[int] = set()
        self._read: dict[int, set[Encoding]] = {}
        for node in range(len(graph.nodes), 0, -1):
            self._read[node] = self._encoding_read(node)

    def plan(self) -> Plan:
        graph = self._graph
        for node, (layer, inputs) in enumerate(graph.nodes, 1):
            # A rearrangement is carried out only if a reader needs it.
            if node not in self._fused and not isinstance(layer, Rearrangement):
                self._operations.append(self._operation(node, layer, inputs))
        last, size = len(graph.nodes), graph.sizes[-1]
        origin = origin_of(graph, last)
        wanted = by_pixel(np.arange(math.prod(size)).reshape(size))
        if origin.picks is not None and np.array_equal(origin.picks, wanted):
            # The caller wants the order in which the origin lies, as from a channels-last graph.
            output, is_planar = self._as_stored(origin.value), False
        else:
            output, is_planar = self._as_floats(last), pixels(size) > 1 and size[0] > 1
        return Plan(self._input, tuple(self._operations), output, is_planar)

    def _operation(self, node: int, layer: Layer, inputs: tuple[int, ...]) -> ops.Operation:
        source, size = inputs[0], self._graph.sizes[node]
        match layer:
            case Weighted():
                return self._product(node, layer, source)
            case MaxPool() if source in self._signs:
                return ops.Pool(self._signs[source], layer, size, self._after_sign_pool(node))
            case MaxPool() if Encoding.INTEGER in self._read[node]:
                operand = self._packed(source, Encoding.INTEGER)
                store = ops.Store(self._new(node, Encoding.INTEGER))
                return ops.Pool(operand, layer, size, (store,))
            case MaxPool() | AveragePool():
                return ops.Pool(self._as_floats(source), layer, size, self._after(node))
            case PerChannel() | Pairwise():
                return ops.Pointwise(self._as_floats(source), self._through(node, source))
            case Concat() if self._read[node] == {Encoding.INTEGER}:
                sources = tuple(self._packed(each, Encoding.INTEGER) for each in inputs)
                return ops.Rowwise(sources, layer, self._new(node, Encoding.INTEGER))
            case Softmax() | Take() | Embed() | Slice() | Concat():
                sources = tuple(map(self._as_floats, inputs))
                return ops.Rowwise(sources, layer, self._new(node))
        raise unknown_layer(layer)

    def _product(self, node: int, layer: Weighted, source: int) -> ops.Product:
        graph, size = self._graph, self._graph.sizes[node]
        inputs, why = self._inputs_of(node)
        span = graph.spans[source] if inputs is Encoding.INTEGER else None
        if isinstance(layer, Conv):
            image, window, origin = graph.sizes[source], layer.window, None
            groups, pad_value = layer.groups, float(layer.pad_value)
        else:
            origin = origin_of(graph, source)
            source, image = origin.value, as_image(origin.size)
            window, groups, pad_value = Window(image[1:]), 1, 0.0
        if inputs is Encoding.INTEGER:
            operand = self._packed(source, inputs)
            if origin and image[0] < _FEW_CHANNELS < pixels(image):
                flat = Value((math.prod(image),), inputs, operand.low)
                self._operations.append(ops.Move(operand, None, flat))
                operand, image, window = flat, as_image(flat.size), Window((1, 1))
        elif inputs is Encoding.SIGN and groups == 1:
            operand = self._packed(source, inputs)
        else:
            operand = self._as_stored(source) if origin else self._as_floats(source)
        convolution = Convolution(
            layer, image, size[0], window, inputs, groups, pad_value, origin, why, span
        )
        return ops.Product(operand, convolution, size, self._after(node), node)

    def _inputs_of(self, node: int) -> tuple[Encoding, str]:
        """How a layer with weights multiplies its inputs and, if as floats, why."""
        graph = self._graph
        layer, (source,) = graph.node(node)
        assert isinstance(layer, Weighted)
        if not isinstance(layer.weights, Bits):
            return Encoding.FLOAT, "its weights are real"
        if graph.precision(node) == "xnor":
            # Gathering one bit a tap into words costs more than the floats that it would replace.
            if isinstance(layer, Conv) and layer.groups == graph.sizes[source][0]:
                return Encoding.FLOAT, "one input a tap"
            return Encoding.SIGN, ""
        if not graph.holds_bytes(source):
            has_levels = graph.spans[source] is not None
            return Encoding.FLOAT, "inputs of over 8 bits" if has_levels else "real inputs"
        if graph.has_integer_sums(node):
            return Encoding.INTEGER, ""
        if isinstance(layer, Conv) and not float(layer.pad_value).is_integer():
            return Encoding.FLOAT, f"padded with {layer.pad_value:g}"
        return Encoding.FLOAT, "its sums could pass 32 bits"

    def _encoding_read(self, reader: int) -> set[Encoding]:
        """Those in which this node would best get its input. Its own readers' are known already."""
        graph = self._graph
        layer, inputs = graph.node(reader)
        if isinstance(layer, Weighted) and self._inputs_of(reader)[0] is Encoding.INTEGER:
            return {Encoding.INTEGER}
        if graph.holds_bytes(reader) and len({graph.spans[each] for each in inputs}) == 1:
            if isinstance(layer, MaxPool):
                return {Encoding.INTEGER}
            if isinstance(layer, Rearrangement | Concat) and graph.readers[reader]:
                return self._encodings_for(graph.readers[reader])
        return {Encoding.FLOAT}

    def _encodings_for(self, readers: list[int]) -> set[Encoding]:
        return set().union(*(self._read[reader] for reader in readers))

    def _after(self, node: int, room: int = _MOST_FUSED) -> Epilogue:
        """From registers that hold a node's output: store it if need be, and go on into a reader."""
        readers = list(self._graph.readers[node])
        fused = next((each for each in readers if room and self._can_fuse(each, node)), None)
        if fused:
            readers.remove(fused)
        wanted = self._encodings_for(readers) if readers or fused else {Encoding.FLOAT}
        steps = tuple(ops.Store(self._new(node, each)) for each in Encoding if each in wanted)
        return steps + self._through(fused, node, room - 1) if fused else steps

    def _can_fuse(self, reader: int, node: int) -> bool:
        layer, inputs = self._graph.node(reader)
        if not isinstance(layer, Pairwise):
            return isinstance(layer, PerChannel)
        first, second = inputs
        if first == node:
            return second in self._floats
        is_whole = self._graph.sizes[node] == self._graph.sizes[reader]
        return is_whole and first in self._floats and not isinstance(layer, Mask)

    def _through(self, node: int, source: int, room: int = _MOST_FUSED) -> Epilogue:
        """From registers that hold `source`, through the layer that computes `node` from it."""
        layer, inputs = self._graph.node(node)
        self._fused.add(node)
        if self._gives_bits(layer):
            return (ops.StoreSigns(layer, self._new(node, Encoding.SIGN), self._watched.get(node)),)
        step: ops.Step
        if isinstance(layer, Add | Multiply | Mask):
            first, second = inputs
            step = ops.Combine(layer, self._as_floats(second if first == source else first))
        elif isinstance(layer, PerChannel):
            step = ops.Apply(layer)
        else:
            raise unknown_layer(layer)
        return (step, *self._after(node, room))

    def _after_sign_pool(self, node: int) -> Epilogue:
        """Folding moves a threshold before a pool, and leaves its flips as one at 0 after it."""
        readers = self._graph.readers[node]
        after = self._graph.layer(readers[0]) if len(readers) == 1 else None
        if self._gives_bits(after) and not after.level.any():
            self._fused.add(readers[0])
            return ops.FlipSigns(after.flip), ops.Store(self._new(readers[0], Encoding.SIGN))
        return (ops.Store(self._new(node, Encoding.SIGN)),)

    def _gives_bits(self, layer: Layer | None) -> TypeGuard[Threshold]:
        """A float64 graph has no binary layers to read them, and tiles too narrow to fill bytes."""
        is_sign = isinstance(layer, Threshold) and layer.zero_until is None
        return is_sign and self._graph.dtype == "float32"

    def _holding(self, encoding: Encoding) -> dict[int, Value]:
        if encoding is Encoding.FLOAT:
            return self._floats
        return self._signs if encoding is Encoding.SIGN else self._integers

    def _new(self, node: int, encoding: Encoding = Encoding.FLOAT) -> Value:
        span = self._graph.spans[node]
        low = span.low if span and encoding is Encoding.INTEGER else 0
        value = self._holding(encoding)[node] = Value(self._graph.sizes[node], encoding, low)
        return value

    def _as_stored(self, node: int) -> Value:
        """As floats, but the graph's input stays the flat row that it is."""
        return self._as_floats(node) if node else self._input

    def _as_floats(self, node: int) -> Value:
        if node in self._floats:
            return self._floats[node]
        if packed := self._integers.get(node) or self._signs.get(node):
            self._operations.append(ops.Unpack(packed, self._new(node)))
            return self._floats[node]
        origin = origin_of(self._graph, node)
        return self._moved(self._as_stored(origin.value), origin, node)

    def _moved(self, source: Value, origin: Origin, node: int) -> Value:
        holding = self._holding(source.encoding)
        if origin.picks is None and source.size == self._graph.sizes[node]:
            holding[node] = source
        else:
            target = self._new(node, source.encoding)
            self._operations.append(ops.Move(source, origin.picks, target))
        return holding[node]

    def _packed(self, node: int, encoding: Encoding) -> Value:
        """As signs or as integers."""
        if node in self._holding(encoding):
            return self._holding(encoding)[node]
        origin = origin_of(self._graph, node)
        if encoding is Encoding.INTEGER and origin.value in self._integers:
            return self._moved(self._integers[origin.value], origin, node)
        source, target = self._as_floats(node), self._new(node, encoding)
        step = ops.StoreSigns.of(target) if encoding is Encoding.SIGN else ops.Store(target)
        self._operations.append(ops.Pointwise(source, (step,)))
        return target
