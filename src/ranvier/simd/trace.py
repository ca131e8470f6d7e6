"""Tracing: Python code runs once, and its operators emit LLVM instructions.

This module defines integers, masks and control flow. A traced ``for`` body runs once in Python and
many times in compiled code, so loop-carried values need a `Variable`.
"""

import contextlib
import contextvars
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from llvmlite import ir

from ranvier.simd.target import CACHE_LINE_BYTES, Target

INT32, INT64, POINTER = ir.IntType(32), ir.IntType(64), ir.PointerType()


@dataclass(frozen=True)
class Trace:
    """The IR builder, target and working precision of the function being traced."""

    builder: ir.IRBuilder
    target: Target
    dtype: np.dtype[Any]
    registers_per_vector: int = 1


_active_trace: contextvars.ContextVar[Trace] = contextvars.ContextVar("trace")
current_trace = _active_trace.get


def get_builder() -> ir.IRBuilder:
    return current_trace().builder


def get_lane_count() -> int:
    """Return the number of elements per vector in the function being traced."""
    trace = current_trace()
    return trace.target.get_lane_count(trace.dtype) * trace.registers_per_vector


@contextlib.contextmanager
def use_paired_registers() -> Iterator[None]:
    """Double the vector width, up to a cache line, to hide a long formula's latency."""
    count = min(2, CACHE_LINE_BYTES // current_trace().target.vector_bytes)
    token = _active_trace.set(replace(current_trace(), registers_per_vector=count))
    try:
        yield
    finally:
        _active_trace.reset(token)


@contextlib.contextmanager
def trace_into(function: ir.Function, target: Target, dtype: np.dtype[Any]) -> Iterator[None]:
    """Emit the enclosed code's instructions into ``function``, in working precision ``dtype``."""
    entry, body = function.append_basic_block(), function.append_basic_block()
    ir.IRBuilder(entry).branch(body)
    token = _active_trace.set(Trace(ir.IRBuilder(body), target, dtype))
    try:
        yield
        if not get_builder().block.is_terminated:
            get_builder().ret_void()
    finally:
        _active_trace.reset(token)


def emit_call(name: str, return_type: ir.Type, *arguments: ir.Value) -> ir.Value:
    """Emit a call to the LLVM intrinsic or external function ``name``."""
    module = get_builder().module
    if name not in module.globals:
        ir.Function(
            module, ir.FunctionType(return_type, [argument.type for argument in arguments]), name
        )
    return get_builder().call(module.globals[name], arguments)


def emit_prefetch(address: ir.Value, for_write: bool) -> None:
    """Prefetch the cache line at ``address`` into L2."""
    access, locality, cache_type = INT32(int(for_write)), INT32(2), INT32(1)
    emit_call("llvm.prefetch.p0", ir.VoidType(), address, access, locality, cache_type)


def allocate_stack_slot(element_type: ir.Type, count: int | None = None) -> ir.Value:
    with get_builder().goto_entry_block():
        slot = get_builder().alloca(element_type, count)
    slot.type = POINTER
    return slot


def splat(scalar: ir.Value, count: int) -> ir.Value:
    empty = ir.Constant(ir.VectorType(scalar.type, count), ir.Undefined)
    first = get_builder().insert_element(empty, scalar, INT32(0))
    return get_builder().shuffle_vector(first, empty, ir.VectorType(INT32, count)(None))


class Value:
    """A run-time value, represented by its LLVM IR."""

    __slots__ = ("ir",)

    def __init__(self, value: ir.Value) -> None:
        self.ir = value

    def __bool__(self) -> bool:
        raise TypeError("a traced value has no truth value: use where(condition, a, b), not if")

    def coerce(self, other: Any) -> Self:
        """Convert a constant ``other`` to this value's type."""
        if isinstance(other, Value):
            return other  # type: ignore[return-value]
        return type(self)(ir.Constant(self.ir.type, other))


def make_binary_operator[V: Value](
    instruction: str, *, reflected: bool = False
) -> Callable[[V, Any], V]:
    """Return an operator method that emits the IR builder's ``instruction``."""

    def method(self: V, other: Any) -> Any:
        if not isinstance(other, type(self) | int | float | np.number):
            return NotImplemented
        left, right = self.ir, self.coerce(other).ir
        operands = (right, left) if reflected else (left, right)
        return type(self)(getattr(get_builder(), instruction)(*operands))

    return method


def make_comparison_operator(instruction: str, operator: str) -> Callable[[Any, Any], Mask]:
    def method(self: Value, other: Any) -> Mask:
        return Mask(getattr(get_builder(), instruction)(operator, self.ir, self.coerce(other).ir))

    return method


class Mask(Value):
    """The result of a comparison: a scalar boolean, or one per lane."""

    __and__, __or__ = make_binary_operator("and_"), make_binary_operator("or_")

    def __invert__(self) -> Mask:
        return Mask(get_builder().xor(self.ir, self.coerce(1).ir))


class Integer(Value):
    """A scalar integer, or one per lane. Arithmetic wraps; ``>>`` is an arithmetic shift."""

    __add__ = __radd__ = make_binary_operator("add")
    __mul__ = __rmul__ = make_binary_operator("mul")
    __sub__, __rsub__ = make_binary_operator("sub"), make_binary_operator("sub", reflected=True)
    __floordiv__, __mod__ = make_binary_operator("udiv"), make_binary_operator("urem")
    __and__ = make_binary_operator("and_")
    __or__ = make_binary_operator("or_")
    __xor__ = make_binary_operator("xor")
    __lshift__ = make_binary_operator("shl")
    __rshift__ = make_binary_operator("ashr")
    logical_shift_right = make_binary_operator("lshr")
    __lt__ = make_comparison_operator("icmp_signed", "<")
    __le__ = make_comparison_operator("icmp_signed", "<=")
    __gt__ = make_comparison_operator("icmp_signed", ">")
    __ge__ = make_comparison_operator("icmp_signed", ">=")
    __eq__ = make_comparison_operator("icmp_signed", "==")  # type: ignore[assignment]
    __ne__ = make_comparison_operator("icmp_signed", "!=")  # type: ignore[assignment]

    def extract_lanes(self) -> list[Integer]:
        """Return each lane of a vector as a scalar."""
        lanes = range(self.ir.type.count)
        return [Integer(get_builder().extract_element(self.ir, INT32(lane))) for lane in lanes]

    def minimum(self, limit: Index) -> Integer:
        return select(self < limit, self, self.coerce(limit))

    def maximum(self, limit: Index) -> Integer:
        return select(self > limit, self, self.coerce(limit))


Index = Integer | int


def as_integer(value: Index) -> Integer:
    return value if isinstance(value, Integer) else Integer(INT64(value))


def select[V: Value](condition: Mask, if_true: V, if_false: V) -> V:
    return type(if_true)(get_builder().select(condition.ir, if_true.ir, if_false.ir))


class Variable[V: Value]:
    """A mutable value for loops and branches: a stack slot that LLVM promotes to a register."""

    def __init__(self, initial: V) -> None:
        self._initial = initial
        self._slot = allocate_stack_slot(initial.ir.type)
        self.value = initial

    @property
    def value(self) -> V:
        return type(self._initial)(get_builder().load(self._slot, typ=self._initial.ir.type))

    @value.setter
    def value(self, value: V) -> None:
        get_builder().store(value.ir, self._slot)


def chunked_range(
    start: Index, stop: Index, get_size: Callable[[Integer], Index]
) -> Iterator[tuple[Integer, Integer]]:
    """Loop over (index, size) chunks; ``get_size`` maps the remaining count to the next size."""
    index = Variable(as_integer(start))
    for _ in while_loop(lambda: index.value < stop):
        current = index.value
        size = as_integer(get_size(stop - current))
        yield current, size
        index.value = current + size


def for_range(stop: Index, step: Index = 1, start: Index = 0) -> Iterator[Integer]:
    """The traced ``range``."""
    for index, _ in chunked_range(start, stop, lambda _: step):
        yield index


def iterate_set_bits(word: Integer) -> Iterator[Integer]:
    """Loop over the indices of the set bits of ``word``, lowest first."""
    remaining = Variable(word)
    for _ in while_loop(lambda: remaining.value != 0):
        yield Integer(emit_call("llvm.cttz.i64", INT64, remaining.value.ir, ir.IntType(1)(1)))
        remaining.value &= remaining.value - 1


def while_loop(condition: Callable[[], Mask]) -> Iterator[None]:
    """The traced ``while``."""
    head, body, end = (get_builder().append_basic_block() for _ in range(3))
    get_builder().branch(head)
    get_builder().position_at_end(head)
    get_builder().cbranch(condition().ir, body, end)
    get_builder().position_at_end(body)
    yield
    get_builder().branch(head)
    get_builder().position_at_end(end)


@contextlib.contextmanager
def if_then(condition: Mask) -> Iterator[None]:
    """The traced ``if``."""
    with get_builder().if_then(condition.ir):
        yield


def if_else(condition: Mask) -> Iterator[bool]:
    """The traced ``if`` and ``else``: trace the loop's body once for each outcome."""
    with get_builder().if_else(condition.ir) as branches:
        for outcome, branch in zip((True, False), branches, strict=True):
            with branch:
                yield outcome


def switch(value: Index, cases: Iterable[int]) -> Iterator[int]:
    """Trace the loop's body once for each of ``cases``; the one equal to ``value`` runs."""
    end = get_builder().append_basic_block()
    switch = get_builder().switch(as_integer(value).ir, end)
    for case in cases:
        block = get_builder().append_basic_block()
        switch.add_case(INT64(case), block)
        get_builder().position_at_end(block)
        yield case
        get_builder().branch(end)
    get_builder().position_at_end(end)
