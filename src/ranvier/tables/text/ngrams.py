"""Hash the word and character n-grams of texts into buckets.

The hashes are multilinear modulo 2³¹, and a bucket is a hash's top bits. No product overflows an
int64, so `onnx_export.text` computes the same buckets. Model files depend on every constant here.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ranvier.tables.text.alphabet import SPACE, Alphabet
from ranvier.typing import Array

HASH_BITS, BUCKET_BITS = 31, 20
HASH_MASK, BUCKET_COUNT = 2**HASH_BITS - 1, 2**BUCKET_BITS
CHARACTER_MULTIPLIER, WORD_MULTIPLIER = 0x4F1BBCDD, 0x5BD1E995
POSITION_MULTIPLIERS = np.array([pow(0x2C1B3C6D, 1 + i * i, 2**HASH_BITS) for i in range(32)])
"""By a symbol's position in its word. The last one serves all further positions."""
_BLOCK_CHARACTERS = 1 << 15
"""The arrays of a block stay in cache."""


class NgramBlock(NamedTuple):
    """The distinct n-grams of consecutive texts, sorted by text."""

    rows: Array
    """For each n-gram, the index of its text in the block."""
    buckets: Array
    """Character n-grams have buckets below `BUCKET_COUNT`, and word n-grams the next as many."""
    lengths: Array
    """For each text, its symbol count."""


def iterate_ngrams(
    texts: Sequence[str], alphabet: Alphabet, character_sizes: Sequence[int]
) -> Iterator[NgramBlock]:
    """Yield the words, the word pairs and the n-grams of ``character_sizes`` symbols."""
    ends = np.cumsum([len(text) + 2 for text in texts], dtype=np.int64)
    starts = np.flatnonzero(np.diff(ends // _BLOCK_CHARACTERS, prepend=-1)).tolist()
    for start, stop in zip(starts, [*starts[1:], len(texts)], strict=False):
        symbols, rows = alphabet.to_symbols(texts[start:stop])
        words, word_rows = _hash_words(symbols, rows)
        parts = [
            *_iterate_keys(symbols, rows, character_sizes, CHARACTER_MULTIPLIER, 0),
            *_iterate_keys(words, word_rows, (1, 2), WORD_MULTIPLIER, BUCKET_COUNT),
        ]
        keys = np.sort(np.concatenate(parts))
        keys = keys[np.diff(keys, prepend=-1) != 0]
        lengths = np.maximum(np.bincount(rows) - 2, 0)
        yield NgramBlock(keys >> (BUCKET_BITS + 1), keys & (2 * BUCKET_COUNT - 1), lengths)


def _hash_words(symbols: Array, rows: Array) -> tuple[Array, Array]:
    """Return a hash of each word, and the index of its text."""
    is_boundary = (symbols & 1 == 1) | (symbols == SPACE)
    is_start = is_boundary.copy()
    is_start[1:] |= is_boundary[:-1]
    starts = np.flatnonzero(is_start)
    positions = np.arange(len(symbols)) - starts[np.cumsum(is_start) - 1]
    terms = symbols * POSITION_MULTIPLIERS.take(positions, mode="clip") & HASH_MASK
    is_word = symbols[starts] != SPACE
    return np.add.reduceat(terms, starts)[is_word] & HASH_MASK, rows[starts[is_word]]


def _iterate_keys(
    tokens: Array, rows: Array, sizes: Sequence[int], multiplier: int, first_bucket: int
) -> Iterator[Array]:
    """Yield, for each of ``sizes``, the n-grams' rows and buckets packed into integers."""
    hashes, prefixes = np.ones(len(tokens) + 1, np.int64), rows << (BUCKET_BITS + 1) | first_bucket
    for size in range(1, max(sizes, default=0) + 1):
        hashes = (hashes[:-1] + tokens[size - 1 :]) * multiplier & HASH_MASK
        if size in sizes:
            keys = prefixes[size - 1 :] | hashes >> (HASH_BITS - BUCKET_BITS)
            yield keys[rows[: len(hashes)] == rows[size - 1 :]]
