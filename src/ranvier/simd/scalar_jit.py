"""Scalar Python functions, such as the training loop, compiled by Numba.

A `ScalarFunction` may call others, and `Intrinsic`s: traced functions for operations that Python
lacks, such as atomics. Its machine code uses the kernels' cache, so a process with a warm cache
never imports Numba, which would triple its start-up time.
"""

import ctypes
import functools
import inspect
import struct
import sys
import types
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, get_type_hints

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from ranvier.simd import compiler, memory
from ranvier.simd.target import Target, get_host_target
from ranvier.simd.trace import INT64, POINTER, get_builder, trace_into

IntArray = NDArray[np.int64]
FloatArray = NDArray[np.float64]
"""Compiled code receives an array as a raw pointer: it supports indexing, not length or slices."""

_STRUCT_CODES = {int: "q", float: "d"}


class Intrinsic:
    """Decorates a traced function of int64 values; a parameter named ``array`` is a pointer."""

    def __init__(self, function: Callable[..., ir.Value | None]) -> None:
        self.function = function
        self.symbol = f"ranvier_{function.__name__}"
        self.is_array = [name == "array" for name in inspect.signature(function).parameters]

    if TYPE_CHECKING:

        def __call__(self, *arguments: IntArray | int) -> int: ...

    def generate_ir(self, target: Target) -> str:
        parameter_types = [POINTER if is_array else INT64 for is_array in self.is_array]
        function = ir.Function(ir.Module(), ir.FunctionType(INT64, parameter_types), self.symbol)
        with trace_into(function, target, np.dtype(np.float64)):
            get_builder().ret(self.function(*function.args) or INT64(0))
        return str(function.module)

    def to_numba(self) -> Any:
        from numba import types

        # Numba links the caller itself, into code that never runs, so any address will do.
        llvm.add_symbol(self.symbol, 1)
        array = types.CPointer(types.int64)
        signature = types.int64(*(array if is_array else types.int64 for is_array in self.is_array))
        return types.ExternalFunction(self.symbol, signature)


