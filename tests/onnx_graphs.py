"""Writing ONNX graphs, and running them in ONNX Runtime."""

import re

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

from xornet import Model
from xornet.onnx.importer import convert

RANDOM = np.random.default_rng(0)


def in_runtime(proto, x):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    return session.run(None, {session.get_inputs()[0].name: x})


def as_rows(expected):
    """xornet gives one number a row as a column, and any type as floats."""
    return (expected[:, None] if expected.ndim == 1 else expected).astype(float)


class Builder:
    """`g.Relu(x)` adds a node and gives its output's name. Arrays and numbers become constants."""

    def __init__(self, *size, opset=19, batch="n", dtype=np.float32):
        self.size, self.opset, self.batch, self.dtype = size, opset, batch, np.dtype(dtype)
        self.nodes, self.constants, self.functions = [], [], []

    def _name(self, item):
        if isinstance(item, str):
            return item
        array = np.asarray(
            item, np.int64 if isinstance(item, list) else getattr(item, "dtype", np.float32)
        )
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def __getattr__(self, operator):
        def add(*inputs, outputs=1, **attributes):
            names = [f"v{len(self.nodes)}_{index}" for index in range(outputs)]
            self.nodes.append(
                helper.make_node(operator, [*map(self._name, inputs)], names, **attributes)
            )
            return names if outputs > 1 else names[0]

        return add

    def model(self, *outputs):
        element = helper.np_dtype_to_tensor_dtype(self.dtype)
        x = helper.make_tensor_value_info("x", element, [self.batch, *self.size])
        outputs = [
            helper.make_empty_tensor_value_info(each) if isinstance(each, str) else each
            for each in outputs
        ]
        graph = helper.make_graph(self.nodes, "test", [x], outputs, self.constants)
        versions = {"": self.opset, "ai.onnx.ml": 2, "local": 1}
        opsets = [helper.make_opsetid(*pair) for pair in versions.items()]
        return helper.make_model(
            graph, opset_imports=opsets, ir_version=9, functions=self.functions
        )

    def check(self, output, x=None, atol=1e-4, rtol=1e-5):
        """Returns the precision that each layer with weights runs in."""
        x = whole(3 if self.batch == "n" else self.batch, *self.size) if x is None else x
        x, proto = np.asarray(x, self.dtype), self.model(output)
        expected = as_rows(in_runtime(proto, x)[0])
        self.imported = Model(*convert(proto))
        for found in self.imported.graph.forward(x), self.imported.run(x):
            np.testing.assert_allclose(found.astype(float), expected, rtol, atol, strict=True)
        return precisions(self.imported)


def precisions(model):
    return re.findall(r" (float|binary-weight|xnor|w\d+a\d+) +\d", model.summary())


def whole(*shape):
    return RANDOM.integers(-3, 4, shape).astype(np.float32)


def real(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def signs(*shape):
    return np.sign(real(*shape))
