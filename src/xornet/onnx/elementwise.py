"""ONNX operators that work on each element alone."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from xornet.graph.layers import Array, PRelu, require
from xornet.onnx.comparisons import Comparison, either
from xornet.onnx.constants import batch_norm_of, evaluate, require_inference_mode
from xornet.onnx.items import Filled, Item
from xornet.onnx.operation import Handler, Operation
from xornet.onnx.tensors import DTYPES, Tensor, compacted

Operand = Tensor | Array
_CASES = {
    "Less": (1, 0, 0),
    "LessOrEqual": (1, 1, 0),
    "Equal": (0, 1, 0),
    "GreaterOrEqual": (0, 1, 1),
    "Greater": (0, 0, 1),
}


def on_cases(op: Operation) -> Item | None:
    """The result worked out ahead, if all that varies are comparisons that ask the same question."""
    comparisons = [item for item in op.inputs if isinstance(item, Comparison)]
    if any(isinstance(item, Tensor) for item in op.inputs):
        return None
    if not all(each.has_question_of(comparisons[0]) for each in comparisons):
        return None
    arrays: list[Any] = []
    for index, item in enumerate(op.inputs):
        if isinstance(item, Comparison):
            missing = (1,) * (op.rank + 1 - item.cases.ndim)
            arrays.append(item.cases.reshape(3, *missing, *item.cases.shape[1:]))
        else:
            arrays.append(None if item is None else compacted(op.row_of(index, op.rank)))
    shape = np.broadcast_shapes((1,) * (op.rank + 1), *(np.shape(each) for each in arrays))
    (result, *_) = evaluate(op.with_inputs(np.broadcast_to(arrays[0], shape), *arrays[1:]))
    require(result.dtype == op.dtype, "its result has another type than ONNX defines")
    if comparisons:
        return Comparison(comparisons[0].source.expanded(op.size), comparisons[0].pivot, result)
    return Filled(np.broadcast_to(result[0], op.size))


def _operands(op: Operation) -> list[Operand]:
    return [op.operand(index) for index in range(len(op.inputs))]


def _add(first: Operand, second: Operand) -> Any:
    if isinstance(first, Tensor):
        return first.plus(second)
    return second.plus(first) if isinstance(second, Tensor) else first + second


def _subtract(op: Operation) -> Tensor:
    first, second = _operands(op)
    if isinstance(first, Tensor):
        return first.plus(second, -1)
    if np.isfinite(first).all():
        return op.tensor(1).affine(-1, first)
    return op.tensor(1).affine(-1).plus(first)


def _multiply(first: Operand, second: Operand) -> Any:
    return first.times(second) if isinstance(first, Tensor) else _multiply(second, first)


def _sum(op: Operation) -> Tensor:
    total: Any = reduce(_add, _operands(op))
    return total.divided(len(op.inputs)) if op.kind == "Mean" else total


def _divide(op: Operation) -> Tensor:
    divisor = op.row_constant(1)
    if op.dtype.kind == "f":
        return op.tensor().divided(divisor)
    require(divisor.all(), "it divides integers by 0")
    return op.tensor().divided(divisor).truncated()


def _power(op: Operation) -> Tensor:
    require((op.row_constant(1) == 2).all(), "only the power 2 is supported")
    return op.tensor().times(op.tensor())


def compared(first: Operand, second: Operand, cases: tuple[int, ...]) -> Comparison:
    """`cases` says whether it is true where `first` is below, at and above `second`."""
    if not isinstance(first, Tensor):
        return compared(second, first, cases[::-1])
    if not isinstance(second, Tensor):
        require(not np.isnan(second).any(), "it compares with a constant that is not a number")
        return Comparison.of(first, cases, bool, second)
    # Two infinities that are equal would have a difference that is not a number.
    most = np.finfo(first.value.dtype).max
    return Comparison.of(
        first.clipped(-most, most).plus(second.clipped(-most, most), -1), cases, bool
    )


def selected(condition: Tensor, if_true: Operand, if_false: Operand) -> Tensor:
    """What is not selected has no effect, even if it is infinite or not a number."""
    if not isinstance(if_true, Tensor) and not isinstance(if_false, Tensor):
        return either(condition, 0.5, if_true, if_false)

    def kept(branch: Operand, mask: Tensor) -> Tensor:
        return branch.masked(mask) if isinstance(branch, Tensor) else either(mask, 0.5, branch, 0)

    return kept(if_true, condition).plus(kept(if_false, condition.affine(-1, 1)))


def _where(op: Operation) -> Tensor:
    condition, if_true, if_false = _operands(op)
    if isinstance(condition, Tensor):
        return selected(condition, if_true, if_false)
    if condition.all() and isinstance(if_true, Tensor):
        return if_true
    if not condition.any() and isinstance(if_false, Tensor):
        return if_false
    mask = op.constant_tensor(compacted(np.array(condition, ndmin=op.rank)))
    return selected(mask, if_true, if_false)


def _extreme(op: Operation) -> Tensor:
    def pair(first: Any, second: Operand) -> Tensor:
        if isinstance(second, Tensor):
            is_first = compared(first, second, _CASES["Greater" if op.kind == "Max" else "Less"])
            return selected(is_first.tensor, first, second)
        return first.clipped(second, np.inf) if op.kind == "Max" else first.clipped(-np.inf, second)

    operands: list[Any] = sorted(_operands(op), key=lambda each: not isinstance(each, Tensor))
    return reduce(pair, operands)


def _clip(op: Operation) -> Tensor:
    most = np.finfo(op.dtype).max if op.dtype.kind == "f" else np.inf
    return op.tensor().clipped(op.option("min", 1, -most), op.option("max", 2, most))


def _logic(op: Operation) -> Tensor:
    first, second = _operands(op)
    if op.kind == "And":
        return _multiply(first, second)
    total: Tensor = _add(first, second)
    if op.kind == "Or":
        return total.clipped(0, 1)
    return total.affine(1, -1).activated("abs").affine(-1, 1)


def _cast(op: Operation) -> Item:
    """Rounding to a narrower float type, and wrapping integers round, follow for every operator."""
    tensor = op.tensor()
    if op.dtype.kind == "b":
        return Comparison.of(tensor, (1, 0, 1), bool)
    is_real = tensor.element not in DTYPES or DTYPES[tensor.element].kind == "f"
    return tensor.truncated() if is_real and op.dtype.kind != "f" else tensor


def _hard_sigmoid(op: Operation) -> Tensor:
    slope, middle = op.option("alpha", default=0.2), op.option("beta", default=0.5)
    return op.tensor().affine(slope, middle).clipped(0, 1)


def _hard_swish(op: Operation) -> Tensor:
    return op.tensor().times(op.tensor().affine(1 / 6, 0.5).clipped(0, 1))


def _gelu(op: Operation) -> Tensor:
    x, form = op.tensor(), op.option("approximate", default="none")
    require(form in ("none", "tanh"), f"its approximation {form!r} is not known")
    if form == "tanh":
        slope = (2 / np.pi) ** 0.5
        step = x.times(x).affine(0.044715 * slope, slope).times(x).activated("tanh")
    else:
        step = x.affine(0.5**0.5).activated("erf")
    return step.affine(0.5, 0.5).times(x)


def _selu(op: Operation) -> Tensor:
    alpha, gamma = op.option("alpha", default=1.67326319), op.option("gamma", default=1.05070102)
    return _leaky(op.tensor().activated("elu"), alpha).affine(gamma)


def _leaky(tensor: Tensor, slope: Any) -> Tensor:
    return tensor.per_channel(PRelu, slope)


def _batch_norm(op: Operation) -> Tensor:
    return op.tensor().with_channels_on(0).then(batch_norm_of(op, op.tensor().value.dtype))


def _dropout(op: Operation) -> Item:
    require_inference_mode(op)
    return op.tensor()


def _activation(name: str) -> Callable[[Operation], Tensor]:
    return lambda op: op.tensor().activated(name)


HANDLERS: dict[str, Handler] = {
    **{
        name: _activation(name.lower())
        for name in ("Relu", "Sigmoid", "Tanh", "Abs", "Round", "Floor", "Exp", "Sin")
    },
    **{name: _activation(name.lower()) for name in ("Erf", "Sqrt", "Reciprocal")},
    **dict.fromkeys(_CASES, lambda op: compared(op.operand(0), op.operand(1), _CASES[op.kind])),
    **dict.fromkeys(("Add", "Sum", "Mean"), _sum),
    **dict.fromkeys(("Max", "Min"), _extreme),
    **dict.fromkeys(("And", "Or", "Xor"), _logic),
    "Not": lambda op: op.tensor().affine(-1, 1),
    "Cast": _cast,
    "Identity": Operation.tensor,
    "Dropout": _dropout,
    "Sub": _subtract,
    "Mul": lambda op: _multiply(*_operands(op)),
    "Div": _divide,
    "Neg": lambda op: op.tensor().affine(-1),
    "Ceil": lambda op: op.tensor().affine(-1).activated("floor").affine(-1),
    "Pow": _power,
    "Where": _where,
    "Sign": lambda op: Comparison.of(op.tensor(), (-(op.dtype.kind != "u"), 0, 1), op.dtype),
    "BatchNormalization": _batch_norm,
    "Elu": lambda op: _leaky(op.tensor().activated("elu"), op.option("alpha", default=1.0)),
    "Selu": _selu,
    "Gelu": _gelu,
    "PRelu": lambda op: _leaky(op.tensor(), op.row_constant(1)),
    "LeakyRelu": lambda op: _leaky(op.tensor(), op.option("alpha", default=0.01)),
    "Clip": _clip,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": _hard_swish,
}
