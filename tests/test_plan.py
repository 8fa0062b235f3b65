"""What the plan decides, and that the back ends carry it out."""

import math

import numpy as np
import pytest
from exports import in_c

from xornet import Model
from xornet.graph.folding import fold
from xornet.graph.graph import Graph, Node
from xornet.graph.layers import Activation, Affine, Clip, Dense, Signs, Threshold
from xornet.graph.spatial import Conv, MaxPool, Window
from xornet.graph.structure import Add, Concat, Mask, Multiply, Reshape, Slice, Transpose
from xornet.plan.lowering import lower
from xornet.plan.operations import Encoding

SIGN, RELU, POOL = Activation("sign"), Activation("relu"), MaxPool(Window((2, 2), (2, 2)))


def dense(inputs, outputs):
    return Dense(np.ones((inputs, outputs), np.float32))


def conv(inputs, outputs, groups=1):
    weights = Signs.of(np.ones((outputs, inputs // groups, 1, 1)))
    return Conv(weights, window=Window((1, 1)), groups=groups)


def outline(plan):
    return [
        " ".join(type(part).__name__ for part in (each, *getattr(each, "epilogue", ())))
        for each in plan.operations
    ]


def test_signs_stay_bits_through_a_pool_until_a_float_layer_reads_them():
    negated = Affine(-np.ones(8, np.float32), np.zeros(8, np.float32))
    layers = [SIGN, conv(4, 8), POOL, negated, SIGN, Reshape((32,)), dense(32, 3)]
    plan = lower(fold(Graph.chain((4, 4, 4), layers)))
    assert outline(plan) == [
        "Move",
        "Pointwise StoreSigns",
        "Product StoreSigns",
        "Pool FlipSigns Store",
        "Unpack",
        "Product Store",
    ]


@pytest.mark.parametrize(
    ("groups", "operand", "inputs"),
    [
        (1, Encoding.SIGN, Encoding.SIGN),
        (2, Encoding.FLOAT, Encoding.SIGN),
        (4, Encoding.FLOAT, Encoding.FLOAT),
    ],
)
def test_groups_decide_how_signs_are_read(groups, operand, inputs):
    product = lower(fold(Graph.chain((4, 2, 2), [SIGN, conv(4, 8, groups)]))).operations[-1]
    assert (product.source.encoding, product.convolution.inputs) == (operand, inputs)


def test_a_shortcut_is_fused_and_its_value_lives_until_then():
    nodes = (dense(4, 4), 0), (RELU, 1), (dense(4, 4), 2), (dense(4, 4), 3), (Add(), 2, 4)
    plan = lower(Graph((4,), tuple(Node(layer, tuple(inputs)) for layer, *inputs in nodes)))
    assert outline(plan) == ["Product Apply Store", "Product Store", "Product Combine Store"]
    first, second, _ = (each.epilogue[-1].target for each in plan.operations)
    assert [set(each) for each in plan.last_reads] == [{plan.input}, set(), {first, second}]


def test_a_view_keeps_its_source_alive():
    plan = lower(Graph.chain(4, [dense(4, 8), Slice(2, 6), dense(4, 4), dense(4, 4)]))
    assert plan.operations[0].epilogue[-1].target in plan.last_reads[2]


def test_a_channels_last_output_needs_no_move():
    plan = lower(Graph.chain((4, 3, 5), [conv(4, 8), Transpose((1, 2, 0))]))
    assert (outline(plan), plan.is_output_planar) == (["Move", "Product Store"], False)


def random_graph(random):
    """Whole weights keep every sum exact, so no threshold is decided by rounding."""
    nodes, sizes = [], [(int(random.choice([1, 3, 16, 40])), 4, 4)]

    def whole(*shape):
        return random.integers(-1, 2, shape).astype(np.float32)

    def add(layer, *inputs):
        sizes.append(layer.output_size(*(sizes[each] for each in inputs)))
        nodes.append(Node(layer, inputs))

    for _ in range(random.integers(2, 11)):
        last, (channels, height, width) = len(nodes), sizes[-1]
        other = int(random.choice([at for at, size in enumerate(sizes) if size == sizes[-1]]))
        pair = (last, other) if random.random() < 0.5 else (other, last)
        outputs = int(random.choice([2, 16, 70]))
        groups = 2 if channels % 2 == 0 and random.random() < 0.3 else 1
        weights = whole(outputs, channels // groups, 3, 3)
        window = Window((3, 3), pads=(1, 1, 1, 1))
        match random.integers(11):
            case 0 | 1:
                add(Threshold(whole(channels), random.random(channels) < 0.5), last)
            case 2 | 3:
                weights = Signs.of(weights) if random.random() < 0.7 else weights
                add(Conv(weights, window=window, groups=groups, pad_value=whole(1).item()), last)
                if random.random() < 0.7:
                    add(Clip(*np.float32([[-3], [3]]).repeat(outputs, axis=1)), last + 1)
            case 4:
                add(MaxPool(window), last)
            case 5:
                add([Add(), Multiply(), Mask()][random.integers(3)], *pair)
            case 6:
                add(Concat(), *pair)
            case 7:
                add(Slice(channels // 2, channels), last)
            case 8:
                add(Transpose(tuple(random.permutation(3).tolist())), last)
            case 9:
                add(Reshape((channels, width, height)), last)
            case _:
                add(RELU, last)
    if random.random() < 0.5:
        add(Reshape((math.prod(sizes[-1]),)), len(nodes))
        add(Dense(Signs.of(whole(sizes[-1][0], 5))), len(nodes))
    return Graph(sizes[0], tuple(nodes))


@pytest.mark.parametrize("seed", range(25))
def test_both_back_ends_carry_out_the_plan_of_a_random_graph(seed, tmp_path):
    random = np.random.default_rng(seed)
    graph = random_graph(random)
    x = random.integers(-2, 3, (3, *graph.input_size)).astype(np.float32)
    model, expected = Model(graph), graph.forward(x)
    np.testing.assert_array_equal(model.run(x), expected)
    outputs = in_c(model, x.reshape(3, -1).tolist(), tmp_path)[1]
    np.testing.assert_array_equal(np.array(outputs, float).reshape(expected.shape), expected)
