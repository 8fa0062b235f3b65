"""The importer against ONNX Runtime."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from support import SHARED, needs_shared

import xornet
from xornet import Model, ModelError
from xornet.data.sources import open_for_model
from xornet.onnx.importer import convert

RANDOM = np.random.default_rng(0)


class Builder:
    """`g.Relu(x)` adds a node and gives its output's name. Arrays and numbers become constants."""

    def __init__(self, *size, opset=19, batch="n"):
        self.size, self.opset, self.batch, self.nodes, self.constants = size, opset, batch, [], []

    def _name(self, item):
        if isinstance(item, str):
            return item
        array = np.asarray(
            item, np.int64 if isinstance(item, list) else getattr(item, "dtype", np.float32)
        )
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def __getattr__(self, operator):
        def add(*inputs, outputs=1, **attributes):
            names = [f"v{len(self.nodes)}_{index}" for index in range(outputs)]
            self.nodes.append(
                helper.make_node(operator, [*map(self._name, inputs)], names, **attributes)
            )
            return names if outputs > 1 else names[0]

        return add

    def model(self, output):
        x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [self.batch, *self.size])
        y = helper.make_tensor_value_info(output, TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "test", [x], [y], self.constants)
        return helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=9
        )

    def check(self, output, x=None, atol=1e-4):
        """Returns the precision of each layer with weights."""
        x = whole(3 if self.batch == "n" else self.batch, *self.size) if x is None else x
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        proto = self.model(output)
        (expected,) = onnxruntime.InferenceSession(proto.SerializeToString(), options).run(
            None, {"x": x}
        )
        self.imported = Model(*convert(proto))
        graph = self.imported.graph
        for found in graph.forward(x), self.imported.run(x):
            np.testing.assert_allclose(found, expected, atol=atol, rtol=1e-5, strict=True)
        return [
            precision for value in range(len(graph.sizes)) if (precision := graph.precision(value))
        ]


def whole(*shape):
    return RANDOM.integers(-3, 4, shape).astype(np.float32)


