"""`xornet.train` on arrays and images gives probabilities that are true on new rows."""

import numpy as np
import pytest
from sklearn.metrics import log_loss

import xornet
from xornet import Model
from xornet.errors import DivergedError
from xornet.graph.graph import Graph
from xornet.graph.layers import Affine, Dense, Signs
from xornet.training.examples import Examples
from xornet.workflow import calibrating


def noisy(rows, bias, seed=0):
    """Inputs, targets, and the true chance of each."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 10)).astype(np.float32)
    chances = 1 / (1 + np.exp(-1.5 * x[:, : np.size(bias)] - bias))
    return x, (random.random(chances.shape) < chances).astype(int), chances


def trained(tmp_path, x, y, **options):
    np.savez(tmp_path / "d.npz", x=x, y=y)
    return xornet.train(tmp_path / "d.npz", verbose=False, **options)


@pytest.mark.parametrize("precision", ["float", "binary-weight", "xnor"])
def test_a_rare_class_gets_its_rate(precision, tmp_path):
    x, y, _ = noisy(20_000, -5.7)
    model = trained(tmp_path, x, y[:, 0], precision=precision, epochs=20)
    new, _, chances = noisy(20_000, -5.7, seed=1)
    assert model.predict_proba(new)[:, 1].mean() == pytest.approx(chances.mean(), rel=0.2)


@pytest.mark.parametrize("is_noise", [True, False])
def test_a_small_set_with_a_rare_class_stops_early_only_on_noise(is_noise, tmp_path):
    x, y = noisy(1500, 0)[0], (np.arange(1500) % 50 == 0).astype(int)
    x[:, 0] += 0 if is_noise else 10 * y
    np.savez(tmp_path / "d.npz", x_train=x, y_train=y, x_test=x[:50], y_test=y[:50])
    model = xornet.train(tmp_path / "d.npz", verbose=False)
    has_validation_loss = len(model.interface.losses[0]) == 3
    assert has_validation_loss == is_noise
    new = noisy(5000, 0, seed=1)[0]
    new[::50, 0] += 0 if is_noise else 10
    assert model.predict_proba(new)[:, 1].mean() == pytest.approx(0.02, rel=0.2)


@pytest.mark.parametrize("biases", [[0], [0, -1, 1]])
def test_a_small_noisy_set_gives_no_false_certainty(biases, tmp_path, monkeypatch):
    x, y, _ = noisy(600, biases)
    new, truth, chances = noisy(5000, biases, seed=1)

    def loss(found):
        return log_loss(truth.ravel(), found[:, -len(biases) :].ravel())

    model = trained(tmp_path, x, y.squeeze())
    monkeypatch.setattr(calibrating, "fit_calibration", lambda *_: None)
    plain = trained(tmp_path, x, y.squeeze())
    assert loss(model.predict_proba(new)) < 1.3 * loss(chances)
    assert loss(plain.predict_proba(new)) > 2 * loss(chances)
    assert model.summary() == plain.summary()


@pytest.mark.parametrize("rows", [300, 3000])
def test_the_test_rows_have_no_part_in_it(rows, tmp_path):
    x, y, _ = noisy(rows, 0)
    models = []
    for test_y in y[:50, 0], 1 - y[:50, 0]:
        np.savez(
            tmp_path / "d.npz", x_train=x[50:], y_train=y[50:, 0], x_test=x[:50], y_test=test_y
        )
        models.append(xornet.train(tmp_path / "d.npz", epochs=5, verbose=False))
    np.testing.assert_array_equal(*(model.run(x) for model in models))


def test_any_last_layer_takes_the_calibration():
    x, weights = noisy(9, 0)[0], noisy(10, 0, seed=1)[0][:, :2]
    layer = Affine(np.float32([0.5, 2]), np.float32([1, -1]))
    binary = Dense(Signs.of(weights))
    for layers, count in ([Dense(weights, layer.shift)], 1), ([binary, layer], 2), ([binary], 2):
        graph = Graph.chain(10, layers)
        found = calibrating.calibrated(graph, layer)
        assert len(found.nodes) == count
        np.testing.assert_allclose(Model(found).run(x), layer.forward(graph.forward(x)), atol=1e-5)


def test_a_twin_that_diverges_does_not_cost_the_model(caplog):
    def diverge(examples):
        raise DivergedError("Diverged.")

    x, y, _ = noisy(30, 0)
    examples, random = Examples.checked(x, y[:, 0], 10, 2), np.random.default_rng(0)
    assert calibrating.fit_calibration(examples, None, None, diverge, random) is None
    assert "not calibrated" in caplog.text


def test_a_convolutional_network_loses_its_label_smoothing(tmp_path):
    pytest.importorskip("torch")
    random = np.random.default_rng(0)
    y = (np.arange(4500) % 100 == 0).astype(int)
    x = (random.integers(100, size=(len(y), 4, 4)) + 20 * y[:, None, None]).astype(np.uint8)
    model = trained(tmp_path, x[:2500], y[:2500], arch="convnet", epochs=1)
    assert model.predict_proba(x[2500:])[:, 1].mean() == pytest.approx(0.01, rel=0.2)
