import os
import re

import llvmlite.binding as llvm
import pytest
from support import python

from xornet.kernels.jit import target
from xornet.kernels.jit.target import TARGET

ASSEMBLY = """
import numpy as np
from xornet.kernels.jit import target
target.TARGET = target.Target("aarch64-unknown-linux-gnu", "generic", "+neon")
from xornet import Model
from xornet.graph.graph import Graph
from xornet.graph.layers import Activation, Dense, Signs
from xornet.engine.engine import Engine
from xornet.kernels.jit import calls, compiler, threads

def print_assembly(function, forms):
    print(target.TARGET.machine().emit_assembly(compiler.compile_kernel(function, forms, "entry")))
    return 0

calls.entry_point = print_assembly
sign, dense = Activation("sign"), Dense(Signs.of(np.ones((64, 64))))
Engine(Model(Graph.chain(64, [dense, sign, dense, sign, dense])).graph)._new_runner(np.dtype("f4"), 1)
threads._Team()
"""


def test_the_portable_path_compiles_to_vector_popcount_for_aarch64():
    result = python("-c", ASSEMBLY)
    assert result.returncode == 0, result.stderr
    lines = [line.split() for line in result.stdout.splitlines() if line.strip()]
    counts = [line for line in lines if line[0] == "cnt"]
    assert len(counts) >= 8
    assert all(operand.rstrip(",").endswith(".16b") for line in counts for operand in line[1:])
    assert any(line[0] == "fmla" and ".4s" in line[1] for line in lines)
    assert re.search(r"msr\s+fpcr", result.stdout, re.IGNORECASE)
    # LLVM takes an intrinsic that it does not know for a function to be linked in later.
    assert "llvm." not in result.stdout


@pytest.mark.skipif("NUMBA_CPU_NAME" not in os.environ, reason="no target was asked for")
def test_the_target_follows_numbas_variables():
    expected = {"generic": "portable", "haswell": "AVX2", "skylake-avx512": "AVX-512"}
    assert TARGET.name == expected[os.environ["NUMBA_CPU_NAME"]]


@pytest.fixture
def unknown_host(monkeypatch):
    monkeypatch.delenv("NUMBA_CPU_NAME", raising=False)
    monkeypatch.delenv("NUMBA_CPU_FEATURES", raising=False)
    monkeypatch.setattr(llvm, "get_host_cpu_name", lambda: "generic")


def test_a_cpu_that_is_newer_than_llvm_keeps_its_features(unknown_host, monkeypatch):
    monkeypatch.setattr(llvm, "get_host_cpu_features", lambda: llvm.FeatureMap(avx2=True))
    assert (target._chosen().name, target._chosen().cpu) == ("AVX2", "generic")
    zen = llvm.FeatureMap(sse4a=True, avx512f=True, avx512bw=True)
    monkeypatch.setattr(llvm, "get_host_cpu_features", lambda: zen)
    assert (target._chosen().name, target._chosen().cpu) == ("AVX-512", "znver3")


def test_a_cpu_whose_features_llvm_cannot_list_gets_portable_code(unknown_host, monkeypatch):
    def fail():
        raise RuntimeError("failed to get host cpu features.")

    monkeypatch.setattr(llvm, "get_host_cpu_features", fail)
    assert target._chosen().name == "portable"
