"""skl2onnx's converters for the estimators, with the outputs and options of its own for MLPs.

skl2onnx is imported inside the functions, because importing it imports this module.
"""

from typing import Any

import numpy as np

from xornet.errors import ModelError
from xornet.estimators.mlp import MLPClassifier, MLPRegressor
from xornet.graph import layers
from xornet.graph.layers import Array
from xornet.graph.quantisers import Quantise, Staircase
from xornet.model import Model


def register() -> None:
    from skl2onnx import update_registered_converter

    options = {
        "zipmap": [True, False, "columns"],
        "output_class_labels": [False, True],
        "nocl": [True, False],
    }
    update_registered_converter(
        MLPClassifier,
        "XornetMLPClassifier",
        _shape_classifier,
        _convert_classifier,
        options=options,
    )
    update_registered_converter(
        MLPRegressor, "XornetMLPRegressor", _shape_regressor, _convert_regressor
    )


class _Nodes:
    """Adds one estimator's nodes to skl2onnx's graph. `dtype` is the float type of its outputs."""

    def __init__(self, scope: Any, operator: Any, container: Any) -> None:
        from skl2onnx.common.data_types import DoubleTensorType

        self._scope, self._container, self._input = scope, container, operator.inputs[0]
        self.dtype = np.float64 if isinstance(self._input.type, DoubleTensorType) else np.float32

    def add(
        self, operator: str, *inputs: str | Array, output: str | None = None, **attributes: Any
    ) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        result = output or self._scope.get_unique_variable_name(operator.lower())
        name = self._scope.get_unique_operator_name(operator)
        self._container.add_node(operator, names, result, name=name, **attributes)
        return result

    def cast(self, x: str, dtype: type, output: str | None = None) -> str:
        return self.add("Cast", x, output=output, to=_tensor_type(dtype))

    def _constant(self, array: Array) -> str:
        name = self._scope.get_unique_variable_name("constant")
        self._container.add_initializer(name, _tensor_type(array.dtype), array.shape, array.ravel())
        return name

    def network(self, model: Model) -> str:
        """A network of few bits runs in float32, since its steps were found for that type."""
        chain = [node.layer for node in model.graph.nodes]
        dtype = np.float32 if any(model.graph.spans) else self.dtype
        x = self.cast(self._input.full_name, dtype)
        for layer in chain:
            x = self._layer(layer, x, dtype)
        return x if dtype is self.dtype else self.cast(x, self.dtype)

    def _layer(self, layer: layers.Layer, x: str, dtype: type) -> str:
        add = self.add
        match layer:
            case layers.Dense():
                sums = add("MatMul", x, layer.plain_weights().astype(dtype))
                return sums if layer.bias is None else add("Add", sums, layer.bias.astype(dtype))
            case layers.Affine(scale, shift):
                return add("Add", add("Mul", x, scale.astype(dtype)), shift.astype(dtype))
            case layers.Threshold(level, flip):
                above: Array = np.where(flip, -1, 1).astype(dtype)
                return add("Where", add("Less", x, level.astype(dtype)), -above, above)
            case Quantise(scale, shift, low, high):
                levels = add("Round", add("Add", add("Mul", x, scale), shift))
                return add("Min", add("Max", levels, np.array(low, dtype)), np.array(high, dtype))
            case Staircase(steps, flip):
                total: str | Array = np.array(layer.low, dtype)
                for level in steps:
                    reached = add(
                        "Where", add("Less", x, level), flip.astype(dtype), (~flip).astype(dtype)
                    )
                    total = add("Add", total, reached)
                return str(total)
            case layers.Activation("relu" | "tanh" | "sigmoid" | "exp" as name):
                return add(name.title(), x)
            case layers.Softmax(False):
                return add("Softmax", x, axis=1)
        raise ModelError(f"There is no skl2onnx converter for the layer {type(layer).__name__}.")


def _tensor_type(dtype: Any) -> int:
    from onnx.helper import np_dtype_to_tensor_dtype

    return np_dtype_to_tensor_dtype(np.dtype(dtype))


def _is_multilabel(model: Model) -> bool:
    return model.interface.task == "logic"


def _shape_classifier(operator: Any) -> None:
    from skl2onnx.common.shape_calculator import calculate_linear_classifier_output_shapes

    mlp = operator.raw_operator
    if len(mlp.classes_) < 2:
        raise ModelError("A classifier that has seen only one class cannot be converted.")
    calculate_linear_classifier_output_shapes(operator)
    if _is_multilabel(mlp.model_):
        operator.outputs[0].type.shape = list(operator.outputs[1].type.shape)


def _shape_regressor(operator: Any) -> None:
    from skl2onnx.common.shape_calculator import calculate_linear_regressor_output_shapes

    calculate_linear_regressor_output_shapes(operator)
    operator.outputs[0].type.shape[1] = operator.raw_operator.n_outputs_


def _convert_classifier(scope: Any, operator: Any, container: Any) -> None:
    from skl2onnx.common.utils_classifier import get_label_classes

    mlp, nodes = operator.raw_operator, _Nodes(scope, operator, container)
    model = mlp.model_
    label, probabilities = operator.output_full_names
    outputs = nodes.network(model)
    if model.graph.sizes[-1] == (1,):
        others = nodes.add("Sub", np.array(1, nodes.dtype), outputs)
        nodes.add("Concat", others, outputs, output=probabilities, axis=1)
    else:
        nodes.add("Identity", outputs, output=probabilities)
    if _is_multilabel(model):
        nodes.cast(nodes.add("Greater", outputs, np.array(0.5, nodes.dtype)), np.int64, label)
        return
    classes = get_label_classes(scope, mlp)
    if classes.dtype.kind in "biuf":
        classes = classes.astype(np.int64)
    else:
        classes = np.array([text.encode() for text in classes], object)
    index = nodes.add("ArgMax", probabilities, axis=1)
    chosen = nodes.add("ArrayFeatureExtractor", classes, index, op_domain="ai.onnx.ml")
    nodes.add("Reshape", chosen, np.array([-1], np.int64), output=label)


def _convert_regressor(scope: Any, operator: Any, container: Any) -> None:
    nodes = _Nodes(scope, operator, container)
    outputs = nodes.network(operator.raw_operator.model_)
    nodes.add("Identity", outputs, output=operator.outputs[0].full_name)
