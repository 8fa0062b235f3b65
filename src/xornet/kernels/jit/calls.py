"""Kernels, and calls of them that are checked and set up once in Python, then made from compiled code."""

import ctypes
import struct
from array import array
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from xornet.kernels.jit.cache import entry_point
from xornet.kernels.jit.memory import Matrix, Panels, address_of, copied
from xornet.kernels.jit.reach import Reach, ReachError, misfit
from xornet.kernels.jit.staging import Form, Static
from xornet.kernels.jit.values import INT64
from xornet.kernels.jit.variables import Address, Variable

_INTEGER = ("tile", INT64, 1, 1, 1)
_REAL = ("tile", np.dtype(np.float64), 1, 1, 1)
_POINTERS = {
    dtype: ("pointer", dtype)
    for dtype in map(np.dtype, ("f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"))
}
_WITH_INTEGERS = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
_WITH_OBJECTS = ctypes.CFUNCTYPE(
    ctypes.c_int64, ctypes.c_void_p, ctypes.py_object, ctypes.py_object
)


class _Addresses:
    """Words at `address` that hold other addresses. A kernel takes them as a `Pointer`."""

    __slots__ = ("address",)
    address: int

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"A {type(self).__name__} cannot be copied: it holds memory addresses.")


class Call(_Addresses):
    """A kernel and its arguments, as a frame of words: the code's address, then each argument's."""

    __slots__ = ("_arguments", "_frame", "_run")

    def __init__(
        self, function: Callable[..., Any], reach: Callable[..., Reach], arguments: tuple[Any, ...]
    ) -> None:
        words, arrays = [0], dict[int, Any]()
        try:
            forms = tuple([_describe(each, words, arrays) for each in arguments])
            _check(function, arguments, reach(*arguments), arrays)
        except ReachError as error:
            raise ReachError(f"The kernel {function.__name__} {error}.") from None
        words[0] = entry_point(function, forms)
        self._arguments = arguments  # The frame holds only their addresses.
        self._frame = array("q", words)
        self._run = _WITH_INTEGERS(words[0])
        self.address = self._frame.buffer_info()[0]

    def __call__(self, first: int = 0, second: int = 1) -> int:
        """Run without the GIL. The defaults make a kernel do part 0 of 1: all of its work."""
        return self._run(self.address, first, second)

    def taking_arrays(self) -> Callable[[int, NDArray[Any], NDArray[Any]], int]:
        """A function of `address` and two arrays, which the kernel itself opens and checks."""
        return _WITH_OBJECTS(self._frame[0])


class Table(_Addresses):
    """Words for a kernel: integers, and the addresses of arrays, calls and tables that it keeps alive."""

    def __init__(self, entries: Sequence[int | NDArray[Any] | _Addresses]) -> None:
        self.entries = tuple(entries)
        self._words = copied([_word(entry) for entry in self.entries], INT64)
        self.address = address_of(self._words)


def _word(entry: int | NDArray[Any] | _Addresses) -> int:
    if isinstance(entry, np.ndarray):
        return address_of(entry)
    return entry.address if isinstance(entry, _Addresses) else entry


def kernel(*, reach: Callable[..., Reach]) -> Callable[[Callable[..., Any]], Callable[..., Call]]:
    """Make a function compiled code. Calling it only sets up the `Call`.

    Its first two parameters are left out then: they are integers given at each run, usually
    which part of the work to do, out of how many parts. It is compiled once for each set of
    array types, strings, booleans, `None`s and `Static` objects among the other arguments.

    `reach` takes those arguments too, and says how far the kernel goes into each array among them.
    """

    def define(function: Callable[..., Any]) -> Callable[..., Call]:
        if _parameters(reach) != _parameters(function)[2:]:
            raise TypeError(f"The reach of {function.__name__} must take the kernel's arguments.")
        return lambda *arguments: Call(function, reach, arguments)

    return define


def _parameters(function: Callable[..., Any]) -> tuple[str, ...]:
    return function.__code__.co_varnames[: function.__code__.co_argcount]


def _check(
    function: Callable[..., Any], arguments: tuple[Any, ...], reach: Reach, arrays: dict[int, Any]
) -> None:
    """`arrays` has all that the arguments hold, by `id`. The reach must cover every one."""

    def name(wanted: Any) -> str:
        named = _named(_parameters(function)[2:], arguments)
        return next((path for path, value in named if value is wanted), "an array")

    for target, verb, extent in reach:
        if problem := misfit(target, verb, extent):
            raise ReachError(f"{verb} {extent} of {name(target)}, which {problem}")
        arrays.pop(id(target.data if type(target) is Matrix else target), None)
    if arrays:
        raise ReachError(f"does not state its reach into {name(arrays.popitem()[1])}")


def _named(names: Sequence[object], values: tuple[Any, ...]) -> Iterator[tuple[str, Any]]:
    for name, value in zip(names, values, strict=True):
        yield str(name), value
        if isinstance(value, tuple):
            for path, item in _named(getattr(value, "_fields", range(len(value))), value):
                yield f"{name}.{path}", item


def _describe(value: Any, words: list[int], arrays: dict[int, Any]) -> Form:
    kind = type(value)
    if kind is int:
        words.append(value)
        return _INTEGER
    if isinstance(value, np.ndarray):
        arrays[id(value)] = value
        return _describe_array(value, words)
    if kind is Variable:
        words += value.word_address, value.times
        return ("variable", _INTEGER)
    if isinstance(value, tuple):
        return (kind, *[_describe(item, words, arrays) for item in value])
    if value is None or isinstance(value, (Static, str, bool)):
        return ("constant", kind, value)
    if isinstance(value, Address):
        arrays[id(value)] = value
        words += value.word_address, 1
        return ("variable", _pointer(value.dtype))
    if isinstance(value, _Addresses):
        words.append(value.address)
        return _POINTERS[INT64]
    if kind is float:
        words.extend(struct.unpack("q", struct.pack("d", value)))
        return _REAL
    raise TypeError(f"A kernel cannot take a {kind.__name__}.")


def _describe_array(value: NDArray[Any], words: list[int]) -> Form:
    pointer, size, strides = _pointer(value.dtype), value.itemsize, value.strides
    if (strides[-1] != size and value.shape[-1] > 1) or len(strides) > 3:
        raise ReachError(f"takes up to three axes, the last contiguous; not strides {strides}")
    words.append(address_of(value))
    for stride in strides[-2::-1]:
        if stride < 0 or stride % size:
            raise ReachError(f"steps forward by whole elements, not by {stride} bytes")
        words.append(stride // size)
    if len(strides) == 1:
        return pointer
    return (
        (Matrix, pointer, _INTEGER) if len(strides) == 2 else (Panels, pointer, _INTEGER, _INTEGER)
    )


def _pointer(dtype: np.dtype[Any]) -> Form:
    try:
        return _POINTERS[dtype]
    except KeyError:
        raise ReachError(f"cannot take elements of type {dtype}") from None
