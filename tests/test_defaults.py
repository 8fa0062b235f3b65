"""`fit` with no settings."""

import itertools

import numpy as np
import pytest
from support import XOR_X, XOR_Y, assert_same_weights, blobs

from xornet import DivergedError, LearningWarning, NeuralNetwork, train
from xornet.data.builtin import builtin
from xornet.data.logic.truth_tables import all_rows


def assert_learned(net, x, y):
    np.testing.assert_allclose(net.fit(x, y).predict(x), np.reshape(y, (len(x), -1)), atol=0.1)


@pytest.mark.parametrize("activation", ["tanh", "sigmoid", "relu"])
def test_xor_is_learned_from_every_seed(activation):
    for seed in range(1000):
        assert_learned(NeuralNetwork([2, 2, 1], activation, seed=seed), XOR_X, XOR_Y)


@pytest.mark.parametrize("activation", ["tanh", "sigmoid", "relu"])
def test_all_sixteen_gates_and_parity(activation):
    for seed, gate in itertools.product(range(5), all_rows(4)):
        assert_learned(NeuralNetwork([2, 2, 1], activation, seed=seed), XOR_X, gate)
    for seed in range(5):
        assert_learned(
            NeuralNetwork([8, 32, 1], activation, seed=seed), all_rows(8), all_rows(8).sum(1) % 2
        )


@pytest.mark.parametrize("precision", ["binary-weight", "xnor"])
def test_binary_networks_learn_tables_exactly(precision):
    for seed in range(5):
        assert_learned(NeuralNetwork([2, 4, 1], precision=precision, seed=seed), XOR_X, XOR_Y)
    assert_learned(
        NeuralNetwork([6, 64, 64, 1], precision=precision, seed=0),
        all_rows(6),
        all_rows(6).sum(1) % 2,
    )


@pytest.mark.parametrize(
    ("x", "y", "outputs", "output"),
    [
        (XOR_X, XOR_Y, 1, "sigmoid"),
        (XOR_X == 1, XOR_Y == 1, 1, "sigmoid"),
        (2 * XOR_X - 1, 2 * XOR_Y - 1, 1, "tanh"),
        (XOR_X, np.eye(2)[XOR_Y], 2, "sigmoid"),
        (XOR_X.tolist(), XOR_Y.tolist(), 2, "softmax"),
        (XOR_X, XOR_Y == 1, 2, "softmax"),
        (XOR_X, 5 + 3 * XOR_Y, 1, "identity"),
    ],
)
def test_xor_in_any_spelling(x, y, outputs, output):
    net = NeuralNetwork([2, 2, outputs], seed=0).fit(x, y)
    assert net.output == output
    np.testing.assert_allclose(net.model.predict(x), y, atol=0.15)


def test_a_vector_and_a_column_give_identical_weights():
    assert_same_weights(
        *(NeuralNetwork([2, 2, 1], seed=0).fit(XOR_X, y).weights for y in (XOR_Y, XOR_Y[:, None]))
    )


@pytest.mark.parametrize(
    ("layers", "activation", "cure"),
    [
        ([2, 1], "tanh", "add a hidden layer"),
        ([2, 2], "tanh", "add a hidden"),
        ([2, 5, 1], "identity", "tanh"),
    ],
)
def test_a_linear_network_is_told_why_it_cannot_learn_xor(layers, activation, cure):
    with pytest.warns(LearningWarning, match=f"No line separates the rows.*{cure}"):
        net = NeuralNetwork(layers, activation, seed=0).fit(XOR_X, XOR_Y)
    assert "No line" in net.history.diagnosis


@pytest.mark.parametrize(
    ("layers", "x", "y", "options", "cause"),
    [
        ([2, 4, 1], [*XOR_X, [0, 1]], [*XOR_Y, 0], {}, "Rows 2 and 5"),
        ([2, 1, 1], XOR_X, XOR_Y, {}, "too small"),
        ([2, 2, 1], XOR_X, XOR_Y, {"learning_rate": 1e-9}, "too low"),
        ([2, 1], builtin("circles").x, builtin("circles").y, {}, "No line"),
    ],
)
def test_other_failures_name_their_cause(layers, x, y, options, cause):
    with pytest.warns(LearningWarning, match=cause):
        NeuralNetwork(layers, seed=0).fit(x, y, **options)


