"""The importer against ONNX Runtime."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto
from onnx_graphs import Builder, real, signs, whole
from support import SHARED, needs_shared

import xornet
from xornet import Model, ModelError
from xornet.data.sources import open_for_model
from xornet.onnx.importer import convert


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
    assert g.check(g.MatMul(g.Sign("x"), signs(8, 3))) == ["w1a2"]
    after_relu = g.Sign(g.Relu(g.MatMul("x", real(8, 8))))
    assert g.check(g.MatMul(after_relu, signs(8, 3))) == ["float", "w1a2"]


def test_a_bare_sign_of_real_sums_is_packed_and_still_gives_zero(tmp_path):
    g, x = Builder(16), whole(200, 16) / 4
    sums = g.Add(g.MatMul("x", whole(16, 20)), whole(20) / 4)
    assert g.check(g.MatMul(g.Sign(sums), signs(20, 4)), x) == ["w3a32", "xnor"]
    g.imported.save(tmp_path / "m")
    np.testing.assert_array_equal(xornet.load(tmp_path / "m").run(x), g.imported.run(x))
    assert (g.imported.run(x) % 2 == 1).any()


@pytest.mark.parametrize(
    ("mean", "precision"), [(2.0, "w1a2"), (1.0, "xnor"), (2.5, "xnor"), (10.0, "xnor")]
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
    assert g.check(g.Add(dense, g.ReduceMean(x, [1, 2], keepdims=0))) == ["w3a32", "xnor", "xnor"]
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
    "reflect": lambda g: g.Pad("x", [0, 0, 1, 2, 0, 0, 3, 1], mode="reflect"),
    "tiled": lambda g: g.Tile("x", [1, 2, 1, 3]),
    "cut and pad": lambda g: g.Pad("x", [0, 1, -1, 2, 0, 0, 3, -1], 2.0),
    "pad with −inf": lambda g: g.MaxPool(
        g.Pad("x", [0, 0, 1, 1, 0, 0, 1, 1], -np.inf), kernel_shape=[2, 2]
    ),
    "pad a vector": lambda g: g.Pad(g.Flatten("x"), [0, 2, 0, 1], 0.5),
    "channel maximum": lambda g: g.Mul("x", g.ReduceMax("x", [1])),
    "least of two sides": lambda g: g.ReduceMin("x", [1, 3], keepdims=0),
    "last column": lambda g: g.Gather("x", np.int64(-1), axis=3),
    "reversed": lambda g: g.Slice("x", [-1, -99], [-99, -99], [3, 1], [-2, -1]),
    "constant channel": lambda g: g.Concat(
        "x", g.Expand(real(7, 8), g.Shape(g.ReduceMax("x", [1]))), axis=1
    ),
    "expanded and summed": lambda g: g.ReduceSum(
        g.Expand(g.Unsqueeze("x", [1]), [1, 3, 1, 1, 1]), [1], keepdims=0
    ),
    "outer sum": lambda g: g.Add(g.ReduceMax("x", [2]), g.ReduceMax("x", [1, 3])),
    "no axis left": lambda g: g.Unsqueeze(g.ReduceSum("x", [1, 2, 3], keepdims=0), [1]),
    "size by arithmetic": lambda g: g.Reshape(
        "x",
        g.Concat(
            g.Shape("x", end=1), g.Div(g.ReduceProd(g.Shape("x")), g.Shape("x", end=1)), axis=0
        ),
    ),
    "unselected overflow": lambda g: g.Where(g.Greater("x", 0.0), "x", g.Exp(g.Mul("x", 100.0))),
    "large mask": lambda g: g.Where(g.Greater("x", 0.0), 1.0, -1e9),
    "infinite mask": lambda g: g.Softmax(g.Where(np.arange(8) < 5, "x", -np.inf)),
    "added mask": lambda g: g.Softmax(g.Add("x", np.float32([0, -np.inf] * 4))),
    "logic": lambda g: g.Xor(
        g.Or(g.Less("x", -1.0), g.Greater("x", 1.0)), g.And(g.Equal("x", 2.0), np.arange(8) < 5)
    ),
    "through float16": lambda g: as_float(g, g.Cast(g.Mul("x", 1001.3), to=TensorProto.FLOAT16)),
    "cancelled offset": lambda g: g.Sub(g.Add("x", g.Mul(g.Abs("x"), 1e9)), g.Mul(g.Abs("x"), 1e9)),
    "swamped sign": lambda g: g.Sub(g.Add(g.Sign("x"), g.Add("x", 1e9)), g.Add("x", 1e9)),
    "far level": lambda g: g.Greater(g.Mul("x", 1e30), 1.5e30),
    "integer mean": lambda g: g.ReduceMean(g.Cast(g.Mul("x", 2.5), to=TensorProto.INT32), [3]),
    "counted": lambda g: g.Div(
        g.ReduceSum(g.Cast(g.Greater("x", 0.0), to=TensorProto.INT64), [3]), [-2]
    ),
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


def test_division_is_not_a_product_with_the_reciprocal():
    g, divisors = Builder(100), np.arange(1, 101, dtype=np.float32)
    quotients, x = g.Div("x", divisors), np.outer([1, 0.5, 1.5, 2.5, 7], divisors)
    for output in g.Less(quotients, 1.0), g.Round(quotients), g.Floor(quotients):
        g.check(output, x, 0, 0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_large_mean_is_subtracted_before_anything_is_scaled(dtype):
    mean, spread = (48.8566, 1e-4) if dtype == np.float32 else (1.7e9, 3.0)
    g = Builder(2, dtype=dtype)
    scaled = g.Div(g.Sub("x", dtype([mean] * 2)), dtype([spread] * 2))
    x = mean + spread * real(50, 2).astype(float)
    g.check(g.MatMul(scaled, real(2, 3).astype(dtype)), x, 1e-6)
    assert g.check(g.MatMul(larq(g, as_float(g, scaled)), signs(2, 3)), x) == ["xnor"]


def test_batch_norm_keeps_the_digits_of_a_far_mean():
    g, x, ones = Builder(2), np.float32([[48.8566, 48.8567]]), np.ones(2, np.float32)
    norm = g.BatchNormalization("x", ones, 0 * ones, x[0, :1] * ones, 1e-8 * ones, epsilon=0.0)
    expected = (x.astype(float) - x[0, 0]) / 1e-4
    np.testing.assert_allclose(Model(*convert(g.model(norm))).run(x), expected, rtol=1e-5)


def test_integers_wrap_round_and_other_inputs_are_refused():
    g = Builder(3, dtype=np.uint8)
    g.check(g.Div(g.Sub("x", np.uint8(128)), np.uint8(3)), [[0, 127, 255]], 0, 0)
    for bad in 0.5, -1, 256:
        with pytest.raises(xornet.DataError, match=r"whole numbers from 0 to 255.*row 2"):
            g.imported.run([[0, 0, 0], [0, bad, 0]])
    g = Builder(2, dtype=np.int64)
    g.check(
        g.CastLike(g.Div(g.Sub("x", [1_700_000_000_001]), [7]), 0.0),
        [[1.7e12 - 20, 1.7e12 + 9]],
        0,
        0,
    )


def test_a_function_takes_its_default_attributes():
    g, alpha = Builder(4), onnx.AttributeProto(name="alpha", ref_attr_name="slope", type="FLOAT")
    leaky = onnx.helper.make_node("LeakyRelu", ["a"], ["b"])
    leaky.attribute.append(alpha)
    default, opsets = onnx.helper.make_attribute("slope", 0.5), [onnx.helper.make_opsetid("", 19)]
    g.functions.append(
        onnx.helper.make_function("local", "F", ["a"], ["b"], [leaky], opsets, [], [default])
    )
    both = g.Concat(g.F("x", domain="local"), g.F("x", domain="local", slope=0.25), axis=1)
    found = Model(*convert(g.model(both))).run([[-4, 4, -8, 0]])
    assert found.tolist() == [[-2, 4, -4, 0, -1, 4, -2, 0]]


def test_old_definitions_hold_for_constants_too():
    g, ones = Builder(3, 4, opset=9), np.ones(3, np.float32)
    g.check(g.Add("x", g.Softmax(real(1, 3, 4))))
    g.check(g.Add("x", g.BatchNormalization(real(1, 3, 4), ones, ones, ones, ones, momentum=0.9)))
    training = g.BatchNormalization("x", ones, ones, ones, ones, outputs=5)[0]
    with pytest.raises(ModelError, match="training mode"):
        convert(g.model(training))


def test_an_opset_that_is_not_known_is_refused():
    g = Builder(2, opset=onnx.defs.onnx_opset_version() + 1)
    with pytest.raises(ModelError, match=f"opset {g.opset}"):
        convert(g.model(g.Relu("x")))
    g = Builder(2, opset=6)
    with pytest.raises(ModelError, match=r"Add.*too old"):
        convert(g.model(g.Add("x", real(2), broadcast=1)))


def test_a_traced_batch_of_one_is_kept_only_where_that_changes_nothing():
    g = Builder(3, 1, batch=1)
    weights, x = real(3, 2), whole(4, 3, 1)
    scores = g.MatMul(g.Squeeze("x"), weights)
    np.testing.assert_allclose(Model(*convert(g.model(scores))).run(x), x[..., 0] @ weights, 1e-5)
    with pytest.raises(ModelError, match=r"Squeeze.*removes the batch axis"):
        convert(g.model(g.Unsqueeze(scores, [1])))
    g = Builder(3, 1)
    g.check(g.MatMul(g.Relu(g.Reshape("x", [1, -1])), weights), x[:1])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "mode", ["ROUND", "FLOOR", "CEIL", "UP", "DOWN", "HALF_UP", "HALF_DOWN", "half_even"]
)
def test_quant_rounds_as_qonnx_does(mode):
    from qonnx.custom_op.general.intquant import int_quant

    g, x = Builder(300), np.arange(-150, 150, dtype=np.float32)[None] * 3.5
    given = np.float32([14, 2, 6])
    options = {"domain": "qonnx.custom_op.general", "signed": 1, "narrow": 1, "rounding_mode": mode}
    both = g.Concat(g.Quant("x", *given, **options), g.Quant(x, *given, **options), axis=1)
    expected = np.tile(int_quant(x, *given, 1, 1, mode), 2)
    np.testing.assert_array_equal(Model(*convert(g.model(both))).run(x), expected)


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
        (lambda g: g.Add("x", g.Atan("x")), "Atan"),
        (lambda g: g.Mystery("x", domain="com.example"), "com.example"),
        (lambda g: g.Softmax("x", axis=0), "Softmax.*along the batch"),
        (lambda g: g.Relu("x", slope=0.5), "Relu.*'slope' is not known"),
        (lambda g: g.Gemm("x", real(8, 2), real(2)), "Gemm"),
        (
            lambda g: g.Div("x", as_float(g, g.Gather(g.Shape("x"), [0]))),
            "Div.*length of the batch",
        ),
        (lambda g: g.Add("x", g.ReduceMean("x", [1], keepdims=0)), "Add"),
        (lambda g: g.Add("x", real(3, 4, 7, 8)), "Add.*differs along the batch"),
        (lambda g: g.Softmax(g.Reshape("x", [1, -1])), "Reshape.*mixes the rows"),
        (lambda g: g.Slice("x", [0], [2], [0]), "Slice.*along the batch"),
        (lambda g: g.Expand("x", [2, 1, 1, 1]), "Expand.*repeats the rows"),
        (
            lambda g: g.BatchNormalization("x", *np.ones((4, 4), "f4"), training_mode=1, outputs=3)[
                0
            ],
            "training mode",
        ),
        (lambda g: g.Cast("x", to=TensorProto.BFLOAT16), "Cast.*bfloat16"),
        (lambda g: g.ReduceMean("x", [0]), "along the batch"),
        (lambda g: g.Reshape("x", [-1, 8]), "mixes the rows"),
        (lambda g: g.Conv("x", real(2, 3, 1, 1)), "do not fit"),
        (lambda g: g.Div(g.Cast("x", to=TensorProto.INT64), [2]), "Div.*too large"),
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


@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
@pytest.mark.parametrize(
    "mapping", ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"]
)
def test_nearest_resizing_picks_the_pixels_that_the_runtime_does(rounding, mapping):
    modes = {"nearest_mode": rounding, "coordinate_transformation_mode": mapping}
    for scales in (2, 3), (0.5, 1.5), (0.7, 2.3), (1 / 3, 4 / 3):
        g = Builder(2, 6, 9)
        g.check(g.Resize("x", "", np.float32([1, 1, *scales]), **modes), real(3, 2, 6, 9))
    for sides in [12, 4], [1, 10], [9, 6], [7, 15]:
        g = Builder(2, 6, 9)
        sizes = g.Concat(g.Shape("x", end=2), sides, axis=0)
        g.check(g.Resize("x", "", "", sizes, **modes), real(3, 2, 6, 9))


@pytest.mark.parametrize(
    ("scales", "mode", "cause"),
    [([1, 1, 2, 2], "linear", "only the mode nearest"), ([1.5, 1, 1, 1], "nearest", "the batch")],
)
def test_other_resizing_is_refused(scales, mode, cause):
    g = Builder(2, 4, 4)
    with pytest.raises(ModelError, match=cause):
        convert(g.model(g.Resize("x", "", np.float32(scales), mode=mode)))


@pytest.mark.parametrize(("size", "axis"), [((40,), -1), ((5, 7), -1), ((5, 7), 1), ((3, 4, 6), 2)])
def test_layer_norm_keeps_its_digits_beside_a_large_mean(size, axis):
    g = Builder(*size, opset=20)
    own = (1, *size)[axis:]
    normal = g.LayerNormalization("x", real(*own), real(*own), axis=axis)
    g.check(g.Gelu(normal), 100 + real(3, *size), atol=2e-4)


def test_integers_keep_their_type_through_resizing():
    g = Builder(4, 2, 3, dtype=np.uint8)
    larger = g.Resize(g.DepthToSpace("x", blocksize=2), "", np.float32([1, 1, 2, 1]))
    g.check(g.Add(larger, larger), np.arange(184, 256).reshape(3, 4, 2, 3))
