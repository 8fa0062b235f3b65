"""The values of traced code: each operation on them emits LLVM instructions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

BOOL, INT64 = np.dtype(bool), np.dtype(np.int64)
BUILDER: ContextVar[ir.IRBuilder] = ContextVar("builder")

Operand: TypeAlias = "Tile | float"


@cache
def llvm_type(dtype: np.dtype[Any], lanes: int = 1) -> ir.Type:
    if dtype.kind == "f":
        element = ir.FloatType() if dtype.itemsize == 4 else ir.DoubleType()
    else:
        element = ir.IntType(1 if dtype == BOOL else 8 * dtype.itemsize)
    return element if lanes == 1 else ir.VectorType(element, lanes)


def intrinsic(name: str, returns: ir.Type, *arguments: ir.Value) -> ir.Value:
    builder = BUILDER.get()
    signature = ir.FunctionType(returns, [argument.type for argument in arguments])
    function = builder.module.globals.get(name) or ir.Function(builder.module, signature, name)
    return builder.call(function, arguments)


def shuffle(first: ir.Value, second: ir.Value, picks: Sequence[int]) -> ir.Value:
    return BUILDER.get().shuffle_vector(first, second, _order(tuple(picks)))


@cache
def _order(picks: tuple[int, ...]) -> ir.Constant:
    return ir.Constant(ir.VectorType(ir.IntType(32), len(picks)), list(picks))


def _arithmetic(real: str, signed: str, unsigned: str = "", swap: bool = False) -> Any:
    def method(self: Tile, other: Operand) -> Tile:
        if isinstance(other, Pointer):
            return NotImplemented
        left, right = align(other, self) if swap else align(self, other)
        name = {"f": real, "u": unsigned or signed}.get(left.dtype.kind, signed)
        return cellwise(getattr(BUILDER.get(), name), left, right)

    return method


def _comparison(symbol: str) -> Callable[[Tile, Operand], Tile]:
    def method(self: Tile, other: Operand) -> Tile:
        left, right = align(self, other)
        name = {"f": "fcmp_ordered", "i": "icmp_signed"}.get(left.dtype.kind, "icmp_unsigned")
        compare = getattr(BUILDER.get(), name)
        return cellwise(lambda a, b: compare(symbol, a, b), left, right, dtype=BOOL)

    return method


@dataclass(frozen=True, eq=False)
class Tile:
    """Rows of SIMD vectors, held in registers. Tiles broadcast as NumPy arrays do.

    A tile with one lane is a column of scalars; with one row too, it is a scalar. Integers divide
    as in C.
    """

    dtype: np.dtype[Any]
    cells: Sequence[Sequence[ir.Value]]

    @property
    def rows(self) -> int:
        return len(self.cells)

    @property
    def vectors(self) -> int:
        return len(self.cells[0])

    @property
    def lanes(self) -> int:
        return int(getattr(self.cells[0][0].type, "count", 1))

    @property
    def suffix(self) -> str:
        """How the names of LLVM's overloaded intrinsics spell this tile's vector type."""
        element = f"{'f' if self.dtype.kind == 'f' else 'i'}{8 * self.dtype.itemsize}"
        return element if self.lanes == 1 else f"v{self.lanes}{element}"

    def each_row(self) -> list[Tile]:
        return [Tile(self.dtype, [row]) for row in self.cells]

    def each_vector(self) -> list[Tile]:
        return [Tile(self.dtype, [[row[at]] for row in self.cells]) for at in range(self.vectors)]

    def astype(self, dtype: DTypeLike) -> Tile:
        source, target = self.dtype, np.dtype(dtype)
        if source == target:
            return self
        grows = target.itemsize > source.itemsize or source == BOOL
        if source.kind == "f":
            name = "fptosi" if target.kind != "f" else "fpext" if grows else "fptrunc"
        elif target.kind == "f":
            name = "sitofp" if source.kind == "i" else "uitofp"
        else:
            name = "trunc" if not grows else "sext" if source.kind == "i" else "zext"
        convert = getattr(BUILDER.get(), name)
        into = llvm_type(target, self.lanes)
        return cellwise(lambda cell: convert(cell, into), self, dtype=target)

    def view(self, dtype: DTypeLike) -> Tile:
        target = np.dtype(dtype)
        into = llvm_type(target, self.lanes * self.dtype.itemsize // target.itemsize)
        return cellwise(lambda cell: BUILDER.get().bitcast(cell, into), self, dtype=target)

    def splat(self, lanes: int) -> Tile:
        if self.lanes == lanes:
            return self
        empty = ir.Constant(llvm_type(self.dtype, lanes), ir.Undefined)

        def repeat(cell: ir.Value) -> ir.Value:
            first = BUILDER.get().insert_element(empty, cell, ir.IntType(32)(0))
            return shuffle(first, empty, [0] * lanes)

        return cellwise(repeat, self)

    def __neg__(self) -> Tile:
        builder = BUILDER.get()
        return cellwise(builder.fneg if self.dtype.kind == "f" else builder.neg, self)

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__ = _arithmetic("fsub", "sub")
    __rsub__ = _arithmetic("fsub", "sub", swap=True)
    __truediv__ = _arithmetic("fdiv", "sdiv")
    __rtruediv__ = _arithmetic("fdiv", "sdiv", swap=True)
    __and__ = _arithmetic("", "and_")
    __or__ = _arithmetic("", "or_")
    __xor__ = _arithmetic("", "xor")
    __lshift__ = _arithmetic("", "shl")
    __rshift__ = _arithmetic("", "ashr", "lshr")
    __lt__, __le__ = _comparison("<"), _comparison("<=")
    __gt__, __ge__ = _comparison(">"), _comparison(">=")
    equals = _comparison("==")


def constant(value: float | Sequence[float], dtype: DTypeLike) -> Tile:
    """A scalar, or one vector if `value` is a sequence."""
    numbers = np.array(value, dtype)
    return Tile(numbers.dtype, [[llvm_type(numbers.dtype, numbers.size)(numbers.tolist())]])


def align(*operands: Operand) -> list[Tile]:
    """Give operands one type: that of the first with the most lanes, reals before integers."""
    tiles = [operand for operand in operands if isinstance(operand, Tile)]
    lead = max(tiles, key=lambda tile: (tile.lanes, tile.dtype.kind == "f"))
    return [
        (each if isinstance(each, Tile) else constant(each, lead.dtype))
        .astype(lead.dtype)
        .splat(lead.lanes)
        for each in operands
    ]


def cellwise(
    emit: Callable[..., ir.Value], *tiles: Tile, dtype: np.dtype[Any] | None = None
) -> Tile:
    rows = max(tile.rows for tile in tiles)
    vectors = max(tile.vectors for tile in tiles)
    cells = [
        [emit(*(t.cells[row % t.rows][at % t.vectors] for t in tiles)) for at in range(vectors)]
        for row in range(rows)
    ]
    return Tile(tiles[0].dtype if dtype is None else dtype, cells)


@dataclass(frozen=True, eq=False)
class Pointer:
    """The address of an array's element. Nothing checks its bounds."""

    dtype: np.dtype[Any]
    address: ir.Value

    def __add__(self, elements: Any) -> Pointer:
        offset = elements if isinstance(elements, Tile) else constant(elements, INT64)
        step = offset.astype(INT64).cells[0][0]
        return Pointer(self.dtype, BUILDER.get().gep(self.address, [step], inbounds=True))

    def __getitem__(self, index: Any) -> Any:
        return Tile(self.dtype, [[BUILDER.get().load((self + index).address, align=1)]])

    def __setitem__(self, index: Any, value: Operand) -> None:
        scalar = value if isinstance(value, Tile) else constant(value, self.dtype)
        BUILDER.get().store(scalar.astype(self.dtype).cells[0][0], (self + index).address, align=1)

    def view(self, dtype: DTypeLike) -> Pointer:
        return Pointer(np.dtype(dtype), self.as_address_of(llvm_type(np.dtype(dtype))))

    def as_address_of(self, pointee: ir.Type) -> ir.Value:
        return BUILDER.get().bitcast(self.address, pointee.as_pointer())
