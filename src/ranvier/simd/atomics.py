"""Traced atomic access to 64-bit words, and calls through integer addresses."""

from collections.abc import Sequence

from llvmlite import ir

from ranvier.simd import intrinsics
from ranvier.simd.scalar_jit import Intrinsic
from ranvier.simd.trace import INT64, POINTER, Index, Integer, as_integer, get_builder

WORD_BYTES = 8


class AtomicInt64Array:
    """The int64 words at ``address``. Loads are acquire, stores release, and updates both."""

    def __init__(self, address: Integer) -> None:
        self.address = address
        self.pointer = get_builder().inttoptr(address.ir, POINTER)

    @classmethod
    def from_pointer(cls, pointer: ir.Value) -> AtomicInt64Array:
        return cls(Integer(get_builder().ptrtoint(pointer, INT64)))

    def offset_by(self, index: Index) -> AtomicInt64Array:
        return AtomicInt64Array(self.address + index * WORD_BYTES)

    def __getitem__(self, index: Index) -> Integer:
        return self._emit_atomic(intrinsics.atomic_load, index)

    def __setitem__(self, index: Index, value: Index) -> None:
        self._emit_atomic(intrinsics.atomic_store, index, value)

    def fetch_add(self, index: Index, increment: Index) -> Integer:
        """Add ``increment`` to the word at ``index`` and return its previous value."""
        return self._emit_atomic(intrinsics.atomic_add, index, increment)

    def compare_and_swap(self, index: Index, expected: Index, desired: Index) -> Integer:
        """Store ``desired`` if the word at ``index`` is ``expected``. Return 1 if so, else 0."""
        return self._emit_atomic(intrinsics.compare_and_swap, index, expected, desired)

    def _emit_atomic(self, intrinsic: Intrinsic, *operands: Index) -> Integer:
        values = [as_integer(operand).ir for operand in operands]
        return Integer(intrinsic.function(self.pointer, *values))


def call_address(address: Integer, arguments: Sequence[Index]) -> Integer:
    """Call the C function at ``address``. The result is undefined unless it returns a word."""
    signature = ir.FunctionType(INT64, [INT64] * len(arguments))
    function = get_builder().inttoptr(address.ir, signature.as_pointer())
    return Integer(get_builder().call(function, [as_integer(value).ir for value in arguments]))
