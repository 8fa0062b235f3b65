"""What a name in an ONNX graph can stand for, apart from tensors, comparisons and constants."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from onnx import TensorProto, helper

from xornet.graph.layers import Array, Size
from xornet.onnx.comparisons import Comparison
from xornet.onnx.tensors import Tensor


@dataclass(frozen=True, eq=False)
class Lengths:
    """Integers from a tensor's shape. Each is a coefficient times a power of the batch's length."""

    coefficients: Array
    powers: Array

    @classmethod
    def of(cls, item: object) -> "Lengths":
        if isinstance(item, Lengths):
            return item
        return cls(np.asarray(item), np.zeros_like(item))

    def simplified(self) -> "Lengths | Array":
        return self if self.powers.any() else self.coefficients


@dataclass(frozen=True, eq=False)
class Filled:
    """A constant with a batch axis of open length: `row` in every row."""

    row: Array

    @property
    def size(self) -> Size:
        return self.row.shape

    @property
    def element(self) -> int:
        return helper.np_dtype_to_tensor_dtype(self.row.dtype)


@dataclass(frozen=True, eq=False)
class WideInput:
    """The graph's input in a type wider than the graph's, after (x − offset) × factor."""

    tensor: Tensor
    offset: Array
    factor: Array

    @property
    def size(self) -> Size:
        return self.tensor.size

    @property
    def element(self) -> int:
        return self.tensor.element


@dataclass(frozen=True, eq=False)
class Choice:
    """For each row, the label of its largest score."""

    scores: Tensor
    labels: Array


@dataclass(frozen=True, eq=False)
class Labelled:
    """For each row, a map from the labels to their scores."""

    scores: Tensor
    labels: Array


Batched: TypeAlias = Tensor | Comparison | Filled | WideInput
Item: TypeAlias = Array | Batched | Lengths | Choice | Labelled


def element_and_shape(item: Item, batch: int | None) -> tuple[int, tuple[int | None, ...] | None]:
    """As ONNX declares them: None stands for a length, or a shape, that is left open."""
    if isinstance(item, Batched):
        return item.element, (batch, *item.size)
    if isinstance(item, Labelled):
        return TensorProto.UNDEFINED, None
    if isinstance(item, Choice):
        return helper.np_dtype_to_tensor_dtype(item.labels.dtype), None
    array = item.coefficients if isinstance(item, Lengths) else item
    return helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
