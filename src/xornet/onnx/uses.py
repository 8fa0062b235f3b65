"""What becomes of each tensor, where that decides whether an operator keeps the rows apart."""

from collections.abc import Sequence
from typing import NamedTuple

from xornet.onnx.nodes import Call

COMPARISONS = ("Less", "LessOrEqual", "Equal", "GreaterOrEqual", "Greater")
_OTHER_ELEMENTWISE = """
    Abs Add And Binarizer BipolarQuant Cast CastLike Ceil Clip Div Dropout Elu Erf Exp Floor Gelu
    HardSigmoid HardSwish Identity IntQuant IsNaN LeakyRelu Log Max Mean Min Mul Neg Not Or Pow PRelu
    Quant Reciprocal Relu Round Selu Sigmoid Sign Sin Softplus Softsign Sqrt Sub Sum Tanh Trunc Where
    Xor
"""
ELEMENTWISE = {*COMPARISONS, *_OTHER_ELEMENTWISE.split()}
_BY_CHANNEL = "QuantizeLinear", "DequantizeLinear", "MultiThreshold"
_PRODUCTS = "Gemm", "MatMul", "QGemm", "QLinearMatMul", "XnorPopcountMatMul"


class Uses(NamedTuple):
    """Names of tensors."""

    read: set[str]
    """Those that a node reads."""
    free_in_width: set[str]
    """Those whose last axis could have any length, as they do not all end up in a matrix product."""
    bound_to_rank: set[str]
    """Those that would give other values with one more axis in front."""


def find_uses(calls: Sequence[Call], outputs: Sequence[str]) -> Uses:
    uses = Uses(set(), set(outputs), set())
    for node, opset in reversed(calls):
        uses.read.update(node.input)
        is_elementwise = node.op_type in ELEMENTWISE or node.op_type in _BY_CHANNEL
        axes = [attribute.i for attribute in node.attribute if attribute.name == "axis"]
        axes = axes or [-1 if opset >= 13 else 1]
        is_on_last_axis = node.op_type in ("Softmax", "LogSoftmax") and axes == [-1]
        for index, name in enumerate(node.input):
            is_product = node.op_type in _PRODUCTS and index == 0
            is_free = not is_elementwise or not uses.free_in_width.isdisjoint(node.output)
            if is_free and not is_product:
                uses.free_in_width.add(name)
            ignores_rank = node.op_type in ELEMENTWISE or is_product or is_on_last_axis
            if not ignores_rank or not uses.bound_to_rank.isdisjoint(node.output):
                uses.bound_to_rank.add(name)
    return uses
