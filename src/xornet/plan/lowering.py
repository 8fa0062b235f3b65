"""Making a plan: which values are bits, which layers are fused, and which moves are needed."""

import math
from collections.abc import Mapping
from typing import TypeGuard

import numpy as np

from xornet.graph.graph import Graph
from xornet.graph.layers import (
    Array,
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
from xornet.plan.layouts import as_image, by_pixel, origin_of, pixels
from xornet.plan.operations import Convolution, Encoding, Epilogue, Plan, Value

_MOST_FUSED = 10


def lower(graph: Graph, watched: Mapping[int, Array] | None = None) -> Plan:
    """`graph` is folded. `watched` gives some of its thresholds a `StoreSigns.zero_until`."""
    return _Lowering(graph, watched or {}).plan()


class _Lowering:
    """The operations so far, and the values that hold each node's output as floats or as signs.

    In float32, a threshold stores bits. A reader that needs the other encoding has it made when it asks.
    """

    def __init__(self, graph: Graph, watched: Mapping[int, Array]) -> None:
        self._graph, self._watched = graph, watched
        self._input = Value((math.prod(graph.input_size),))
        self._operations: list[ops.Operation] = []
        self._floats: dict[int, Value] = {}
        self._signs: dict[int, Value] = {}
        self._fused: set[int] = set()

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
            case MaxPool() | AveragePool():
                return ops.Pool(self._as_floats(source), layer, size, self._after(node))
            case PerChannel() | Pairwise():
                return ops.Pointwise(self._as_floats(source), self._through(node, source))
            case Softmax() | Take() | Embed() | Slice() | Concat():
                sources = tuple(map(self._as_floats, inputs))
                return ops.Rowwise(sources, layer, self._new_floats(node))
        raise unknown_layer(layer)

    def _product(self, node: int, layer: Weighted, source: int) -> ops.Product:
        graph, size = self._graph, self._graph.sizes[node]
        why = self._why_float_inputs(node, layer, source)
        inputs = Encoding.FLOAT if why else Encoding.SIGN
        if isinstance(layer, Conv):
            image, window, origin = graph.sizes[source], layer.window, None
            groups, pad_value = layer.groups, float(layer.pad_value)
        else:
            origin = origin_of(graph, source)
            source, image = origin.value, as_image(origin.size)
            window, groups, pad_value = Window(image[1:]), 1, 0.0
        if inputs is Encoding.SIGN and groups == 1:
            operand = self._as_signs(source)
        else:
            operand = self._as_stored(source) if origin else self._as_floats(source)
        convolution = Convolution(
            layer, image, size[0], window, inputs, groups, pad_value, origin, why
        )
        return ops.Product(operand, convolution, size, self._after(node), node)

    def _why_float_inputs(self, node: int, layer: Weighted, source: int) -> str:
        """Empty if the layer multiplies signs by signs."""
        graph = self._graph
        if not layer.is_binary:
            return "its weights are real"
        # Gathering one bit a tap into words costs more than the floats that it would replace.
        if isinstance(layer, Conv) and layer.groups == graph.sizes[source][0]:
            return "one input a tap"
        if graph.precision(node) == "xnor":
            return ""
        if graph.holds_signs(source) and isinstance(layer, Conv):
            return f"padded with {layer.pad_value:g}"
        return "its Sign can give 0" if graph.holds_signs_or_zeros(source) else "real inputs"

    def _after(self, node: int, room: int = _MOST_FUSED) -> Epilogue:
        """From registers that hold a node's output: store it if need be, and go on into a reader."""
        readers = self._graph.readers[node]
        fusable = [reader for reader in readers if room and self._can_fuse(reader, node)]
        steps: Epilogue = ()
        if len(readers) != 1 or not fusable:
            steps = (ops.Store(self._new_floats(node)),)
        if fusable:
            steps += self._through(fusable[0], node, room - 1)
        return steps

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
            return (ops.StoreSigns(layer, self._new_signs(node), self._watched.get(node)),)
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
            return ops.FlipSigns(after.flip), ops.Store(self._new_signs(readers[0]))
        return (ops.Store(self._new_signs(node)),)

    def _gives_bits(self, layer: Layer | None) -> TypeGuard[Threshold]:
        """A float64 graph has no binary layers to read them, and tiles too narrow to fill bytes."""
        is_sign = isinstance(layer, Threshold) and layer.zero_until is None
        return is_sign and self._graph.dtype == "float32"

    def _new_floats(self, node: int) -> Value:
        self._floats[node] = Value(self._graph.sizes[node])
        return self._floats[node]

    def _new_signs(self, node: int) -> Value:
        self._signs[node] = Value(self._graph.sizes[node], Encoding.SIGN)
        return self._signs[node]

    def _as_stored(self, node: int) -> Value:
        """As floats, but the graph's input stays the flat row that it is."""
        return self._as_floats(node) if node else self._input

    def _as_floats(self, node: int) -> Value:
        if node in self._floats:
            return self._floats[node]
        if node in self._signs:
            self._operations.append(ops.Unpack(self._signs[node], self._new_floats(node)))
            return self._floats[node]
        origin = origin_of(self._graph, node)
        source = self._as_stored(origin.value)
        if origin.picks is None and source.size == self._graph.sizes[node]:
            self._floats[node] = source
        else:
            self._operations.append(ops.Move(source, origin.picks, self._new_floats(node)))
        return self._floats[node]

    def _as_signs(self, node: int) -> Value:
        if node not in self._signs:
            source, step = self._as_floats(node), ops.StoreSigns.of(self._new_signs(node))
            self._operations.append(ops.Pointwise(source, (step,)))
        return self._signs[node]
