"""From an ONNX model to a graph that gives the file's own result, or a refusal that names a node."""

import dataclasses
import os
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

from xornet.errors import ModelError
from xornet.graph.graph import Graph, Scaling, check_size
from xornet.graph.interface import Interface
from xornet.graph.layers import require
from xornet.onnx.comparisons import Comparison
from xornet.onnx.items import Choice, Item, Labelled, WideInput
from xornet.onnx.labels import find_interface
from xornet.onnx.lookups import is_lookup, narrowed_range
from xornet.onnx.nodes import Call
from xornet.onnx.number_types import is_exact, range_of
from xornet.onnx.operation import Context, Operation
from xornet.onnx.operators import apply, identity_of
from xornet.onnx.outline import Outline, require_one
from xornet.onnx.tensors import DTYPES, Tensor, compacted
from xornet.onnx.uses import ELEMENTWISE
from xornet.onnx.values import InexactError, Refused, Value, to_graph

_REAL_TYPES = (TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.BFLOAT16)
_INPUT_LIMITS = (2**48, 2**31, 2**20)
"""Tried in turn on integer inputs, until every integer in the graph is proven to be exact."""


def read(path: str | os.PathLike[str]) -> tuple[Graph, Interface]:
    try:
        model = onnx.load(path, format="protobuf")
    except OSError as error:
        raise ModelError(f"Cannot load {path}: {error.strerror or error}.") from error
    except Exception as error:
        raise ModelError(
            f"Cannot load {path}: it is damaged, or not an ONNX file ({error})."
        ) from error
    try:
        return convert(model)
    except ModelError as error:
        raise ModelError(f"Cannot import {path}: {error}.") from None


def convert(model: onnx.ModelProto) -> tuple[Graph, Interface]:
    """The graph is in float32 if that holds every tensor of the file, and otherwise in float64."""
    try:
        with np.errstate(all="ignore"):
            file = Outline(model)
            limits = _INPUT_LIMITS if _has_integer_input(file) else _INPUT_LIMITS[:1]
            *earlier, last = [("float32", 2**53), *(("float64", limit) for limit in limits)]
            for float_type, limit in earlier:
                try:
                    return _Importer(file, float_type, limit).result()
                except InexactError:
                    continue
            return _Importer(file, *last).result()
    except (ModelError, MemoryError):
        raise
    except Exception as error:
        raise ModelError(f"it is not a valid ONNX model ({_first_line(error)})") from error


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0][:200].rstrip(".")


def _has_integer_input(file: Outline) -> bool:
    return file.element in DTYPES and DTYPES[file.element].kind != "f"


