"""The three kinds of function that kernels are made of, and the values known at compile time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

Memory: TypeAlias = Any
"""An array where a call is set up. Inside a kernel, a `Pointer`, `Matrix` or `Panels`."""
Count: TypeAlias = Any
"""An integer or a `Variable` where a call is set up. Inside a kernel, an integer."""
Form: TypeAlias = tuple[Any, ...]
"""All that is known of a value at compile time. Equal forms share machine code."""


class Static:
    """Base of objects that a kernel is specialised on. Their `repr` is part of its cache key."""


@dataclass(frozen=True)
class Traced(Static):
    function: Callable[..., Any]

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self.function(*arguments, **options)


@dataclass(frozen=True)
class Routine(Static):
    function: Callable[..., Any]


def traced(function: Function) -> Function:
    """Straight-line vector code that Numba code can call: it runs once, emitting instructions.

    Methods of a kernel's arguments are traced without this mark.
    """
    return cast(Function, Traced(function))


def routine(function: Function) -> Function:
    """Code with loops and branches: Numba compiles it, and LLVM inlines it into its kernel."""
    return cast(Function, Routine(function))
