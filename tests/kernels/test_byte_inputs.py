"""Bytes meet packed weights as integers, and give the very outputs that they give as floats."""

import numpy as np
import pytest
from integer_graphs import packed

from xornet import Model
from xornet.graph.byte_inputs import for_byte_inputs
from xornet.graph.graph import Graph, Scaling
from xornet.graph.layers import Activation, Bits, Dense, Signs
from xornet.graph.spatial import Conv, Window
from xornet.graph.structure import Reshape, Transpose


def assert_same_as_floats(graph, x, is_integer=True):
    model = Model(graph)
    assert (for_byte_inputs(model.graph) is not model.graph) == is_integer
    np.testing.assert_array_equal(model.run(x), model.run(x.astype(np.float32)))
    np.testing.assert_allclose(model.run(x), graph.forward(x), atol=0 if is_integer else 1e-3)


def pixels(random, *shape):
    return random.integers(0, 256, shape, np.uint8)


def test_a_dense_layer_of_any_width(walled):
    random = np.random.default_rng(0)
    for inputs in 2, 5, 31, 32, 33, 34, 35, 36, 129, 784:
        for outputs in 10, 256, 300:
            graph = Graph.chain(inputs, [Dense(Signs.of(random.normal(size=(inputs, outputs))))])
            assert_same_as_floats(graph, walled(pixels(random, 1 + inputs % 29, inputs)))


def test_the_brightest_image_overflows_no_sum():
    weights = np.ones((5000, 256)) * np.resize([1, -1], 256)
    graph = Graph.chain(5000, [Dense(Signs.of(weights))])
    assert_same_as_floats(graph, np.full((5, 5000), 255, np.uint8))


def test_sums_that_float32_would_round_are_left_to_it():
    model = Model(Graph.chain(3072, [Dense(Bits.of(np.full((3072, 8), 127)))]))
    x = pixels(np.random.default_rng(0), 4, 3072)
    np.testing.assert_array_equal(model.run(x), model.run(x.astype(np.float32)))


def test_a_layer_after_a_sign_with_zeros_is_not_given_up_for_bytes():
    dense = Dense(Signs.of(np.random.default_rng(0).normal(size=(64, 64))))
    summary = Model(Graph.chain(64, [dense, Activation("signum"), dense])).summary()
    assert "xnor" in summary and "uint8" not in summary
    assert "uint8" in Model(Graph.chain(64, [dense, Activation("sign"), dense])).summary()


@pytest.mark.parametrize("channels", [1, 2, 3])
def test_a_convolution_of_few_channels_with_any_window(channels):
    random = np.random.default_rng(channels)
    scaling = Scaling(np.array([128.0]), np.array([1 / 64]))
    for window in (
        Window((5, 5), pads=(2, 2, 2, 2)),
        Window((3, 7), (2, 3), pads=(0, 1, 2, 3)),
        Window((3, 3), dilation=(2, 2)),
        Window((1, 11)),
    ):
        conv = Conv(
            packed(random, 1 + channels % 2 * 3, 20, channels, *window.kernel), window=window
        )
        size = (channels, 9, 11)
        assert_same_as_floats(Graph.chain(size, [conv], scaling=scaling), pixels(random, 3, *size))
    last = Graph.chain((9, 11, channels), [Transpose((2, 0, 1)), conv])
    assert_same_as_floats(last, pixels(random, 3, 9, 11, channels))


@pytest.mark.parametrize(
    ("offset", "factor", "is_exact"),
    [
        (0, 1 / 256, True),
        (-3, 2, True),
        (0, 1 / 255, False),
        (127.5, 1 / 128, False),
        (0, -1, False),
    ],
)
def test_a_scaling_moves_behind_the_product_only_if_that_rounds_nothing(offset, factor, is_exact):
    random = np.random.default_rng(1)
    layers = Reshape((36,)), Dense(Signs.of(random.normal(size=(36, 10))))
    scaling = Scaling(np.array([offset], float), np.array([factor], float))
    graph = Graph.chain((1, 6, 6), layers, scaling=scaling)
    assert_same_as_floats(graph, pixels(random, 4, 1, 6, 6), is_exact)
