"""From a kernel's Python source to machine code. Imported only when the cache lacks a kernel.

Numba compiles the loops, branches and scalars. Every other value has the one Numba type `Staged`,
and whatever is done to such a value is traced.

What comes from `numba.core` is what Numba's manual gives for custom pipelines and constants, and
two base classes for which it has no public equal: `AttributeTemplate` and `JITCodeLibrary`.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import count
from types import MethodType
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.imputils import lower_constant
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    infer_getattr,
    lower_builtin,
    lower_getattr_generic,
    models,
    register_model,
    type_callable,
    typeof_impl,
)

from xornet.kernels.jit.staging import Form, Routine, Static
from xornet.kernels.jit.target import TARGET
from xornet.kernels.jit.values import BUILDER, INT64, Pointer, Tile, constant, llvm_type

_WORD = ir.IntType(64)
_SCALAR = ("tile", INT64, 1, 1, 1)
_serial = count()
_NEEDLESS = "inline_closure_likes", "inline_overloads", "with_lifting", "inline_inlinables"
"""Passes for what kernels do not use. Each would analyse every routine again."""


def compile_kernel(
    function: Callable[..., Any], forms: Sequence[Form], name: str
) -> llvm.ModuleRef:
    """An optimised module that defines `int64 name(int64 *frame, int64, int64)`."""
    entry = ir.Module(name)
    signature = ir.FunctionType(_WORD, [_WORD.as_pointer(), _WORD, _WORD])
    builder = ir.IRBuilder(ir.Function(entry, signature, name).append_basic_block())
    BUILDER.set(builder)
    frame, *passed = builder.function.args
    words = (Pointer(INT64, frame)[index] for index in count(1))
    leaves = iter(passed + [leaf for form in forms for leaf in _read(form, words)])
    values = [_rebuild(form, leaves) for form in (_SCALAR, _SCALAR, *forms)]
    arguments = [_lower(value) for value in values]
    # NUMBA_DISABLE_JIT asks for functions to run as plain Python, which kernels cannot do.
    was_disabled, numba.config.DISABLE_JIT = numba.config.DISABLE_JIT, False
    try:
        compiled = _compile_routine(function, tuple(_numba_type(value) for value in values))
    finally:
        numba.config.DISABLE_JIT = was_disabled
    result = _call_compiled(compiled, builder, arguments)
    builder.ret(_WORD(0) if compiled.signature.return_type == types.none else result)
    return _optimised([*compiled.library.sources, str(entry)], name)


def _optimised(sources: list[str], name: str) -> llvm.ModuleRef:
    machine = TARGET.machine()
    module, *others = (llvm.parse_assembly(source) for source in sources)
    for other in others:
        other.triple, other.data_layout = module.triple, module.data_layout
        module.link_in(other)
    module.triple = TARGET.triple
    module.data_layout = str(machine.target_data)
    for symbol in (*module.functions, *module.global_variables):
        if symbol.name != name and not symbol.is_declaration:
            symbol.linkage = "internal"
    module.verify()
    # The kernels are vectorised and unrolled as written; more of either only costs compile time.
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_unrolling = False
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return module


class _Sources(JITCodeLibrary):
    """Collects Numba's IR unoptimised, so that LLVM works once a kernel and not once a routine."""

    def __init__(self, codegen: Any) -> None:
        super().__init__(codegen, "xornet")
        self.sources: dict[str, None] = {}

    def add_ir_module(self, module: ir.Module) -> None:
        self.sources[str(module)] = None

    def add_linking_library(self, library: Any) -> None:
        ours = isinstance(library, _Sources)
        self.sources.update(library.sources if ours else {library.get_llvm_str(): None})


class _SourcesOnly(Compiler):
    """Numba's usual pipeline, stopped before it makes machine code."""

    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        pipeline.passes[:] = [each for each in pipeline.passes if each[0].name() not in _NEEDLESS]
        return [pipeline]

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = _Sources(self.state.targetctx.codegen())
        self.state.flags.no_compile = True
        # A dispatcher insists on a built-in function to call, though nothing calls this one.
        return super().compile_extra(function)._replace(entry_point=[].copy)