def real(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def signs(*shape):
    return np.sign(real(*shape))


def as_float(g, x):
    return g.Cast(x, to=TensorProto.FLOAT)


def larq(g, x):
    return g.Sign(g.Add(g.Sign(x), 0.1))


def bireal_polynomial(g, x):
    below = as_float(g, g.Less(x, 0.0))
    return g.Add(
        g.Mul(g.Add(g.Mul(x, x), g.Mul(x, 2.0)), below), g.Mul(g.Erf(x), g.Sub(1.0, below))
    )


SPELLINGS = {
    "where": lambda g, x: g.Where(g.GreaterOrEqual(x, 0.0), 1.0, -1.0),
    "strict": lambda g, x: g.Where(g.Greater(x, 1.0), 1.0, -1.0),
    "reversed": lambda g, x: g.Where(g.Not(g.Less(0.0, x)), 0.5, -0.5),
    "per channel": lambda g, x: g.Where(g.Less(x, whole(5, 1, 1)), -1.0, 1.0),
    "cast": lambda g, x: g.Sub(g.Mul(as_float(g, g.GreaterOrEqual(x, 0.0)), 2.0), 1.0),
    "larq": larq,
    "zero mended": lambda g, x: g.Add(g.Sign(x), as_float(g, g.Equal(x, 0.0))),
    "straight through": lambda g, x: g.Add(x, g.Sub(larq(g, x), g.Identity(x))),
    "clipped": lambda g, x: g.Add(g.Sub(larq(g, x), g.Clip(x, -1.0, 1.0)), g.Clip(x, -1.0, 1.0)),
    "bi-real": lambda g, x: g.Add(
        g.Sub(larq(g, x), bireal_polynomial(g, x)), bireal_polynomial(g, x)
    ),
    "scaled and pooled": lambda g, x: g.MaxPool(g.Mul(larq(g, x), 0.25), kernel_shape=[2, 2]),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_of_sign_is_packed(spelling):
    g, weights = Builder(5, 6, 6), real(7, 5, 3, 3)
    alpha = np.abs(weights).mean(axis=(1, 2, 3), keepdims=True)
    straight_through = g.Add(g.Sub(g.Mul(g.Sign(weights), alpha), weights), weights)
    assert g.check(
        g.Conv(SPELLINGS[spelling](g, "x"), straight_through, real(7), pads=[1] * 4)
    ) == ["xnor"]


def test_a_bare_sign_keeps_its_zero_where_it_can_meet_one():
    g = Builder(8)
    assert g.check(g.MatMul(g.Sign("x"), signs(8, 3))) == ["binary-weight"]
    assert "Sign can give 0" in g.imported.summary()
    for between in g.Relu, g.Identity:
        assert (
            g.check(g.MatMul(g.Sign(between(g.MatMul("x", real(8, 8)))), signs(8, 3)))[1]
            == "binary-weight"
        )


@pytest.mark.parametrize(
    ("mean", "precision"), [(2.0, "binary-weight"), (1.0, "xnor"), (2.5, "xnor"), (10.0, "xnor")]
)
def test_a_bare_sign_of_whole_sums_packs_exactly_when_no_sum_gives_zero(mean, precision):
    g, ones = Builder(8), np.ones(4, np.float32)
    norm = g.BatchNormalization(
        g.MatMul(larq(g, "x"), signs(8, 4)), -ones, 0 * ones, mean * ones, ones
    )
    assert g.check(g.MatMul(g.Sign(norm), signs(4, 3)), whole(200, 8)) == ["xnor", precision]


def test_a_bare_sign_of_ordinary_reals_packs():
    g = Builder(8)
    assert g.check(g.MatMul(g.Sign(g.Gemm("x", real(8, 9), real(9))), signs(9, 3))) == [
        "float",
        "xnor",
    ]


def test_a_channels_last_network_as_keras_gives_it():
    g = Builder(9, 8, 3)

    def first(x):
        return g.Transpose(x, perm=[0, 3, 1, 2])

    def last(x):
        return g.Transpose(x, perm=[0, 2, 3, 1])

    x = last(
        g.Conv(
            first(g.Sub("x", whole(3))), whole(20, 3, 3, 3), auto_pad="SAME_UPPER", strides=[2, 2]
        )
    )
    padded = g.Pad(larq(g, g.Add(g.Mul(x, whole(20)), whole(20))), [0, 1, 1, 0, 0, 1, 1, 0], 1.0)
    x = g.Concat(g.Add(x, last(g.Conv(first(padded), signs(20, 20, 3, 3)))), x, axis=-1)
    x = last(g.MaxPool(first(x), kernel_shape=[2, 2]))
    dense = g.MatMul(g.Reshape(larq(g, x), [-1, 480]), signs(480, 40))
    assert g.check(g.Add(dense, g.ReduceMean(x, [1, 2], keepdims=0))) == ["float", "xnor", "xnor"]
    assert g.imported.summary().count("transpose") == 2


POOLS = [
    {"kernel_shape": kernel, "strides": strides, "pads": pads, "ceil_mode": ceil}
    for kernel, strides, pads, ceil in itertools.product(
        [[2, 2], [3, 2]], [[2, 3]], [[0] * 4, [1, 0, 1, 1]], [0, 1]
    )
]
IMAGE_CASES = {
    **{f"max pool {n}": lambda g, o=o: g.MaxPool("x", **o) for n, o in enumerate(POOLS)},
    **{f"mean pool {n}": lambda g, o=o: g.AveragePool("x", **o) for n, o in enumerate(POOLS)},
    **{
        f"counted pool {n}": lambda g, o=o: g.AveragePool("x", count_include_pad=1, **o)
        for n, o in enumerate(POOLS)
    },
    "same lower": lambda g: g.Conv("x", real(3, 4, 2, 4), auto_pad="SAME_LOWER", strides=[2, 1]),
    "dilated groups": lambda g: g.Conv(
        "x", real(6, 2, 3, 2), real(6), group=2, dilations=[2, 3], pads=[0, 1, 2, 3]
    ),
    "pad alone": lambda g: g.Pad("x", [0, 0, 1, 0, 0, 0, 2, 3], 0.5),
    "pad twice": lambda g: g.Conv(
        g.Pad("x", [0, 0, 1, 1, 0, 0, 1, 1], -1.0), signs(2, 4, 3, 3), pads=[1] * 4
    ),
    "pad channels": lambda g: g.Pad(
        g.Slice("x", [0, 0], [99, 99], [2, 3], [2, 2]), [0, 2, 0, 0, 0, 5, 0, 0]
    ),
    "crop": lambda g: g.Slice("x", [1, 1, 2], [3, -1, 7], [1, 2, 3], [1, 2, 1]),
    "split": lambda g: g.Concat(*g.Split("x", [1, 3], axis=1, outputs=2)[::-1], axis=1),
    "join on height": lambda g: g.Concat("x", g.Neg("x"), axis=2),
    "global": lambda g: g.Mul(
        g.Sigmoid(g.GlobalAveragePool("x")), g.Sub("x", g.GlobalMaxPool("x"))
    ),
    "channel mean": lambda g: g.Mul("x", g.ReduceMean(g.Abs("x"), [1])),
    "sum of a side": lambda g: g.ReduceSum("x", [-1], keepdims=0),
    "mean of all": lambda g: g.ReduceMean("x", [1, 2, 3]),
    "mean image": lambda g: g.Div(g.Sub("x", real(1, 4, 7, 8)), 3.0),
    "prelu": lambda g: g.LeakyRelu(g.PRelu("x", real(4, 1, 1)), alpha=0.2),
    "hard": lambda g: g.Sum(
        g.HardSwish("x"), g.HardSigmoid("x"), g.Max("x", 1.0), g.Min(0.5, "x"), g.Clip("x", "", 2.0)
    ),
    "select": lambda g: g.Where(
        g.Greater("x", g.Tanh("x")), g.Pow("x", 2.0), g.Round(g.Div("x", 2.0))
    ),
    "elu": lambda g: g.Exp(g.Elu("x", alpha=0.5)),
    "three values": lambda g: g.Exp(g.Sign("x")),
    "shuffle": lambda g: g.Reshape(
        g.Transpose(g.Reshape("x", [0, 2, 2, 7, 8]), perm=[0, 2, 1, 3, 4]), [0, 4, 7, 8]
    ),
    "dynamic flatten": lambda g: g.Reshape(
        "x", g.Concat(g.Unsqueeze(g.Gather(g.Shape("x"), np.int64(0)), [0]), [-1], axis=0)
    ),
    "expanded bias": lambda g: g.Add("x", g.Expand(real(1, 4, 1, 1), g.Shape("x"))),
    "one axis": lambda g: g.MaxPool(
        g.Conv(g.Reshape("x", [0, 4, -1]), real(5, 4, 3), pads=[1, 2]), kernel_shape=[2]
    ),
    "squeeze": lambda g: g.Squeeze(g.Unsqueeze(g.Dropout(g.Flatten("x")), [1, -1]), [1]),
    "gemm": lambda g: g.Gemm(
        g.Flatten("x"), real(3, 224), real(1, 3), transB=1, alpha=0.5, beta=2.0
    ),
    "last axis": lambda g: g.LogSoftmax(g.MatMul("x", real(8, 3))),
    "softmax": lambda g: g.Softmax("x", axis=1),
    "nothing": lambda g: g.Identity("x"),
}


@pytest.mark.parametrize("case", IMAGE_CASES)
def test_operators_follow_the_specification(case):
    g = Builder(4, 7, 8)
    g.check(IMAGE_CASES[case](g))


@pytest.mark.parametrize("batch", [1, 2])
def test_an_old_opset_with_a_fixed_batch_takes_any_batch(batch):
    g = Builder(2, 3, 4, opset=9, batch=batch)
    x = g.Softmax(
        g.Clip(g.Pad("x", pads=[0, 0, 1, 0, 0, 0, 0, 0], value=1.0), min=-1.0, max=2.0), axis=2
    )
    g.check(g.Reshape(g.Slice(x, starts=[1], ends=[2], axes=[1]), [batch, -1]))
    assert g.imported.run(whole(5, 2, 3, 4)).shape == (5, 16)


def test_qonnx_quantisers():
    g, options = Builder(4), {"domain": "qonnx.custom_op.general"}
    x = g.Quant("x", 0.5, 0.0, 3.0, signed=1, narrow=0, **options)
    weights = g.Quant(
        np.float32([[0.3], [-2], [0], [9]]), 1.0, 0.0, 1.0, signed=1, narrow=0, **options
    )
    model = Model(
        *convert(g.model(g.MatMul(g.Mul(x, g.BipolarQuant("x", 2.0, **options)), weights)))
    )
    # The inputs become 0, 1, 1.5 and −2, and then 0, 2, 3 and 4.
    assert model.run([[0.25, 0.75, 7, -7]]).item() == 0 - 2 + 3 + 4


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (
            lambda g: g.Relu(g.LRN("x", size=3, name="odd")),
            r"LRN \(node 'odd'\): xornet does not support",
        ),
        (lambda g: g.Add("x", g.Erf("x")), "Erf"),
        (lambda g: g.Mystery("x", domain="com.example"), "com.example"),
        (lambda g: g.Pad("x", [0, 0, 1, 1, 0, 0, 1, 1], mode="reflect"), "reflect"),
        (lambda g: g.ReduceMean("x", [0]), "along the batch"),
        (lambda g: g.Reshape("x", [-1, 8]), "mixes the rows"),
        (lambda g: g.Conv("x", real(2, 3, 1, 1)), "do not fit"),
        (lambda g: g.Cast("x", to=TensorProto.INT32), "int32"),
        (lambda g: g.Add("x", g.ConstantOfShape([2**20, 2**20])), "constant of over"),
        (lambda g: g.Relu("absent"), "used before"),
    ],
)
def test_what_cannot_be_imported_is_refused_by_name(build, cause):
    g = Builder(4, 7, 8)
    with pytest.raises(ModelError, match=cause):
        convert(g.model(build(g)))


