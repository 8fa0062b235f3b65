"""The onnx package's own cases for single operators, as graphs of one input that xornet can take."""

import functools
import warnings
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Case(NamedTuple):
    name: str
    model: onnx.ModelProto
    x: np.ndarray
    expected: np.ndarray

    @property
    def operators(self):
        return {node.op_type for node in self.model.graph.node}


def _array(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.ndarray | np.generic) else None


def _declared(name, array, shape):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)


@functools.cache
def stated_cases():
    """Each with its first input as the graph's, the others as constants, and its first output."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        found = collect_testcases(None)
    cases = []
    for case in found:
        inputs, outputs = ([_array(each) for each in part] for part in case.data_sets[0])
        arrays = [*inputs, *outputs[:1]]
        if not inputs or any(each is None or each.dtype.kind in "OUSc" for each in arrays):
            continue
        model = onnx.ModelProto()
        model.CopyFrom(case.model)
        for declared, array in zip(model.graph.input[1:], inputs[1:], strict=True):
            model.graph.initializer.append(numpy_helper.from_array(array, declared.name))
        del model.graph.input[1:], model.graph.output[1:]
        cases.append(Case(case.name, model, inputs[0], outputs[0]))
    return cases


def with_batch_axis(case):
    """The same graph on an input with one more axis in front. Its result is for ONNX Runtime to say."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    x = np.stack([case.x, np.flip(case.x)])
    model.graph.input[0].CopyFrom(_declared(model.graph.input[0].name, x, ["n", *case.x.shape]))
    model.graph.output[0].CopyFrom(_declared(model.graph.output[0].name, case.expected, None))
    del model.graph.value_info[:]
    return case._replace(model=model, x=x, expected=None)
