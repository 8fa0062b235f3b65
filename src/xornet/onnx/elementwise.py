"""ONNX and QONNX operators that work on each element alone."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
from onnx import helper

from xornet.graph.layers import Activation, Array, BatchNorm, Clip, PRelu, require
from xornet.onnx.operation import Handler, Item, Operation
from xornet.onnx.steps import Step, sign_of
from xornet.onnx.tensors import Tensor, fitted

_COMPARISONS = {
    "Less": (1, 0, 0),
    "LessOrEqual": (1, 1, 0),
    "Equal": (0, 1, 0),
    "GreaterOrEqual": (0, 1, 1),
    "Greater": (0, 0, 1),
}
_OTHER_ELEMENTWISE = """
    Abs Add And BipolarQuant Cast CastLike Ceil Clip Div Elu Erf Exp Floor Gelu HardSigmoid HardSwish
    Identity IsNaN LeakyRelu Log Max Mean Min Mul Neg Not Or Pow PRelu Reciprocal Relu Round Sigmoid
    Sign Sin Softplus Softsign Sqrt Sub Sum Tanh Where Xor
"""
ELEMENTWISE = {*_COMPARISONS, *_OTHER_ELEMENTWISE.split()}


def on_constants(op: Operation, arrays: list[Array | None]) -> list[Array]:
    op = replace(op, inputs=list(arrays))
    if op.kind == "BipolarQuant":
        return [(np.where(op.constant(0) >= 0, 1, -1) * op.constant(1)).astype(np.float32)]
    if op.kind not in ("Quant", "IntQuant"):
        return op.evaluate(arrays)
    x, scale, zero = (op.constant(index) for index in range(3))
    if (limits := _quantised_range(op)) is None:
        return [((np.where(x / scale + zero >= 0, 1, -1) - zero) * scale).astype(np.float32)]
    return [((np.round(np.clip(x / scale + zero, *limits)) - zero) * scale).astype(np.float32)]


def on_steps(op: Operation) -> Step | None:
    """The operator worked out on each case, if all its inputs are constants or steps of one source."""
    varying = [item for item in op.inputs if isinstance(item, Tensor | Step)]
    sources = {item.source if isinstance(item, Step) else None for item in varying}
    if op.kind not in ELEMENTWISE or len(sources) != 1 or (source := sources.pop()) is None:
        return None
    arrays: Any = [
        fitted(item, source.size) if isinstance(item, np.ndarray) and item.ndim else item
        for item in op.inputs
    ]
    cases = [
        on_constants(op, [a.cases[case] if isinstance(a, Step) else a for a in arrays])[0]
        for case in range(3)
    ]
    return Step(source, tuple(cases))


def _operand(op: Operation, index: int) -> Tensor | Array:
    return op.constant(index) if isinstance(op.inputs[index], np.ndarray) else op.tensor(index)


def _add(first: Tensor | Array, second: Tensor | Array, sign: int = 1) -> Any:
    if isinstance(first, Tensor):
        return (
            first.plus(second, sign)
            if isinstance(second, Tensor)
            else first.affine(shift=sign * second.astype(float))
        )
    return second.affine(sign, first) if isinstance(second, Tensor) else first + sign * second


def _multiply(first: Tensor | Array, second: Tensor | Array) -> Tensor:
    tensor, other = (first, second) if isinstance(first, Tensor) else (second, first)
    assert isinstance(tensor, Tensor)
    return tensor.times(other) if isinstance(other, Tensor) else tensor.affine(other)


def _sum(op: Operation) -> Tensor:
    total: Any = reduce(_add, (_operand(op, index) for index in range(len(op.inputs))))
    return total.affine(1 / len(op.inputs)) if op.kind == "Mean" else total


def _compare(op: Operation) -> Step:
    cases = _COMPARISONS[op.kind]
    if isinstance(op.inputs[0], np.ndarray):
        return sign_of(_add(op.tensor(1), op.constant(0), -1), *cases[::-1], dtype=bool)
    return sign_of(_add(op.tensor(0), _operand(op, 1), -1), *cases, dtype=bool)


def _where(op: Operation) -> Item:
    if isinstance(condition := op.inputs[0], np.ndarray) and (
        condition.all() or not condition.any()
    ):
        return op.tensor(1 if condition.all() else 2)
    chosen = op.tensor(0)
    return _multiply(chosen, _operand(op, 1)).plus(_multiply(chosen.affine(-1, 1), _operand(op, 2)))


def _extreme(op: Operation) -> Tensor:
    tensor_at = 1 if isinstance(op.inputs[0], np.ndarray) else 0
    require(len(op.inputs) == 2, "it must have two inputs")
    limit, unlimited = op.constant(1 - tensor_at), np.array(np.inf)
    return op.tensor(tensor_at).per_channel(
        Clip, *((limit, unlimited) if op.kind == "Max" else (-unlimited, limit))
    )


def _clip(tensor: Tensor, low: Any, high: Any) -> Tensor:
    return tensor.per_channel(Clip, np.asarray(low), np.asarray(high))


def _hard_sigmoid(tensor: Tensor, slope: float, middle: float) -> Tensor:
    return _clip(tensor.affine(slope, middle), 0, 1)


def _cast(op: Operation) -> Tensor:
    to, like = op.option("to"), op.inputs[-1]
    if to:
        dtype = helper.tensor_dtype_to_np_dtype(to)
    else:
        dtype = like.dtype if isinstance(like, np.ndarray) else np.dtype(float)
    require(dtype.kind == "f", f"it turns real numbers into {dtype}")
    return op.tensor()


def _elu(op: Operation) -> Tensor:
    return (
        op.tensor()
        .then(Activation("elu"))
        .per_channel(PRelu, np.array(op.option("alpha", default=1.0)))
    )


def _power(op: Operation) -> Tensor:
    require((op.constant(1) == 2).all(), "only the power 2 is supported")
    return op.tensor().times(op.tensor())


def _quantised_range(op: Operation) -> tuple[int, int] | None:
    """None for one signed bit, which QONNX takes as ±1."""
    bits = int(op.constant(3).item())
    signed = op.option("signed", default=1)
    narrow = op.option("narrow", default=0)
    require(1 <= bits <= 32, f"it has {bits} bits")
    require(
        op.option("rounding_mode", default="ROUND").upper() in ("ROUND", "HALF_EVEN"),
        "it must round to even",
    )
    if signed:
        return None if bits == 1 else (narrow - 2 ** (bits - 1), 2 ** (bits - 1) - 1)
    return 0, 2**bits - 1 - narrow


def _quantise(op: Operation) -> Item:
    scale, zero = op.constant(1), op.constant(2)
    x = op.tensor().affine(1 / scale.astype(float), zero)
    limits = _quantised_range(op)
    if limits is None:
        return sign_of(x, *((side - zero) * scale for side in (-1, 1, 1)))
    return _clip(x, *limits).then(Activation("round")).affine(scale, -zero * scale)


def _batch_norm(op: Operation) -> Tensor:
    require(not op.option("training_mode"), "it is in training mode: call eval() before exporting")
    scale, shift, mean, variance = (op.constant(index).astype(np.float32) for index in range(1, 5))
    layer = BatchNorm(mean, variance, scale, shift, op.option("epsilon", default=1e-5))
    return op.tensor().with_channels_on(0).then(layer)


def _dropout(op: Operation) -> Item:
    require(
        not op.option("training_mode", 2), "it is in training mode: call eval() before exporting"
    )
    return op.tensor()


def _activation(name: str) -> Callable[[Operation], Tensor]:
    return lambda op: op.tensor().then(Activation(name))


HANDLERS: dict[str, Handler] = {
    **{
        name: _activation(name.lower())
        for name in ("Relu", "Sigmoid", "Tanh", "Abs", "Round", "Exp", "Sin")
    },
    **dict.fromkeys(_COMPARISONS, _compare),
    **dict.fromkeys(("Add", "Sum", "Mean"), _sum),
    **dict.fromkeys(("Max", "Min"), _extreme),
    **dict.fromkeys(("Cast", "CastLike"), _cast),
    **dict.fromkeys(("Quant", "IntQuant"), _quantise),
    "Identity": Operation.tensor,
    "Dropout": _dropout,
    "Sub": lambda op: _add(_operand(op, 0), _operand(op, 1), -1),
    "Mul": lambda op: _multiply(_operand(op, 0), _operand(op, 1)),
    "Div": lambda op: op.tensor().affine(1 / op.constant(1).astype(float)),
    "Neg": lambda op: op.tensor().affine(-1),
    "Pow": _power,
    "Elu": _elu,
    "Where": _where,
    "Sign": lambda op: sign_of(op.tensor(), -1, 0, 1),
    "BipolarQuant": lambda op: sign_of(
        op.tensor(), *(side * op.constant(1) for side in (-1, 1, 1))
    ),
    "BatchNormalization": _batch_norm,
    "PRelu": lambda op: op.tensor().per_channel(PRelu, op.constant(1)),
    "LeakyRelu": lambda op: op.tensor().per_channel(
        PRelu, np.array(op.option("alpha", default=0.01))
    ),
    "Clip": lambda op: _clip(
        op.tensor(), op.option("min", 1, -np.inf), op.option("max", 2, np.inf)
    ),
    "HardSigmoid": lambda op: _hard_sigmoid(
        op.tensor(), op.option("alpha", default=0.2), op.option("beta", default=0.5)
    ),
    "HardSwish": lambda op: op.tensor().times(_hard_sigmoid(op.tensor(), 1 / 6, 0.5)),
}
