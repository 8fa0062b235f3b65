import ctypes
import ctypes.util
import platform
import sys

import numpy as np
import pytest

from xornet import Model
from xornet.graph.graph import Graph
from xornet.graph.layers import Activation, Affine, BatchNorm, Dense, Divide, Signs
from xornet.graph.spatial import AveragePool, Conv, MaxPool, Window
from xornet.graph.structure import Embed, Slice

SIGNUM = Activation("signum")


def assert_exact(graph, x, walled):
    model = Model(graph)
    for found in model.graph.forward(x), model.run(walled(x)):
        np.testing.assert_array_equal(found, graph.forward(x))
    return model


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["floor", "float16", "float32"])
def test_rounding_is_exact_over_the_whole_range(name, dtype, walled):
    random = np.random.default_rng(0)
    halves = random.integers(0, 0x7C00, 900).astype(np.uint16).view(np.float16)
    ties = (halves.astype(float) + np.nextafter(halves, np.float16(0))) / 2
    spread = random.normal(size=296) * 10.0 ** random.integers(-12, 12, 296)
    x = np.concatenate([ties, -ties, spread, [65519, 65520, -65520, 0]]).astype(dtype)
    assert_exact(Graph.chain(21, [Activation(name)], dtype), x.reshape(-1, 21), walled)


def test_exp_is_right_up_to_the_ends_of_float32():
    x = np.float32([[88.5, 88.7, 89, -87, -95, -200, 0]])
    graph = Graph.chain(7, [Activation("exp")])
    np.testing.assert_allclose(Model(graph).run(x), graph.forward(x), rtol=1e-6, atol=1e-44)


def test_division_and_means_use_no_reciprocal(walled):
    x = np.arange(1, 201, dtype=np.float32)
    assert_exact(Graph.chain(200, [Divide(x)]), x[None], walled)
    mean = Graph.chain((3, 1, 41), [AveragePool(Window((1, 41)))])
    assert_exact(mean, np.ones((2, 3, 1, 41), np.float32), walled)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("entries", [1, 2, 1025])
@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (1, 13), (13, 1), (3000, 17)])
def test_a_look_up_stays_inside_its_table(dtype, entries, rows, columns, walled):
    table, most = np.arange(entries, dtype=dtype) + 10, np.finfo(dtype).max
    places = [entries, 0, -0.5, 0.99, 1, -1, entries - 1, entries - 0.5, 2**31, 2**63, most, -most]
    x = np.resize(np.array([*places, entries / 2], dtype), (rows, columns))
    assert_exact(Graph.chain(columns, [Embed(table)], dtype), x, walled)
    # The engine takes only finite inputs, and a division by 0 makes the others.
    graph = Graph.chain(columns, [Divide(np.zeros(columns, dtype)), Embed(table)], dtype)
    np.testing.assert_array_equal(Model(graph).run(x), np.where(x > 0, table[-1], table[0]))
    assert_exact(graph, x, walled)


def test_a_look_up_reads_a_slice_and_feeds_a_product(walled):
    random = np.random.default_rng(0)
    table, weights = (random.integers(-9, 9, size).astype(np.float32) for size in (7, (3, 5)))
    x = random.integers(-2, 10, (5000, 6)).astype(np.float32)
    assert_exact(Graph.chain(6, [Slice(3, 6), Embed(table), Dense(weights)]), x, walled)


def norm(random, channels):
    """It gives exactly 0 for some sums of quarters."""
    mean, scale = (random.integers(-4, 5, (2, channels)) / 4).astype(np.float32)
    ones = np.ones(channels, np.float32)
    return BatchNorm(mean, ones, np.where(scale == 0, 1, scale), 0 * ones)


@pytest.mark.parametrize("zeros", ["none", "few", "many"])
@pytest.mark.parametrize("threads", [1, 2])
def test_a_sign_that_can_give_zero_runs_packed_and_keeps_its_zeros(zeros, threads, walled):
    random = np.random.default_rng(0)
    first = Conv(Signs.of(random.normal(size=(40, 3, 2, 2))), window=Window((2, 2)))
    second = Conv(Signs.of(random.normal(size=(9, 40, 2, 2))), window=Window((2, 2)))
    layers = [first, MaxPool(Window((2, 2))), norm(random, 40), SIGNUM, second]
    x = (random.integers(-8, 9, (4000, 3, 5, 5)) / 4).astype(np.float32)
    # Odd multiples of 2⁻¹⁰ keep every sum exact, and off the quarters.
    is_moved = {"none": np.ones(4000), "few": np.arange(4000) % 1500 > 0, "many": np.zeros(4000)}
    x[:, 0] += (
        np.float32(is_moved[zeros])[:, None, None] * (2 ** np.arange(25) % 31).reshape(5, 5) / 1024
    )
    graph = Graph.chain((3, 5, 5), layers)
    model = Model(graph, threads=threads)
    assert "packed: XOR" in model.summary()
    np.testing.assert_array_equal(model.run(walled(x)), graph.forward(x))
    np.testing.assert_array_equal(model.run(x[:1]), graph.forward(x[:1]))


def test_parity_rules_out_zeros_after_a_watched_sign(walled):
    random = np.random.default_rng(0)
    sizes = (6, 33), (33, 35), (35, 4)
    first, second, third = (Dense(Signs.of(random.normal(size=size))) for size in sizes)
    graph = Graph.chain(6, [first, norm(random, 33), SIGNUM, second, SIGNUM, third])
    model = assert_exact(graph, (random.integers(-8, 9, (300, 6)) / 4).astype(np.float32), walled)
    assert model.summary().count("packed: XOR") == 2


@pytest.fixture
def flush_denormals():
    """Gives a function that sets the mode that `torch.set_flush_denormal(True)` does."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        pytest.skip("the mode is set through x86-64 Linux's fenv_t")
    libm, before = ctypes.CDLL(ctypes.util.find_library("m")), np.zeros(8, np.uint32)
    libm.fegetenv(before.ctypes)
    flushing = before.copy()
    flushing[7] |= 0x8040
    yield lambda: libm.fesetenv(flushing.ctypes)
    libm.fesetenv(before.ctypes)


def test_above_zero_stays_false_at_zero_when_denormals_are_flushed(flush_denormals):
    minus = Affine(-np.ones(3, np.float32), np.zeros(3, np.float32))
    at_most_zero, signum = Graph.chain(3, [minus, Activation("sign")]), Graph.chain(3, [SIGNUM])
    folded = [Model(graph).graph for graph in (at_most_zero, signum)]
    assert Model(folded[0]).run([[1e-45, 0, -1e-45]]).tolist() == [[-1, 1, 1]]
    flush_denormals()
    assert np.float32(1e-40) == 0
    for graph in at_most_zero, folded[0]:
        assert Model(graph).run([[1, 0, -1]]).tolist() == [[-1, 1, 1]]
    for graph in signum, folded[1]:
        assert Model(graph).run([[1, 0, -1]]).tolist() == [[1, 0, -1]]
    assert np.float32(1e-40) == 0


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("channels", [3, 12, 20, 70])
def test_floats_are_read_from_signs_after_any_operation(channels, dtype, walled):
    random, sign, window = np.random.default_rng(0), Activation("sign"), Window((2, 2))
    conv = Conv(random.integers(-2, 3, (channels, channels, 2, 2)).astype(dtype), window=window)
    layers = [sign, conv, sign, MaxPool(window), AveragePool(window), sign]
    x = random.normal(size=(3, channels, 6, 5)).astype(dtype)
    assert_exact(Graph.chain(x.shape[1:], layers, dtype), x, walled)
