"""Training for ternary, int8 and wNaM, through each interface that takes a precision."""

import pickle
import warnings

import numpy as np
import pytest
import torch
from onnx_graphs import precisions
from support import blobs, write_idx_folder

import xornet
from xornet import MLPClassifier, MLPRegressor, NeuralNetwork, SettingError
from xornet.precision import PRECISIONS
from xornet.torch import BinaryConv2d, BinaryLinear, binarize
from xornet.training.architecture import on_grid


def straight_through(rounded, real):
    return real + (rounded - real).detach()


@pytest.mark.parametrize("activation", ["relu", "tanh", "elu"])
@pytest.mark.parametrize("precision", ["ternary", "w2a2", "w4a3", "int8"])
def test_gradients_are_pytorchs_for_the_straight_through_estimator(precision, activation):
    x, y = blobs(24, 30)
    net = NeuralNetwork(
        [30, 40, 20, 3], activation, output="softmax", precision=precision, seed=0, dtype="float64"
    )
    matrices = [torch.tensor(matrix, requires_grad=True) for matrix in net.weights]
    a = torch.tensor(x)
    for plan, matrix in zip(net._architecture.layers, matrices, strict=True):
        numbers, steps = on_grid(matrix[1:].detach().numpy(), plan.grid)
        z = a @ straight_through(torch.tensor(numbers.unpacked() * steps), matrix[1:])
        if plan.is_normalised:
            z = (z - z.mean(0)) / (z.var(0, correction=0) + 1e-5).sqrt()
        a = z + matrix[0]
        if plan.levels:
            (low, high, _), step = plan.levels
            levels = getattr(torch.nn.functional, activation)(a) / step
            a = straight_through(levels.round(), levels).clamp(low - 1e-9, high + 1e-9) * step
    loss = torch.nn.functional.cross_entropy(a, torch.tensor(y))
    loss.backward()
    value, gradients = net.gradients(x, y)
    assert value == pytest.approx(loss.item(), rel=1e-6)
    for found, matrix in zip(gradients, matrices, strict=True):
        np.testing.assert_allclose(found, matrix.grad, atol=1e-6)


@pytest.mark.parametrize(
    ("precision", "middle"),
    [
        ("ternary", "w2a8"),
        ("int8", "w8a8"),
        ("w3a5", "w3a5"),
        ("w1a2", "w1a2"),
        ("w2a1", "w2a1"),
        ("w1a1", "xnor"),
    ],
)
def test_the_model_is_the_network_that_was_trained(precision, middle):
    x, y = blobs(300, 6)
    net = NeuralNetwork([6, 48, 48, 3], "relu", precision=precision, seed=0)
    net.fit(x, y, epochs=20, validation=(x, y))
    assert precisions(net.model)[1] == middle
    assert (net.model.predict(x) == y).mean() > 0.95
    loss = -np.log(net.model.run(x)[np.arange(len(y)), y]).mean()
    assert loss == pytest.approx(min(net.history.validation_loss), rel=0.02)


def test_plans_that_a_pickle_brings_along_are_made_anew():
    x, y = blobs()
    net = NeuralNetwork([4, 40, 40, 3], precision="xnor", seed=0).fit(x, y, epochs=2)
    again = pickle.loads(pickle.dumps(net))
    vars(again._architecture)["layers"] = ["as the first release stored them"]
    np.testing.assert_array_equal(again.fit(x, y, epochs=0).predict(x), net.predict(x))


def test_ternary_weights_have_three_values():
    model = NeuralNetwork([40, 40, 40, 2], precision="ternary", seed=0).model
    assert set(model.graph.nodes[0].layer.plain_weights().flat) == {-1, 0, 1}


@pytest.mark.parametrize("precision", ["w4a4", "ternary", "binary-weight"])
def test_columns_of_different_scales_are_learned(precision):
    x = np.random.default_rng(0).normal(size=(300, 4))
    y, x = x[:, 0] * x[:, 1] > 0, x * [1, 1000, 1, 1]
    net = NeuralNetwork([4, 32, 1], precision=precision, seed=0)
    with warnings.catch_warnings(action="ignore", category=xornet.LearningWarning):
        before = net.fit(x, y).predict(x)
    assert ((before[:, 0] > 0.5) == y).mean() > 0.8
    net.weights = net.weights
    np.testing.assert_array_equal(net.predict(x), before)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(net)).predict(x), before)


