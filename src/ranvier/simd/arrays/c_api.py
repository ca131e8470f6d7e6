"""Access to the C APIs of CPython and NumPy from traced code."""

import ctypes
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

from ranvier.simd import compiler
from ranvier.simd.atomics import WORD_BYTES, AtomicInt64Array, call_address
from ranvier.simd.target import Target
from ranvier.simd.trace import INT64, Index, Integer, Mask, get_builder, if_then, trace_into

OBJECT_HEADER_WORDS = object.__basicsize__ // WORD_BYTES  # The last word is ob_type.
_METH_FASTCALL = 0x80
_NUMPY_API_INDICES = {"PyArray_Empty": 184, "PyArray_NewLikeArray": 277}
_DATA, _NDIM, _SHAPE, _STRIDES, _BASE, _DTYPE, _FLAGS = range(7)  # PyArrayObject's fields
_method_definitions: list[Any] = []  # A built-in function only borrows its PyMethodDef.


def generate_builtin_ir(
    emit_body: Callable[[Integer, AtomicInt64Array, Integer], None], target: Target
) -> str:
    """Trace ``emit_body(context, arguments, argument_count)``, which must return an object."""
    function = ir.Function(ir.Module(), ir.FunctionType(INT64, [INT64] * 3), compiler.ENTRY_SYMBOL)
    function.attributes.add("nounwind")
    with trace_into(function, target, np.dtype(np.float32)):
        context, arguments, count = map(Integer, function.args)
        emit_body(context, AtomicInt64Array(arguments), count)
    return str(function.module)


def load_builtin(source: str, addresses: dict[str, int]) -> Callable[[object], Callable[..., Any]]:
    """Compile a `generate_builtin_ir` ``source``. Return a map from a context to its built-in.

    ``addresses`` maps the names that it passes to `get_symbol_address`, other than the C APIs'.
    """
    for key, address in (_get_api_addresses() | addresses).items():
        llvm.add_symbol(f"ranvier_{key}", address)
    name, entry = ctypes.create_string_buffer(b"run"), compiler.load(source, lambda: source)
    definition = (ctypes.c_void_p * 4)(ctypes.addressof(name), entry, _METH_FASTCALL, None)
    _method_definitions.append((name, definition))
    pointer, py_object = ctypes.c_void_p, ctypes.py_object
    prototype = ctypes.PYFUNCTYPE(py_object, pointer, py_object, pointer)
    create = prototype(("PyCFunction_NewEx", ctypes.pythonapi))
    return lambda context: create(definition, context, None)


class ArrayObject:
    """The fields of the ``PyArrayObject`` at ``address``. For another type, None is returned."""

    def __init__(self, address: Integer) -> None:
        require(has_type(address, "ndarray"))
        self.address, fields = address, AtomicInt64Array(address).offset_by(OBJECT_HEADER_WORDS)
        self.data, self.dtype, self.flags = fields[_DATA], fields[_DTYPE], fields[_FLAGS]
        self.ndim = fields[_NDIM] & 0xFFFFFFFF  # A C int, followed by padding.
        self.shape = AtomicInt64Array(fields[_SHAPE])


def require(condition: Mask) -> None:
    """Return None from the traced function unless ``condition`` holds."""
    with if_then(~condition):
        emit_return_none()


def emit_return_none() -> None:
    call_api("Py_IncRef", get_symbol_address("None"))
    get_builder().ret(get_symbol_address("None").ir)


def has_type(address: Integer, name: str) -> Mask:
    return AtomicInt64Array(address)[OBJECT_HEADER_WORDS - 1] == get_symbol_address(name)


def propagate_exception(result: Integer) -> Integer:
    """Return NULL from the traced function if ``result`` is NULL, which signals an exception."""
    with if_then(result == 0):
        get_builder().ret(result.ir)
    return result


def call_api(name: str, *arguments: Index) -> Integer:
    return call_address(get_symbol_address(name), arguments)


def get_symbol_address(name: str) -> Integer:
    """Resolve ``name`` at link time, as cached code cannot embed a process's addresses."""
    module, name = get_builder().module, f"ranvier_{name}"
    variable = module.globals.get(name) or ir.GlobalVariable(module, ir.IntType(8), name)
    return Integer(get_builder().ptrtoint(variable, INT64))


def _get_api_addresses() -> dict[str, int]:
    objects = {"None": None, "int": int, "ndarray": np.ndarray}
    functions = (
        "PyEval_RestoreThread PyEval_SaveThread PyLong_AsLongLongAndOverflow PyLong_AsSsize_t"
        " PyLong_FromSsize_t PyObject_CallOneArg PyTuple_GetItem Py_DecRef Py_IncRef"
    )
    return {
        **{name: id(value) for name, value in objects.items()},
        **{name: _get_function_address(name) for name in functions.split()},
        **{name: _get_numpy_api_table()[index] for name, index in _NUMPY_API_INDICES.items()},
    }


def _get_function_address(name: str) -> Any:
    return ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value


def _get_numpy_api_table() -> Any:
    signature = ctypes.PYFUNCTYPE(
        ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p
    )
    capsule = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
    return signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)
