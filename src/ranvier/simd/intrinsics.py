"""Intrinsics for scalar functions: atomics, indirect calls and floating-point control."""

import ctypes
import sys

import llvmlite.binding as llvm
from llvmlite import ir

from ranvier.simd.scalar_jit import Intrinsic
from ranvier.simd.trace import (
    INT32,
    INT64,
    POINTER,
    Integer,
    allocate_stack_slot,
    current_trace,
    emit_call,
    emit_prefetch,
    get_builder,
    if_else,
)

_VOID = ir.VoidType()
_SPINS_BEFORE_YIELD = 100  # The awaited thread may need this core.
_ARM_FLUSH_BITS = 1 << 24  # FZ in FPCR
_X86_FLUSH_BITS = 1 << 15 | 1 << 6  # FTZ and DAZ in MXCSR

if sys.platform == "win32":
    _yield = ctypes.windll.kernel32.SwitchToThread
else:
    _yield = ctypes.CDLL(None).sched_yield
llvm.add_symbol("ranvier_yield", ctypes.cast(_yield, ctypes.c_void_p).value)


def _get_element_pointer(array: ir.Value, index: ir.Value) -> ir.Value:
    pointer = get_builder().gep(array, [index], source_etype=INT64)
    pointer.type = INT64.as_pointer()  # llvmlite's atomic store requires a typed pointer.
    return pointer


@Intrinsic
def atomic_load(array: ir.Value, index: ir.Value) -> ir.Value:
    """Load ``array[index]`` with acquire ordering."""
    return get_builder().load_atomic(_get_element_pointer(array, index), "acquire", 8, typ=INT64)


@Intrinsic
def load_word(address: ir.Value) -> ir.Value:
    """Load the int64 at ``address``."""
    return get_builder().load(get_builder().inttoptr(address, POINTER), typ=INT64)


@Intrinsic
def prefetch_word(array: ir.Value, index: ir.Value) -> None:
    """Prefetch ``array[index]``, which may be out of bounds."""
    emit_prefetch(get_builder().gep(array, [index], source_etype=INT64), for_write=True)


@Intrinsic
def atomic_store(array: ir.Value, index: ir.Value, value: ir.Value) -> None:
    """Store ``value`` in ``array[index]`` with release ordering."""
    get_builder().store_atomic(value, _get_element_pointer(array, index), "release", 8)


@Intrinsic
def atomic_add(array: ir.Value, index: ir.Value, increment: ir.Value) -> ir.Value:
    """Add ``increment`` to ``array[index]`` (acquire-release) and return the previous value."""
    return get_builder().atomic_rmw("add", _get_element_pointer(array, index), increment, "acq_rel")


@Intrinsic
def compare_and_swap(
    array: ir.Value, index: ir.Value, expected: ir.Value, desired: ir.Value
) -> ir.Value:
    """Set ``array[index]`` to ``desired`` if it equals ``expected``; return 1 if so, else 0."""
    pointer = _get_element_pointer(array, index)
    result = get_builder().cmpxchg(pointer, expected, desired, "acq_rel", "acquire")
    return get_builder().zext(get_builder().extract_value(result, 1), INT64)


@Intrinsic
def call_kernel(array: ir.Value, index: ir.Value) -> None:
    """Call the kernel at address ``array[index]`` with the arguments ``array[index + 1:]``."""
    address = get_builder().load(_get_element_pointer(array, index), typ=INT64)
    signature = ir.FunctionType(_VOID, [INT64.as_pointer()])
    kernel = get_builder().inttoptr(address, signature.as_pointer())
    get_builder().call(kernel, [_get_element_pointer(array, get_builder().add(index, INT64(1)))])


@Intrinsic
def spin_wait(spin_count: ir.Value) -> ir.Value:
    """Pause or yield the CPU after ``spin_count`` failed polls, and return ``spin_count + 1``."""
    for should_pause in if_else(Integer(spin_count) < _SPINS_BEFORE_YIELD):
        if not should_pause:
            emit_call("ranvier_yield", INT32)
        elif current_trace().target.is_arm:
            emit_call("llvm.aarch64.hint", _VOID, INT32(1))
        else:
            emit_call("llvm.x86.sse2.pause", _VOID)
    return get_builder().add(spin_count, INT64(1))


@Intrinsic
def flush_subnormals() -> ir.Value:
    """Flush subnormals to zero on this thread; return the state for `restore_floating_point`.

    Subnormal arithmetic is many times slower, and optimisers' moving averages decay into it.
    """
    state = _read_control_register()
    flush_bits = _ARM_FLUSH_BITS if current_trace().target.is_arm else _X86_FLUSH_BITS
    _write_control_register(get_builder().or_(state, INT64(flush_bits)))
    return state


@Intrinsic
def restore_floating_point(state: ir.Value) -> None:
    _write_control_register(state)


def _read_control_register() -> ir.Value:
    if current_trace().target.is_arm:
        return emit_call("llvm.aarch64.get.fpcr", INT64)
    slot = allocate_stack_slot(INT32)
    emit_call("llvm.x86.sse.stmxcsr", _VOID, slot)
    return get_builder().zext(get_builder().load(slot, typ=INT32), INT64)


def _write_control_register(state: ir.Value) -> None:
    if current_trace().target.is_arm:
        emit_call("llvm.aarch64.set.fpcr", _VOID, state)
    else:
        slot = allocate_stack_slot(INT32)
        get_builder().store(get_builder().trunc(state, INT32), slot)
        emit_call("llvm.x86.sse.ldmxcsr", _VOID, slot)
