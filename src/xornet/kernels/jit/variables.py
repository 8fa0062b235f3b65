"""Arguments that change between runs of a call: counts, and the addresses of the caller's arrays."""

from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from xornet.errors import DataError
from xornet.kernels.jit.memory import address_of, allocate, value_range
from xornet.kernels.jit.values import INT64

UNBOUNDED = 2**63 - 1
"""The bound of a variable that says nothing about memory, such as a seed."""


def _word_address(words: NDArray[np.int64], at: int) -> int:
    if words.dtype != INT64 or words.strides != (8,) or not 0 <= at < len(words):
        raise IndexError(f"There is no word {at} in {words.dtype} of shape {words.shape}.")
    return address_of(words) + 8 * at


class Variable(int):
    """The integer `words[at] * times`, which a kernel reads anew at each run.

    In Python its value is its upper bound, so a kernel's reach is worked out for the worst case.
    The loop that writes the word keeps it from 0 to `most`.
    """

    words: NDArray[np.int64]
    word_address: int
    times: int

    def __new__(cls, words: NDArray[np.int64], at: int, most: int, times: int = 1) -> Self:
        self = super().__new__(cls, most * times)
        self.words, self.word_address, self.times = words, _word_address(words, at), times
        return self


class Address:
    """Contiguous elements whose address a kernel reads anew from `words[at]` at each run.

    A compiled loop points it at a part of a checked array, `size` elements long when every
    `Variable` is at its bound.
    """

    def __init__(
        self,
        words: NDArray[np.int64],
        at: int,
        dtype: DTypeLike,
        size: int,
        is_writable: bool = False,
    ) -> None:
        self.words, self.word_address = words, _word_address(words, at)
        self.dtype, self.size, self.is_writable = np.dtype(dtype), size, is_writable


class Slot(Address):
    """Rows of `columns` elements, in whichever array was bound last. It keeps that array alive.

    Their width is checked when a call is set up, and their number by `bind`.
    """

    def __init__(
        self, name: str, dtype: DTypeLike, columns: int = 1, is_writable: bool = False
    ) -> None:
        super().__init__(allocate([2], INT64, aligned=False), 0, dtype, UNBOUNDED, is_writable)
        self.name, self.columns = name, columns
        self._view = self.words.data
        self._array: NDArray[Any] | None = None

    @property
    def rows(self) -> Variable:
        """The length of the bound array."""
        return Variable(self.words, 1, UNBOUNDED)

    def bind(self, array: NDArray[Any], rows: int = 0, below: int | None = None) -> None:
        """Point at an array of at least `rows` rows. With `below`, it holds indices under that."""
        length, flags = len(array), array.flags
        if array.dtype != self.dtype or not flags.c_contiguous:
            found = array.dtype if flags.c_contiguous else "a strided view"
            raise DataError(f"{self.name} must be contiguous {self.dtype}, not {found}.")
        if length < rows or array.size != length * self.columns:
            raise DataError(
                f"{self.name} has shape {array.shape}, not ({max(rows, length)}, {self.columns})."
            )
        if self.is_writable and not flags.writeable:
            raise DataError(f"{self.name} is read-only.")
        if below is not None and length:
            low, high = value_range(array)
            if low < 0 or high >= below:
                raise DataError(
                    f"{self.name} holds {low if low < 0 else high}, outside 0 to {below - 1}."
                )
        self._view[0], self._view[1], self._array = address_of(array), length, array
