"""A built-in Python function that runs a compiled loop on arrays.

Validating arguments and allocating the result in Python, or calling a ufunc, costs more than a loop
over 100 elements, so both are done in machine code.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ranvier.simd.arrays import work_queue
from ranvier.simd.arrays.c_api import (
    OBJECT_HEADER_WORDS,
    ArrayObject,
    call_api,
    generate_builtin_ir,
    get_symbol_address,
    has_type,
    load_builtin,
    propagate_exception,
    require,
)
from ranvier.simd.arrays.loops import LoopArguments
from ranvier.simd.atomics import AtomicInt64Array, call_address
from ranvier.simd.target import Target, get_host_target
from ranvier.simd.trace import (
    INT64,
    Index,
    Integer,
    Mask,
    Variable,
    allocate_stack_slot,
    as_integer,
    for_range,
    get_builder,
    if_else,
    if_then,
    select,
)

PRECISIONS = np.dtype(np.float32), np.dtype(np.float64)
_ELEMENTS_PER_THREAD = 1 << 14

_MAX_SIZE_WITH_GIL = 1000  # Smaller loops finish before another thread could take the GIL.
_C_CONTIGUOUS, _WRITEABLE = 0x1, 0x400  # NPY_ARRAY_C_CONTIGUOUS, NPY_ARRAY_WRITEABLE


def make_dispatcher(acquire_workers: Callable[[int], int]) -> Callable[..., Any]:
    """Create ``run(table, out, x[, axis[, second]])``, which returns ``out`` or a new array.

    ``table`` holds a loop address for each of `PRECISIONS`, or 0, then the formula's parameters.
    For a large array, ``acquire_workers`` maps the requested thread count to the count to use.

    ``run`` returns None unless all arrays are exact ``ndarray`` instances, C-contiguous, non-empty,
    and of one shape and one dtype that has a loop. ``out`` may be ``x``, but must not otherwise
    overlap an input.
    """
    addresses = {dtype.name: id(dtype) for dtype in PRECISIONS} | {"work_queue": work_queue.ADDRESS}
    return load_builtin(generate_dispatcher_ir(get_host_target()), addresses)(acquire_workers)


def generate_dispatcher_ir(target: Target) -> str:
    return generate_builtin_ir(_emit_dispatch, target)


class _Array(ArrayObject):
    """An array that must be C-contiguous."""

    def __init__(self, address: Integer) -> None:
        super().__init__(address)
        require(self.flags & _C_CONTIGUOUS != 0)

    def count_elements(self, first_axis: Index) -> Integer:
        """Return ``prod(shape[first_axis:])``."""
        product = Variable(as_integer(1))
        for axis in for_range(self.ndim, start=first_axis):
            product.value *= self.shape[axis]
        return product.value

    def require_same_layout(self, other: _Array) -> None:
        require((self.dtype == other.dtype) & (self.ndim == other.ndim))
        for axis in for_range(self.ndim):
            require(self.shape[axis] == other.shape[axis])

    def is_disjoint(self, other: _Array, nbytes: Integer) -> Mask:
        result: Mask = (self.data + nbytes <= other.data) | (other.data + nbytes <= self.data)
        return result


def _emit_dispatch(
    acquire_workers: Integer, arguments: AtomicInt64Array, argument_count: Integer
) -> None:
    table, out, x = arguments[0], arguments[1], _Array(arguments[2])
    has_axis, has_second = argument_count > 3, argument_count > 4
    second = _Array(arguments[select(has_second, as_integer(4), as_integer(2))])
    second.require_same_layout(x)
    is_float64, size = x.dtype == get_symbol_address("float64"), x.count_elements(0)
    require((is_float64 | (x.dtype == get_symbol_address("float32"))) & (x.ndim > 0) & (size > 0))
    loops = AtomicInt64Array(_Array(table).data)
    address = select(is_float64, loops[1], loops[0])
    require(address != 0)
    length, width = Variable(as_integer(1)), Variable(as_integer(1))
    with if_then(has_axis):
        axis = _parse_axis(arguments[3], x)
        length.value, width.value = x.shape[axis], x.count_elements(axis + 1)
    with if_then(out != get_symbol_address("None")):
        out_array, nbytes = _Array(out), select(is_float64, size * 8, size * 4)
        out_array.require_same_layout(x)
        require(out_array.flags & _WRITEABLE != 0)
        require(out_array.is_disjoint(x, nbytes) | (out_array.data == x.data))
        require(out_array.is_disjoint(second, nbytes) | ~has_second)

    thread_count, result = _acquire_threads(acquire_workers, size), _prepare_result(out, x)
    parameters = loops.offset_by(len(PRECISIONS)).address
    loop_arguments = LoopArguments(
        length.value,
        width.value,
        AtomicInt64Array(result)[OBJECT_HEADER_WORDS],
        x.data,
        second.data,
        parameters,
    )
    for is_small in if_else(size <= _MAX_SIZE_WITH_GIL):
        if is_small:
            call_address(address, (0, size // loop_arguments.length, *loop_arguments))
        else:
            thread_state = call_api("PyEval_SaveThread")
            work_queue.emit_parallel_for(
                AtomicInt64Array(get_symbol_address("work_queue")),
                thread_count,
                address,
                size // loop_arguments.length,
                loop_arguments,
            )
            call_api("PyEval_RestoreThread", thread_state)
    get_builder().ret(result.ir)


def _parse_axis(axis_object: Integer, x: _Array) -> Integer:
    require(has_type(axis_object, "int"))
    overflow = AtomicInt64Array(Integer(get_builder().ptrtoint(allocate_stack_slot(INT64), INT64)))
    overflow[0] = 0
    value = call_api("PyLong_AsLongLongAndOverflow", axis_object, overflow.address)
    axis: Integer = select(value < 0, value + x.ndim, value)
    require((overflow[0] == 0) & (axis >= 0) & (axis < x.ndim))
    return axis


def _acquire_threads(acquire_workers: Integer, size: Integer) -> Integer:
    thread_count = Variable((size // _ELEMENTS_PER_THREAD).minimum(work_queue.MAX_WORKERS))
    with if_then(thread_count.value > 1):
        requested = propagate_exception(call_api("PyLong_FromSsize_t", thread_count.value))
        acquired = call_api("PyObject_CallOneArg", acquire_workers, requested)
        call_api("Py_DecRef", requested)
        thread_count.value = call_api("PyLong_AsSsize_t", propagate_exception(acquired))
        call_api("Py_DecRef", acquired)
    return thread_count.value


def _prepare_result(out: Integer, x: _Array) -> Integer:
    result = Variable(out)
    for is_new in if_else(out == get_symbol_address("None")):
        if is_new:
            result.value = propagate_exception(call_api("PyArray_NewLikeArray", x.address, 0, 0, 0))
        else:
            call_api("Py_IncRef", out)
    return result.value
