"""Machine code kept on disk, so that a warm start needs LLVM's loader and not Numba.

Numba's own cache cannot serve: it misses edits to imported helpers, and raises where no folder is
writable. Here each kernel is a file, in a folder that is named after all else that is compiled in.
"""

import gc
import hashlib
import logging
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import numpy as np
import platformdirs

from xornet.files import write_atomically
from xornet.kernels.jit.memory import DATA_OFFSET
from xornet.kernels.jit.staging import Form
from xornet.kernels.jit.target import TARGET
from xornet.signals import signals_deferred

_DIGEST_BYTES = 32
_KEPT_SECONDS = 30 * 24 * 3600
_FOLDER_NAME = re.compile(r"kernels-[0-9a-f]{16}")
_FILE_NAME = re.compile(r"\w+_[0-9a-f]{24}|\.xornet-[0-9a-f]+\.tmp")
# Numba's variables about these things change no code, and joblib sets one of them in its workers.
_UNRELATED_VARIABLE = re.compile("CACHE|THREAD|CUDA")
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


@cache
def entry_point(function: Callable[..., Any], forms: Sequence[Form]) -> int:
    """The address of `function` compiled for arguments of these forms."""
    key = f"{function.__module__}.{function.__name__}{forms}"
    name = f"{function.__name__}_{hashlib.sha256(key.encode()).hexdigest()[:24]}"
    with _lock:
        engine = _engine()
        if not engine.get_function_address(name):
            code = _stored(name) or _compiled(function, forms, name)
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            engine.finalize_object()
        return int(engine.get_function_address(name))


@cache
def _engine() -> llvm.ExecutionEngine:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), TARGET.machine())


def _numba_release() -> list[str]:
    """The names of Numba's installation records, which hold its version.

    Importing Numba, or even `importlib.metadata`, would slow a warm start.
    """
    spec = find_spec("numba")
    if not spec or not spec.origin:
        return []
    return sorted(record.name for record in Path(spec.origin).parents[1].glob("numba-*"))


def _fingerprint() -> str:
    """Kernels take no constants from outside `kernels`: an import contract sees to that."""
    layout = DATA_OFFSET, sys.maxsize
    python = sys.implementation.cache_tag, sys.flags.optimize
    libraries = np.__version__, _numba_release(), llvmlite.__version__, llvm.llvm_version_info
    variables = sorted(
        (name, os.environ[name])
        for name in os.environ
        if name.startswith("NUMBA_") and not _UNRELATED_VARIABLE.search(name)
    )
    digest = hashlib.sha256(repr((TARGET, layout, python, libraries, variables)).encode())
    for source in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


# This is taken at import, since an upgrade may replace the files while the old code still runs.
_FINGERPRINT = _fingerprint()


@cache
def _folder() -> Path:
    root = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("xornet")
    folder = Path(root, f"kernels-{_FINGERPRINT}")
    with suppress(OSError):
        os.utime(folder)  # Its time of change says when it was last used.
    return folder


def _stored(name: str) -> bytes | None:
    try:
        content = (_folder() / name).read_bytes()
    except OSError:
        return None
    digest, code = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
    return code if hashlib.sha256(code).digest() == digest else None


def _compiled(function: Callable[..., Any], forms: Sequence[Form], name: str) -> bytes:
    _prepare()
    # An exception from a signal handler would be lost in llvmlite's callbacks and destructors, and
    # anywhere else would leave Numba half imported or its registries half filled.
    with signals_deferred():
        code = machine_code(function, forms, name)
        with suppress(OSError):
            _folder().mkdir(parents=True, exist_ok=True)
            write_atomically(_folder() / name, hashlib.sha256(code).digest() + code)
    return code


def machine_code(function: Callable[..., Any], forms: Sequence[Form], name: str) -> bytes:
    with _collector_paused():
        from xornet.kernels.jit.compiler import compile_kernel

        return TARGET.machine().emit_object(compile_kernel(function, forms, name))


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Numba makes millions of small objects, and searching those for cycles takes a tenth of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@cache
def _prepare() -> None:
    """Before a process's first compilation: explain the wait, and remove what nobody uses."""
    level = logging.INFO if os.path.isdir(_folder()) else logging.WARNING
    with suppress(OSError):
        _folder().mkdir(parents=True, exist_ok=True)
    if os.access(_folder(), os.W_OK):
        outlook = "later runs reuse them"
    else:
        outlook = "set NUMBA_CACHE_DIR to a writable folder to keep them"
    message = "Compiling xornet's kernels for this CPU takes a few seconds; %s."
    logging.getLogger("xornet").log(level, message, outlook)
    with suppress(OSError):
        for folder in _folder().parent.iterdir():
            _remove_if_unused(folder)


def _remove_if_unused(folder: Path) -> None:
    """A process that still runs loses nothing: its code is in memory, and it can compile more."""
    with suppress(OSError):
        if not _FOLDER_NAME.fullmatch(folder.name) or folder.is_symlink():
            return
        if time.time() - folder.stat().st_mtime < _KEPT_SECONDS:
            return
        for file in folder.iterdir():
            if _FILE_NAME.fullmatch(file.name):
                file.unlink()
        folder.rmdir()
