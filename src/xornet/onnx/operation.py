"""One ONNX node with its inputs looked up, and checked against the operator's definition."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx
from onnx import helper, numpy_helper, shape_inference

from xornet.errors import ModelError
from xornet.graph.layers import Array, Size, require
from xornet.onnx.comparisons import Comparison
from xornet.onnx.items import Batched, Filled, Item, Lengths, element_and_shape
from xornet.onnx.tensors import DTYPES, Tensor, compacted
from xornet.onnx.uses import Uses

_OLDEST_OPSET = 7
NEWEST_OPSETS = {"": 29, "ai.onnx.ml": 5}
"""The handlers follow the definitions up to these. An operator that changed since is refused."""
QONNX_ATTRIBUTES = {
    "BipolarQuant": set[str](),
    "Quant": {"signed", "narrow", "rounding_mode"},
    "IntQuant": {"signed", "narrow", "rounding_mode"},
    "Trunc": {"signed", "narrow", "rounding_mode"},
    "MultiThreshold": {"out_dtype", "out_scale", "out_bias", "data_layout"},
}


class Context(NamedTuple):
    """What the nodes of one graph share."""

    input: Tensor
    batch: int | None
    """The batch's length, if the file fixes it."""
    uses: Uses


@dataclass(frozen=True)
class Operation:
    """A node, what its inputs stand for, and the import's context. Each handler takes one."""

    node: onnx.NodeProto
    inputs: list[Item | None]
    opset: int
    """Of the node's own domain."""
    context: Context

    @property
    def kind(self) -> str:
        return self.node.op_type

    @property
    def is_qonnx(self) -> bool:
        return self.kind in QONNX_ATTRIBUTES

    def with_inputs(self, *inputs: Item | None) -> "Operation":
        return replace(self, inputs=list(inputs))

    @cached_property
    def attributes(self) -> dict[str, Any]:
        values = {each.name: helper.get_attribute_value(each) for each in self.node.attribute}
        return {
            name: value.decode() if isinstance(value, bytes) else value
            for name, value in values.items()
        }

    @cached_property
    def schema(self) -> onnx.defs.OpSchema:
        domain = self.node.domain
        require(domain in NEWEST_OPSETS, f"xornet does not support the operators of {domain}")
        require(
            onnx.defs.has(self.kind, self.opset, domain), "xornet does not support this operator"
        )
        schema = onnx.defs.get_schema(self.kind, self.opset, domain)
        require(
            schema.since_version <= NEWEST_OPSETS[domain],
            f"its definition of opset {schema.since_version} is newer than this xornet",
        )
        if not domain and self.opset < _OLDEST_OPSET:
            later = onnx.defs.get_schema(self.kind, _OLDEST_OPSET)
            require(
                later.since_version == schema.since_version,
                f"its definition of opset {self.opset} is too old: export for {_OLDEST_OPSET} or later",
            )
        return schema

    @cached_property
    def inferred(self) -> list[onnx.TypeProto]:
        """Each output's type and shape by ONNX's own rules, which also check the node."""
        known = QONNX_ATTRIBUTES[self.kind] if self.is_qonnx else self.schema.attributes
        for name in self.attributes:
            require(name in known, f"its attribute {name!r} is not known")
        given = [
            (name, item)
            for name, item in zip(self.node.input, self.inputs, strict=True)
            if item is not None
        ]
        types = {
            name: helper.make_tensor_type_proto(*element_and_shape(item, self.context.batch))
            for name, item in given
        }
        if self.is_qonnx:
            return [helper.make_tensor_type_proto(types[given[0][0]].tensor_type.elem_type, None)]
        small = {
            name: numpy_helper.from_array(item)
            for name, item in given
            if isinstance(item, np.ndarray) and item.size <= 64
        }
        opsets = [helper.make_opsetid(self.node.domain, self.opset)]
        found = shape_inference.infer_node_outputs(
            self.schema, self.node, types, small, None, opsets
        )
        return [found.get(name, onnx.TypeProto()) for name in self.node.output]

    @property
    def element(self) -> int:
        """The ONNX type of the first output."""
        element = self.inferred[0].tensor_type.elem_type
        name = onnx.TensorProto.DataType.Name(element).lower()
        require(element in DTYPES, f"xornet does not compute in the type {name}")
        return element

    @property
    def dtype(self) -> np.dtype[Any]:
        return DTYPES[self.element]

    def tensor(self, index: int = 0) -> Tensor:
        item = self.inputs[index]
        if isinstance(item, Filled):
            return self.constant_tensor(item.row)
        if not isinstance(item, Tensor | Comparison):
            raise ModelError(f"its input {index + 1} must depend on the graph's input")
        return item.tensor if isinstance(item, Comparison) else item

    def constant_tensor(self, row: Array) -> Tensor:
        origin = self.context.input
        tensor = origin.holding(origin.value.constant(row), row.shape)
        bounds = None if row.dtype.kind == "f" else (int(row.min()), int(row.max()))
        return replace(tensor, element=helper.np_dtype_to_tensor_dtype(row.dtype), bounds=bounds)

    def constant(self, index: int) -> Array:
        item = self.inputs[index]
        if isinstance(item, Lengths):
            raise ModelError(f"its input {index + 1} depends on the length of the batch")
        if not isinstance(item, np.ndarray):
            raise ModelError(f"its input {index + 1} must be a constant")
        return item

    def row_of(self, index: int, rank: int) -> Array:
        """A constant that broadcasts with tensors of `rank` axes after the batch, for one row."""
        item = self.inputs[index]
        if isinstance(item, Filled):
            return item.row
        constant = self.constant(index)
        require(constant.ndim <= rank + 1, "it broadcasts the batch along another axis")
        if constant.ndim <= rank:
            return constant
        fits = len(constant) in (1, self.context.batch) and len(compacted(constant)) == 1
        require(fits, "a constant differs along the batch")
        return constant[0, ...]

    @cached_property
    def rank(self) -> int:
        """Of the inputs that have a batch axis, without that."""
        ranks = {len(item.size) for item in self.inputs if isinstance(item, Batched)}
        require(len(ranks) == 1, "it broadcasts the batch along another axis")
        return ranks.pop()

    @cached_property
    def size(self) -> Size:
        """Of a row of an elementwise operator's result."""
        sizes = [
            item.size if isinstance(item, Batched) else self.row_of(index, self.rank).shape
            for index, item in enumerate(self.inputs)
            if item is not None
        ]
        return np.broadcast_shapes((1,) * self.rank, *sizes)

    def operand(self, index: int) -> Tensor | Array:
        """An input of an elementwise operator."""
        if isinstance(self.inputs[index], Tensor | Comparison):
            return self.tensor(index)
        return self.row_of(index, self.rank)

    def row_constant(self, index: int) -> Array:
        return self.row_of(index, len(self.tensor().size))

    def option(self, name: str, index: int | None = None, default: Any = None) -> Any:
        """An attribute or, as later opsets give many of them, the constant input at `index`."""
        if index is not None and index < len(self.inputs) and self.inputs[index] is not None:
            return self.constant(index)
        return self.attributes.get(name, default)

    def integers(self, name: str, index: int | None = None, default: Any = ()) -> tuple[int, ...]:
        return tuple(map(int, np.ravel(self.option(name, index, default))))

    def axis(self, axis: int, rank: int) -> int:
        """Counted without the batch, which `rank` leaves out too."""
        require(-rank - 1 <= axis <= rank and axis % (rank + 1), "it works along the batch")
        return axis % (rank + 1) - 1


Handler: TypeAlias = Callable[[Operation], "Item | list[Item]"]
