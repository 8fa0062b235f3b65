"""Quantised ONNX and QONNX files, in and out, against ONNX Runtime and QONNX's executor."""

import logging

import numpy as np
import onnx
import pytest
from exports import in_c, in_node, in_onnxruntime, in_python, in_qonnx
from integer_graphs import network
from onnx import TensorProto, helper
from onnx_graphs import Builder, in_runtime, precisions
from onnxruntime import quantization
from qonnx.core.modelwrapper import ModelWrapper
from qonnx.core.onnx_exec import execute_onnx
from qonnx.custom_op.general import multithreshold, trunc
from qonnx.transformation.channels_last import ConvertToChannelsLastAndClean
from qonnx.util.cleanup import cleanup_model
from support import SHARED, needs_shared

import xornet
from xornet import Model, ModelError
from xornet.graph.graph import Graph
from xornet.graph.layers import Activation, Bits, Dense, Weighted
from xornet.graph.quantisers import Quantise
from xornet.onnx.grids import find_steps
from xornet.onnx.importer import convert

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
QONNX = "qonnx.custom_op.general"


def declared(name, *shape):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def in_executor(proto, x):
    wrapped = cleanup_model(ModelWrapper(proto))
    del wrapped.graph.quantization_annotation[:]
    source, result = wrapped.graph.input[0].name, wrapped.graph.output[0].name
    return np.concatenate([execute_onnx(wrapped, {source: row[None]})[result] for row in x])


@needs_shared
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("TFC_1W2A", ["w1a2"] * 4),
        ("TFC_2W2A", ["w2a2"] * 4),
        ("brev_w4_qcdq", ["w4a8", "w4a4", "w4a4"]),
        ("mnist_qdq", ["w8a8"] * 3),
        ("finn_tutorial_tfc", ["xnor"] * 4),
    ],
)
def test_other_peoples_files(name, expected, tmp_path):
    path = SHARED / "models" / f"{name}.onnx"
    model, proto = xornet.load(path), onnx.load(path)
    assert precisions(model) == expected and "not packed" not in model.summary()
    x = np.random.default_rng(0).random((12, *model.graph.input_size), np.float32)
    if name == "finn_tutorial_tfc":
        np.testing.assert_array_equal(model.predict(255 * x), in_executor(proto, 255 * x)[:, 0])
    elif name.startswith("TFC"):
        np.testing.assert_allclose(model.run(x), in_executor(proto, x), atol=1e-5)
    else:
        rows = [in_runtime(proto, row[None])[0][0] for row in x]
        np.testing.assert_allclose(model.run(x), rows, atol=1e-5)
    model.save(tmp_path / "m")
    graph = model.graph
    layers = [(at, each.layer) for at, each in enumerate(graph.nodes, 1)]
    most = 4000 + sum(
        1.15 * layer.weights.nbytes + 16 * graph.sizes[at][0]
        for at, layer in layers
        if isinstance(layer, Weighted)
    )
    assert (tmp_path / "m").stat().st_size <= most


def float_network(random):
    def weights(*shape):
        return np.float32(random.normal(size=shape) / np.prod(shape[1:]) ** 0.5)

    g = Builder(3, 8, 8, opset=21)
    first = g.Relu(g.Conv("x", weights(8, 3, 3, 3), weights(8), pads=[1] * 4))
    depthwise = g.Conv(first, weights(8, 1, 3, 3), pads=[1] * 4, group=8)
    joined = g.Concat(g.Relu(g.Add(first, depthwise)), first, axis=1)
    pooled = g.MaxPool(joined, kernel_shape=[2, 2], strides=[2, 2])
    means = g.GlobalAveragePool(g.LeakyRelu(g.Conv(pooled, weights(12, 16, 1, 1), weights(12))))
    hidden = g.Gemm(g.Flatten(means), weights(9, 12), weights(9), transB=1)
    scores = g.MatMul(g.Sigmoid(hidden), weights(9, 5))
    proto = g.model(declared(scores, "n", 5))
    del proto.opset_import[1:]
    return proto


def quantised(folder, x, **options):
    class Calibration(quantization.CalibrationDataReader):
        batches = iter([{"x": x}])

        def get_next(self):
            return next(self.batches, None)

    logging.disable(logging.WARNING)
    try:
        proto = float_network(np.random.default_rng(0))
        quantization.quantize_static(proto, folder / "q.onnx", Calibration(), **options)
    finally:
        logging.disable(logging.NOTSET)
    return onnx.load(folder / "q.onnx")


def assert_within_a_step(found, expected):
    """Rounding may tip a few values into the next of 256 levels."""
    errors = np.abs(found - expected) / np.ptp(expected)
    assert errors.max() < 0.03 and (errors > 1e-4).mean() < 0.1


INT8, UINT8 = quantization.QuantType.QInt8, quantization.QuantType.QUInt8