@cache
def _compile_routine(function: Callable[..., Any], kinds: tuple[types.Type, ...]) -> Any:
    dispatcher = numba.njit(
        function,
        pipeline_class=_SourcesOnly,
        error_model="numpy",
        forceinline=True,
        debug=False,
        no_rewrites=True,
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
    )
    dispatcher.compile(kinds)
    return dispatcher.overloads[kinds]


def _call_compiled(compiled: Any, builder: ir.IRBuilder, arguments: Sequence[ir.Value]) -> ir.Value:
    call = compiled.target_context.call_internal_no_propagate
    return call(builder, compiled.fndesc, compiled.signature, arguments)[1]


# A value is a form, known at compile time, and leaves, known at run time.


def _flatten(value: Any, leaves: list[ir.Value]) -> Form:
    if isinstance(value, Tile):
        leaves.extend(cell for row in value.cells for cell in row)
        return ("tile", value.dtype, value.rows, value.vectors, value.lanes)
    if isinstance(value, Pointer):
        leaves.append(value.address)
        return ("pointer", value.dtype)
    if isinstance(value, MethodType):
        return ("method", value.__func__, _flatten(value.__self__, leaves))
    if isinstance(value, tuple):
        return (type(value), *(_flatten(item, leaves) for item in value))
    return ("constant", type(value), value)


def _rebuild(form: Form, leaves: Iterator[ir.Value]) -> Any:
    match form:
        case ("tile", dtype, rows, vectors, _):
            return Tile(dtype, [[next(leaves) for _ in range(vectors)] for _ in range(rows)])
        case ("pointer", dtype):
            return Pointer(dtype, next(leaves))
        case ("method", function, owner):
            return MethodType(function, _rebuild(owner, leaves))
        case ("constant", _, value):
            return value
        case ("variable", inner):
            return _rebuild(inner, leaves)
    kind, *items = form
    return tuple.__new__(kind, [_rebuild(item, leaves) for item in items])


def _read(form: Form, words: Iterator[Tile]) -> list[ir.Value]:
    """The leaves of an argument, from the words of a call's frame."""
    builder = BUILDER.get()
    match form:
        case ("tile", dtype, *_):
            return [next(words).view(dtype).cells[0][0]]
        case ("pointer", dtype):
            return [builder.inttoptr(next(words).cells[0][0], llvm_type(dtype).as_pointer())]
        case ("constant", *_):
            return []
        case ("variable", inner):
            (address,) = _read(("pointer", INT64), words)
            return _read(inner, iter([Pointer(INT64, address)[0] * next(words)]))
    return [leaf for item in form[1:] for leaf in _read(item, words)]


class Staged(types.Callable):
    def __init__(self, form: Form, leaves: Sequence[ir.Value]) -> None:
        self.form = form
        self.layout = ir.LiteralStructType([leaf.type for leaf in leaves])
        super().__init__(f"Staged{next(_serial)}")

    @property
    def key(self) -> Form:
        return self.form

    def get_call_type(self, context: Any, kinds: Any, keywords: Any) -> Any:
        kinds = tuple(types.unliteral(kind) for kind in kinds)
        if isinstance(callee := self.form[-1], Routine):
            returns = _compile_routine(callee.function, kinds).signature.return_type
        else:
            returns = _result_type(operator.call, (self, *kinds))
        return returns(*kinds).replace(recvr=self)

    def get_call_signatures(self) -> tuple[tuple[()], bool]:
        return (), True

    def get_impl_key(self, signature: Any) -> type:
        return Staged


@register_model(Staged)
class _StagedModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Staged) -> None:
        super().__init__(manager, kind, kind.layout)


def _as_scalar(value: Any) -> Any:
    is_number = isinstance(value, bool | int | float)
    return constant(value, np.array(value).dtype) if is_number else value


def _numba_type(value: Any) -> types.Type:
    value = _as_scalar(value)
    if value is None:
        return types.none
    if type(value) is tuple and value:
        return types.Tuple([_numba_type(item) for item in value])
    if isinstance(value, Tile) and value.rows == value.vectors == value.lanes == 1:
        return numba.from_dtype(value.dtype)
    leaves: list[ir.Value] = []
    return Staged(_flatten(value, leaves), leaves)


