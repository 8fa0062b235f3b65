import ctypes
import math
import mmap
import sys
from functools import partial

import numpy as np
import pytest

import xornet.network  # noqa: F401
from xornet.kernels.jit.memory import address_of, allocate

PAGE = mmap.PAGESIZE


def allocate_by_a_wall(side, shape, dtype):
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = -(-size // PAGE) * PAGE
    pages = np.frombuffer(mmap.mmap(-1, room + PAGE), np.uint8)
    wall, start = (room, room - size) if side == "after" else (0, PAGE)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(address_of(pages) + wall), PAGE, 0) == 0
    return np.ndarray(shape, dtype, pages, start)


@pytest.fixture(autouse=True, params=["after", "before"])
def walled(monkeypatch, request):
    """Kernels check no bounds, so here every buffer touches a page that cannot be read."""
    if sys.platform != "linux":
        return np.array
    guarded = partial(allocate_by_a_wall, request.param)
    for name, module in list(sys.modules.items()):
        if name.startswith("xornet.") and getattr(module, "allocate", None) is allocate:
            monkeypatch.setattr(module, "allocate", guarded)

    def copy(array):
        result = guarded(array.shape, array.dtype)
        result[...] = array
        return result

    return copy