@pytest.mark.parametrize(
    ("form", "activations", "weights", "per_channel"),
    [
        ("QDQ", INT8, INT8, False),
        ("QDQ", UINT8, INT8, True),
        ("QDQ", UINT8, UINT8, True),
        ("QDQ", UINT8, quantization.QuantType.QInt4, True),
        ("QOperator", UINT8, UINT8, False),
        ("QOperator", INT8, INT8, True),
    ],
)
def test_files_from_onnx_runtimes_quantiser(form, activations, weights, per_channel, tmp_path):
    x = np.random.default_rng(1).standard_normal((40, 3, 8, 8), np.float32)
    options = {"activation_type": activations, "weight_type": weights, "per_channel": per_channel}
    proto = quantised(tmp_path, x, quant_format=quantization.QuantFormat[form], **options)
    model = Model(*convert(proto))
    assert model.summary().count("integers:") == 5
    assert_within_a_step(model.run(x), in_runtime(proto, x)[0])
    model.export(tmp_path / "again.onnx")
    again = xornet.load(tmp_path / "again.onnx")
    assert precisions(again) == precisions(model)
    assert_within_a_step(again.run(x), model.run(x))
    assert_within_a_step(in_runtime(onnx.load(tmp_path / "again.onnx"), x)[0], model.run(x))


def test_a_zero_point_is_added_after_a_tie_is_decided():
    for scale, zero in (np.float32(14), np.uint8(3)), (np.float32([2, 6]), np.int8([-1, 4])):
        g = Builder(2)
        real = g.DequantizeLinear(g.QuantizeLinear("x", scale, zero), scale, zero)
        g.check(real, np.arange(-4000, 4000).reshape(-1, 2), atol=0, rtol=0)


def test_an_input_of_bytes_is_multiplied_as_it_is():
    random, g = np.random.default_rng(0), Builder(20, dtype=np.uint8)
    weights = g.DequantizeLinear(random.integers(-127, 128, (20, 3)).astype(np.int8), 0.01)
    g.check(
        g.MatMul(g.DequantizeLinear("x", 0.1, np.uint8(7)), weights),
        random.integers(0, 256, (4, 20)),
    )
    assert precisions(g.imported) == ["w8a8"]


@pytest.mark.parametrize("bits", [2, 3, 5, 8, 12, 16])
def test_quant_packs_weights_at_their_width(bits):
    random, g = np.random.default_rng(bits), Builder(50, batch=1, opset=13)
    options = {"domain": QONNX, "signed": 1, "narrow": 0, "rounding_mode": "ROUND"}
    real = random.standard_normal((50, 6), np.float32)
    weights = g.Quant(real, 2.0 ** (2 - bits), 0.0, float(bits), **options)
    proto = g.model(declared(g.MatMul(g.Quant("x", 0.3, 1.0, 4.0, **options), weights), 1, 6))
    model, x = Model(*convert(proto)), random.standard_normal((3, 50), np.float32)
    assert precisions(model) == [f"w{bits}a4"]
    np.testing.assert_allclose(model.run(x), in_executor(proto, x), atol=1e-4)


def test_channels_last_operators():
    random, g = np.random.default_rng(0), Builder(3, 6, 5, batch=1, opset=13)
    options = {"strides": [1, 1], "pads": [1, 0, 1, 0], "kernel_shape": [3, 2]}
    weights, norm = random.standard_normal((4, 3, 3, 2), "f4"), random.random((4, 4), "f4")
    sums = g.Conv("x", weights, dilations=[1, 1], group=1, **options)
    proto = g.model(
        declared(g.MaxPool(g.BatchNormalization(sums, *norm, epsilon=1e-3), **options), 1, 4, 6, 3)
    )
    last = cleanup_model(ModelWrapper(proto)).transform(ConvertToChannelsLastAndClean()).model
    assert sum(node.domain.endswith("channels_last") for node in last.graph.node) == 3
    x = random.standard_normal((2, 3, 6, 5), np.float32)
    np.testing.assert_allclose(
        Model(*convert(last)).run(x), Model(*convert(proto)).run(x), atol=1e-5
    )


@pytest.mark.parametrize("mode", ["FLOOR", "CEIL", "ROUND"])
def test_both_versions_of_trunc(mode):
    x, numbers = np.arange(-300, 300, dtype=np.float32)[:, None] / 8, np.float32
    for inputs, options, expected in (
        ((0.25, 2.0, 8.0, 5.0), {}, trunc.trunc_v1(x, 0.25, 2, 8, 5, mode)),
        (
            (0.25, 0.0, 8.0, 2.0, 4.0),
            {"signed": 0, "narrow": 1},
            trunc.trunc_v2(x, 0.25, 0, 8, 1, 0, 2, numbers(4), mode),
        ),
    ):
        g = Builder(1)
        proto = g.model(g.Trunc("x", *inputs, domain=QONNX, rounding_mode=mode, **options))
        np.testing.assert_array_equal(Model(*convert(proto)).run(x), expected)


