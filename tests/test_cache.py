"""The kernel cache: its key, its pruning, and signals that arrive while it is filled."""

import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import posix_only, python

import xornet
from xornet.kernels.jit import cache
from xornet.signals import signals_deferred

RUN = """
import sys, xornet
from xornet.graph.graph import Graph
from xornet.graph.layers import Activation
print(xornet.Model(Graph.chain(1, [Activation("relu")])).run([[-2]]).item(), "numba" in sys.modules)
"""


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


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DATA_OFFSET", 32 + cache.DATA_OFFSET),
        ("sys.maxsize", 2**31 - 1),
        ("sys.implementation.cache_tag", "cpython-399"),
        ("np.__version__", "9.0.0"),
        ("llvmlite.__version__", "9.0.0"),
        ("llvm.llvm_version_info", (99, 0, 0)),
    ],
)
def test_the_key_covers_the_interpreter_and_the_libraries(monkeypatch, name, value):
    before = cache._fingerprint()
    monkeypatch.setattr(f"{cache.__name__}.{name}", value)
    assert cache._fingerprint() != before


def test_the_key_covers_numbas_version_and_the_variables_that_change_code(tmp_path):
    (tmp_path / "numba").mkdir()
    (tmp_path / "numba" / "__init__.py").write_text("raise ImportError")
    record = tmp_path / "numba-1.0.dist-info"
    record.mkdir()

    def key(**env):
        script = "from xornet.kernels.jit import cache; print(cache._folder().name)"
        return python("-c", script, env=env, cwd=tmp_path, check=True).stdout

    first = key()
    assert key(NUMBA_NUM_THREADS="1") == first
    assert key(NUMBA_DEBUG_JIT="1") != first
    record.rename(tmp_path / "numba-1.1.dist-info")
    assert key() != first


@pytest.mark.parametrize("variable", ["DISABLE_JIT", "DEBUGINFO", "BOUNDSCHECK"])
def test_it_compiles_with_numba_set_up_for_debugging(tmp_path, variable):
    script = "import xornet; print(xornet.train('xor').predict([[0, 1], [1, 1]]).ravel().tolist())"
    result = python("-c", script, env={"NUMBA_CACHE_DIR": str(tmp_path), f"NUMBA_{variable}": "1"})
    assert result.stdout == "[1, 0]\n", result.stderr


@posix_only
def test_only_xornets_own_long_unused_files_are_pruned(tmp_path):
    env, kernel = {"NUMBA_CACHE_DIR": str(tmp_path)}, f"product_{'a' * 24}"

    def folder(name, *files, age=True):
        (tmp_path / name).mkdir()
        for file in kernel, *files:
            (tmp_path / name / file).touch()
        if age:
            os.utime(tmp_path / name, (0, 0))
        return tmp_path / name

    python("-c", RUN, env=env)
    (used,) = tmp_path.iterdir()
    os.utime(used, (0, 0))
    assert python("-c", RUN, env=env).stdout == "0.0 False\n"
    unused = folder(f"kernels-{'0' * 16}", ".xornet-0123456789ab.tmp")
    mixed = folder(f"kernels-{'1' * 16}", "notes.txt")
    recent, foreign = folder(f"kernels-{'2' * 16}", age=False), folder("kernels-of-mine")
    (tmp_path / f"kernels-{'3' * 16}").symlink_to(foreign)

    assert python("-c", RUN, env=env | {"NUMBA_OPT": "2"}).stdout == "0.0 True\n"
    assert not unused.exists()
    assert os.listdir(mixed) == ["notes.txt"]
    assert os.listdir(recent) == os.listdir(foreign) == [kernel]
    assert any(used.iterdir())


INTERRUPT = """
import os, signal, sys, xornet
from xornet.graph.graph import Graph
from xornet.graph.layers import Activation

def interrupt(*_):
    raise KeyboardInterrupt

def send_signal_on_arrival(frame, event, _):
    if event == "call" and frame.f_code.co_name == sys.argv[2] and "numba" in sys.modules:
        sys.setprofile(None)
        signal.raise_signal(number)

def run():
    return xornet.Model(Graph.chain(1, [Activation("relu")])).run([[3]]).item()

number = signal.Signals[sys.argv[1]]
signal.signal(number, interrupt)
sys.setprofile(send_signal_on_arrival)
try:
    run()
except KeyboardInterrupt:
    print("stopped", signal.getsignal(number) is interrupt, run())
"""


@pytest.mark.parametrize(
    ("name", "place"),
    [
        ("SIGINT", "_raw_object_cache_notify"),
        ("SIGTERM", "__del__"),
        ("SIGINT", "install_registry"),
        ("SIGTERM", "write_atomically"),
    ],
)
def test_a_signal_stops_the_first_compilation_and_a_retry_works(tmp_path, name, place):
    result = python("-c", INTERRUPT, name, place, env={"NUMBA_CACHE_DIR": str(tmp_path)})
    assert result.stdout == "stopped True 3.0\n", result.stderr
    assert not list(tmp_path.rglob("*.tmp"))


def test_a_deferred_signal_is_handled_once_at_the_end_and_other_threads_defer_nothing():
    def handler_within():
        with signals_deferred():
            return signal.getsignal(signal.SIGTERM)

    events = []
    previous = signal.signal(signal.SIGTERM, handler := lambda *_: events.append("handled"))
    try:
        with signals_deferred():
            signal.raise_signal(signal.SIGTERM)
            events.append("finished")
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(handler_within).result() is handler
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert events == ["finished", "handled"]
