"""A file's nodes and constants, and the tensors that its graph starts from and ends in."""

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from xornet.graph.layers import Array, Size, require
from xornet.onnx.nodes import Call, list_nodes
from xornet.onnx.notes import read_notes
from xornet.onnx.uses import find_uses

_NO_NUMBERS = (
    TensorProto.UNDEFINED,
    TensorProto.STRING,
    TensorProto.COMPLEX64,
    TensorProto.COMPLEX128,
)


class Outline:
    """`calls` are the nodes that `outputs` need. `element`, `batch` and `size` are the input's."""

    def __init__(self, model: onnx.ModelProto) -> None:
        calls = list_nodes(model)
        self.constants = {
            each.name: numpy_helper.to_array(each) for each in model.graph.initializer
        }
        self.outputs = {each.name: each.type.tensor_type.elem_type for each in model.graph.output}
        self.is_from_skl2onnx = model.producer_name == "skl2onnx"
        self.notes = read_notes(model)
        inputs = [each for each in model.graph.input if each.name not in self.constants]
        if self.notes:
            self.outputs = dict(list(self.outputs.items())[:1])
        if self.notes and self.notes.start:
            # What comes before that tensor is the encoding, which the notes give as data.
            shape = [None, *self.notes.size]
            inputs = [
                onnx.helper.make_tensor_value_info(self.notes.start, TensorProto.FLOAT, shape)
            ]
        require_one("inputs", [each.name for each in inputs])
        self.input, declared = inputs[0].name, inputs[0].type.tensor_type
        self.element = declared.elem_type
        lengths = [axis.dim_value for axis in declared.shape.dim]
        require(self.element not in _NO_NUMBERS, "its input is not a tensor of real numbers")
        require(
            lengths and min(lengths[1:], default=1) > 0,
            "its input needs a batch axis, and fixed sizes for the others",
        )
        self.batch = lengths[0] if lengths[0] > 0 else None
        self.size: Size = tuple(lengths[1:])
        self.output_offset = self._take_off_offset(calls) if self.notes else None
        self.calls = self._needed(calls)
        self.uses = find_uses(self.calls, list(self.outputs))

    def _take_off_offset(self, calls: list[Call]) -> Array | None:
        """xornet writes a graph's offset as a closing `Cast` to double and an `Add`."""
        makers = {name: node for node, _ in calls for name in node.output}
        add = makers.get(next(iter(self.outputs)))
        if not add or add.op_type != "Add" or add.input[1] not in self.constants:
            return None
        cast, offset = makers.get(add.input[0]), self.constants[add.input[1]]
        if not cast or cast.op_type != "Cast" or offset.dtype != np.float64:
            return None
        self.outputs = {cast.input[0]: TensorProto.FLOAT}
        return offset

    def _needed(self, calls: list[Call]) -> list[Call]:
        wanted, needed = set(self.outputs), []
        for call in reversed(calls):
            if not wanted.isdisjoint(call.node.output) and self.input not in call.node.output:
                wanted.update(filter(None, call.node.input))
                needed.append(call)
        return needed[::-1]


def require_one(role: str, names: list[str]) -> None:
    listed = ", ".join(names) or "none"
    require(len(names) == 1, f"it has {len(names)} {role} ({listed}), and xornet takes one")
