import numpy as np
import pytest

from xornet import DataError, Model
from xornet.graph.graph import Graph, Node
from xornet.graph.layers import Activation, Affine, BatchNorm, Clip, Dense, PRelu, Signs, Softmax
from xornet.graph.spatial import AveragePool, Conv, MaxPool, Window
from xornet.graph.structure import Add, Concat, Mask, Multiply, Reshape, Slice, Transpose

SIGN = Activation("sign")
SAME = Window((3, 3), pads=(1, 1, 1, 1))
HALVE = Window((2, 2), (2, 2))


def whole(random, *shape, most=3):
    """Small whole numbers keep float sums exact, and put many on their thresholds."""
    return random.integers(-most, most + 1, shape).astype(np.float32)


def conv(random, inputs, outputs, window=SAME, binary=True, **options):
    weights = whole(random, outputs, inputs // options.get("groups", 1), *window.kernel)
    return Conv(Signs.of(weights - 0.5) if binary else weights, window=window, **options)


def norm(random, channels):
    return BatchNorm(
        whole(random, channels),
        np.ones(channels, np.float32),
        whole(random, channels, most=1),
        None,
        0.0,
    )


def random_window(random):
    def pair(high):
        return tuple(random.integers(1, high + 1, 2).tolist())

    return Window(pair(4), pair(3), pair(2), tuple(random.integers(0, 3, 4).tolist()))


def check(graph, random, rows=3, wall=np.array, **tolerance):
    x = wall(whole(random, rows, *graph.input_size))
    np.testing.assert_allclose(Model(graph).run(x), graph.forward(x), **(tolerance or {"rtol": 0}))


@pytest.mark.parametrize("kind", ["xnor", "binary-weight", "float"])
def test_any_window_padding_and_channel_count_is_exact(kind, walled):
    random = np.random.default_rng(0)
    for inputs in [1, 2, 3, 8, 16, 17, 32, 33, 63, 64, 65, 96, 128, 130] * 3:
        outputs = int(random.choice([1, 33, 63, 65, 72, 96]))
        pad_value = float(random.integers(-1, 2))
        layer = conv(
            random, inputs, outputs, random_window(random), kind != "float", pad_value=pad_value
        )
        size = (inputs, *random.integers(7, 12, 2).tolist())
        layers = [SIGN, layer] if kind == "xnor" else [layer]
        check(Graph.chain(size, layers), random, wall=walled)
        check(
            Graph.chain(size, [*layers, norm(random, outputs), SIGN, conv(random, outputs, 5)]),
            random,
        )


@pytest.mark.parametrize("kind", ["xnor", "binary-weight", "float"])
@pytest.mark.parametrize(
    ("inputs", "outputs", "groups"), [(8, 6, 2), (99, 39, 3), (21, 21, 21), (5, 10, 5)]
)
def test_grouped_and_depthwise_convolution_is_exact(kind, inputs, outputs, groups):
    random = np.random.default_rng(1)
    for pad_value in 0.0, 1.0:
        options = {"groups": groups, "pad_value": pad_value, "bias": whole(random, outputs)}
        layer = conv(random, inputs, outputs, random_window(random), kind != "float", **options)
        check(Graph.chain((inputs, 9, 8), [SIGN, layer] if kind == "xnor" else [layer]), random)


@pytest.mark.parametrize(("pad_value", "corner"), [(0.0, 4), (1.0, 9), (-1.0, -1)])
def test_the_corner_of_an_all_ones_image(pad_value, corner):
    layer = Conv(Signs.of(np.ones((1, 1, 3, 3))), window=SAME, pad_value=pad_value)
    assert (
        Model(Graph.chain((1, 4, 4), [SIGN, layer])).run(np.ones((1, 1, 4, 4)))[0, 0, 0, 0]
        == corner
    )


def test_pooling_before_a_negative_scale_and_sign():
    negative = BatchNorm(*np.array([[0], [1], [-1]], np.float32))
    graph = Graph.chain((1, 1, 2), [MaxPool(Window((1, 2))), negative, SIGN])
    assert Model(graph).run([[[[-2, 2]]], [[[-2, -1]]]]).ravel().tolist() == [-1, 1]


@pytest.mark.parametrize("channels", [1, 7, 33, 64, 70])
def test_pools_with_any_window(channels):
    random = np.random.default_rng(channels)
    for window in HALVE, SAME, Window((3, 2), (2, 1), (1, 2), (1, 1, 2, 1)), Window((7, 9)):
        size = (channels, 7, 9)
        check(Graph.chain(size, [MaxPool(window)]), random)
        for counted in (0, 0, 0, 0), window.pads, (1, 0, 1, 0):
            check(Graph.chain(size, [AveragePool(window, counted)]), random, rtol=1e-6)
        on_bits = [
            SIGN,
            conv(random, channels, channels),
            MaxPool(window),
            norm(random, channels),
            SIGN,
        ]
        check(Graph.chain(size, [*on_bits, conv(random, channels, 4)]), random)


@pytest.mark.parametrize("channels", [3, 16, 40])
def test_flattening_and_transposing_anywhere(channels, walled):
    random = np.random.default_rng(channels)
    size, flat = (channels, 5, 4), channels * 20
    first, last = conv(random, channels, channels), Dense(Signs.of(whole(random, flat, 9)))
    to_last, to_first = Transpose((1, 2, 0)), Transpose((2, 0, 1))
    for layers in (
        [Reshape((flat,)), last],
        [first, SIGN, Reshape((flat,)), last],
        [first, to_last, Reshape((flat,)), last],
        [first, Reshape((flat,)), norm(random, flat), SIGN, last],
        [first, to_last],
        [first, Reshape((flat,))],
        [to_last, to_first, SIGN, first, Transpose((0, 2, 1))],
        [SIGN, Reshape((channels, 2, 10)), first, Reshape((5, 4 * channels)), Activation("abs")],
        [to_last],
    ):
        check(Graph.chain(size, layers), random, wall=walled)
    check(Graph.chain((5, 4, channels), [to_first, first, to_last]), random, wall=walled)


def random_network(random):
    """A graph that picks its inputs from all earlier values of the right size."""
    sizes, nodes = [(int(random.choice([3, 20, 64])), 6, 6)], []

    def add(layer, *inputs):
        nodes.append(Node(layer, inputs))
        sizes.append(layer.output_size(*(sizes[value] for value in inputs)))
        return len(nodes)

    value = 0
    for _ in range(10):
        channels, other = sizes[value][0], int(random.integers(len(sizes)))
        match random.integers(9):
            case 0 | 1 | 2:
                signs = add(SIGN, add(norm(random, channels), value))
                value = add(conv(random, channels, int(random.choice([20, 64]))), signs)
            case 3 if sizes[other] == sizes[value]:
                value = add(Add(), *random.permutation([value, other]).tolist())
            case 4 if sizes[other][1:] == sizes[value][1:]:
                value = add(Slice(1, channels + 1), add(Concat(), value, other))
            case 5:
                value = add(PRelu(whole(random, channels, most=1)), value)
            case 6:
                value = add(MaxPool(SAME), add(SIGN, value) if random.random() < 0.5 else value)
            case 7:
                gate = (
                    add(MaxPool(Window((6, 6))), value)
                    if random.random() < 0.5
                    else add(Slice(0, 1), value)
                )
                limits = np.full((2, sizes[gate][0]), [[-2], [2]], np.float32)
                combination = Multiply() if random.random() < 0.5 else Mask()
                value = add(combination, value, add(Clip(*limits), gate))
            case _:
                value = add(Affine(whole(random, channels, most=1), whole(random, channels)), value)
    return Graph(sizes[0], tuple(nodes))


@pytest.mark.parametrize("seed", range(12))
def test_random_networks_with_shortcuts_are_exact(seed):
    random = np.random.default_rng(seed)
    check(random_network(random), random, rows=2)


def test_softmax_over_the_channels_of_an_image():
    for log in False, True:
        check(Graph.chain((5, 3, 4), [Softmax(log)]), np.random.default_rng(0), rtol=1e-5)


@pytest.mark.parametrize("threads", [2, 3])
def test_threads_within_an_image_and_across_a_batch_change_nothing(threads):
    random = np.random.default_rng(0)
    layers = [conv(random, 3, 40, binary=False), SIGN, conv(random, 40, 130), MaxPool(HALVE), SIGN]
    graph = Graph.chain(
        (3, 50, 46), [*layers, conv(random, 130, 64), Activation("relu"), conv(random, 64, 20)]
    )
    x, model = whole(random, 7, 3, 50, 46), Model(graph, threads=threads)
    expected = graph.forward(x)
    for rows in 1, 2, 7:
        np.testing.assert_array_equal(model.run(x[:rows]), expected[:rows])


@pytest.mark.parametrize("channels", [2, 3, 4, 5, 17])
def test_planes_are_read_whole_and_a_bad_value_anywhere_is_named(channels, walled):
    graph = Graph.chain((channels, 5, 7), [MaxPool(Window((1, 1)))])
    model, x = Model(graph), np.random.default_rng(0).random((2, channels, 5, 7), np.float32)
    np.testing.assert_array_equal(model.run(walled(x)), x)
    for at in range(0, x[1].size, 2):
        spoilt = x.copy()
        spoilt[1].flat[-1 - at] = np.nan
        with pytest.raises(DataError, match="row 2"):
            model.run(spoilt)
