"""Imports, the kernel cache, and processes."""

import shutil
from pathlib import Path

from support import posix_only, python

import xornet

RUN = """
import sys, xornet
from xornet.graph.graph import Graph
from xornet.graph.layers import Activation
print(xornet.Model(Graph.chain(1, [Activation("relu")])).run([[-2]]).item(), "numba" in sys.modules)
"""


def test_importing_and_help_load_no_heavy_library():
    script = (
        "import sys, xornet.cli; print({'numpy', 'numba', 'llvmlite', 'rich'} & set(sys.modules))"
    )
    assert python("-c", script).stdout == "set()\n"


def test_the_cache_is_announced_reused_repaired_and_dropped_by_an_upgrade(tmp_path):
    package = shutil.copytree(Path(xornet.__file__).parent, tmp_path / "site" / "xornet")
    env = {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONPATH": str(package.parent)}
    cold, warm = python("-c", RUN, env=env), python("-c", RUN, env=env)
    assert (cold.stdout, cold.stderr.count("Compiling")) == ("0.0 True\n", 1)
    assert (warm.stdout, warm.stderr) == ("0.0 False\n", "")

    damaged = next((tmp_path / "cache").glob("*/pointwise*"))
    damaged.write_bytes(damaged.read_bytes()[:200])
    assert python("-c", RUN, env=env).stdout == "0.0 True\n"

    helper = package / "kernels" / "functions.py"
    helper.write_bytes(helper.read_bytes().replace(b"maximum(z, 0)", b"maximum(z, 7.0)"))
    assert python("-c", RUN, env=env).stdout == "7.0 True\n"


def test_it_runs_with_nowhere_to_write(tmp_path):
    (tmp_path / "file").touch()
    result = python("-c", RUN, env={"NUMBA_CACHE_DIR": str(tmp_path / "file" / "cache")})
    assert result.stdout == "0.0 True\n"
    assert "writable folder" in result.stderr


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
