"""The CPU that kernels are compiled for."""

import os
from dataclasses import dataclass
from functools import cached_property

import llvmlite.binding as llvm
import numpy as np


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str

    @cached_property
    def _enabled(self) -> frozenset[str]:
        return frozenset(flag[1:] for flag in self.features.split(",") if flag.startswith("+"))

    def has(self, feature: str) -> bool:
        return feature in self._enabled or (feature == "neon" and self.is_arm)

    @cached_property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @cached_property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @cached_property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512bw") else 32 if self.has("avx2") else 16

    @cached_property
    def registers(self) -> int:
        return 16 if self.is_x86 and self.vector_bytes < 64 else 32

    @property
    def name(self) -> str:
        if self.is_arm:
            return "NEON"
        return {64: "AVX-512", 32: "AVX2", 16: "portable"}[self.vector_bytes]

    def machine(self) -> llvm.TargetMachine:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        llvm.initialize_native_asmparser()
        return llvm.Target.from_triple(self.triple).create_target_machine(
            cpu=self.cpu, features=self.features, opt=3, codemodel="jitdefault", jit=True
        )


def _host_features() -> str:
    try:
        features = str(llvm.get_host_cpu_features().flatten())
    except RuntimeError:
        features = ""  # LLVM cannot list them on every system: macOS on Arm, for one.
    # LLVM does not look for Arm's `sdot` on any system, but NumPy does.
    extensions = np.show_config("dicts").get("SIMD Extensions", {})
    if "ASIMDDP" in (*extensions.get("baseline", ()), *extensions.get("found", ())):
        return f"{features},+dotprod".lstrip(",")
    return features


def _host_name(features: str) -> str:
    """LLVM calls a CPU that is newer than itself "generic", but still finds its features."""
    name = str(llvm.get_host_cpu_name())
    # Only AMD has SSE4a. Its newer cores train faster on code that is ordered for an older Zen.
    if name == "generic" and {"+sse4a", "+avx512f"} <= set(features.split(",")):
        return "znver3"
    return name


def _chosen() -> Target:
    """The host, or what Numba's own two variables ask for."""
    asked = os.environ.get("NUMBA_CPU_NAME")
    features = os.environ.get("NUMBA_CPU_FEATURES", "" if asked == "generic" else _host_features())
    return Target(llvm.get_process_triple(), asked or _host_name(features), features)


TARGET = _chosen()
