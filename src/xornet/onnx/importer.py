"""From an ONNX model to a graph."""

import dataclasses
import math
import os
from typing import Any

import numpy as np
import onnx
from onnx import inliner, numpy_helper

from xornet.errors import ModelError
from xornet.graph.graph import Graph, check_size
from xornet.graph.interface import Interface
from xornet.graph.layers import Size, require
from xornet.onnx import elementwise, products, shapes
from xornet.onnx.notes import Notes, read_notes
from xornet.onnx.operation import Item, Operation
from xornet.onnx.steps import Step
from xornet.onnx.tensors import Refused, Tensor, Value, to_graph

MOST_ONNX_NODES = 100_000
_ANY_BATCH = 1_000_003
"""Stands for the batch's length where the file leaves it open: a prime that no layer's size will be."""
_HANDLERS = {**elementwise.HANDLERS, **products.HANDLERS, **shapes.HANDLERS}
_LABEL_TYPES = (onnx.TensorProto.STRING, onnx.TensorProto.INT64, onnx.TensorProto.BOOL)
_QONNX = ("BipolarQuant", "Quant", "IntQuant")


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
    """A vector of two outputs or more is taken as class scores."""
    try:
        notes = read_notes(model)
        inlined = inliner.inline_local_functions(model) if model.functions else model
        graph = _Importer(inlined, notes).graph()
        if notes:
            graph = dataclasses.replace(graph, scaling=notes.scaling())
            notes.interface.check(graph)
            return graph, notes.interface
    except (ModelError, MemoryError):
        raise
    except Exception as error:
        raise ModelError(f"it is not a valid ONNX model ({_first_line(error)})") from error
    outputs = graph.sizes[-1]
    is_scores = outputs[0] == math.prod(outputs) > 1
    task, labels = ("classification", tuple(range(outputs[0]))) if is_scores else ("regression", ())
    return graph, Interface(task, labels, is_imported=True)


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0][:200].rstrip(".")


class _Importer:
    def __init__(self, model: onnx.ModelProto, notes: Notes | None) -> None:
        require(len(model.graph.node) <= MOST_ONNX_NODES, f"it has over {MOST_ONNX_NODES:,} nodes")
        opsets = [opset.version for opset in model.opset_import if opset.domain in ("", "ai.onnx")]
        require(opsets and opsets[0] >= 7, "it must use ONNX opset 7 or later")
        self._opset = min(opsets[0], onnx.defs.onnx_opset_version())
        self._items: dict[str, Item | Refused] = {
            tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer
        }
        self._seen: dict[Any, list[Item | Refused]] = {}
        inputs = [each for each in model.graph.input if each.name not in self._items]
        outputs = [
            each
            for each in model.graph.output
            if each.type.tensor_type.elem_type not in _LABEL_TYPES
        ]
        self._nodes = list(model.graph.node)
        if notes and notes.start:
            # What comes before that tensor is the encoding, which the notes give as data.
            inputs = [
                onnx.helper.make_tensor_value_info(
                    notes.start, onnx.TensorProto.FLOAT, [None, *notes.size]
                )
            ]
            self._nodes = self._nodes[
                [node.output[0] for node in self._nodes].index(notes.start) + 1 :
            ]
        for role, names in ("inputs", inputs), ("outputs", outputs):
            listed = ", ".join(each.name for each in names) or "none"
            require(len(names) == 1, f"it has {len(names)} {role} ({listed}), and xornet takes one")
        self._output = outputs[0].name
        axes = inputs[0].type.tensor_type.shape.dim
        self._size: Size = tuple(axis.dim_value for axis in axes[1:])
        require(
            min(self._size, default=0) > 0,
            "its input needs a batch axis, and fixed sizes for the others",
        )
        self._batch = axes[0].dim_value if axes[0].dim_value > 0 else _ANY_BATCH
        self._items[inputs[0].name] = Tensor.of(Value(check_size(self._size)))

    def graph(self) -> Graph:
        for node in self._nodes:
            inputs = [self._item(name) if name else None for name in node.input]
            # Equal nodes share their results, so that a term cancels against its copy.
            key = (
                node.op_type,
                len(node.output),
                *map(_identity, inputs),
                *(a.SerializeToString() for a in node.attribute),
            )
            if key not in self._seen:
                self._seen[key] = self._results(node, inputs)
            unsupported = Refused(f"{_title(node)}: only its first output is supported")
            for index, name in enumerate(node.output):
                self._items[name] = (
                    self._seen[key][index] if index < len(self._seen[key]) else unsupported
                )
        output = self._item(self._output)
        if isinstance(output, Refused | np.ndarray):
            raise ModelError(
                output.reason if isinstance(output, Refused) else "its output is a constant"
            )
        return to_graph(self._size, (output.tensor if isinstance(output, Step) else output).plain)

    def _item(self, name: str) -> Item | Refused:
        require(name in self._items, f"the tensor {name!r} is used before it is made")
        return self._items[name]

    def _results(self, node: onnx.NodeProto, inputs: list[Any]) -> list[Item | Refused]:
        refusal = next((item for item in inputs if isinstance(item, Refused)), None)
        if refusal is None:
            try:
                results = _apply(Operation(node, inputs, self._opset, self._batch))
                return list(results) if isinstance(results, list) else [results]
            except MemoryError:
                raise
            except Exception as error:
                refusal = Refused(f"{_title(node)}: {_first_line(error)}")
        like = next((item for item in inputs if isinstance(item, Tensor | Step)), None)
        if like and node.op_type in elementwise.ELEMENTWISE:
            like = like.source if isinstance(like, Step) else like
            return [Tensor(Value(like.value.size, refusal), like.axes)]
        return [refusal] * len(node.output)


def _title(node: onnx.NodeProto) -> str:
    return f"{node.op_type} (node {(node.name or ''.join(node.output[:1]))!r})"


def _identity(item: object) -> object:
    if isinstance(item, np.ndarray):
        return (item.dtype, item.shape, item.tobytes()) if item.size <= 4096 else id(item)
    return item


def _apply(op: Operation) -> Item | list[Item]:
    is_known = op.node.domain in ("", "ai.onnx") or op.kind in _QONNX
    require(is_known, f"xornet does not support the operators of {op.node.domain}")
    if (
        op.kind == "CastLike"
        and isinstance(op.inputs[0], np.ndarray)
        and isinstance(op.inputs[1], Tensor | Step)
    ):
        return op.constant(0).astype(
            op.inputs[1].cases[0].dtype if isinstance(op.inputs[1], Step) else np.float32
        )
    if not any(isinstance(item, Tensor | Step) for item in op.inputs):
        arrays: Any = op.inputs
        spread = shapes.spread_constant(op)
        return list(elementwise.on_constants(op, arrays)) if spread is None else spread
    if step := elementwise.on_steps(op):
        return step
    require(op.kind in _HANDLERS, "xornet does not support this operator")
    return _HANDLERS[op.kind](op)
