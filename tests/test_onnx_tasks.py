"""What an imported graph's outputs mean: labels, probabilities and values."""

import json
import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper, parser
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


def parsed(text):
    return parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g {text}')


@pytest.mark.parametrize("element", ["int64", "double"])
@pytest.mark.parametrize("kind", ["Greater", "GreaterOrEqual", "Equal", "Less", "LessOrEqual"])
def test_exports_keep_the_strictness_of_a_float64_comparison(kind, element, tmp_path):
    proto = parsed(
        f"({element}[N,1] x) => (float[N,1] y) <{element} c = {{3}}>"
        f"{{ e = {kind}(x, c) y = Cast<to=1>(e) }}"
    )
    x, model = np.array([[2], [3], [4]], element), Model(*convert(proto))
    model.export(tmp_path / "m.onnx")
    (expected,) = in_runtime(proto, x)
    np.testing.assert_array_equal(xornet.load(tmp_path / "m.onnx").run(x), expected)


@pytest.mark.parametrize("element", ["float", "double"])
@pytest.mark.parametrize("kind", ["Greater", "GreaterOrEqual"])
@pytest.mark.parametrize(("last", "middle"), [("Sigmoid", 0.5), ("Identity", 0)])
def test_a_tie_gets_the_files_own_label(last, middle, kind, element, tmp_path):
    proto = parsed(
        f"({element}[N,3] x) => ({element}[N,3] y, int64[N,3] l) <{element} c = {{{middle}}}>"
        f"{{ y = {last}(x) e = {kind}(y, c) l = Cast<to=7>(e) }}"
    )
    x = np.array([[-1e-5, 0, 1e-5]], {"float": np.float32, "double": np.float64}[element])
    model, expected = Model(*convert(proto)), in_runtime(proto, x)[1].tolist()
    assert model.predict(x).tolist() == expected
    for name in "m.safetensors", "m.onnx", "m.py":
        model.export(tmp_path / name)
    assert xornet.load(tmp_path / "m.safetensors").predict(x).tolist() == expected
    assert in_runtime(onnx.load(tmp_path / "m.onnx"), np.float32(x))[1].tolist() == expected
    assert [runpy.run_path(tmp_path / "m.py")["predict"](x[0].tolist())] == expected


@pytest.mark.parametrize("ending", ["y = Identity(t)", "y = MatMul(t, w)"])
def test_a_straight_through_sum_that_packs_nothing_is_computed_as_written(ending):
    proto = parsed(
        "(float[N,2] x) => (float[N,2] y) <float s = {0.001}, float[2,2] w = {1, 2, 4, 8}>"
        f"{{ e = Sign(x) q = Mul(e, s) a = Sub(q, x) t = Add(a, x) {ending} }}"
    )
    x = np.float32([[50_000, -3000], [1e9, 0.5]])
    np.testing.assert_allclose(Model(*convert(proto)).run(x), in_runtime(proto, x)[0], rtol=1e-6)


def weighted(weights):
    return parsed(
        f"(double[N,3] x) => (double[N,1] y) <double[3,1] w = {{{weights}}}> {{ y = MatMul(x, w) }}"
    )


@pytest.mark.parametrize("weights", ["1, -1, 0", "0.001, -0.001, 7", "0.3, 0.7, -1"])
def test_exports_refuse_float64_weights_that_cancel(weights, tmp_path):
    with pytest.raises(SettingError, match="needs float64"):
        Model(*convert(weighted(weights))).export(tmp_path / "m.py")


def test_other_float64_weights_export_with_a_warning(tmp_path, caplog):
    Model(*convert(weighted("0.001, -1, 0"))).export(tmp_path / "m.py")
    assert "7 digits" in caplog.text


@pytest.mark.parametrize("body", ["a, b = Split<axis=1>(x) y = Sub(b, a)", "y = Sin(x)"])
def test_exports_refuse_a_float64_graph_that_uses_its_inputs_last_digits(body, tmp_path):
    model = Model(*convert(parsed(f"(double[N,2] x) => (double[N,M] y) {{ {body} }}")))
    with pytest.raises(SettingError, match="needs float64"):
        model.export(tmp_path / "m.py")


@pytest.mark.parametrize(
    ("given", "made", "body"),
    [
        ("float16", "float16", "y = Softmax(x)"),
        ("double", "float", "p = Softmax(x) y = Cast<to=1>(p)"),
        ("float", "float", "p = LogSoftmax(x) y = Exp(p)"),
        ("float", "float", "p = Softmax(x) c = Constant<value_float=1e-7>() y = Clip(p, c)"),
    ],
)
def test_a_files_probabilities_get_no_second_softmax(given, made, body):
    model = Model(*convert(parsed(f"({given}[N,3] x) => ({made}[N,3] y) {{ {body} }}")))
    found = model.predict_proba([[0, 5, -3]])
    np.testing.assert_allclose(found, [[0.00669, 0.99298, 0.00033]], atol=1e-3)


