"""A built-in Python function that allocates a matrix and fills it by a `ScalarFunction`.

Doing so through NumPy and ctypes costs several times as much as running a small network.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ranvier.simd.arrays.c_api import (
    ArrayObject,
    call_api,
    emit_return_none,
    generate_builtin_ir,
    load_builtin,
    propagate_exception,
    require,
)
from ranvier.simd.atomics import AtomicInt64Array, call_address
from ranvier.simd.memory import get_address
from ranvier.simd.scalar_jit import ScalarFunction
from ranvier.simd.target import Target, get_host_target
from ranvier.simd.trace import Integer, get_builder, if_else, if_then
from ranvier.typing import Array

RowFunction = Callable[[Array], Array | None]

_LOCK, _ADDRESS, _KEEPS_GIL, _INPUT_DTYPE, _OUTPUT_DTYPE, _ARGUMENT_COUNT, _SHAPE = range(7)
_ARGUMENTS = _SHAPE + 2
"""Indices in a function's state."""


def bind_row_function(
    function: ScalarFunction[..., int],
    leading: tuple[Any, ...],
    input_dtype: np.dtype[Any],
    output_dtype: np.dtype[Any],
    output_shape: tuple[int, int],
    keeps_gil: bool,
    lock: Array,
    owner: object,
) -> RowFunction:
    """Return ``run(inputs)``, which calls ``function(*leading, id(outputs), id(inputs))``.

    The caller checks the shape of ``inputs``. ``run`` returns the new ``outputs``, or None if
    ``inputs`` has another dtype object, a function with the same int64 ``lock`` is running, or the
    status is not 0. It keeps ``owner`` alive, which must hold ``lock`` and ``leading``.
    """
    words = np.frombuffer(function.pack_leading(*leading), np.int64)
    dtypes = input_dtype, output_dtype
    header = get_address(lock), function.get_address(), keeps_gil, *map(id, dtypes), len(words)
    state = np.array([*header, *output_shape, *words, 0, 0], np.int64)
    return _load_factory()((state, dtypes, owner))


@functools.cache
def _load_factory() -> Callable[[object], RowFunction]:
    return load_builtin(generate_row_function_ir(get_host_target()), {})


def generate_row_function_ir(target: Target) -> str:
    return generate_builtin_ir(_emit_call, target)


def _emit_call(context: Integer, arguments: AtomicInt64Array, argument_count: Integer) -> None:
    state = AtomicInt64Array(ArrayObject(call_api("PyTuple_GetItem", context, 0)).data)
    inputs = ArrayObject(arguments[0])
    require(inputs.dtype == state[_INPUT_DTYPE])
    call_api("Py_IncRef", state[_OUTPUT_DTYPE])  # PyArray_Empty steals this reference.
    shape = state.offset_by(_SHAPE).address
    outputs = propagate_exception(call_api("PyArray_Empty", 2, shape, state[_OUTPUT_DTYPE], 0))
    lock = AtomicInt64Array(state[_LOCK])
    with if_then(lock.compare_and_swap(0, 0, 1) == 1):
        words = state.offset_by(_ARGUMENTS)
        words[state[_ARGUMENT_COUNT]], words[state[_ARGUMENT_COUNT] + 1] = outputs, inputs.address
        for keeps_gil in if_else(state[_KEEPS_GIL] != 0):
            thread_state = None if keeps_gil else call_api("PyEval_SaveThread")
            status = call_address(state[_ADDRESS], [words.address])
            if thread_state is not None:
                call_api("PyEval_RestoreThread", thread_state)
            lock[0] = 0
            with if_then(status == 0):
                get_builder().ret(outputs.ir)
    call_api("Py_DecRef", outputs)
    emit_return_none()
