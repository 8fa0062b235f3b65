"""Machine code kept on disk, so that a warm start needs LLVM's loader and not Numba.

Numba's own cache cannot serve: it misses edits to imported helpers, and raises where no folder is
writable. Here the key covers every kernel source file, the CPU and LLVM's version.
"""

import hashlib
import logging
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import platformdirs

from xornet.files import write_atomically
from xornet.kernels.jit.staging import Form
from xornet.kernels.jit.target import TARGET

_DIGEST_BYTES = 32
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


@cache
def _folder() -> Path:
    digest = hashlib.sha256(f"{TARGET}{llvmlite.__version__}".encode())
    for source in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(source.read_bytes())
    root = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("xornet")
    return Path(root, f"kernels-{digest.hexdigest()[:16]}")


def _stored(name: str) -> bytes | None:
    try:
        content = (_folder() / name).read_bytes()
    except OSError:
        return None
    digest, code = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
    return code if hashlib.sha256(code).digest() == digest else None


def _compiled(function: Callable[..., Any], forms: Sequence[Form], name: str) -> bytes:
    _announce()
    from xornet.kernels.jit.compiler import compile_kernel

    code: bytes = TARGET.machine().emit_object(compile_kernel(function, forms, name))
    with suppress(OSError):
        write_atomically(_folder() / name, hashlib.sha256(code).digest() + code)
    return code


@cache
def _announce() -> None:
    level = logging.INFO if os.path.isdir(_folder()) else logging.WARNING
    with suppress(OSError):
        _folder().mkdir(parents=True, exist_ok=True)
    if os.access(_folder(), os.W_OK):
        outlook = "later runs reuse them"
    else:
        outlook = "set NUMBA_CACHE_DIR to a writable folder to keep them"
    message = "Compiling xornet's kernels for this CPU takes a few seconds; %s."
    logging.getLogger("xornet").log(level, message, outlook)
