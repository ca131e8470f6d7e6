"""The n-gram buckets that a text model uses, and their TF-IDF values in a text."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from ranvier.tables.text.alphabet import Alphabet
from ranvier.tables.text.ngrams import BUCKET_COUNT, NgramBlock, iterate_ngrams
from ranvier.typing import Array

MIN_ROWS = 5
"""A model holds nothing of a character, an n-gram or a category that fewer rows contain."""
MAX_SHORT_TEXT_LENGTH = 60
"""In a column of a greater mean length, further character n-grams add time and no accuracy."""
_WORD_FACTOR = 2
"""Multiplies the values of word n-grams, which character n-grams outnumber."""


class TfidfBlock(NamedTuple):
    """The non-zeros of consecutive rows of the TF-IDF matrix. Each row has norm 1, or is empty."""

    rows: Array
    features: Array
    values: Array
    lengths: Array
    """For each text, its symbol count."""


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """One feature for each of ``buckets``. An n-gram counts once, however often a text has it."""

    alphabet: Alphabet
    character_sizes: tuple[int, ...]
    buckets: Array
    idf: Array
    """For each feature, its value before a row is normalized."""

    @classmethod
    def fit(cls, texts: Sequence[str], max_size: int) -> tuple[Self, Any]:
        """Keep at most ``max_size`` frequent buckets. Also return the CSR matrix of ``texts``."""
        from scipy.sparse import csr_array  # Slow to import, and prediction does not need it.

        alphabet = Alphabet.fit(texts, MIN_ROWS)
        sizes = (3, 4) if is_short(texts) else (4,)
        blocks = [
            NgramBlock(*(array.astype(np.int32) for array in block))
            for block in iterate_ngrams(texts, alphabet, sizes)
        ]
        counts = np.zeros(2 * BUCKET_COUNT, np.int64)
        for block in blocks:
            np.add.at(counts, block.buckets, 1)
        buckets = np.flatnonzero(counts >= MIN_ROWS)
        buckets = np.sort(buckets[np.argsort(-counts[buckets], kind="stable")[:max_size]])
        idf = 1 + np.log(len(texts) / counts[buckets])
        idf[buckets >= BUCKET_COUNT] *= _WORD_FACTOR
        vocabulary = cls(alphabet, sizes, buckets.astype(np.int32), idf.astype(np.float32))
        values, features = [np.zeros(0, np.float32)], [np.zeros(0, np.int32)]
        row_sizes = [np.zeros(1, np.int64)]
        for part in vocabulary._iterate_tfidf(blocks):
            values.append(part.values.astype(np.float32))
            features.append(part.features)
            row_sizes.append(np.bincount(part.rows, minlength=len(part.lengths)))
        row_starts = np.concatenate(row_sizes).cumsum(dtype=np.int32)
        arrays = np.concatenate(values), np.concatenate(features), row_starts
        return vocabulary, csr_array(arrays, (len(texts), len(buckets)))

    def transform(self, texts: Sequence[str]) -> Iterator[TfidfBlock]:
        return self._iterate_tfidf(iterate_ngrams(texts, self.alphabet, self.character_sizes))

    def __reduce__(self) -> Any:
        """Leave the lookup table out of a pickle."""
        return type(self), (self.alphabet, self.character_sizes, self.buckets, self.idf)

    @cached_property
    def _features_by_bucket(self) -> Array:
        table = np.full(2 * BUCKET_COUNT, -1, np.int32)
        table[self.buckets] = np.arange(len(self.buckets))
        return table

    def _iterate_tfidf(self, blocks: Iterable[NgramBlock]) -> Iterator[TfidfBlock]:
        for rows, buckets, lengths in blocks:
            features = self._features_by_bucket.take(buckets)
            known = np.flatnonzero(features >= 0)
            rows, features = rows.take(known), features.take(known)
            values = self.idf.take(features).astype(np.float64)
            norms = np.sqrt(np.bincount(rows, values * values))
            yield TfidfBlock(rows, features, values / norms.take(rows), lengths)


def is_short(texts: Sequence[str]) -> bool:
    return sum(map(len, texts)) <= MAX_SHORT_TEXT_LENGTH * len(texts)