class _Importer:
    """One attempt at a file: what each name stands for, as its nodes are taken in turn."""

    def __init__(self, file: Outline, float_type: str, limit: int) -> None:
        self._file = file
        self._origin = Value(check_size(file.size or (1,)), float_type)
        self._input_range = None
        if _has_integer_input(file):
            low, high = range_of(DTYPES[file.element])
            self._input_range = max(low, -limit), min(high, limit)
        tensor = Tensor(self._origin, tuple(range(len(file.size))), file.element, self._input_range)
        self._context = Context(tensor, file.batch, file.uses)
        self._scaling: WideInput | None = None
        self._items: dict[str, Item | Refused] = {**file.constants, file.input: self._start(tensor)}
        self._seen: dict[Any, list[Item | Refused]] = {}
        self._lookups: list[Operation] = []

    def _start(self, tensor: Tensor) -> Item:
        if tensor.bounds:
            is_wide = not is_exact(tensor.bounds, self._origin.dtype)
        else:
            is_wide = tensor.element == TensorProto.DOUBLE and self._origin.dtype == "float32"
        if is_wide:
            return WideInput(tensor, np.zeros(()), np.ones(()))
        return tensor.narrowed() if tensor.element in DTYPES else tensor

    def result(self) -> tuple[Graph, Interface]:
        file = self._file
        for call in file.calls:
            self._take(call)
        name = self._main_output()
        scores = self._tensor_of(name)
        if (
            scores.bounds
            and self._origin.dtype == "float32"
            and not is_exact(scores.bounds, "float32")
        ):
            raise InexactError("its integers are too large for float32")
        scaling = file.notes.scaling() if file.notes and file.notes.start else self._input_scaling()
        graph = to_graph(self._origin, scores.plain)
        graph = dataclasses.replace(graph, scaling=scaling, output_offset=file.output_offset)
        if file.notes:
            file.notes.interface.check(graph)
            return graph, file.notes.interface
        others = {
            each: self._item(each)
            for each in self._file.outputs
            if each != name or isinstance(self._item(each), Choice | Labelled)
        }
        # skl2onnx gives every classifier a label.
        if file.is_from_skl2onnx and not others:
            interface = Interface(is_imported=True)
        else:
            interface = find_interface(graph, scores, others)
        input_range = self._input_range
        for op in self._lookups:
            input_range = narrowed_range(op, input_range)
        return graph, dataclasses.replace(interface, input_range=input_range)

    def _main_output(self) -> str:
        """Beside an output of reals, the others are taken for labels."""
        reals = [
            name
            for name, element in self._file.outputs.items()
            if element in (*_REAL_TYPES, TensorProto.UNDEFINED)
            and not isinstance(self._item(name), Choice)
        ]
        names = reals or list(self._file.outputs)
        items = [self._item(name) for name in names]
        # The two outputs of a `TopK` are one choice.
        if not (isinstance(items[0], Choice) and all(item is items[0] for item in items)):
            require_one("outputs", names)
        return names[0]

    def _tensor_of(self, name: str) -> Tensor:
        item = self._item(name)
        if isinstance(item, Refused):
            raise item.error
        if isinstance(item, WideInput):
            raise InexactError("its output is wider than float32")
        require(not isinstance(item, Choice) or len(item.labels) > 1, "it picks among one class")
        if isinstance(item, Choice | Labelled):
            return item.scores
        if not isinstance(item, Tensor | Comparison):
            raise ModelError("its output does not depend on its input")
        return item.tensor if isinstance(item, Comparison) else item

    def _take(self, call: Call) -> None:
        node = call.node
        inputs = [self._item(name) if name else None for name in node.input]
        # Equal nodes share their results, so that a term cancels against its copy.
        key = (
            (node.domain, node.op_type, call.opset, *map(bool, node.output)),
            *map(identity_of, inputs),
            *(attribute.SerializeToString() for attribute in node.attribute),
        )
        if node.op_type in ("Reshape", "Squeeze"):
            key += tuple(node.output[0] in names for names in self._file.uses)
        if key not in self._seen:
            self._seen[key] = self._results(call, inputs)
        results = self._seen[key]
        unsupported = Refused(ModelError(f"{_title(node)}: only its first output is supported"))
        for index, name in enumerate(node.output):
            self._items[name] = results[index] if index < len(results) else unsupported

    def _item(self, name: str) -> Item | Refused:
        require(name in self._items, f"the tensor {name!r} is used before it is made")
        return self._items[name]

    def _results(self, call: Call, inputs: list[Any]) -> list[Item | Refused]:
        node = call.node
        if refusal := next((item for item in inputs if isinstance(item, Refused)), None):
            return [refusal] * len(node.output)
        op = Operation(node, inputs, call.opset, self._context)
        try:
            results: list[Item | Refused] = [self._in_graph(result) for result in apply(op)]
            if is_lookup(op) and isinstance(results[0], Tensor):
                self._lookups.append(op)
            return results
        except MemoryError:
            raise
        except Exception as error:
            kind = InexactError if isinstance(error, InexactError) else ModelError
            refusal = Refused(kind(f"{_title(node)}: {_first_line(error)}"))
        return [_stand_in(op, refusal)] * len(node.output)

    def _in_graph(self, result: Item) -> Item:
        """A wide input that has become float32 is the graph's input, after its one scaling."""
        if not isinstance(result, WideInput) or result.element != TensorProto.FLOAT:
            return result
        self._scaling = first = self._scaling or result
        if np.any(first.offset != result.offset) or np.any(first.factor != result.factor):
            raise InexactError("the input is scaled in two ways")
        return dataclasses.replace(result.tensor, bounds=None)

    def _input_scaling(self) -> Scaling | None:
        wide = self._scaling
        if not wide or (not wide.offset.any() and (wide.factor == 1).all()):
            return None
        rows = (np.broadcast_to(each, wide.size).flatten() for each in (wide.offset, wide.factor))
        return Scaling(*map(compacted, rows))


def _stand_in(op: Operation, refusal: Refused) -> Tensor | Refused:
    """An elementwise function of reals may yet cancel in a straight-through sum, so it gets a shape."""
    tensors = [item for item in op.inputs if isinstance(item, Tensor)]
    if op.kind not in ELEMENTWISE or not tensors or (like := tensors[0]).bounds:
        return refusal
    try:
        if (op.size, op.element) != (like.size, like.element):
            return refusal
    except Exception:
        return refusal
    sources = tuple(tensor.value for tensor in tensors)
    return dataclasses.replace(
        like, value=Value(like.value.size, like.value.dtype, refusal, sources)
    )


def _title(node: onnx.NodeProto) -> str:
    return f"{node.op_type} (node {(node.name or ''.join(node.output[:1]))!r})"
