"""A chain of xornet's layers as ONNX Runtime and OpenVINO run it best."""

import logging
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from timing import THREADS

from xornet.graph.layers import Activation, Affine, Dense, Softmax
from xornet.graph.spatial import Conv, MaxPool


def as_onnx(graph):
    """In float. A sign in front is left out, and a later one becomes a ReLU, as float networks have."""
    nodes, constants = [], []

    def add(operator, *arrays, **attributes):
        names = [f"c{len(constants) + index}" for index in range(len(arrays))]
        constants.extend(
            numpy_helper.from_array(np.float32(a), name)
            for a, name in zip(arrays, names, strict=True)
        )
        nodes.append(
            helper.make_node(
                operator, [f"v{len(nodes)}", *names], [f"v{len(nodes) + 1}"], **attributes
            )
        )

    for layer, _ in graph.nodes:
        match layer:
            case Conv(window=window):
                add("Conv", layer.plain_weights(), strides=window.stride, pads=window.pads)
            case MaxPool(window):
                add("MaxPool", kernel_shape=window.kernel, strides=window.stride)
            case Affine(scale, shift):
                add("BatchNormalization", scale, shift, 0 * scale, 0 * scale + 1)
            case Dense(_, bias):
                add("Gemm", layer.plain_weights(), *[] if bias is None else [bias])
            case Activation():
                add("Relu" if nodes else "Identity")
            case _:
                add("Softmax" if isinstance(layer, Softmax) else "Flatten")
    x = helper.make_tensor_value_info("v0", TensorProto.FLOAT, ["rows", *graph.input_size])
    y = helper.make_tensor_value_info(f"v{len(nodes)}", TensorProto.FLOAT, None)
    proto = helper.make_graph(nodes, "peer", [x], [y], constants)
    return helper.make_model(
        proto, opset_imports=[helper.make_opsetid("", 17)], ir_version=8
    ).SerializeToString()


def run_onnxruntime(content, x, threads=THREADS, is_optimised=True):
    options = onnxruntime.SessionOptions()
    if not is_optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    names, feeds = [session.get_outputs()[0].name], {session.get_inputs()[0].name: x}
    return lambda: session.run(names, feeds)[0]


def onnxruntime_float(graph, x):
    return run_onnxruntime(as_onnx(graph), x)


def onnxruntime_int8(graph, x):
    from onnxruntime import quantization

    class Calibration(quantization.CalibrationDataReader):
        batches = iter([{"v0": x}])

        def get_next(self):
            return next(self.batches, None)

    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        plain, quantised = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        plain.write_bytes(as_onnx(graph))
        quantization.quantize_static(
            plain, quantised, Calibration(), activation_type=quantization.QuantType.QUInt8
        )
        return run_onnxruntime(quantised.read_bytes(), x)


def run_openvino(model, x):
    """With input and output shared, not copied."""
    import openvino

    core = openvino.Core()
    if isinstance(model, bytes):
        model = core.read_model(model)
        model.reshape(list(x.shape))
    settings = {
        "INFERENCE_NUM_THREADS": THREADS,
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    request.set_input_tensor(openvino.Tensor(x, shared_memory=True))

    def run():
        request.infer(share_outputs=True)
        return request.get_output_tensor().data

    return run


def openvino_float(graph, x):
    return run_openvino(as_onnx(graph), x)


def openvino_binary(graph, x):
    import openvino
    from openvino import opset13 as ops

    value = parameter = ops.parameter(list(x.shape), np.float32)
    for layer, _ in graph.nodes:
        match layer:
            case Activation():
                zero = np.zeros((1, value.shape[1], 1, 1), np.float32)
                value = ops.fake_quantize(
                    value, *map(ops.constant, (zero, zero, zero, zero + 1)), 2
                )
            case Conv(window=window) if layer.is_binary:
                bits = openvino.Tensor(openvino.Type.u1, list(layer.weights.shape))
                bits.data[:] = layer.weights.bits
                geometry = window.stride, window.pads[:2], window.pads[2:], window.dilation
                value = ops.binary_convolution(
                    value, openvino.op.Constant(bits), *geometry, "xnor-popcount", 0.0
                )
            case Conv(window=window):
                value = ops.convolution(
                    value,
                    layer.weights,
                    window.stride,
                    window.pads[:2],
                    window.pads[2:],
                    window.dilation,
                )
            case MaxPool(window):
                value = ops.max_pool(
                    value, window.stride, (1, 1), (0, 0), (0, 0), window.kernel
                ).output(0)
            case Affine(scale, shift):
                value = ops.add(
                    ops.multiply(value, scale[None, :, None, None]), shift[None, :, None, None]
                )
            case Dense(weights):
                value = ops.matmul(value, weights, False, False)
            case _:
                value = ops.reshape(value, [1, -1], False)
    return run_openvino(openvino.Model([value], [parameter]), x)


def residual_block(inputs, outputs):
    from torch import nn

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            stride = outputs // inputs
            self.body = nn.Sequential(
                nn.Conv2d(inputs, outputs, 3, stride, 1),
                nn.ReLU(),
                nn.Conv2d(outputs, outputs, 3, 1, 1),
            )
            self.bypass = nn.Conv2d(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

        def forward(self, x):
            return (self.body(x) + self.bypass(x)).relu()

    return Block()


def resnet18():
    from torch import nn

    # Batch norm is left out, as the runtimes fold it into the convolutions.
    widths = [64, 64, 128, 128, 256, 256, 512, 512]
    stem = nn.Conv2d(3, 64, 7, 2, 3), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    return nn.Sequential(
        *stem,
        *map(residual_block, [64, *widths], widths),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(512, 1000),
    )