def _layout(kind: types.Type) -> ir.Type:
    """The LLVM type in which Numba holds a value of this type."""
    if kind == types.none:
        return ir.IntType(8).as_pointer()
    if isinstance(kind, types.UniTuple):
        return ir.ArrayType(_layout(kind.dtype), len(kind))
    if isinstance(kind, types.BaseTuple):
        return ir.LiteralStructType([_layout(item) for item in kind])
    if isinstance(kind, Staged):
        return kind.layout
    return llvm_type(_dtype(kind))


def _dtype(kind: types.Type) -> np.dtype[Any]:
    return np.dtype(str(types.unliteral(kind)))


def _lower(value: Any) -> ir.Value:
    kind = _numba_type(value)
    members: list[ir.Value] = []
    if isinstance(kind, types.BaseTuple):
        members = [_lower(item) for item in value]
    else:
        _flatten(_as_scalar(value), members)
    if isinstance(kind, types.Number | types.Boolean):
        return members[0]
    aggregate = _layout(kind)(None)
    for index, member in enumerate(members):
        aggregate = BUILDER.get().insert_value(aggregate, member, index)
    return aggregate


def _lift(kind: types.Type, value: ir.Value) -> Any:
    members = (BUILDER.get().extract_value(value, index) for index in count())
    if kind == types.none:
        return None
    if isinstance(kind, types.BaseTuple):
        return tuple(map(_lift, kind, members))
    if isinstance(kind, Staged):
        return _rebuild(kind.form, members)
    return Tile(_dtype(kind), [[value]])


def _trace(function: Callable[..., Any], builder: ir.IRBuilder, kinds: Any, values: Any) -> Any:
    BUILDER.set(builder)
    return function(*map(_lift, kinds, values))


@cache
def _result_type(function: Callable[..., Any], kinds: tuple[types.Type, ...]) -> types.Type:
    """Trace into a function that is thrown away, to see what comes out."""
    parameters = [_layout(kind) for kind in kinds]
    scratch = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), parameters), "scratch")
    return _numba_type(
        _trace(function, ir.IRBuilder(scratch.append_basic_block()), kinds, scratch.args)
    )


@typeof_impl.register(Static)
def _type_of_global(value: Static, context: Any) -> types.Type:
    return _numba_type(value)


@lower_constant(Staged)
def _lower_global(context: Any, builder: ir.IRBuilder, kind: Staged, value: Static) -> ir.Value:
    return kind.layout(None)


@lower_builtin(Staged, types.VarArg(types.Any))
def _lower_call(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
    if isinstance(callee := signature.args[0].form[-1], Routine):
        compiled = _compile_routine(callee.function, signature.args[1:])
        context.add_linking_libs([compiled.library])
        return _call_compiled(compiled, builder, values[1:])
    return _lower(_trace(operator.call, builder, signature.args, values))


_getter = cache(operator.attrgetter)


@infer_getattr
class _Attributes(AttributeTemplate):
    key = Staged

    def generic_resolve(self, kind: Staged, name: str) -> types.Type | None:
        return None if name == "__call__" else _result_type(_getter(name), (kind,))


@lower_getattr_generic(Staged)
def _lower_attribute(context: Any, builder: Any, kind: Staged, value: Any, name: str) -> ir.Value:
    return _lower(_trace(_getter(name), builder, [kind], [value]))


def _register(operation: Callable[..., Any], *signatures: tuple[Any, ...]) -> None:
    def result(*kinds: types.Type) -> Any:
        if not any(isinstance(kind, Staged) for kind in kinds):
            return None
        return _result_type(operation, kinds)(*kinds)

    type_callable(operation)(lambda context: result)

    def lower(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        return _lower(_trace(operation, builder, signature.args, values))

    for signature in signatures:
        lower_builtin(operation, *signature)(lower)


for _name in "add iadd sub isub mul imul truediv lt le gt ge and_ or_ xor getitem".split():  # noqa: SIM905
    _register(getattr(operator, _name), (Staged, types.Any), (types.Number, Staged))
_register(operator.neg, (Staged,))
_register(operator.setitem, (Staged, types.Any, types.Any))
