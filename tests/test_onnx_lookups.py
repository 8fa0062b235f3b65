"""Tables that are looked up by computed indices, against ONNX Runtime."""

import numpy as np
import pytest
from exports import in_python
from onnx import TensorProto
from onnx_graphs import Builder, in_runtime, real

import xornet
from xornet import Model, ModelError
from xornet.onnx.importer import convert


def as_indices(g, x):
    return g.Cast(x, to=TensorProto.INT64)


@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.int32])
@pytest.mark.parametrize("size", [(), (1,), (3,), (2, 3)])
@pytest.mark.parametrize("row", [(), (1,), (4,), (2, 3)])
def test_every_index_gives_its_row(dtype, size, row):
    g = Builder(*size, dtype=dtype)
    indices = as_indices(g, "x") if dtype == np.float32 else "x"
    x = np.resize([*range(-5, 5), -0.9, -5.9, 4.9], (13, *size))
    g.check(g.Gather(real(5, *row), indices), x, atol=0, rtol=0)


@pytest.mark.parametrize("limits", [(0, 4), (1, 3), (-5, 4), (-2.5, -1), (0.5, 2.5)])
@pytest.mark.parametrize("row", [(), (2,)])
def test_clipped_indices_need_no_warning(limits, row, caplog):
    g = Builder(2)
    x = np.arange(-7, 7, 0.25).reshape(-1, 2)
    g.check(g.Gather(real(5, *row), as_indices(g, g.Clip("x", *limits))), x, atol=0, rtol=0)
    assert "outside" not in caplog.text


def test_indices_may_be_clipped_as_integers(caplog):
    g = Builder(2)
    indices = g.Clip(as_indices(g, "x"), np.int64(-1), np.int64(3))
    g.check(g.Gather(real(5, 2), indices), [[-1e18, 1e18], [-1.5, 2.5], [-0.5, 4]], atol=0, rtol=0)
    assert g.imported.graph.dtype == "float32" and "outside" not in caplog.text


def test_indices_may_be_transposed_compared_or_looked_up():
    g = Builder(2, 3)
    turned = as_indices(g, g.Transpose("x", perm=[0, 2, 1]))
    mapped = g.Gather(real(4, 2), g.Gather([3, -1, 0, 2], turned), axis=-2)
    g.check(
        g.Add(
            mapped,
            g.Gather(real(2, 2), as_indices(g, g.Greater(g.Transpose("x", perm=[0, 2, 1]), 0.0))),
        )
    )


@pytest.mark.parametrize("table", [[2**24 + 1, -3], np.float64([0.1, 1e300]), np.float16([0.1, 7])])
def test_a_table_keeps_its_digits(table):
    g = Builder(2)
    g.check(g.Gather(table, as_indices(g, "x")), [[0, 1], [-1, -2]], atol=0, rtol=0)


def test_an_input_of_indices_is_refused_outside_the_table(tmp_path, caplog):
    g = Builder(2, dtype=np.int64)
    g.check(g.Flatten(g.Gather(real(5, 3), "x")), [[-5, 4]])
    for row in [0, 5], [-6, 0]:
        with pytest.raises(xornet.DataError, match="-5 to 4"):
            g.imported.run([row])
    rows = [[-5, 4], [-1, 2]]
    np.testing.assert_allclose(in_python(g.imported, rows, tmp_path)[1], g.imported.run(rows))
    assert "outside" not in caplog.text


def test_a_double_that_is_rounded_to_an_index_does_not_export(tmp_path):
    g = Builder(1, dtype=np.float64)
    indices = as_indices(g, g.Clip("x", np.float64(0), np.float64(4)))
    g.check(g.Gather(real(5), indices), [[3 - 1e-12], [3]], atol=0, rtol=0)
    with pytest.raises(xornet.SettingError, match="needs float64"):
        g.imported.export(tmp_path / "m.c")


def test_other_indices_are_held_inside_the_table_with_one_warning(caplog):
    g, table = Builder(1), real(5, 3)
    g.check(g.Gather(table, as_indices(g, "x")))
    assert caplog.text.count("outside the 5 rows") == 1
    found = g.imported.run([[5], [3e30], [-6], [-3e30]])
    np.testing.assert_array_equal(found[:, 0], table[[4, 4, 0, 0]])


@pytest.mark.parametrize(
    ("gather", "cause"),
    [
        (lambda g, at: g.Gather(real(3, 3), at, axis=1), "moves the batch axis"),
        (lambda g, at: g.Gather("x", at, axis=1), "must be a constant"),
        (lambda g, at: g.Gather(np.float32([0, np.inf]), at), "not finite"),
        (lambda g, at: g.Gather([2**60 + 1, 0], at), "cannot be held exactly"),
        (lambda g, at: g.Gather(np.array(["a", "b"], object), at), "type string"),
    ],
)
def test_what_cannot_be_looked_up_is_refused(gather, cause):
    g = Builder(2)
    with pytest.raises(ModelError, match=f"Gather.*{cause}"):
        convert(g.model(gather(g, as_indices(g, "x"))))


def test_labels_are_still_looked_up_after_an_embedding():
    g = Builder(1)
    scores = g.Flatten(g.Gather(real(5, 3), as_indices(g, "x")))
    label = g.Gather([10, 20, 30], g.ArgMax(scores, axis=1, keepdims=0))
    proto, x = g.model(scores, label), np.arange(-5, 5, dtype=np.float32)[:, None]
    np.testing.assert_array_equal(Model(*convert(proto)).predict(x), in_runtime(proto, x)[1])