def test_zero_weights_recover_and_the_restart_is_reported():
    net = NeuralNetwork([2, 2, 1], seed=0)
    net.weights = [np.zeros((3, 2)), np.zeros((3, 1))]
    with pytest.warns(LearningWarning, match="replaced"):
        assert_learned(net, XOR_X, XOR_Y)
    assert net.history.restarts >= 1


def test_given_epochs_there_is_no_restart_or_diagnosis():
    net = NeuralNetwork([2, 1], seed=0).fit(XOR_X, XOR_Y, epochs=5000)
    assert (len(net.history.loss), net.history.restarts, net.history.diagnosis) == (5000, 0, None)


def test_a_second_fit_goes_on_from_the_first():
    net = NeuralNetwork([2, 2, 1], seed=0).fit(XOR_X, XOR_Y)
    last = net.history.loss[-1]
    assert net.fit(XOR_X, XOR_Y).history.loss[0] <= last


@pytest.mark.parametrize("optimizer", ["sgd", "momentum", "adam"])
@pytest.mark.parametrize("epochs", [None, 1, 100])
@pytest.mark.parametrize(
    ("activation", "loss"), [("relu", None), ("tanh", None), ("sigmoid", "squared")]
)
def test_an_absurd_rate_diverges_and_leaves_the_weights(optimizer, epochs, activation, loss):
    net = NeuralNetwork([2, 4, 1], activation, seed=0)
    before = [matrix.copy() for matrix in net.weights]
    with pytest.raises(DivergedError, match=r"Diverged.*1e\+06"):
        net.fit(XOR_X, XOR_Y, learning_rate=1e6, optimizer=optimizer, epochs=epochs, loss=loss)
    assert_same_weights(net.weights, before)


@pytest.mark.parametrize("precision", ["float", "xnor"])
def test_inputs_far_from_one_are_learned_as_well(precision):
    x, y = blobs(300)
    x = x * [1e4, 1, 1e-4, 30] + [0, 500, 0, 1e4]
    net = NeuralNetwork([4, 64, 64, 3], precision=precision, seed=0).fit(x, y)
    assert (net.model.predict(x) == y).mean() > 0.98


def test_targets_far_from_one_are_learned_as_well():
    x = np.linspace(-3, 3, 200)
    y = 200_000 + 5000 * np.sin(x)
    net = NeuralNetwork([1, 16, 1], seed=0).fit(x, y)
    errors = net.predict(x)[:, 0] - y
    assert np.abs(errors).max() < 250
    assert net.history.loss[-1] == pytest.approx(np.mean(errors**2) / 2, rel=0.5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_column_that_float32_cannot_resolve_is_learned(dtype):
    x = 1.7e9 + np.linspace(0, 100, 50)
    net = NeuralNetwork([1, 4, 1], seed=0, dtype=dtype).fit(x, x > x.mean())
    assert (net.model.predict(x) == (x > x.mean())).all()


def test_the_spiral_needs_no_settings():
    spiral = builtin("spiral")
    net = NeuralNetwork([2, 16, 16, 1], seed=0).fit(spiral.x, spiral.y)
    assert (net.model.predict(spiral.test.x) == spiral.test.y).mean() > 0.97


def test_a_class_that_hangs_on_the_last_digits_of_two_columns_is_learned(tmp_path):
    random = np.random.default_rng(0)
    x, difference = np.zeros((4000, 32)), random.normal(size=4000)
    x[:, 0] = random.normal(size=4000)
    x[:, 1], y = x[:, 0] + 0.005 * difference, (difference > 0).astype(int)
    np.savez(tmp_path / "close.npz", x_train=x[:3000], y_train=y[:3000])
    model = train(tmp_path / "close.npz", verbose=False, seed=3)
    assert (model.predict(x[3000:]) == y[3000:]).mean() > 0.985
