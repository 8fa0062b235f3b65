"""What an imported graph's outputs mean: labels, probabilities and values."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx_graphs import Builder, in_runtime, real
from skl2onnx import to_onnx
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer, MinMaxScaler, StandardScaler
from support import blobs

import xornet
from xornet import Model, ModelError, SettingError
from xornet.onnx.importer import convert

pytestmark = pytest.mark.filterwarnings("ignore")
X, CLASSES = blobs(90)
TARGETS = {
    "numbers from 1": CLASSES + 1,
    "text": np.array(["b", "é", "a"])[CLASSES],
    "two": np.where(CLASSES, "yes", "no"),
    "several at once": (X[:, :3] > 0).astype(int),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("zipmap", [True, False])
@pytest.mark.parametrize("targets", TARGETS)
def test_skl2onnxs_classifiers_keep_their_labels_and_probabilities(targets, zipmap, dtype):
    x, mlp = (X * 3 + 100).astype(dtype), MLPClassifier((8,), max_iter=30, random_state=0)
    pipeline = make_pipeline(StandardScaler(), mlp).fit(x, TARGETS[targets])
    model = Model(*convert(to_onnx(pipeline, x[:1], options={"zipmap": zipmap})))
    assert model.predict(x).tolist() == pipeline.predict(x).tolist()
    np.testing.assert_allclose(model.predict_proba(x), pipeline.predict_proba(x), atol=1e-4)


@pytest.mark.parametrize("outputs", [1, 3])
def test_skl2onnxs_regressors_give_values(outputs):
    x, mlp = X.astype(np.float32), MLPRegressor(hidden_layer_sizes=(8,), max_iter=5, random_state=0)
    steps = (
        SimpleImputer(),
        MinMaxScaler(),
        PCA(3),
        Binarizer(threshold=0.1),
        SimpleImputer(missing_values=0.0),
    )
    pipeline = make_pipeline(*steps, mlp).fit(x, X[:, :outputs].squeeze())
    model = Model(*convert(to_onnx(pipeline, x[:1])))
    np.testing.assert_allclose(model.predict(x), pipeline.predict(x), atol=1e-5)


def with_labels(g, scores, labels):
    real_output = helper.make_tensor_value_info(scores, TensorProto.FLOAT, None)
    return g.model(helper.make_tensor_value_info(labels, TensorProto.INT64, None), real_output)


def test_labels_are_followed_through_arithmetic_and_left_out_if_they_follow_other_scores(caplog):
    g, x = Builder(4), real(20, 4)
    logits = g.MatMul("x", real(4, 3))
    proto = with_labels(g, g.Softmax(logits), g.Add(g.ArgMax(logits, axis=1, keepdims=0), [10]))
    np.testing.assert_array_equal(Model(*convert(proto)).predict(x), in_runtime(proto, x)[0])
    model = Model(*convert(with_labels(g, g.Softmax(logits), g.ArgMax(g.Neg(logits), axis=1))))
    assert model.interface.task == "regression"
    assert "left out" in caplog.text


@pytest.mark.parametrize(
    "ending",
    [
        lambda g, z: z,
        lambda g, z: g.LogSoftmax(z),
        lambda g, z: g.Mul(g.Softmax(z), 100.0),
        lambda g, z: g.Div(g.Add(g.Softmax(z), g.Softmax(g.Add(z, 1.0))), 3.0),
    ],
)
def test_probabilities_add_up_to_one(ending):
    g, x = Builder(4), real(9, 4)
    found = Model(*convert(g.model(ending(g, "x")))).predict_proba(x)
    np.testing.assert_allclose(found, np.exp(x) / np.exp(x).sum(1, keepdims=True), atol=1e-6)


def test_a_file_that_does_not_show_its_task_gives_values_too(command, tmp_path):
    g, x = Builder(2), np.float32([[1, 2], [4, 3]])
    (tmp_path / "m.onnx").write_bytes(g.model(g.Mul("x", 0.5)).SerializeToString())
    np.savez("d.npz", x=x, y=x / 2)
    guessed = command("predict", "m.onnx", "d.npz")
    assert guessed.out.split() == ["prediction,output_1,output_2", "1,0.5,1", "0,2,1.5"]
    assert "--task" in guessed.err
    values = command("predict", "m.onnx", "d.npz", "--task", "regression").out
    assert values.split() == ["prediction,prediction_2", "0.5,1", "2,1.5"]
    classes = command("predict", "m.onnx", "d.npz", "--task", "classification").out
    assert classes.split() == ["prediction", "1", "0"]
    assert "R² 1.0000" in command("eval", "m.onnx", "d.npz").out
    command("export", "m.onnx", "--task", "regression", "-o", "m.safetensors")
    np.testing.assert_array_equal(xornet.load("m.safetensors").predict(x), x / 2)
    assert xornet.load("m.onnx", task="logic").predict(x - 2.5).tolist() == [[0, 0], [1, 1]]
    xornet.train("xor", verbose=False).save("xor.safetensors")
    with pytest.raises(SettingError, match="trained for logic"):
        xornet.load("xor.safetensors", task="regression")


def test_a_file_of_bytes_gets_its_pixels_unscaled(command, tmp_path):
    g = Builder(8, 8, dtype=np.uint8)
    total = g.ReduceSum(g.Cast("x", to=TensorProto.FLOAT), [1, 2], keepdims=0)
    (tmp_path / "m.onnx").write_bytes(g.model(total).SerializeToString())
    np.savez("d.npz", x=np.full((1, 8, 8), 200, np.uint8))
    assert command("predict", "m.onnx", "d.npz").out.split() == ["prediction", "12800"]


@pytest.mark.parametrize(
    ("name", "start", "advice"),
    [
        ("m.tflite", b"\x1c\0\0\0TFL3", "TensorFlow Lite.*tf2onnx"),
        ("m.onnx", b"\x1c\0\0\0TFL3", "TensorFlow Lite.*tf2onnx"),
        ("m.h5", b"\x89HDF\r\n\x1a\n", "Keras.*tf2onnx"),
        ("m.pt", b"PK\3\4", "PyTorch.*from_torch"),
    ],
)
def test_another_tools_file_is_named_with_the_way_to_convert_it(name, start, advice, tmp_path):
    (tmp_path / name).write_bytes(start + bytes(100))
    with pytest.raises(ModelError, match=advice):
        xornet.load(tmp_path / name)
