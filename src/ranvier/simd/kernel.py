"""Kernels: traced functions of matrices, compiled once per combination of static arguments."""

import ctypes
import functools
import itertools
from collections.abc import Callable, Hashable, Iterator
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from ranvier.simd import compiler
from ranvier.simd.matrix import Matrix
from ranvier.simd.memory import get_address
from ranvier.simd.sources import TRACED_MODULES, get_source_digest
from ranvier.simd.target import Target, get_host_target
from ranvier.simd.trace import INT64, POINTER, Integer, get_builder, trace_into
from ranvier.typing import Array

_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_DESCRIPTOR_WORDS = 5  # address, rows, columns, row stride, column stride


class Call(NamedTuple):
    """A kernel bound to its arguments, which native code can run any number of times."""

    address: int
    encoded_arguments: list[int]
    arguments: tuple[Any, ...]  # Keeps the encoded arrays alive.

    def run(self) -> None:
        words = self.encoded_arguments
        _SIGNATURE(self.address)((ctypes.c_int64 * len(words))(*words))

    def iterate_descriptors(self) -> Iterator[tuple[int, Array]]:
        """Yield each array's offset in ``encoded_arguments``, and the array."""
        arrays = [value for value in self.arguments if isinstance(value, np.ndarray)]
        return zip(itertools.count(0, _DESCRIPTOR_WORDS), arrays)


def encode_array_descriptor(array: Array) -> tuple[int, ...]:
    """Return the address, shape and byte strides of ``array``; a 1-D array is one row."""
    if array.ndim == 1:
        return get_address(array), 1, len(array), 0, array.strides[0]
    return get_address(array), *array.shape, *array.strides


class Kernel:
    """Decorates a function of `Matrix` arguments. Calling the result returns a `Call`.

    Arrays are run-time arguments, and the first sets the working precision. Every other argument,
    such as a formula or ``None``, is static: the code is specialised for its value.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self.function = function
        self.__doc__ = function.__doc__
        self.variants: dict[tuple[Hashable, ...], int] = {}

    def __call__(self, *arguments: Any) -> Call:
        words: list[int] = []
        static_arguments = []
        for argument in arguments:
            if isinstance(argument, np.ndarray):
                static_arguments.append(argument.dtype)
                words += encode_array_descriptor(argument)
            else:
                static_arguments.append(argument)
        variant = tuple(static_arguments)
        if variant not in self.variants:
            self.variants[variant] = self._load_variant(variant)
        return Call(self.variants[variant], words, arguments)

    def _load_variant(self, variant: tuple[Hashable, ...]) -> int:
        """Load a variant, keyed by its LLVM IR or, where that is equivalent, by file digest.

        The digest saves the 0.6 s that tracing a fit's kernels takes.
        """
        generate_ir = functools.cache(lambda: self.generate_ir(variant, get_host_target()))
        names = [_get_builtin_name(value) for value in (self.function, *variant)]
        digest = get_source_digest() if all(names) else None
        return compiler.load(repr([digest, names]) if digest else generate_ir(), generate_ir)

    def generate_ir(self, variant: tuple[Hashable, ...], target: Target) -> str:
        """Trace the kernel. Each dtype in ``variant`` represents an array."""
        function = create_entry_function(target, POINTER)
        dtype = next(value for value in variant if isinstance(value, np.dtype))
        with trace_into(function, target, dtype):
            words = _iterate_words(function.args[0])
            arguments = [
                _decode_matrix(value, words) if isinstance(value, np.dtype) else value
                for value in variant
            ]
            self.function(*arguments)
        return str(function.module)


def _get_builtin_name(value: Any) -> str | None:
    """Return a name that, with the package's source files, determines ``value``, if any does."""
    if isinstance(value, np.dtype | int | None):
        return repr(value)
    if not isinstance(value, FunctionType) or value.__closure__:
        return None
    # Not __module__ and __qualname__, which functools.wraps copies onto users' functions.
    module, name = str(value.__globals__.get("__name__")), value.__code__.co_qualname
    package, submodule, *_ = *module.split("."), ""
    # A local function or a lambda shares its name with others.
    is_builtin = package == "ranvier" and submodule in TRACED_MODULES and "<" not in name
    return f"{module}.{name}" if is_builtin else None


def create_entry_function(target: Target, *parameters: ir.Type) -> ir.Function:
    """Create a module and return its exported void function, with the types ``parameters``."""
    signature = ir.FunctionType(ir.VoidType(), parameters)
    function = ir.Function(ir.Module(), signature, compiler.ENTRY_SYMBOL)
    function.attributes.add("nounwind")
    return function


def _iterate_words(pointer: ir.Value) -> Iterator[ir.Value]:
    while True:
        yield get_builder().load(pointer, typ=INT64)
        pointer = get_builder().gep(pointer, [INT64(1)], source_etype=INT64)


def _decode_matrix(dtype: np.dtype[Any], words: Iterator[ir.Value]) -> Matrix:
    address, *sizes = (next(words) for _ in range(_DESCRIPTOR_WORDS))
    return Matrix(get_builder().inttoptr(address, POINTER), dtype, *map(Integer, sizes))
