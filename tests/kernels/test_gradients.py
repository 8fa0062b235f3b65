import numpy as np
import pytest
from support import assert_same_weights, blobs

from xornet import NeuralNetwork

HEADS = [
    *((output, "squared") for output in ("sigmoid", "tanh", "relu", "identity", "softmax")),
    *((output, "cross-entropy") for output in ("sigmoid", "tanh", "softmax")),
]


def stated_loss(net, x, y, loss, weights):
    a = net.model.graph.forward(x)
    if loss == "squared":
        each = 0.5 * (a - y) ** 2
    elif net.output == "softmax":
        each = -y * np.log(a)
    else:
        p, t = (a, y) if net.output == "sigmoid" else ((a + 1) / 2, (y + 1) / 2)
        each = -t * np.log(p) - (1 - t) * np.log(1 - p)
    return np.average(each.sum(axis=1), weights=weights)


def finite_differences(net, measure, layer, step=1e-6):
    matrix = net.weights[layer]
    slopes = np.empty_like(matrix)
    for at, value in np.ndenumerate(matrix.copy()):
        matrix[at] = value + step
        above = measure()
        matrix[at] = value - step
        slopes[at] = (above - measure()) / (2 * step)
        matrix[at] = value
    return slopes


@pytest.mark.parametrize("activation", ["sigmoid", "tanh", "relu", "identity"])
@pytest.mark.parametrize(("output", "loss"), HEADS)
def test_gradients_match_finite_differences(activation, output, loss):
    random = np.random.default_rng(0)
    x = random.normal(size=(7, 3))
    y = random.dirichlet([1, 1, 1], 7)
    weights = random.uniform(size=7)
    net = NeuralNetwork([3, 5, 4, 3], activation, output=output, seed=1, dtype="float64")
    value, gradients = net.gradients(x, y, loss=loss, sample_weight=weights)
    assert value == pytest.approx(stated_loss(net, x, y, loss, weights), rel=1e-12)
    for layer, gradient in enumerate(gradients):
        slopes = finite_differences(net, lambda: stated_loss(net, x, y, loss, weights), layer)
        np.testing.assert_allclose(gradient, slopes, atol=1e-8)


def test_the_gradient_through_batch_norm_matches_finite_differences():
    x, y = blobs(12, 2)
    net = NeuralNetwork(
        [2, 6, 20, 3], output="softmax", precision="binary-weight", seed=0, dtype="float64"
    )
    assert [norm is not None for norm in net.norms] == [False, True, True]
    slopes = finite_differences(net, lambda: net.gradients(x, y)[0], 0)
    np.testing.assert_allclose(net.gradients(x, y)[1][0], slopes, atol=1e-8)


def test_gradients_for_every_tile_remainder_and_for_long_batches(walled):
    random = np.random.default_rng(2)
    short = [(width, 1 + width % 23) for width in [*range(1, 36), 47, 48, 49, 63, 64, 65, 100, 129]]
    for width, rows in [*short, (5, 513), (70, 768), (301, 1031)]:
        sizes = [int(random.integers(1, 40)), width, int(random.integers(1, 70))]
        x, y = (walled(random.normal(size=(rows, n)).astype(np.float32)) for n in sizes[::2])
        net = NeuralNetwork(sizes, "relu", output="identity", seed=width)
        first, second = net.weights
        inputs = np.insert(x, 0, 1, axis=1)
        hidden = np.insert(np.maximum(inputs @ first, 0), 0, 1, axis=1)
        delta = (hidden @ second - y) / rows
        expected = inputs.T @ (delta @ second[1:].T * (hidden[:, 1:] > 0)), hidden.T @ delta
        assert_same_weights(net.gradients(x, y)[1], expected, atol=1e-4)


@pytest.mark.parametrize("precision", ["float", "xnor"])
def test_threads_do_not_change_the_result(precision):
    x, y = blobs(333, 150, 5)
    options = {"epochs": 2, "batch_size": 100, "dropout": 0.2}
    nets = [
        NeuralNetwork([150, 260, 70, 5], "relu", precision=precision, seed=3).fit(
            x, y, threads=threads, **options
        )
        for threads in (1, 2, 5)
    ]
    for other in nets[1:]:
        assert_same_weights(nets[0].weights, other.weights)
        assert nets[0].history.loss == other.history.loss
