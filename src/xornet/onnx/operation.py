"""One ONNX node with its inputs looked up, and the working out of nodes that are constant."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import helper, numpy_helper, shape_inference

from xornet.errors import ModelError
from xornet.graph.layers import Array, require
from xornet.onnx.steps import Step
from xornet.onnx.tensors import Tensor

Item: TypeAlias = Array | Tensor | Step
MOST_CONSTANT_VALUES = 2**29
_NEVER_CONSTANT = ("Loop", "If", "Scan", "Sequence", "Random", "Bernoulli", "Multinomial")


@dataclass(frozen=True)
class Operation:
    node: onnx.NodeProto
    inputs: list[Item | None]
    opset: int
    batch: int
    """The length that stands for the batch's in shapes."""

    @property
    def kind(self) -> str:
        return self.node.op_type

    @cached_property
    def attributes(self) -> dict[str, Any]:
        values = {each.name: helper.get_attribute_value(each) for each in self.node.attribute}
        return {
            name: value.decode() if isinstance(value, bytes) else value
            for name, value in values.items()
        }

    def tensor(self, index: int = 0) -> Tensor:
        item = self.inputs[index]
        if not isinstance(item, Tensor | Step):
            raise ModelError(f"its input {index + 1} must depend on the graph's input")
        return item.tensor if isinstance(item, Step) else item

    def constant(self, index: int) -> Array:
        item = self.inputs[index]
        if not isinstance(item, np.ndarray):
            raise ModelError(f"its input {index + 1} must be a constant")
        return item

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

    def evaluate(self, arrays: list[Array | None]) -> list[Array]:
        """By ONNX's own reference implementation, after checking that the results are of a sane size."""
        from onnx.reference import ReferenceEvaluator

        require(not self.kind.startswith(_NEVER_CONSTANT), "xornet does not support this operator")
        feeds = {
            name: array
            for name, array in zip(self.node.input, arrays, strict=True)
            if array is not None
        }
        self._check_sizes(feeds)
        ends = (
            [onnx.ValueInfoProto(name=name) for name in names]
            for names in (feeds, self.node.output)
        )
        graph = helper.make_graph([self.node], "constant", *ends)  # type: ignore[arg-type]
        with np.errstate(all="ignore"):
            results = ReferenceEvaluator(graph, opsets={self.node.domain: self.opset}).run(
                None, feeds
            )
        return [np.asarray(result) for result in results]

    def _check_sizes(self, feeds: dict[str, Array]) -> None:
        types = {
            name: helper.make_tensor_type_proto(
                helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
            )
            for name, array in feeds.items()
        }
        small = {
            name: numpy_helper.from_array(array)
            for name, array in feeds.items()
            if array.size <= 64
        }
        schema = onnx.defs.get_schema(self.kind, self.opset)
        opsets = [helper.make_opsetid("", self.opset)]
        for result in shape_inference.infer_node_outputs(
            schema, self.node, types, small, None, opsets
        ).values():
            size = math.prod(max(axis.dim_value, 1) for axis in result.tensor_type.shape.dim)
            require(
                size <= MOST_CONSTANT_VALUES,
                f"it makes a constant of over {MOST_CONSTANT_VALUES:,} values",
            )


Handler: TypeAlias = Callable[[Operation], "Item | list[Item]"]
