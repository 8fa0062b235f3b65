"""The CPU that kernels are compiled for."""

import os
from dataclasses import dataclass
from functools import cached_property

import llvmlite.binding as llvm


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str

    @cached_property
    def _enabled(self) -> frozenset[str]:
        return frozenset(flag[1:] for flag in self.features.split(",") if flag.startswith("+"))

    def has(self, feature: str) -> bool:
        return feature in self._enabled

    @cached_property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @cached_property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512bw") else 32 if self.has("avx2") else 16

    @cached_property
    def registers(self) -> int:
        return 16 if self.is_x86 and self.vector_bytes < 64 else 32

    @property
    def name(self) -> str:
        return {64: "AVX-512", 32: "AVX2", 16: "portable"}[self.vector_bytes]

    def machine(self) -> llvm.TargetMachine:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        return llvm.Target.from_triple(self.triple).create_target_machine(
            cpu=self.cpu, features=self.features, opt=3, codemodel="jitdefault", jit=True
        )


def _host_features() -> str:
    try:
        return str(llvm.get_host_cpu_features().flatten())
    except RuntimeError:
        return ""  # LLVM cannot list them on every system: macOS on Arm, for one.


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
