"""Imports and processes."""

from support import posix_only, python


def test_importing_and_help_load_no_heavy_library():
    script = (
        "import sys, xornet.cli; print({'numpy', 'numba', 'llvmlite', 'rich'} & set(sys.modules))"
    )
    assert python("-c", script).stdout == "set()\n"


@posix_only
def test_a_forked_child_trains_and_runs_with_threads():
    script = """
import multiprocessing, numpy as np, xornet
x, y = np.random.default_rng(0).normal(size=(500, 200)), np.arange(500) % 3
def work(seed):
    net = xornet.NeuralNetwork([200, 256, 3], "relu", seed=seed, threads=2)
    return net.fit(x, y, epochs=2, batch_size=100).predict(x).tobytes()
here = work(0)
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map(work, [0, 0, 0]) == [here] * 3)
"""
    assert python("-c", script).stdout == "True\n"
