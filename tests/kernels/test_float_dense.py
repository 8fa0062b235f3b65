import numpy as np
import pytest

from xornet import DataError, Model
from xornet.graph.graph import Graph, Scaling
from xornet.graph.layers import ACTIVATIONS, Activation, Dense, Softmax

TYPES = pytest.mark.parametrize("dtype", ["float32", "float64"])


@TYPES
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_are_within_a_few_ulps(name, dtype):
    magnitudes = np.concatenate([np.geomspace(1e-30, 80, 3000), np.linspace(0, 20, 2999)])
    z = np.concatenate([magnitudes, -magnitudes]).astype(dtype).reshape(-1, 7)
    found = Model(Graph.chain(7, [Activation(name)], dtype)).run(z)
    with np.errstate(invalid="ignore", divide="ignore"):
        exact = ACTIVATIONS[name](z.astype(np.longdouble))
    np.testing.assert_allclose(found, exact.astype(float), rtol=4 * np.finfo(dtype).eps)


@TYPES
def test_saturated_activations_are_exact(dtype):
    z = [[-1234, 1234, -3e38, 3e38]]
    for name, low in ("sigmoid", 0), ("tanh", -1):
        assert Model(Graph.chain(4, [Activation(name)], dtype)).run(z).tolist() == [
            [low, 1, low, 1]
        ]
    assert Model(Graph.chain(4, [Softmax()], dtype)).run(z).tolist() == [[0, 0, 0, 1]]


@TYPES
def test_products_and_softmax_for_every_remainder(dtype, walled):
    random = np.random.default_rng(0)
    for outputs in [*range(1, 70), 97, 129, 1000]:
        inputs, rows = int(random.integers(1, 40)), 1 + outputs % 19
        weights = random.normal(size=(inputs + 1, outputs)).astype(dtype)
        graph = Graph.chain(inputs, [Dense(weights[1:], weights[0]), Softmax()], dtype)
        x = walled(random.normal(size=(rows, inputs)))
        np.testing.assert_allclose(
            Model(graph).run(x), graph.forward(x), rtol=300 * np.finfo(dtype).eps
        )


def test_scaling_keeps_the_digits_of_a_large_offset():
    scaling = Scaling(np.array([1.7e9]), np.array([0.01]))
    model = Model(Graph.chain(1, [Activation("relu")], scaling=scaling))
    np.testing.assert_allclose(model.run([[1.7e9 + 3], [1.7e9 + 50]]), [[0.03], [0.5]], rtol=1e-6)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("column", [0, 18])
def test_a_value_that_is_not_finite_is_named_and_does_no_lasting_harm(value, column):
    model, x = Model(Graph.chain(19, [Activation("sign")])), np.zeros((200, 19), np.float32)
    x[150, column] = value
    with pytest.raises(DataError, match="row 151"):
        model.run(x)
    assert (model.run(x[:150]) == 1).all()


def test_a_narrow_last_layer_gives_a_row_the_same_sums_in_any_batch(walled):
    random = np.random.default_rng(0)
    for outputs in range(1, 18):
        inputs = 60 + 4 * outputs
        weights = random.normal(size=(inputs, outputs)).astype(np.float32)
        model = Model(Graph.chain(inputs, [Dense(weights)]))
        x = walled(random.normal(size=(5 + outputs, inputs)).astype(np.float32))
        np.testing.assert_allclose(model.run(x), x @ weights, atol=1e-4)
        np.testing.assert_array_equal(model.run(x), [model.run(row[None])[0] for row in x])
