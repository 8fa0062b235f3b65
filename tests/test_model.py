import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import blobs

from xornet import DataError, Model, NeuralNetwork, SettingError
from xornet.graph.folding import fold
from xornet.graph.graph import Graph
from xornet.graph.interface import Interface
from xornet.graph.layers import Activation, Affine, BatchNorm, Dense, Threshold


@pytest.fixture(scope="module")
def images_model():
    weights = np.random.default_rng(0).normal(size=(12, 2)).astype(np.float32)
    return Model(Graph.chain(12, [Dense(weights)]), Interface(image_shape=(3, 4)))


PIXELS = np.arange(60).reshape(5, 3, 4)


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", ">i4", "i8", "f2", "f4", "f8", object])
@pytest.mark.parametrize("shape", [(5, 12), (5, 3, 4), (5, 1, 3, 4), (5, 3, 4, 1)])
def test_run_takes_any_numeric_type_and_image_shape(images_model, dtype, shape):
    x = PIXELS.astype(dtype).reshape(shape)
    x.flags.writeable = False
    np.testing.assert_allclose(images_model.run(x), images_model.graph.forward(PIXELS), rtol=1e-5)


def test_run_takes_one_image_or_none_and_returns_new_arrays(images_model):
    first, second = images_model.run(PIXELS[0]), images_model.run(PIXELS[1])
    np.testing.assert_array_equal(np.vstack([first, second]), images_model.run(PIXELS[:2]))
    assert images_model.run(PIXELS[:0]).shape == (0, 2)


@pytest.mark.parametrize(
    "x", [PIXELS.reshape(5, 4, 3), PIXELS[:, :2], 3.0, PIXELS * 1j, "text", None]
)
def test_run_refuses_what_does_not_fit(images_model, x):
    with pytest.raises(DataError):
        images_model.run(x)


def test_threads_share_a_model():
    model = NeuralNetwork([300, 500, 500, 4], precision="xnor", seed=0).model
    x = np.random.default_rng(0).normal(size=(400, 300))
    expected, sizes = model.graph.forward(x), [1, 400, 7, 130] * 50
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda rows: model.run(x[:rows], threads=2), sizes))
    alone = model.run(x, threads=1)
    assert np.isclose(alone, expected, atol=1e-5).all(axis=1).mean() > 0.98
    for rows, result in zip(sizes, results, strict=True):
        np.testing.assert_array_equal(result, alone[:rows])


def test_predictions_and_probabilities_follow_the_task():
    x, y = blobs()
    classes = NeuralNetwork([4, 8, 3], seed=0).fit(x, y).model
    np.testing.assert_array_equal(classes.predict_proba(x).argmax(axis=1), classes.predict(x))
    for no in 0, -1:
        targets = np.where(y == 0, 1, no)
        model = pickle.loads(pickle.dumps(NeuralNetwork([4, 8, 1], seed=0).fit(x, targets).model))
        np.testing.assert_array_equal(model.predict(x), targets)
        np.testing.assert_allclose(model.predict_proba(x), np.eye(2)[(y == 0) * 1], atol=0.3)
    with pytest.raises(SettingError, match="no probabilities"):
        NeuralNetwork([4, 1], output="identity").model.predict_proba(x)


def test_folding_keeps_every_answer_next_to_the_threshold():
    random = np.random.default_rng(0)

    def values(low=-3):
        return random.uniform(low, 3, 500).astype(np.float32)

    norm = BatchNorm(values(), values(0), values(), values())
    graph = Graph.chain(500, [Affine(values(), values()), norm, Activation("sign")])
    folded = fold(graph)
    (threshold,) = (node.layer for node in folded.nodes)
    assert isinstance(threshold, Threshold)
    assert fold(folded) is folded
    x = np.stack([np.nextafter(threshold.level, to) for to in (-np.inf, threshold.level, np.inf)])
    np.testing.assert_array_equal(folded.forward(x), graph.forward(x))
    assert (graph.forward(x)[0] != graph.forward(x)[1]).all()


def test_the_summary_says_how_each_layer_runs():
    lines = NeuralNetwork([784, 1024, 1024, 10], precision="xnor").model.summary().splitlines()
    first, second, last = (line for line in lines if line.startswith("dense"))
    assert "binary-weight" in first
    assert all(part in second for part in ("xnor", "131,072", " packed: XOR"))
    assert "not packed: its weights are real" in last


@pytest.mark.parametrize("rows", [3, 100_000])
def test_run_takes_views_with_any_strides(images_model, rows):
    wide = np.random.default_rng(0).random((rows, 24), np.float32)
    for view in wide[:, ::2], wide[::-1, :12], np.asfortranarray(wide[:, 12:]):
        np.testing.assert_array_equal(images_model.run(view), images_model.run(view.copy("C")))
