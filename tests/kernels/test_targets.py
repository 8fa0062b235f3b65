import os

import llvmlite.binding as llvm
import pytest

from xornet.kernels.jit import target
from xornet.kernels.jit.target import TARGET


@pytest.mark.skipif("NUMBA_CPU_NAME" not in os.environ, reason="no target was asked for")
def test_the_target_follows_numbas_variables():
    expected = {"generic": "portable", "haswell": "AVX2", "skylake-avx512": "AVX-512"}
    assert TARGET.name == expected[os.environ["NUMBA_CPU_NAME"]]


@pytest.fixture
def unknown_host(monkeypatch):
    monkeypatch.delenv("NUMBA_CPU_NAME", raising=False)
    monkeypatch.delenv("NUMBA_CPU_FEATURES", raising=False)
    monkeypatch.setattr(llvm, "get_host_cpu_name", lambda: "generic")


@pytest.mark.skipif(not TARGET.is_x86, reason="the features are those of x86")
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
    assert target._chosen().name == ("NEON" if TARGET.is_arm else "portable")
