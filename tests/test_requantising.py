"""Folding keeps whole numbers whole, and every step of a quantiser where it was."""

import numpy as np
import pytest
from integer_graphs import network, packed

import xornet
from xornet import Model, ModelError
from xornet.graph.folding import fold
from xornet.graph.graph import Graph
from xornet.graph.layers import Activation, Affine, BatchNorm, Bits, Clip, Dense, Divide, PRelu
from xornet.graph.quantisers import Quantise, Staircase
from xornet.graph.spatial import Conv, MaxPool, Window

CHANNELS = 40
SUMS = np.arange(-127, 128, dtype=np.float32)[:, None]
RELU, ROUND = Activation("relu"), Activation("round")


def each(value, channels=CHANNELS):
    return np.zeros(channels, np.float32) + np.float32(value)


def after_sums(*layers):
    """Channel n's sums are n + 1 times the input."""
    weights = Bits.of(np.arange(1, CHANNELS + 1)[None])
    return Graph.chain(1, [Quantise.plain(1, -127, 127), Dense(weights), *layers])


def names(graph):
    return [type(layer).__name__ for layer, _ in graph.nodes]


@pytest.mark.parametrize("bits", [1, 2, 4])
@pytest.mark.parametrize("seed", range(5))
def test_batch_norm_and_a_coarse_quantiser_fold_exactly(bits, seed):
    random = np.random.default_rng(seed)
    # Whole means and round scales put many sums exactly between two levels.
    scale = random.choice([-1, 0, 0.5, 1, 0.3], CHANNELS)
    norm = BatchNorm(each(random.integers(-9, 9, CHANNELS)), each(100), each(scale), None, 0.0)
    graph = after_sums(norm, RELU, Divide(each(0.7)), Quantise.plain(CHANNELS, 0, 2**bits - 1))
    np.testing.assert_array_equal(Model(graph).run(SUMS), graph.forward(SUMS))


def test_a_quantiser_takes_in_all_that_follows_the_sums():
    random = np.random.default_rng(0)
    norm = BatchNorm(*(each(random.uniform(1, 90, CHANNELS)) for _ in range(2)))
    graph = after_sums(norm, RELU, Divide(each(3.1)), Clip(each(0), each(15)), ROUND)
    assert names(fold(graph)) == ["Quantise", "Dense", "Quantise"]
    np.testing.assert_array_equal(fold(graph).forward(SUMS), graph.forward(SUMS))


@pytest.mark.parametrize("high", [7, 127])
@pytest.mark.parametrize("divisor", [14, 6, 0.4, 16])
def test_ties_of_a_division_keep_their_even_side(divisor, high):
    graph = after_sums(Divide(each(divisor)), Quantise.plain(CHANNELS, -high, high))
    np.testing.assert_array_equal(Model(graph).run(SUMS), graph.forward(SUMS))


def test_even_thresholds_become_a_quantiser_and_uneven_ones_stay():
    even = np.ceil(np.arange(1, 8)[:, None] * np.linspace(2.3, 17, CHANNELS) - 20)
    for levels, last in (even, "Quantise"), (even**3, "Staircase"):
        graph = after_sums(Staircase(np.float32(levels), np.arange(CHANNELS) % 2 == 0, -2))
        assert names(fold(graph))[-1] == last
        np.testing.assert_array_equal(Model(graph).run(SUMS), graph.forward(SUMS))


def test_a_bent_chain_is_not_taken_for_a_straight_one():
    graph = after_sums(
        Affine(each(0.02), each(0)), PRelu(each(0.1)), Quantise.plain(CHANNELS, -128, 127)
    )
    np.testing.assert_array_equal(Model(graph).run(SUMS), graph.forward(SUMS))


def test_one_bent_channel_among_many_is_not_overlooked():
    slopes = np.float32([0.25] + [1] * 1023)
    layers = Affine(each(0.7, 1024), each(0, 1024)), PRelu(slopes), Quantise.plain(1024, -128, 127)
    graph = Graph.chain(
        1, [Quantise.plain(1, -2, 127), Dense(Bits.of(np.full((1, 1024), 2))), *layers]
    )
    np.testing.assert_array_equal(Model(graph).run(SUMS), graph.forward(SUMS))


@pytest.mark.parametrize(("low", "high", "is_packed"), [(0, 1.5, True), (-0.2, 1.5, False)])
def test_a_clip_between_two_levels_leaves_reals(low, high, is_packed):
    weights = packed(np.random.default_rng(0), 4, 3, 2)
    layers = (
        Quantise.plain(3, -8, 7),
        Affine(each(0.5, 3), each(0, 3)),
        Clip(each(low, 3), each(high, 3)),
    )
    graph, x = Graph.chain(3, [*layers, Dense(weights)]), SUMS.reshape(-1, 3) / 10
    np.testing.assert_allclose(Model(graph).run(x), graph.forward(x), atol=1e-5)
    assert ("integers" in Model(graph).summary()) == is_packed


@pytest.mark.parametrize(("groups", "scale"), [(1, [0.3] * 4), (4, [0.1, 0.2, 0.3, 0.4])])
def test_a_scale_and_a_zero_point_move_past_a_pool_and_a_padded_product(groups, scale):
    random = np.random.default_rng(0)
    window = Window((3, 3), pads=(1, 1, 1, 1))
    conv = Conv(packed(random, 8, 4, 4 // groups, 3, 3), window=window, groups=groups)
    real = Affine(each(1, 4), each(-3, 4)), Affine(np.float32(scale), each(0, 4))
    graph = Graph.chain((4, 5, 5), [Quantise.plain(4, 0, 15), *real, MaxPool(Window((2, 2))), conv])
    model, x = Model(graph), random.uniform(0, 9, (3, 4, 5, 5))
    assert "w8a4" in model.summary()
    np.testing.assert_allclose(model.run(x), graph.forward(x), atol=1e-3)


@pytest.mark.parametrize("seed", range(20))
def test_folding_twice_changes_nothing_and_files_keep_it_all(seed, tmp_path):
    graph, x = network(seed)
    model = Model(graph)
    assert fold(model.graph) is model.graph
    np.testing.assert_array_equal(model.graph.forward(x), graph.forward(x))
    model.save(tmp_path / "m")
    np.testing.assert_array_equal(xornet.load(tmp_path / "m").graph.forward(x), graph.forward(x))


@pytest.mark.parametrize("width", range(1, 17))
def test_weights_take_their_width(width):
    numbers = np.random.default_rng(width).integers(-(2 ** (width - 1)), 2 ** (width - 1), (37, 3))
    numbers[0, :2] = -(2 ** (width - 1)), 2 ** (width - 1) - 1
    bits = Bits.of(numbers)
    assert (bits.width, bits.nbytes) == (width, -(-111 * width // 8))
    np.testing.assert_array_equal(bits.unpacked(), numbers)


def test_impossible_records_are_refused():
    for make in (
        lambda: Bits(np.zeros(3, np.uint8), (4,), 4, 0),
        lambda: Bits(np.zeros(0, np.uint8), (4,), 0, 0),
        lambda: Graph.chain(2, [Quantise.plain(2, 1, 0)]),
        lambda: Graph.chain(1, [Staircase(np.float32([[1], [0]]), np.zeros(1, bool), 0)]),
    ):
        with pytest.raises(ModelError):
            make()
