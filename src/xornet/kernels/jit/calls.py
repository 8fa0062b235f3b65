"""Kernels, and calls of them that are set up once in Python and then made from compiled code."""

import ctypes
import struct
from array import array
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from xornet.kernels.jit.cache import entry_point
from xornet.kernels.jit.memory import Matrix, Panels, address_of
from xornet.kernels.jit.staging import Form, Static
from xornet.kernels.jit.values import INT64

_INTEGER = ("tile", INT64, 1, 1, 1)
_REAL = ("tile", np.dtype(np.float64), 1, 1, 1)
_WITH_INTEGERS = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
_WITH_OBJECTS = ctypes.CFUNCTYPE(
    ctypes.c_int64, ctypes.c_void_p, ctypes.py_object, ctypes.py_object
)


class Variable(NamedTuple):
    """An argument that is read anew from `words[index]` at each call.

    It is an integer, to be multiplied by `times`, or the address of elements of type `points_to`.
    """

    words: NDArray[np.int64]
    at: int
    points_to: DTypeLike | None = None
    times: int = 1


class Call:
    """A kernel and its arguments, as a frame of words: the code's address, then each argument's."""

    __slots__ = ("_arguments", "address", "frame")

    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        words = [0]
        words[0] = entry_point(function, tuple([_describe(each, words) for each in arguments]))
        self._arguments = arguments  # The frame holds only their addresses.
        self.frame = array("q", words)
        self.address = self.frame.buffer_info()[0]

    def __call__(self, first: int = 0, second: int = 1) -> int:
        """Run without the GIL. The defaults make a kernel do part 0 of 1: all of its work."""
        return int(_WITH_INTEGERS(self.frame[0])(self.address, first, second))

    def taking_arrays(self) -> Callable[[int, NDArray[Any], NDArray[Any]], int]:
        """A function of `address` and two arrays, which the kernel opens with `array_data`."""
        return _WITH_OBJECTS(self.frame[0])


def kernel(function: Callable[..., Any]) -> Callable[..., Call]:
    """Make a function compiled code. Calling it only sets up the `Call`.

    Its first two parameters are left out then: they are integers given at each run, usually
    which part of the work to do, out of how many parts. It is compiled once for each set of
    array types, strings, booleans, `None`s and `Static` objects among the other arguments.
    """
    return lambda *arguments: Call(function, arguments)


def _describe(value: Any, words: list[int]) -> Form:
    kind = type(value)
    if kind is int:
        words.append(value)
        return _INTEGER
    if isinstance(value, np.ndarray):
        words.append(address_of(value))
        pointer = ("pointer", value.dtype)
        if value.ndim == 1:
            return pointer
        size, strides = value.itemsize, value.strides
        words.append(strides[-2] // size)
        if value.ndim == 2:
            return (Matrix, pointer, _INTEGER)
        words.append(strides[0] // size)
        return (Panels, pointer, _INTEGER, _INTEGER)
    if kind is Variable:
        words += address_of(value.words) + 8 * value.at, value.times
        points_to = value.points_to
        return ("variable", _INTEGER if points_to is None else ("pointer", np.dtype(points_to)))
    if isinstance(value, tuple):
        return (kind, *[_describe(item, words) for item in value])
    if value is None or isinstance(value, (Static, str, bool)):
        return ("constant", kind, value)
    if kind is Call:
        words.append(value.address)
        return ("pointer", INT64)
    if kind is float:
        words.extend(struct.unpack("q", struct.pack("d", value)))
        return _REAL
    raise TypeError(f"A kernel cannot take a {kind.__name__}.")
