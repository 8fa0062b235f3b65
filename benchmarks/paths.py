"""Odd inputs through the estimators, `NeuralNetwork` and `Model.run`, each beside its fastest peer.

One core, or `--two-threads` for all sides. With `--avx2`, xornet, OpenBLAS and OpenVINO are held
to AVX2, and ONNX Runtime is left out.
"""

import warnings
from functools import partial

# First, as it limits the CPUs and reads `--avx2`.
from convolution import IS_AVX2, SIGN, conv, normal
from timing import THREADS, print_header, print_row, print_setting, race

# isort: split
import numpy as np
import peers
from scipy import sparse
from sklearn import neural_network

import xornet
from xornet.graph.graph import Graph

RUNTIMES = {"OpenVINO": peers.openvino_float}
if not IS_AVX2:
    RUNTIMES["ONNX Runtime"] = peers.onnxruntime_float
FITS = [
    ((33, 67, 5), "tanh", np.float32, 200),
    ((33, 67, 5), "logistic", np.float64, 200),
    ((12, *[11] * 20, 3), "relu", np.float32, 32),
    ((50, 101, 1000), "relu", np.float32, 200),
    ((50, 101, 1000), "tanh", np.float64, 200),
    ((500, 700, 300, 10), "relu", np.float64, 256),
    ((500, 700, 300, 10), "relu", np.float32, 4096),
    ((500, 700, 10), "relu", np.float32, 1),
]
RUNS = [(12, *[11] * 20, 3), (50, 101, 1000), (2001, 1503, 7)]
# Inputs, outputs, side, kernel and stride.
CONVOLUTIONS = [(24, 144, 56, 1, 1), (40, 72, 21, 5, 1), (96, 200, 33, 3, 2), (1, 20, 28, 5, 1)]


def name_of(sizes):
    return "-".join(map(str, sizes)) if len(sizes) < 9 else f"{len(sizes)} layers of {sizes[1]}"


def estimators(name, x, y, **options):
    kinds = {"xornet": xornet.MLPClassifier, "scikit-learn": neural_network.MLPClassifier}
    fits = {
        key: partial(kind(random_state=0, max_iter=2, **options).fit, x, y)
        for key, kind in kinds.items()
    }
    ours, theirs = fitted = [fit() for fit in fits.values()]
    np.testing.assert_allclose(ours.loss_, theirs.loss_, rtol=0.05)
    yield f"`fit` {name}", fits
    calls = (partial(mlp.predict_proba, x) for mlp in fitted)
    yield f"`predict_proba` {name}", dict(zip(kinds, calls, strict=True))
    if isinstance(x, np.ndarray):
        fit = partial(fit_network, theirs, x, y)
        assert fit().history.loss[-1] < 1.25 * theirs.loss_
        yield f"`NeuralNetwork.fit` {name}", fits | {"xornet": fit}


def fit_network(like, x, y):
    """The job of a fitted estimator, from other first weights."""
    sizes = [x.shape[1], *like.hidden_layer_sizes, like.n_outputs_]
    activation = like.activation.replace("logistic", "sigmoid")
    net = xornet.NeuralNetwork(sizes, activation, dtype=x.dtype, seed=0)
    return net.fit(x, y, epochs=like.max_iter, batch_size=like.batch_size, learning_rate=0.001)


def runs(name, graph, x):
    """The float peers get the same weights, and the signs of the input where the network takes them."""
    given = np.sign(x) if graph.nodes[0][0] is SIGN else x
    calls = {"xornet": partial(xornet.Model(graph, threads=THREADS).run, x)}
    calls |= {peer: make(graph, given) for peer, make in RUNTIMES.items()}
    expected = calls["xornet"]()
    for call in calls.values():
        np.testing.assert_allclose(call(), expected, atol=1e-4 * np.abs(expected).max())
    return f"`run` {name}", calls


def cases():
    for (inputs, *hidden, classes), activation, dtype, batch in FITS:
        rows = 100 if batch == 1 else max(batch, 2000)
        name = f"{name_of((inputs, *hidden, classes))}, {activation}, {dtype.__name__}, batch {batch:,}"
        options = {"hidden_layer_sizes": hidden, "activation": activation, "batch_size": batch}
        yield from estimators(
            name, normal(rows, inputs).astype(dtype), np.arange(rows) % classes, **options
        )
    words = sparse.random_array((2000, 5000), density=0.01, format="csr", rng=0)
    yield from estimators("5000-100-7, sparse", words, np.arange(2000) % 7)
    for sizes in RUNS:
        graph = xornet.NeuralNetwork(sizes, "relu", output="softmax", seed=0).model.graph
        for rows in 1, 4096:
            yield runs(f"{name_of(sizes)}, batch {rows:,}", graph, normal(rows, sizes[0]))
    for inputs, outputs, side, kernel, stride in CONVOLUTIONS:
        for precision in "float", "xnor":
            layers = [SIGN] * (precision == "xnor")
            layers.append(conv(inputs, outputs, precision == "xnor", kernel, stride))
            name = f"{precision} {inputs}→{outputs}, {side}×{side}, {kernel}×{kernel}/{stride}"
            yield runs(
                name, Graph.chain((inputs, side, side), layers), normal(1, inputs, side, side)
            )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print_setting("scikit-learn", "onnxruntime", "openvino")
    rows = []
    for name, calls in cases():
        # Idle threads spin for a while, and must not run into another contender's burst.
        times = race(calls, rounds=5, burst=0.04, rest=0.15 * (THREADS > 1))
        ours, peer = times.pop("xornet"), min(times, key=times.get)
        rows.append((name, 1e6 * ours, peer, 1e6 * times[peer], times[peer] / ours))
    print_header("Call", "xornet µs", "Fastest peer", "Its µs", "Ratio")
    for row in sorted(rows, key=lambda row: row[-1]):
        print_row(*row)