def test_pixels_are_multiplied_as_bytes(tmp_path):
    model = xornet.train(write_idx_folder(tmp_path / "d"), precision="w4a4", hidden=[64, 64])
    assert precisions(model) == ["w4a8", "w4a4", "w8a4"]
    image = np.zeros((1, 6, 6), np.uint8)
    image[0, 4] = 220
    assert model.predict(image).tolist() == [2]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_estimators():
    x, y = blobs()
    options = {"hidden_layer_sizes": (32, 32), "max_iter": 150, "random_state": 0}
    assert MLPClassifier(precision="w2a2", **options).fit(x, y).score(x, y) > 0.95
    values = x @ [1, -1, 0.5, 0]
    regressor = MLPRegressor(precision="int8", learning_rate_init=0.01, **options)
    assert regressor.fit(x, values).score(x, values) > 0.98
    with pytest.raises(ValueError, match="wNaM"):
        MLPClassifier(precision="w9a1").fit(x, y)


@pytest.mark.parametrize("name", ["w0a4", "w4a9", "w4", "int4", 4, None])
def test_an_unknown_precision_names_the_known_ones(name):
    assert name not in PRECISIONS
    with pytest.raises(SettingError, match="ternary, int8, or wNaM"):
        NeuralNetwork([2, 2, 1], precision=name)


@pytest.mark.parametrize(
    ("precision", "expected"), [("w4a4", "w4a4"), ("ternary", "w2a8"), ("w1a2", "w1a2")]
)
def test_pytorch_layers_learn_their_scales_and_pack(precision, expected):
    torch.manual_seed(0)
    nn = torch.nn
    module = nn.Sequential(
        *(nn.Conv2d(1, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8)),
        *(nn.MaxPool2d(2), nn.Flatten(), nn.Linear(32, 16), nn.ReLU(), nn.Linear(16, 3)),
    )
    module = binarize(module, precision)
    assert [type(module[at]) for at in (2, 6)] == [BinaryConv2d, BinaryLinear]
    x, y = blobs(90, 36)
    x, y = torch.tensor(x).float().reshape(-1, 1, 6, 6), torch.tensor(y)
    optimiser = torch.optim.Adam(module.parameters(), 0.01)
    for _ in range(40):
        optimiser.zero_grad()
        nn.functional.cross_entropy(module(x), y).backward()
        optimiser.step()
    assert all(values.any() for name, values in module.named_parameters() if "log_factor" in name)
    # After a ReLU all levels are spent on positive numbers.
    assert [bool(module[at].input_rounding.is_signed) for at in (2, 6)] == [False, True]
    model = xornet.from_torch(module, x)
    assert precisions(model) == ["float", expected, expected, "float"]
    assert (model.predict(x.numpy()) == y.numpy()).mean() > 0.95


def test_a_pytorch_layer_keeps_its_own_bits_when_it_takes_anothers_state():
    wide, narrow = (BinaryLinear(8, 3, precision=name) for name in ("int8", "w4a4"))
    x = torch.randn(64, 8)
    wide(x)
    narrow.load_state_dict(wide.state_dict())
    assert precisions(xornet.from_torch(narrow, x)) == ["w4a4"]


def test_a_pytorch_layer_that_has_never_run_takes_its_step_from_the_example():
    torch.manual_seed(0)
    layer, x = BinaryLinear(8, 3, precision="int8").eval(), 30 * torch.randn(256, 8)
    expected = torch.nn.functional.linear(x, layer.weight, layer.bias).detach().numpy()
    errors = xornet.from_torch(layer, x).run(x.numpy()) - expected
    assert np.abs(errors).max() < 0.03 * np.abs(expected).max()


def test_a_pytorch_layer_gains_negative_levels_when_training_meets_them():
    layer, x = BinaryLinear(8, 3, precision="int8").half(), torch.rand(4, 8).half()
    layer.weight.data[0] = 0
    assert layer(x).isfinite().all() and not layer.input_rounding.is_signed
    assert not torch.equal(layer(-x), layer(0 * x))
