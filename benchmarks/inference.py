"""`Model.run` on dense networks against ONNX Runtime on the float network of the same shape."""

from functools import partial

from timing import print_header, print_row, print_setting, print_target, race, use_cpus

use_cpus(2)

import numpy as np  # noqa: E402
import onnxruntime  # noqa: E402
from onnx import TensorProto, helper, numpy_helper  # noqa: E402

import xornet  # noqa: E402
from xornet.graph.file import to_bytes  # noqa: E402

MNIST = (784, 1024, 1024, 1024, 10)
# Layers, precision, rows, threads, target.
CASES = [
    ((16, 100, 26), "float", 1, 1, 2),
    ((16, 100, 26), "float", 4096, 1, None),
    ((37, 211, 59, 7), "float", 1, 1, None),
    (MNIST, "float", 1, 1, None),
    (MNIST, "float", 256, 1, None),
    (MNIST, "binary-weight", 1, 1, None),
    (MNIST, "binary-weight", 256, 1, None),
    (MNIST, "xnor", 1, 1, 8),
    (MNIST, "xnor", 256, 1, 3),
    (MNIST, "xnor", 1, 2, 8),
    (MNIST, "xnor", 256, 2, 3),
    ((300, 777, 333, 50), "xnor", 33, 1, None),
]


def session(model_bytes, threads):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return onnxruntime.InferenceSession(model_bytes, options, ["CPUExecutionProvider"])


def as_onnx(weights):
    nodes, constants, value = [], [], "x"
    for index, matrix in enumerate(weights):
        constants += map(
            numpy_helper.from_array, (matrix[1:], matrix[0]), (f"w{index}", f"b{index}")
        )
        nodes.append(helper.make_node("Gemm", [value, f"w{index}", f"b{index}"], [f"z{index}"]))
        value, operator = ("y", "Softmax") if matrix is weights[-1] else (f"a{index}", "Relu")
        nodes.append(helper.make_node(operator, [f"z{index}"], [value]))
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [None, len(weights[0]) - 1])
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, "mlp", [x], [y], constants)
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8
    ).SerializeToString()


def network(sizes, precision):
    return xornet.NeuralNetwork(sizes, "relu", output="softmax", precision=precision, seed=0)


def main():
    print_setting("onnxruntime")
    print_header(
        "Layers", "Precision", "Batch", "Threads", "xornet µs", "ONNX Runtime, float", "Ratio"
    )
    targets = []
    for sizes, precision, rows, threads, target in CASES:
        x = np.random.default_rng(0).random((rows, sizes[0]), np.float32)
        plain, model = network(sizes, "float"), network(sizes, precision).model
        peer, model.threads = (
            partial(session(as_onnx(plain.weights), threads).run, ["y"], {"x": x}),
            threads,
        )
        np.testing.assert_allclose(peer()[0], plain.predict(x), atol=1e-5)
        assert np.isclose(model.run(x), model.graph.forward(x), atol=1e-5).all(axis=1).mean() > 0.95
        # Idle threads of both sides spin for a while, and must not run into the other's burst.
        ours, theirs = race(
            {"ours": partial(model.run, x), "peer": peer}, rest=0.1 * (threads > 1)
        ).values()
        name = "-".join(map(str, sizes))
        print_row(name, precision, rows, threads, 1e6 * ours, 1e6 * theirs, theirs / ours)
        if target:
            targets.append(
                (f"{name} {precision}, batch {rows}, threads {threads}", theirs / ours, target)
            )
    print()
    for target in targets:
        print_target(*target)
    models = (network(MNIST, precision).model for precision in ("float", "xnor"))
    as_floats, as_bits = (len(to_bytes(model.graph, model.interface)) for model in models)
    print_target(f"File size, {as_floats:,} against {as_bits:,} bytes", as_floats / as_bits, 25)


if __name__ == "__main__":
    main()
