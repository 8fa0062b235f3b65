"""Timing several contenders fairly, and printing tables of the results."""

import ctypes
import math
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from importlib.metadata import version
from pathlib import Path

SHARED = Path(__file__).parents[2] / "shared" / "data"
ALL_CPUS = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
THREADS = 2 if "--two-threads" in sys.argv else 1
_BUSY, _PATIENCE = 1.3, 15
_best_loop = math.inf


def use_cpus(count):
    """Call before a peer is imported: some size their thread pools from the CPUs that they see."""
    if ALL_CPUS:
        os.sched_setaffinity(0, ALL_CPUS[:count])
    for name in "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS":
        os.environ[name] = str(count)
    # Some machines hold OpenBLAS to older instructions, which would slow the peers.
    for name in "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE":
        os.environ.pop(name, None)


def hold_to_avx2(has_vnni=False):
    """Call before xornet or a peer is imported. ONNX Runtime needs the next function too."""
    os.environ.update(
        NUMBA_CPU_NAME="haswell",
        NUMBA_CPU_FEATURES="+avx,+avx2,+fma,+popcnt,+bmi2" + ",+avxvnni" * has_vnni,
        ONEDNN_MAX_CPU_ISA="AVX2",
        OPENBLAS_CORETYPE="Haswell",
    )


def hold_onnxruntime_to_avx2(has_vnni):
    """Call before it is imported. This needs Linux on x86, and a C compiler."""
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("only_avx2.c"), Path(folder, "only_avx2.so")
        subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library], check=True)
        if ctypes.CDLL(str(library)).hide_avx512(has_vnni):
            print("This CPU cannot hide its features, so ONNX Runtime uses all of them.")


def _slowness():
    """How much longer a fixed loop takes than at its best. On a shared host, neighbours can double it."""
    global _best_loop
    seconds = statistics.median(timeit.repeat("sum(range(10_000))", number=1))
    _best_loop = min(_best_loop, seconds)
    return seconds / _best_loop


def _burst(function, seconds):
    start = time.perf_counter()
    if seconds:
        function()
    calls = range(max(int(seconds / (time.perf_counter() - start + 1e-9)), 1))
    start = time.perf_counter()
    for _ in calls:
        function()
    return (time.perf_counter() - start) / len(calls)


def race(contenders, rounds=7, burst=0.1, rest=0.0):
    """Seconds a call: the median of alternating bursts, each long enough to warm the caches.

    A burst waits, for a while, until the host is quiet.
    """
    times = {name: [] for name in contenders}
    for function in contenders.values():
        function()
    deadline = time.monotonic() + _PATIENCE
    for _ in range(rounds):
        for name, function in contenders.items():
            time.sleep(rest)
            while _slowness() > _BUSY and time.monotonic() < deadline:
                pass
            times[name].append(_burst(function, burst))
    return {name: statistics.median(values) for name, values in times.items()}


def peak_mib(*arguments):
    """Run the command, and give its peak memory. Needs a POSIX system."""
    with subprocess.Popen(
        [sys.executable, "-m", "xornet", *arguments], stdout=subprocess.DEVNULL
    ) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_maxrss / 1024


def print_setting(*packages):
    import llvmlite.binding as llvm

    from xornet.kernels.jit.target import TARGET

    versions = ", ".join(f"{name} {version(name)}" for name in ("xornet", "numba", *packages))
    print(
        f"{llvm.get_host_cpu_name()}, {TARGET.name}, Python {platform.python_version()}, {versions}\n"
    )


def print_header(*cells):
    print_row(*cells)
    print_row(*["---"] * len(cells))


def print_row(*cells):
    print("| " + " | ".join(map(_text, cells)) + " |", flush=True)


def _text(cell):
    if not isinstance(cell, float):
        return str(cell)
    if 0 < cell < 0.02:
        return f"{cell:.1g}"
    return f"{cell:,.0f}" if cell >= 100 else f"{cell:.1f}" if cell >= 10 else f"{cell:.2f}"


def print_target(what, measured, target, unit="×", at_most=False):
    is_met = measured <= target if at_most else measured >= target
    bound = f"{'≤' if at_most else '≥'} {target:g}{unit}"
    print(f"- {what}: {measured:.2f}{unit} (target {bound}: {'met' if is_met else 'MISSED'})")
