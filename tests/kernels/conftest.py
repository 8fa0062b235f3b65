import ctypes
import math
import mmap
import sys

import numpy as np
import pytest

import xornet.network  # noqa: F401
from xornet.kernels.jit.memory import address_of, allocate


def allocate_before_a_wall(shape, dtype):
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, room + mmap.PAGESIZE), np.uint8)
    assert (
        ctypes.CDLL(None).mprotect(ctypes.c_void_p(address_of(pages) + room), mmap.PAGESIZE, 0) == 0
    )
    return np.ndarray(shape, dtype, pages, room - size)


@pytest.fixture(autouse=True)
def walled(monkeypatch):
    """Kernels check no bounds, so here every buffer ends at a page that cannot be touched."""
    if sys.platform != "linux":
        return np.array
    for name, module in list(sys.modules.items()):
        if name.startswith("xornet.") and getattr(module, "allocate", None) is allocate:
            monkeypatch.setattr(module, "allocate", allocate_before_a_wall)

    def copy(array):
        result = allocate_before_a_wall(array.shape, array.dtype)
        result[...] = array
        return result

    return copy
