"""Where the CPU has no bfloat16, the kernels round and multiply alike in other instructions."""

import numpy as np
import pytest
from support import assert_same_weights, blobs

from xornet import NeuralNetwork, SettingError


def rounded(values):
    """To the nearest number of 8 significant bits, and ties to even."""
    mantissa, exponent = np.frexp(np.float32(values))
    return np.ldexp(np.round(np.float64(mantissa) * 256), exponent - 8)


def product(left, right):
    return rounded(left) @ rounded(right)


@pytest.mark.parametrize(
    ("sizes", "rows"), [((33, 64, 10), 25), ((1, 61, 1), 1), ((70, 128, 3), 64), ((8, 64, 9), 1031)]
)
def test_a_step_rounds_the_factors_of_its_products_and_nothing_else(sizes, rows, walled):
    random = np.random.default_rng(0)
    x, y = (walled(random.normal(size=(rows, n)).astype(np.float32)) for n in sizes[::2])
    net = NeuralNetwork(sizes, "relu", output="identity", seed=0, dtype="bfloat16")
    first, second = (matrix.copy() for matrix in net.weights)
    inputs = np.insert(x, 0, 1, axis=1)
    hidden = np.insert(np.maximum(product(inputs, first), 0), 0, 1, axis=1)
    delta = (product(hidden, second) - y) / rows
    below = product(delta, second[1:].T) * (hidden[:, 1:] > 0)
    expected = first - product(inputs.T, below), second - product(hidden.T, delta)
    net.fit(x, y, epochs=1, batch_size=rows, optimizer="sgd", learning_rate=1, momentum=0)
    assert net.weights[0].dtype == np.float32
    assert_same_weights(net.weights, expected, atol=2e-5)


def test_it_learns_as_float32_does_on_any_number_of_threads():
    x, y = blobs(333, 150, 5)
    exact, alone, shared = (
        NeuralNetwork([150, 128, 5], "relu", seed=3, dtype=dtype).fit(
            x, y, epochs=3, batch_size=100, threads=threads
        )
        for dtype, threads in (("float32", 1), ("bfloat16", 1), ("bfloat16", 3))
    )
    assert_same_weights(alone.weights, shared.weights)
    assert alone.history.loss != exact.history.loss
    assert alone.history.loss == pytest.approx(exact.history.loss, rel=0.03)


def test_another_type_is_refused_with_the_choices():
    with pytest.raises(SettingError, match="bfloat16"):
        NeuralNetwork([2, 1], dtype="float16")
