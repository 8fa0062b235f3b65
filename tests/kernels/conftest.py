"""Kernels check no bounds as they run, so here every buffer touches a page that cannot be read."""

import ctypes
import math
import mmap
import sys
from functools import partial

import numpy as np
import pytest

import xornet.estimators
import xornet.network  # noqa: F401
from xornet.engine.engine import Engine
from xornet.kernels.inference.batches import Runner
from xornet.kernels.jit import calls, memory, threads, variables

PAGE = mmap.PAGESIZE


class WalledPages(mmap.mmap):
    pass


def allocate_by_a_wall(side, shape, dtype, zeroed=True, aligned=True):
    count = math.prod(shape)
    size = count * np.dtype(dtype).itemsize
    room = -(-size // PAGE) * PAGE
    pages = WalledPages(-1, room + PAGE)
    wall, start = (room, room - size) if side == "after" else (0, PAGE)
    first = memory.address_of(np.frombuffer(pages, np.uint8))
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(first + wall), PAGE, 0) == 0
    if not zeroed:
        pages[start : start + size] = b"\xff" * size
    return np.frombuffer(pages, dtype, count, start).reshape(shape)


def is_guarded(array):
    owner = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return isinstance(getattr(owner, "obj", owner), WalledPages)


def guarded_address(array):
    assert is_guarded(array), f"A kernel got {array.dtype} {array.shape} from outside `allocate`."
    return memory.address_of(array)


@pytest.fixture(autouse=True, params=["after", "before"])
def walled(monkeypatch, request):
    """Guards what the package allocates, and fails the test if a kernel is given anything else.

    A caller's data is moved to a wall on its way in. The fixture's value does that for any array.
    """
    if sys.platform != "linux":
        yield np.array
        return
    guarded, allocate = partial(allocate_by_a_wall, request.param), memory.allocate
    for name, module in list(sys.modules.items()):
        if name.startswith("xornet.") and getattr(module, "allocate", None) is allocate:
            monkeypatch.setattr(module, "allocate", guarded)
    for module in calls, variables:
        monkeypatch.setattr(module, "address_of", guarded_address)

    def copy(array):
        result = guarded(array.shape, array.dtype)
        result[...] = array
        return result

    def moved(array):
        is_plain = type(array) is np.ndarray and array.flags.c_contiguous
        return copy(array) if is_plain and not is_guarded(array) else array

    bind, run, set_up = variables.Slot.bind, Engine.run, Runner.__init__

    def bind_moved(slot, array, *limits, **named):
        bind(slot, array if slot.is_writable else moved(array), *limits, **named)

    def set_up_watched(runner, *arguments):
        set_up(runner, *arguments)
        function = runner.function

        def watched(frame, x, outputs):
            guarded_address(outputs)
            return function(frame, x, outputs)

        runner.function = watched

    monkeypatch.setattr(variables.Slot, "bind", bind_moved)
    monkeypatch.setattr(Engine, "run", lambda engine, x, threads: run(engine, moved(x), threads))
    monkeypatch.setattr(Runner, "__init__", set_up_watched)
    # The team has a buffer too. A helper thread keeps its own team alive until it retires.
    threads._team.cache_clear()
    yield copy
    threads._team.cache_clear()
