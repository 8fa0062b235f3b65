"""Scalar primitives that Numba lacks: calls by address, atomics and the floating-point mode."""

from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir

from xornet.kernels.jit.memory import DATA_OFFSET
from xornet.kernels.jit.staging import traced
from xornet.kernels.jit.target import TARGET
from xornet.kernels.jit.values import BOOL, BUILDER, INT64, Pointer, Tile, constant, intrinsic

_WORD = ir.IntType(64)
FLUSH_DENORMALS = 0x8040 if TARGET.is_x86 else 0
"""The bits of x86's floating-point mode that treat denormals, which are slow there, as zero."""
DENORMALS_ARE_ZERO = 1 << 24 if TARGET.is_arm else 0x40
"""The bit of the floating-point mode under which a denormal number compares equal to 0."""


def _word(scalar: Any) -> ir.Value:
    return scalar.astype(INT64).cells[0][0]


def _integer(value: ir.Value) -> Any:
    return Tile(INT64, [[value]])


@traced
def words_at(address: Any) -> Pointer:
    return Pointer(INT64, BUILDER.get().inttoptr(_word(address), _WORD.as_pointer()))


@traced
def address(pointer: Pointer) -> Any:
    return _integer(BUILDER.get().ptrtoint(pointer.address, _WORD))


@traced
def array_data(array: Any) -> Any:
    """The address of the data of the NumPy array object at this address."""
    return words_at(array + DATA_OFFSET)[0]


@traced
def array_length(array: Any) -> Any:
    """`len` of the NumPy array object at this address."""
    return words_at(words_at(array + DATA_OFFSET)[2])[0]


@traced
def invoke(frame: Pointer, first: Any, second: Any) -> Any:
    """Make the `Call` whose frame this is."""
    builder = BUILDER.get()
    signature = ir.FunctionType(_WORD, [frame.address.type, _WORD, _WORD])
    code = builder.inttoptr(_word(frame[0]), signature.as_pointer())
    return _integer(builder.call(code, [frame.address, _word(first), _word(second)]))


@traced
def invoke_c(function: Any) -> None:
    """Call the C function `int f(void)` at this address."""
    builder = BUILDER.get()
    signature = ir.FunctionType(ir.IntType(32), [])
    builder.call(builder.inttoptr(_word(function), signature.as_pointer()), [])


@traced
def atomic_load(at: Pointer) -> Any:
    return _integer(BUILDER.get().load_atomic(at.address, "acquire", 8))


@traced
def atomic_store(at: Pointer, value: Any) -> None:
    BUILDER.get().store_atomic(_word(value), at.address, "release", 8)


@traced
def atomic_add(at: Pointer, value: Any) -> Any:
    """Add, and return the value before."""
    return _integer(BUILDER.get().atomic_rmw("add", at.address, _word(value), "monotonic"))


@traced
def atomic_replace(at: Pointer, expected: Any, value: Any) -> Any:
    """Store `value` if `expected` is there, and say whether it was."""
    builder = BUILDER.get()
    outcome = builder.cmpxchg(at.address, _word(expected), _word(value), "acq_rel", "acquire")
    return Tile(BOOL, [[builder.extract_value(outcome, 1)]])


@traced
def pause() -> None:
    if TARGET.is_x86:
        intrinsic("llvm.x86.sse2.pause", ir.VoidType())


def _mode_register(instruction: str, mode: Any) -> Any:
    builder = BUILDER.get()
    with builder.goto_entry_block():
        slot = Pointer(np.dtype(np.int32), builder.alloca(ir.IntType(32)))
    slot[0] = mode
    if TARGET.is_x86:
        intrinsic(f"llvm.x86.sse.{instruction}", ir.VoidType(), slot.as_address_of(ir.IntType(8)))
    return slot[0].astype(INT64)


@traced
def float_mode() -> Any:
    if TARGET.is_arm:
        return _integer(intrinsic("llvm.aarch64.get.fpcr", _WORD))
    return _mode_register("stmxcsr", constant(0, INT64))


@traced
def set_float_mode(mode: Any) -> None:
    if TARGET.is_arm:
        intrinsic("llvm.aarch64.set.fpcr", ir.VoidType(), _word(mode))
    else:
        _mode_register("ldmxcsr", mode)


def flag_if_any(flag: Pointer, mask: Tile) -> None:
    """Set `flag[0]` to 1 if a lane of this row of booleans is true, which is taken to be rare."""
    builder = BUILDER.get()
    lanes = builder.bitcast(reduce(builder.or_, mask.cells[0]), ir.IntType(mask.lanes))
    with builder.if_then(builder.icmp_unsigned("!=", lanes, lanes.type(0)), likely=False):
        flag[0] = 1