class ScalarFunction[**P, R]:
    """Decorates a function of `IntArray`, `FloatArray`, int, float and named tuples of these.

    A call from Python releases the GIL and returns an integer. The arguments are packed into one
    buffer of 8-byte words.
    """

    def __init__(self, function: Callable[P, R]) -> None:
        self.function: Any = function
        self.__doc__ = function.__doc__
        self.parameter_types = list(_get_field_types(function).values())
        self._compiled: Any = None
        self._jitable: Any = None

    def __call__(self, *arguments: P.args, **_: P.kwargs) -> R:
        result: R = self.load()(_pack_arguments(self.parameter_types, arguments))
        return result

    def partial(self, *leading: Any) -> Callable[..., R]:
        """Bind the ``leading`` arguments, packing them once and keeping their arrays alive."""
        compiled = self.load()
        packed = self.pack_leading(*leading)
        pack_scalars = _make_struct(*self.parameter_types[len(leading) :]).pack

        def run(*scalars: float, _keep_alive: Any = leading) -> Any:
            return compiled(packed + pack_scalars(*scalars))

        return run

    def pack_leading(self, *leading: Any) -> bytes:
        """Return the start of the argument buffer. The caller keeps the arrays alive."""
        return _pack_arguments(self.parameter_types[: len(leading)], leading)

    def get_address(self) -> int:
        """Return the address of the machine code, a C function of the argument buffer."""
        return int(ctypes.cast(self.load(), ctypes.c_void_p).value or 0)

    def load(self) -> Any:
        if self._compiled is None:
            identity = self._get_cache_identity()
            address = compiler.load(identity, lambda: self.generate_ir(get_host_target()))
            self._compiled = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p)(address)
        return self._compiled

    def generate_ir(self, target: Target) -> str:
        import numba

        body = self.to_numba()
        tuple_type = numba.types.Tuple([_to_numba_type(hint) for hint in self.parameter_types])
        signature = numba.int64(numba.types.CPointer(tuple_type))
        compile_entry = numba.cfunc(signature, error_model="numpy")
        # Scalar functions cannot run as plain Python, so NUMBA_DISABLE_JIT must not apply.
        was_disabled, numba.config.DISABLE_JIT = numba.config.DISABLE_JIT, 0
        try:
            entry = compile_entry(lambda arguments: body(*arguments[0]))
        finally:
            numba.config.DISABLE_JIT = was_disabled
        context = llvm.create_context()
        module = llvm.parse_assembly(entry.inspect_llvm(), context)
        module.get_function(entry.native_name).name = compiler.ENTRY_SYMBOL
        for intrinsic in self._collect_intrinsics().values():
            intrinsic_module = llvm.parse_assembly(intrinsic.generate_ir(target), context)
            intrinsic_module.triple = module.triple
            module.link_in(intrinsic_module)
        return str(module)

    def to_numba(self) -> Any:
        from numba.extending import register_jitable

        if self._jitable is None:  # Register once, so that Numba infers its types only once.
            register = register_jitable(error_model="numpy", forceinline=True)
            self._jitable = register(self._bind_numba_globals())
        return self._jitable

    def _bind_numba_globals(self) -> Any:
        names = {
            name: value.to_numba() if isinstance(value, ScalarFunction | Intrinsic) else value
            for name, value in self._get_globals().items()
        }
        return types.FunctionType(self.function.__code__, self.function.__globals__ | names)

    def _get_globals(self) -> dict[str, Any]:
        """Return the globals that the function references, except modules."""
        scope = self.function.__globals__
        names = {name: scope[name] for name in self.function.__code__.co_names if name in scope}
        return {name: value for name, value in names.items() if not inspect.ismodule(value)}

    def _collect_intrinsics(self) -> dict[str, Intrinsic]:
        intrinsics: dict[str, Intrinsic] = {}
        for value in self._get_globals().values():
            if isinstance(value, ScalarFunction):
                intrinsics |= value._collect_intrinsics()
            elif isinstance(value, Intrinsic):
                intrinsics[value.symbol] = value
        return intrinsics

    def _get_cache_identity(self) -> str:
        """Serialise the inputs of the compilation: bytecode, constants and callees."""
        code, layout = self.function.__code__, _get_layout(self.function)
        parts = [sys.version, code.co_code, code.co_consts, code.co_names, layout]
        for value in self._get_globals().values():
            if isinstance(value, ScalarFunction):
                parts.append(value._get_cache_identity())
            elif isinstance(value, Intrinsic):
                parts.append(value.generate_ir(get_host_target()))
            else:
                parts.append(value)
        return repr(parts)


@functools.cache
def _get_field_types(owner: Any) -> dict[str, Any]:
    """Return the types of a function's parameters, or of a named tuple's fields."""
    return {name: hint for name, hint in get_type_hints(owner).items() if name != "return"}


def _get_layout(owner: Any) -> dict[str, Any]:
    return {
        name: _get_layout(hint) if hasattr(hint, "_fields") else hint
        for name, hint in _get_field_types(owner).items()
    }


def _pack_arguments(hints: Sequence[Any], values: Sequence[Any]) -> bytes:
    flat = [item for value in values for item in (value if isinstance(value, tuple) else [value])]
    words = [memory.get_address(item) if isinstance(item, np.ndarray) else item for item in flat]
    return _make_struct(*hints).pack(*words)


@functools.cache
def _make_struct(*hints: Any) -> struct.Struct:
    groups = (
        _get_field_types(hint).values() if hasattr(hint, "_fields") else [hint] for hint in hints
    )
    codes = (_STRUCT_CODES.get(hint, "P") for group in groups for hint in group)
    return struct.Struct("".join(codes))


def _to_numba_type(hint: Any) -> Any:
    from numba import types

    if hasattr(hint, "_fields"):
        field_types = [*map(_to_numba_type, _get_field_types(hint).values())]
        return types.BaseTuple.from_types(field_types, hint)
    scalars = {int: types.int64, float: types.float64}
    arrays = {IntArray: types.CPointer(types.int64), FloatArray: types.CPointer(types.float64)}
    return (scalars | arrays)[hint]
