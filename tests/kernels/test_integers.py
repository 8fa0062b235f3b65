"""Integer products, quantisers and pools give the reference's numbers exactly."""

import numpy as np
import pytest
from integer_graphs import network, packed, quantiser, staircase

from xornet import Model
from xornet.graph.graph import Graph
from xornet.graph.layers import Activation, Bits, Dense
from xornet.graph.quantisers import Quantise
from xornet.graph.spatial import Conv, MaxPool, Window

WIDTHS = [*range(1, 70), 127, 128, 129, 257]


def assert_exact(graph, x, threads=1):
    model = Model(graph, threads=threads)
    np.testing.assert_array_equal(model.run(x), graph.forward(x))
    return model


@pytest.mark.parametrize(
    ("bits", "low", "high"), [(8, 0, 255), (8, -128, 127), (2, -1, 1), (1, 0, 15), (12, -3, 252)]
)
def test_sums_are_exact_for_every_width(bits, low, high, walled):
    random = np.random.default_rng(0)
    for inputs, outputs in zip(WIDTHS, random.permutation(WIDTHS).tolist(), strict=True):
        layers = Quantise.plain(inputs, low, high), Dense(packed(random, bits, inputs, outputs))
        x = random.integers(low - 2, high + 3, (1 + inputs % 17, inputs)).astype(np.float32)
        assert "integers" in assert_exact(Graph.chain(inputs, layers), walled(x)).summary()


@pytest.mark.parametrize(
    ("low", "high", "most"),
    [(-128, 127, 255), (-64, 64, 255), (-8, 7, 255), (-8, 7, 15), (-2, 1, 3)],
)
def test_nothing_saturates_when_every_product_is_at_its_largest(low, high, most):
    inputs = 12_001
    weights = np.ones((inputs, 3), int) * [low, high, low]
    x = np.float32([[most], [0], [most]] * 3).repeat(inputs, axis=1)
    assert_exact(Graph.chain(inputs, [Quantise.plain(inputs, 0, most), Dense(Bits.of(weights))]), x)


def test_sums_that_could_pass_32_bits_are_taken_in_floats():
    inputs = 70_000
    layers = Quantise.plain(inputs, 0, 255), Dense(Bits.of(np.ones((inputs, 2), int) * [-128, 127]))
    model, x = Model(Graph.chain(inputs, layers)), np.full((1, inputs), 255.0)
    assert "could pass 32 bits" in model.summary()
    np.testing.assert_allclose(model.run(x), model.graph.forward(x), rtol=2e-3)


@pytest.mark.parametrize("seed", range(12))
def test_random_networks(seed):
    graph, x = network(seed)
    model = Model(graph, threads=1 + seed % 2)
    np.testing.assert_array_equal(model.run(x), model.graph.forward(x))
    assert "not packed" not in model.summary()


def test_signs_meet_weights_of_several_bits():
    random = np.random.default_rng(1)
    conv = Conv(packed(random, 3, 5, 9, 3, 3), window=Window((3, 3), pads=(1, 1, 1, 1)))
    graph = Graph.chain((9, 4, 4), [Activation("sign"), MaxPool(Window((2, 2))), conv])
    assert "w3a1" in assert_exact(graph, random.normal(size=(3, 9, 4, 4))).summary()


@pytest.mark.parametrize("channels", [1, 15, 17, 33, 64, 65, 130])
def test_a_pool_of_bytes(channels):
    random = np.random.default_rng(2)
    pool = MaxPool(Window((3, 2), (2, 1), pads=(1, 0, 1, 1)))
    graph = Graph.chain((channels, 5, 4), [quantiser(random, channels, -100, 155), pool])
    assert_exact(graph, random.normal(size=(3, channels, 5, 4)))


@pytest.mark.parametrize("steps", [2, 7, 31, 32, 255])
def test_a_staircase_counts_the_levels_that_are_reached(steps):
    random = np.random.default_rng(3)
    x = np.round(random.normal(size=(50, 21)) * 8) / 4
    assert_exact(Graph.chain(21, [staircase(random, 21, steps)]), x)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_tie_goes_to_the_even_number(dtype):
    graph = Graph.chain(6, [Quantise.plain(6, -3, 4, dtype)], dtype)
    assert Model(graph).run([[-9, -2.5, -0.5, 0.5, 1.5, 1e30]]).tolist() == [[-3, -2, 0, 0, 2, 4]]
