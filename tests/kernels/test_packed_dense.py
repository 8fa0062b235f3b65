from itertools import pairwise

import numpy as np
import pytest

from xornet import Model
from xornet.graph.graph import Graph
from xornet.graph.layers import Activation, Affine, BatchNorm, Dense, Signs

WIDTHS = [*range(1, 131), 255, 256, 257]
SIGN = Activation("sign")


def f32(*values):
    return np.array(values, np.float32)


def binary(random, inputs, outputs):
    return Dense(Signs.of(random.normal(size=(inputs, outputs))))


def tying_norm(random, channels):
    """Whole means put many sums exactly on their thresholds."""
    mean, scale = random.integers(-3, 4, channels), random.choice([-1, 0, 1, 1, -0.3], channels)
    return BatchNorm(f32(*mean), f32(*random.uniform(0, 4, channels)), f32(*scale))


def assert_exact(graph, x, threads=1):
    np.testing.assert_array_equal(Model(graph).run(x, threads=threads), graph.forward(x))


@pytest.mark.parametrize("first", [[SIGN], []], ids=["xnor", "binary-weight"])
def test_sums_are_exact_for_every_width(first, walled):
    random = np.random.default_rng(0)
    for inputs, outputs in zip(WIDTHS, random.permutation(WIDTHS).tolist(), strict=True):
        x = random.integers(-255, 256, (1 + inputs % 17, inputs)).astype(np.float32)
        assert_exact(Graph.chain(inputs, [*first, binary(random, inputs, outputs)]), walled(x))


def test_packed_activations_are_exact_for_every_width():
    random = np.random.default_rng(1)
    for width, other in zip(WIDTHS, random.permutation(WIDTHS).tolist(), strict=True):
        layers = []
        for inputs, outputs in pairwise([9, width, other]):
            layers += binary(random, inputs, outputs), tying_norm(random, outputs), SIGN
        x = random.integers(-2, 3, (1 + width % 13, 9))
        assert_exact(Graph.chain(9, [*layers, binary(random, other, 5)]), x)
        assert_exact(Graph.chain(9, layers), x)


@pytest.mark.parametrize("threads", [1, 2, 3])
def test_every_batch_size_gives_the_same_rows(threads):
    random = np.random.default_rng(2)
    layers = [binary(random, 700, 1100), tying_norm(random, 1100), SIGN, binary(random, 1100, 70)]
    graph, x = Graph.chain(700, layers), random.integers(0, 256, (300, 700)).astype(np.uint8)
    model, expected = Model(graph, threads=threads), graph.forward(x)
    for rows in [*range(40), 95, 96, 97, 193, 300]:
        np.testing.assert_array_equal(model.run(x[:rows]), expected[:rows])


@pytest.mark.parametrize("inputs", [252, 253, 992, 993, 65_535, 65_536, 70_001])
def test_narrow_counters_do_not_overflow_when_every_bit_differs(inputs):
    weights = np.ones((inputs, 3)) * [1, -1, 1]
    x = np.ones((5, inputs)) * [[1], [-1], [-1], [1], [-1]]
    assert_exact(Graph.chain(inputs, [SIGN, Dense(Signs.of(weights))]), x)


def test_real_inputs_meet_binary_weights_to_rounding():
    random = np.random.default_rng(3)
    graph = Graph.chain(301, [binary(random, 301, 77), Affine(*f32(*random.normal(size=(2, 77))))])
    x = random.normal(size=(23, 301))
    np.testing.assert_allclose(Model(graph).run(x), graph.forward(x), atol=2e-4)


def test_sign_of_zero_is_plus_one():
    assert Model(Graph.chain(3, [SIGN])).run([[0.0, -0.0, -1e-45]]).tolist() == [[1, 1, -1]]
    cancelling = Graph.chain(2, [SIGN, Dense(Signs.of(f32([1], [-1]))), SIGN])
    assert Model(cancelling).run([[1, 1]]).tolist() == [[1]]


def test_a_sum_on_the_threshold_with_negative_zero_and_positive_scale():
    norm = BatchNorm(f32(2, 2, 2), f32(1, 1, 1), f32(-1, 0, 1), f32(0, 0, 0))
    graph = Graph.chain(4, [SIGN, Dense(Signs.of(np.ones((4, 3)))), norm, SIGN])
    sums_0_2_4 = [[1, 1, -1, -1], [1, 1, 1, -1], [1, 1, 1, 1]]
    assert Model(graph).run(sums_0_2_4).tolist() == [[1, 1, -1], [1, 1, 1], [-1, 1, 1]]


@pytest.mark.parametrize(
    "after", [[BatchNorm(f32(0, 1), f32(0, 0))], []], ids=["bare norm", "none"]
)
def test_batch_norm_with_no_variance_scale_or_shift_or_none_at_all(after):
    random = np.random.default_rng(4)
    graph = Graph.chain(5, [SIGN, binary(random, 5, 2), *after, SIGN])
    assert_exact(graph, random.normal(size=(32, 5)))
