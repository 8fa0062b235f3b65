"""The microkernel for Arm's `sdot` compiles, and is right when that instruction is emulated."""

import pytest
from support import ROOT, python

SIGNED_DOTS = """
import numpy as np
from xornet.kernels.jit import target
if {is_arm}:
    target.TARGET = target.Target("aarch64-unknown-linux-gnu", "generic", "+neon,+dotprod")
from xornet import Model
from xornet.engine import selection
from xornet.engine.engine import Engine
from xornet.kernels.inference import integers
from xornet.kernels.jit import calls, compiler, simd
from integer_graphs import network

def print_assembly(function, forms):
    print(target.TARGET.machine().emit_assembly(compiler.compile_kernel(function, forms, "entry")))
    return 0

def sdot(sums, first, second):
    for bits in 0, 8, 16, 24:
        sums += (first << bits >> 24) * (second << bits >> 24)
    return sums

graph, x = network(2)
model = Model(graph)
if {is_arm}:
    calls.entry_point = print_assembly
    Engine(model.graph)._new_runner(np.dtype("f4"), 1)
else:
    (entry,) = (each for each in selection._TABLE if each.kind is integers.SignedByteDots)
    selection._TABLE = entry._replace(needs=()), *selection._TABLE
    simd.dot_bytes = sdot
    print(np.array_equal(model.run(x), model.graph.forward(x)), model.summary())
"""


@pytest.mark.parametrize("is_arm", [True, False], ids=["compiled for Arm", "emulated"])
def test_arms_signed_dot_product(is_arm, tmp_path):
    environment = {"NUMBA_CACHE_DIR": str(tmp_path), "PYTHONPATH": str(ROOT / "tests")}
    result = python("-c", SIGNED_DOTS.format(is_arm=is_arm), env=environment)
    assert result.returncode == 0, result.stderr
    if is_arm:
        assert "sdot" in result.stdout and "llvm." not in result.stdout
    else:
        assert result.stdout.startswith("True") and "8-bit dot" in result.stdout
