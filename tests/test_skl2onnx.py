"""The estimators through skl2onnx, checked in ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from skl2onnx import convert_sklearn, to_onnx
from skl2onnx.common.data_types import FloatTensorType, Int64TensorType
from sklearn import ensemble, neural_network
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import blobs, python

from xornet import MLPClassifier, MLPRegressor, ModelError

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
X, Y = blobs(120, 5, 3)
X32, TEXT = X.astype(np.float32), np.array(["ü", "b", "c"])[Y]
OPTIONS = {
    "hidden_layer_sizes": (9, 7),
    "max_iter": 20,
    "learning_rate_init": 0.02,
    "random_state": 0,
}
TARGETS = {
    "text": (MLPClassifier, TEXT, {}),
    "objects": (MLPClassifier, TEXT.astype(object), {"activation": "tanh"}),
    "large numbers": (MLPClassifier, Y - 2**40, {"activation": "logistic"}),
    "whole floats": (MLPClassifier, Y * 2.0, {"activation": "identity"}),
    "binary": (MLPClassifier, Y == 1, {}),
    "two labels": (MLPClassifier, (X[:, :2] > 0).astype(int), {}),
    "three labels": (MLPClassifier, (X[:, :3] > 0).astype(int), {}),
    "value": (MLPRegressor, X[:, 0], {"hidden_layer_sizes": ()}),
    "values": (MLPRegressor, X[:, :3], {}),
    "counts": (MLPRegressor, Y * 2, {"loss": "poisson"}),
}
WRAPPERS = {
    "alone": lambda mlp: mlp,
    "pipeline": lambda mlp: make_pipeline(StandardScaler(), mlp),
    "search": lambda mlp: GridSearchCV(mlp, {"alpha": [0.1]}, cv=2),
    "searched pipeline": lambda mlp: GridSearchCV(make_pipeline(StandardScaler(), mlp), {}, cv=2),
}


def run(proto, x):
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    return session.run(None, {proto.graph.input[0].name: x})


def assert_converts(model, x):
    is_classifier = hasattr(model, "predict_proba")
    proto = to_onnx(model, x[:1], options={"zipmap": False} if is_classifier else None)
    onnx.checker.check_model(proto, full_check=True)
    *labels, values = run(proto, x)
    expected = model.predict_proba(x) if is_classifier else model.predict(x).reshape(len(x), -1)
    tolerance = 1e-9 if expected.dtype == x.dtype == np.float64 else 1e-4
    assert (values.shape, values.dtype) == (expected.shape, x.dtype)
    np.testing.assert_allclose(values, expected, rtol=tolerance, atol=tolerance)
    if is_classifier:
        assert labels[0].tolist() == model.predict(x).tolist()


@pytest.mark.parametrize("x", [X32, X], ids=["float32", "float64"])
@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("task", TARGETS)
def test_every_kind_of_target_converts(task, wrapper, x):
    kind, y, options = TARGETS[task]
    assert_converts(WRAPPERS[wrapper](kind(**OPTIONS | options)).fit(x, y), x)


@pytest.mark.parametrize("x", [X32, X], ids=["float32", "float64"])
@pytest.mark.parametrize("precision", ["binary-weight", "xnor", "int8", "w2a2"])
@pytest.mark.parametrize("task", ["text", "binary", "values"])
def test_networks_of_few_bits_convert_as_they_predict(task, precision, x):
    kind, y, _ = TARGETS[task]
    mlp = kind(**OPTIONS | {"hidden_layer_sizes": (70, 40)}, precision=precision)
    assert_converts(mlp.fit(x, y), x)


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("y", [TEXT, Y % 2 + 5], ids=["text", "binary"])
@pytest.mark.parametrize(
    "options",
    [None, {"zipmap": "columns"}, {"zipmap": False, "output_class_labels": True}],
)
def test_options_give_the_outputs_of_scikit_learns_mlp(options, y, wrapper):
    def convert(kind):
        model = WRAPPERS[wrapper](kind(**OPTIONS)).fit(X, y)
        inputs = [("rows", FloatTensorType([None, 5]))]
        return convert_sklearn(model, initial_types=inputs, options=options, target_opset=12)

    ours, theirs = map(convert, (MLPClassifier, neural_network.MLPClassifier))
    assert list(ours.graph.output) == list(theirs.graph.output)
    for mine, other in zip(run(ours, X32), run(theirs, X32), strict=True):
        for row, expected in zip(mine, other, strict=True):
            assert row == pytest.approx(expected, abs=1e-5)


def test_class_numbers_for_labels_whole_inputs_and_edited_weights():
    x = (3 * X).astype(np.int64)
    mlp = MLPClassifier(**OPTIONS).fit(x, TEXT)
    mlp.coefs_[0][0] = 0
    proto = convert_sklearn(
        mlp,
        initial_types=[("rows", Int64TensorType([None, 5]))],
        options={MLPClassifier: {"nocl": True, "zipmap": False}},
    )
    numbers, probabilities = run(proto, x)
    np.testing.assert_array_equal(mlp.classes_[numbers], mlp.predict(x))
    np.testing.assert_allclose(probabilities, mlp.predict_proba(x), atol=1e-5)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (ensemble.BaggingClassifier(MLPClassifier(**OPTIONS), 2, random_state=0), Y),
        (
            ensemble.StackingClassifier(
                [("mlp", MLPClassifier(**OPTIONS))], MLPClassifier(**OPTIONS), cv=2
            ),
            Y,
        ),
        (ensemble.VotingRegressor([("mlp", MLPRegressor(**OPTIONS))]), X[:, 0]),
        (CalibratedClassifierCV(MLPClassifier(**OPTIONS), cv=2), Y),
        (OneVsRestClassifier(MLPClassifier(**OPTIONS)), Y),
        (MultiOutputRegressor(MLPRegressor(**OPTIONS)), X[:, :2]),
    ],
)
def test_ensembles_convert(model, y):
    assert_converts(model.fit(X32, y), X32)


def test_a_single_class_is_refused():
    with pytest.raises(ModelError, match="one class"):
        to_onnx(MLPClassifier(**OPTIONS).fit(X, 0 * Y), X32)


@pytest.mark.parametrize(
    "imports",
    [
        "import skl2onnx; from xornet import MLPRegressor",
        "from xornet import MLPRegressor; assert find_spec('skl2onnx').origin;"
        "assert not {'skl2onnx', 'onnx'} & set(sys.modules); import skl2onnx.common",
    ],
)
def test_the_order_of_imports_does_not_matter(imports):
    script = f"""
import sys, numpy as np
from importlib.util import find_spec
{imports}
mlp = MLPRegressor(max_iter=1).fit(np.eye(2), [0, 1])
print(len(skl2onnx.to_onnx(mlp, np.eye(2)).graph.output))
"""
    result = python("-c", script)
    assert result.stdout == "1\n", result.stderr
