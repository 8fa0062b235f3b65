"""Values such as timestamps, whose changes are below float32's last digit."""

import copy

import numpy as np
import pandas as pd
import pytest

import xornet
from xornet import DataError, NeuralNetwork

X = np.linspace(0, 1, 400)[:, None]
Y = 1.7e9 + 60 * np.sin(6 * X)


def rmse(found):
    return np.sqrt(np.mean((np.ravel(found) - Y.ravel()) ** 2))


@pytest.mark.parametrize("x", [X, 1.7e9 + 100 * X], ids=["targets", "inputs too"])
def test_a_network_predicts_as_well_as_its_history_says(x, tmp_path):
    net = NeuralNetwork([1, 16, 1], seed=0).fit(x, Y)
    net.model.save(tmp_path / "m")
    assert rmse(net.predict(x)) < 2
    np.testing.assert_array_equal(xornet.load(tmp_path / "m").run(x), net.predict(x))
    np.testing.assert_allclose(net.gradients(x, Y)[0], rmse(net.predict(x)) ** 2 / 2, rtol=0.01)
    assert net.diagnose(x, Y) == []
    assert rmse(copy.deepcopy(net).fit(x, Y, epochs=2, learning_rate=1e-6).predict(x)) < 2
    assert rmse(copy.deepcopy(net).fit(x, Y).predict(x)) < 2


def test_the_gradient_is_that_of_the_raw_weights():
    x, y = 1e5 + X, np.sin(6 * X)
    net = NeuralNetwork([1, 4, 1], seed=0, dtype="float64").fit(x, y)
    plain = NeuralNetwork([1, 4, 1], output="identity", dtype="float64")
    plain.weights = net.weights
    for found, expected in zip(net.gradients(x, -y)[1], plain.gradients(x, -y)[1], strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_its_weights_give_its_predictions_and_can_be_replaced():
    net = NeuralNetwork([1, 16, 1], seed=0).fit(X, Y)
    first, last = net.weights
    by_hand = np.tanh(X @ first[1:] + first[0]) @ last[1:] + last[0]
    np.testing.assert_allclose(net.predict(X), by_hand, 0, 1e-3)
    last[0] += 5
    np.testing.assert_allclose(net.predict(X), by_hand + 5, 0, 1e-3)
    net.weights = [first, np.vstack([[0.25], np.zeros((16, 1))])]
    assert net.predict(X[:1]).tolist() == [[0.25]]


@pytest.mark.parametrize("precision", ["float", "binary-weight"])
def test_tables_and_arrays_keep_the_digits_of_their_targets(precision, command):
    frame = pd.DataFrame({"x": X[:, 0], "y": Y[:, 0]})
    assert rmse(xornet.train(frame, "y", precision=precision, verbose=False).predict(frame)) < 12
    np.savez("d.npz", x=X, y=Y)
    command("train", "d.npz", "--precision", precision, "-o", "m")
    assert rmse(np.array(command("predict", "m", "d.npz").out.split()[1:], float)) < 12


@pytest.mark.filterwarnings("ignore::xornet.LearningWarning")
@pytest.mark.parametrize("precision", ["binary-weight", "int8"])
def test_a_first_layer_of_few_bits_keeps_the_digits_of_its_inputs(precision):
    net = NeuralNetwork([1, 16, 1], precision=precision, seed=0).fit(1.7e9 + 100 * X, Y)
    assert rmse(net.predict(1.7e9 + 100 * X)) < 0.2 * Y.std()


def test_weights_with_a_large_mean_move_whole_or_not_at_all():
    net = NeuralNetwork([1, 16, 1], seed=0).fit(X, Y)
    with pytest.raises(DataError, match="float64"):
        NeuralNetwork(net.layers, output=net.output).weights = net.weights
    wide = NeuralNetwork(net.layers, output=net.output, dtype="float64")
    wide.weights = net.weights
    assert rmse(wide.predict(X)) < 2
