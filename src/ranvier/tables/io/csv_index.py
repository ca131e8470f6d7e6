"""Find the rows of delimited text and count their fields, 64 bytes at a time.

Polars splits text fast, but fills a short row with empty cells, lets a stray quote absorb rows,
and does not report line numbers. A structural index supplies that information.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

# One bit for each byte of the text.
Bits = NDArray[np.uint64]
Integers = NDArray[np.int64]

ONE, LAST_BIT = np.uint64(1), np.uint64(63)


@dataclass(frozen=True)
class StructuralIndex:
    """The rows that end within a block of text."""

    row_ends: Integers
    """The offset of the line break before the first row, and of the one after each row."""
    line_indices: Integers
    """The number of line breaks before each of `row_ends`."""
    field_counts: Integers
    uses_quotes: bool
    may_be_padded: bool


def build_structural_index(content: bytes, separator: str) -> StructuralIndex | None:
    """Index text that starts and ends with a line break. None unless quotes enclose full fields.

    >>> build_structural_index(b'\\na,"b,\\nc"\\nd\\n', ",").field_counts.tolist()
    [2, 1]
    """
    data = np.frombuffer(content, np.uint8)
    is_break = data == ord("\n")
    separators, quotes = _pack_bits(data == ord(separator)), _pack_bits(data == ord('"'))
    delimiters = _pack_bits(is_break) | separators
    # As signed bytes, all that is not ASCII is negative, and so counts as a possible space.
    spaces = _pack_bits(data.view(np.int8) <= ord(" "))

    # Where no quote can open a field, all are inch marks or the like.
    uses_quotes = bool((quotes & _shift_forward(delimiters | spaces)).any())
    quoted = _compute_prefix_xor(quotes) if uses_quotes else np.zeros_like(quotes)
    delimiters &= ~quoted
    edges = delimiters | quotes
    if uses_quotes:
        is_misplaced = (quoted & ~_shift_forward(edges)) | ~(quoted | _shift_backward(edges))
        if (quotes & is_misplaced).any():
            return None

    breaks = np.flatnonzero(is_break)
    line_indices = np.flatnonzero(~_get_bits(quoted, breaks))
    row_ends = breaks[line_indices]
    field_counts = np.diff(_count_before(separators & ~quoted, row_ends)) + 1
    # A cell starts and ends at a delimiter, or at a quote next to one.
    starts = _shift_forward(delimiters | (quotes & _shift_forward(delimiters)))
    stops = _shift_backward(delimiters | (quotes & _shift_backward(delimiters)))
    may_be_padded = bool((spaces & ~delimiters & (starts | stops)).any())
    return StructuralIndex(row_ends, line_indices, field_counts, uses_quotes, may_be_padded)


def _pack_bits(flags: NDArray[np.bool_]) -> Bits:
    packed = np.packbits(flags, bitorder="little")
    return np.append(packed, np.zeros(-len(packed) % 8, np.uint8)).view("<u8")


def _shift_forward(bits: Bits) -> Bits:
    shifted = bits << ONE
    shifted[1:] |= bits[:-1] >> LAST_BIT
    return shifted


def _shift_backward(bits: Bits) -> Bits:
    shifted = bits >> ONE
    shifted[:-1] |= bits[1:] << LAST_BIT
    return shifted


def _compute_prefix_xor(bits: Bits) -> Bits:
    """Set each bit to the parity of the bits up to and including it."""
    parity = bits.copy()
    for shift in (1, 2, 4, 8, 16, 32):
        parity ^= parity << np.uint64(shift)
    carried = np.bitwise_xor.accumulate(parity >> LAST_BIT)
    parity[1:] ^= -carried[:-1]
    return parity


def _get_bits(bits: Bits, offsets: Integers) -> NDArray[np.bool_]:
    return np.asarray(bits[offsets >> 6] >> (offsets & 63).astype(np.uint64) & ONE, dtype=bool)


def _count_before(bits: Bits, offsets: Integers) -> Integers:
    through_word = np.cumsum(np.bitwise_count(bits), dtype=np.int64)
    words = offsets >> 6
    from_offset = np.bitwise_count(bits[words] >> (offsets & 63).astype(np.uint64))
    return np.asarray(through_word[words] - from_offset, dtype=np.int64)