@pytest.mark.parametrize("steps", [1, 3, 200])
@pytest.mark.parametrize(("layout", "rows"), [("NCHW", 4), ("NHWC", 3), ("", 1)])
def test_multi_threshold(steps, layout, rows):
    random, g = np.random.default_rng(0), Builder(4, 2, 3)
    levels = random.integers(-9, 9, (rows, steps)).astype(np.float32)
    options = {"out_dtype": "INT8", "out_scale": 0.5, "out_bias": -2.0, "data_layout": layout}
    proto = g.model(g.MultiThreshold("x", levels, domain=QONNX, **options))
    x = random.integers(-10, 10, (5, 4, 2, 3)).astype(np.float32)
    expected = multithreshold.multithreshold(x, levels, 0.5, -2, layout == "NHWC")
    np.testing.assert_array_equal(Model(*convert(proto)).run(x), expected)


def test_finns_popcount_product_is_an_xnor_layer():
    random, g = np.random.default_rng(0), Builder(9)
    weights, x = np.float32(random.random((9, 4)) < 0.5), random.normal(size=(5, 9))
    bits = g.MultiThreshold("x", np.float32([[0]]), domain=QONNX, out_dtype="BINARY")
    model = Model(*convert(g.model(g.XnorPopcountMatMul(bits, weights, domain=QONNX))))
    assert precisions(model) == ["xnor"]
    np.testing.assert_array_equal(model.run(x), ((x >= 0)[:, :, None] == weights).sum(axis=1))


def test_a_closing_choice_gives_the_class_and_keeps_the_scores():
    x = np.float32([[1, 5, 2], [7, 0, 3]])
    for close in (
        lambda g, scores: [g.ArgMax(scores, axis=1)],
        lambda g, scores: g.TopK(scores, [1], outputs=2)[1:],
        lambda g, scores: g.TopK(scores, [2], outputs=2),
    ):
        g = Builder(3)
        model = Model(*convert(g.model(*close(g, g.Relu("x")))))
        assert model.predict(x).tolist() == [1, 0] and model.run(x).tolist() == x.tolist()
    for refused in (
        lambda g: g.TopK("x", [1], largest=0, outputs=2)[1],
        lambda g: g.TopK("x", [1], outputs=2)[0],
    ):
        g = Builder(3)
        with pytest.raises(ModelError, match="TopK"):
            convert(g.model(refused(g)))


def test_only_true_multiples_count_as_steps():
    random = np.random.default_rng(0)
    steps, numbers = random.uniform(0.001, 1, (30, 1)), random.integers(-127, 128, (30, 9))
    sizes = np.abs(np.float32(steps) * np.float32(numbers))
    np.testing.assert_allclose(
        np.round(sizes / find_steps(sizes)[:, None]),
        np.abs(numbers) // np.gcd.reduce(numbers, 1)[:, None],
    )
    assert find_steps(np.float32(random.random((30, 9)))) is None
    assert find_steps(np.float32([[1, 1e-8, 1, 0]])) is None


@pytest.mark.parametrize("export", [in_c, in_python, in_node, in_onnxruntime])
@pytest.mark.parametrize("seed", range(4))
def test_exports_give_the_same_integers(export, seed, tmp_path):
    graph, x = network(seed)
    model = Model(graph)
    outputs = export(model, x.reshape(len(x), -1).tolist(), tmp_path)[1]
    np.testing.assert_array_equal(np.float32(outputs).reshape(len(x), -1), model.run(x))


@pytest.mark.parametrize("export", [in_c, in_python, in_node])
def test_a_quantiser_gives_its_lowest_level_for_what_is_not_a_number(export, tmp_path):
    weights = Bits.of(np.array([[3], [-2]]))
    model = Model(Graph.chain(2, [Activation("sqrt"), Quantise.plain(2, -4, 9), Dense(weights)]))
    outputs = export(model, [[-1, 4]], tmp_path)[1]
    assert np.float32(outputs).item() == model.run([[-1, 4]]).item() == -16


@pytest.mark.parametrize(("low", "bias"), [(-300, 0), (3, 0), (0, 0), (0, 2**-5), (-128, 3)])
def test_qdq_holds_any_range_and_a_bias_that_decides_ties(low, bias, tmp_path):
    random = np.random.default_rng(0)
    after = Quantise(np.full(6, 0.5, "f4"), np.full(6, bias / 2, "f4"), -128, 127)
    weights = Bits.of(random.integers(-1, 2, (32, 6)))
    model = Model(Graph.chain(32, [Quantise.plain(32, low, low + 255), Dense(weights), after]))
    x = random.integers(-9, 9, (50, 32)) + random.choice([0, 0, 0, 0.3, 300], (50, 32))
    np.testing.assert_array_equal(in_onnxruntime(model, x.tolist(), tmp_path)[1], model.run(x))


@pytest.mark.parametrize("seed", range(4))
def test_both_onnx_forms_come_back_packed(seed, tmp_path):
    graph, x = network(seed)
    model = Model(graph)
    np.testing.assert_array_equal(
        np.concatenate(in_qonnx(model, x, tmp_path, seed % 2)), model.run(x)
    )
    model.export(tmp_path / "m.onnx")
    for name in "q.onnx", "m.onnx":
        again = xornet.load(tmp_path / name)
        np.testing.assert_array_equal(again.run(x), model.run(x))
        assert again.summary().count("integers:") == model.summary().count("integers:")