def test_a_label_that_saturated_scores_cannot_give_is_left_out():
    text = "(float[N,3] x) => (float[N,3] y, int64[N,1] l) { y = Sigmoid(x) l = ArgMax<axis=1>(x) }"
    assert not Model(*convert(parsed(text))).interface.labels


def exported(model, path, has_digest):
    model.export(path)
    proto = onnx.load(path)
    if not has_digest:
        notes = json.loads(proto.metadata_props[0].value)
        del notes["digest"]
        proto.metadata_props[0].value = json.dumps(notes)
    return proto


def divide_in_front(proto, given):
    dtype = helper.tensor_dtype_to_np_dtype(given.type.tensor_type.elem_type)
    proto.graph.initializer.append(numpy_helper.from_array(np.array(255, dtype), "full"))
    proto.graph.node.insert(0, helper.make_node("Div", ["raw", "full"], [given.name]))
    given.name = "raw"


@pytest.mark.parametrize("has_digest", [True, False])
def test_a_tables_export_is_refused_once_nodes_stand_before_it(has_digest, tmp_path):
    model = xornet.load(Path(__file__).parent / "fixtures/version1-table.safetensors")
    proto = exported(model, tmp_path / "m.onnx", has_digest)
    assert convert(proto)[1].columns == model.interface.columns
    inputs = proto.graph.input
    divide_in_front(
        proto,
        next(each for each in inputs if each.type.tensor_type.elem_type == TensorProto.DOUBLE),
    )
    with pytest.raises(ModelError, match="inputs"):
        convert(proto)


@pytest.mark.parametrize("has_digest", [True, False])
def test_nodes_added_before_an_exports_scaling_are_run(has_digest, tmp_path):
    proto = parsed(
        "(double[N,2] x) => (float[N,2] y) <double[2] m = {10, 20}, float[2,2] w = {1, 2, 3, 4}>"
        "{ a = Sub(x, m) b = Cast<to=1>(a) y = MatMul(b, w) }"
    )
    edited = exported(Model(*convert(proto)), tmp_path / "m.onnx", has_digest)
    divide_in_front(edited, edited.graph.input[0])
    np.testing.assert_allclose(Model(*convert(edited)).run([[255, 510]]), [[-63, -90]], rtol=1e-5)


def test_a_shape_may_pass_through_floats():
    proto = parsed(
        "(float[N,2,2] x) => (float[N,4] y) <int64[1] z = {0}, int64[1] o = {1}, int64[1] t = {4}>"
        "{ s = Shape(x) f = Cast<to=1>(s) b = Slice(f, z, o) i = Cast<to=7>(b)"
        "  h = Concat<axis=0>(i, t) y = Reshape(x, h) }"
    )
    x = np.arange(12, dtype=np.float32).reshape(3, 2, 2)
    np.testing.assert_array_equal(Model(*convert(proto)).run(x), x.reshape(3, 4))


def test_a_constant_is_never_used_in_a_shape_that_its_operator_does_not_give():
    proto = parsed(
        "(float[N,1,2,2] x) => (float[N,1,2,2] y) <float[2,2] c = {1, 2, 3, 4}>"
        "{ u = Unsqueeze<axes=[1,0]>(c) y = Mul(x, u) }"
    )
    proto.opset_import[0].version = 11
    with pytest.raises(ModelError, match="Unsqueeze"):
        convert(proto)


@pytest.mark.parametrize("operands", ["x, e", "e, x"])
def test_an_expanded_gate_is_broadcast_and_not_copied(operands):
    proto = parsed(
        "(float[N,3,4,4] x) => (float[N,3,4,4] y)"
        f"{{ g = GlobalAveragePool(x) s = Shape(x) e = Expand(g, s) y = Mul({operands}) }}"
    )
    x, model = real(2, 3, 4, 4), Model(*convert(proto))
    np.testing.assert_allclose(model.run(x), in_runtime(proto, x)[0], atol=1e-5)
    assert len(model.graph.nodes) == 2


def test_a_slice_may_end_at_the_batchs_length_on_that_axis_alone():
    text = (
        "(float[N,4] x) => (float[N,2] y) <int64[1] z = {0}, int64[2] o = {0, 0}, int64[1] t = {2},"
        " int64[2] a = {AXES}> { s = Shape(x) b = Gather(s, z) e = Concat<axis=0>(b, t)"
        " y = Slice(x, o, e, a) }"
    )
    x = real(3, 4)
    model = Model(*convert(parsed(text.replace("AXES", "0, 1"))))
    np.testing.assert_array_equal(model.run(x), x[:, :2])
    with pytest.raises(ModelError, match="Slice"):
        convert(parsed(text.replace("AXES", "1, 0")))


def test_a_softmax_on_its_default_axis_may_follow_a_squeezed_batch():
    proto = parsed("(float[1,4,1,1] x) => (float[4] y) { a = Squeeze(x) y = Softmax(a) }")
    x = real(1, 4, 1, 1)
    np.testing.assert_allclose(Model(*convert(proto)).run(x)[0], in_runtime(proto, x)[0], atol=1e-6)