def test_a_damaged_file_gives_a_model_or_an_error(tmp_path):
    g, random = Builder(2, 4, 4), np.random.default_rng(0)
    x = g.MaxPool(
        g.Conv(larq(g, "x"), signs(2, 2, 2, 2), pads=[1] * 4), kernel_shape=[2, 2], strides=[2, 2]
    )
    content, refused = g.model(g.MatMul(g.Reshape(x, [0, -1]), real(8, 2))).SerializeToString(), 0
    for _ in range(1500):
        damaged = bytearray(content)
        damaged[random.integers(len(content))] = random.choice(
            [0, 1, 3, 127, 255, random.integers(256)]
        )
        (tmp_path / "m.onnx").write_bytes(damaged)
        try:
            model = xornet.load(tmp_path / "m.onnx")
        except ModelError:
            refused += 1
        else:
            assert len(model.run(np.ones((2, *model.graph.input_size)))) == 2
    assert refused > 500


def test_weights_outside_the_models_folder_are_not_read(tmp_path):
    g = Builder(2)
    proto = g.model(g.Add("x", real(2)))
    (tmp_path / "secret").write_bytes(bytes(8))
    onnx.external_data_helper.set_external_data(proto.graph.initializer[0], "../secret")
    proto.graph.initializer[0].ClearField("raw_data")
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "m.onnx").write_bytes(proto.SerializeToString())
    with pytest.raises(ModelError, match="Cannot load"):
        xornet.load(tmp_path / "inner" / "m.onnx")


