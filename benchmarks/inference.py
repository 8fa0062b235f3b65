"""`Model.run` on dense networks against ONNX Runtime on the float network of the same shape.

The MNIST networks get 8-bit pixels, and the peer gets those as floats.
"""

from functools import partial

from timing import print_header, print_row, print_setting, print_target, race, use_cpus

use_cpus(2)

import numpy as np
import peers

import xornet
from xornet.graph.file import to_bytes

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
    (MNIST, "xnor", 1, 1, 20),
    (MNIST, "xnor", 256, 1, 14),
    (MNIST, "xnor", 1, 2, 8),
    (MNIST, "xnor", 256, 2, 3),
    ((300, 777, 333, 50), "xnor", 33, 1, None),
]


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
        given = x
        if sizes == MNIST:
            given = (256 * x).astype(np.uint8)
            x = np.float32(given) / 256
        plain, model = network(sizes, "float"), network(sizes, precision).model
        peer = peers.run_onnxruntime(peers.as_onnx(plain.model.graph), x, threads)
        model.threads = threads
        np.testing.assert_allclose(peer(), plain.predict(x), atol=1e-5)
        assert (
            np.isclose(model.run(given), model.graph.forward(given), atol=1e-5).all(axis=1).mean()
            > 0.95
        )
        # Idle threads of both sides spin for a while, and must not run into the other's burst.
        ours, theirs = race(
            {"ours": partial(model.run, given), "peer": peer}, rest=0.1 * (threads > 1)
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