@needs_shared
def test_the_qonnx_zoo_model(command):
    path, mnist = SHARED / "models" / "TFC_1W1A.onnx", SHARED / "images" / "mnist"
    model, test = xornet.load(path), open_for_model([mnist], ())
    assert (model.predict(test.x / 255) == test.y).sum() == 9296
    assert command("show", path).out.count(" packed: XOR") == 4
    assert "92.96%" in command("eval", path, mnist).out


@needs_shared
def test_the_cifar_model_agrees_with_onnx_runtime_also_when_saved(command, tmp_path):
    path = SHARED / "models" / "cnv_w1a1_cifar10.onnx"
    data = SHARED / "images" / "cifar10_test_first1000.npz"
    with np.load(data) as arrays:
        pixels, labels = arrays["x"].transpose(0, 3, 1, 2), arrays["y"]
    x = np.ascontiguousarray(
        np.clip(np.round((pixels / 255 * 2 - 1) * 128), -128, 127) / 128, np.float32
    )
    xornet.load(path).save(tmp_path / "m")
    model = xornet.load(tmp_path / "m")
    np.testing.assert_array_equal(
        model.run(x), onnxruntime.InferenceSession(path).run(None, {"image": x})[0]
    )
    assert (model.predict(x) == labels).sum() == 805
    assert model.summary().count(" packed: XOR") == 8
    assert float(command("eval", path, data, "--pixels", "-1,1").out.split()[1].rstrip("%")) > 79
