"""Encode a categorical column, and match cells to the categories seen in training."""

import math
import re
import zlib
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ranvier.tables.missing_values import (
    BOOLEAN_PAIRS,
    BOOLEAN_WORDS,
    MISSING_MARKERS,
    infer_missing_markers,
)
from ranvier.tables.scalars import normalize_category, to_category_text
from ranvier.tables.series import Column

UNSEEN = -1.0
MAX_CATEGORIES = 1_000_000
"""Training takes about 0.5 kB per category and member. Less frequent values count as unseen."""
# A case or spacing variant is a separate category from this many rows, or this fraction of the
# most frequent variant's rows. Below both it is merged into that variant.
MIN_VARIANT_ROWS, MIN_VARIANT_FRACTION = 20, 0.1
MAX_NON_BOOLEAN_CATEGORIES = 2
"""A boolean column may also have values such as "maybe"."""
_BOOLEAN_KEYS = BOOLEAN_WORDS | {"1": True, "0": False}
_GROUPED_NUMBER = re.compile(r"-?\d+(?:[., ]\d+)+")


@dataclass(frozen=True)
class CategoricalEncoder:
    """One input: the cell's index in `categories`, or -1 if it is unseen."""

    categories: tuple[str, ...]
    """In order of frequency. If several match a normalized cell, the first one is used."""
    unseen_fraction: float = 0.0
    """The fraction of new rows that is expected to be unseen, by leave-one-out estimation."""
    na_values: tuple[str, ...] = ()
    """Markers of missing values, in addition to the default ones."""
    rare_checksums: frozenset[int] = frozenset()
    """The CRC-32 of each rare value. Only a model file of format version 1 has them."""

    def __post_init__(self) -> None:
        indexed = [(text, float(index)) for index, text in enumerate(self.categories)][::-1]
        self._exact: dict[str, float]
        self.indices_by_key: dict[str, float]
        """The index for each `normalize_category` that matches a category."""
        self.missing_markers: frozenset[str]
        by_key = {normalize_category(text): index for text, index in indexed}
        vars(self).update(
            _exact={text.strip(): index for text, index in indexed} | dict(indexed),
            indices_by_key=_map_boolean_synonyms(by_key) | by_key,
            missing_markers=frozenset([*MISSING_MARKERS, *self.na_values]),
        )

    @classmethod
    def from_counts(
        cls,
        row_counts: Mapping[str | None, int],
        na_values: Collection[str] | None = None,
        min_rows: int = 2,
    ) -> Self:
        """Keep the values that have ``min_rows``. The others train the handling of unseen ones.

        Nothing is kept of a value that occurs once, since it could identify a person.
        """
        counts = _merge_variants(drop_missing(row_counts, na_values))
        frequent = {text: count for text, count in counts.items() if count >= min_rows}
        levels = _sort_by_count(frequent)[:MAX_CATEGORIES]
        rare_count = counts.total() - sum(counts[x] for x in levels if counts[x] > min_rows)
        unseen_fraction = rare_count / max(sum(row_counts.values()), 1)
        return cls(tuple(levels), unseen_fraction, tuple(na_values or ()))

    @property
    def sizes(self) -> tuple[int, ...]:
        return (len(self.categories),)

    @property
    def familiar_ranges(self) -> list[tuple[float, float]]:
        return [(0.0, math.inf)]

    def read(self, cell: Any) -> float:
        if type(cell) is str and cell in self._exact:
            return self._exact[cell]
        text = to_category_text(cell)
        if text is None:
            return math.nan
        text = text.strip()
        index = self._exact.get(text)
        if index is None:
            index = self.indices_by_key.get(normalize_category(text))
        if index is None:
            return math.nan if text in self.missing_markers else self._match_formatted_number(text)
        return index

    def expand(self, index: Any) -> list[Any]:
        return [index]

    def count_unseen(self, column: Column) -> int:
        """Count the cells whose value the model has not learned."""

        def is_unseen(cell: Any) -> bool:
            if self.read(cell) != UNSEEN:
                return False
            key = normalize_category(to_category_text(cell) or "").encode(errors="surrogatepass")
            return zlib.crc32(key) not in self.rare_checksums

        return int(column.apply(is_unseen).sum())

    def _match_formatted_number(self, text: str) -> float:
        """Match 1,5 or 12,000 to a category if exactly one decimal mark makes it one."""
        if not _GROUPED_NUMBER.fullmatch(text):
            return UNSEEN
        candidates = (
            re.sub(rf"[ {grouping}](?=\d{{3}}(?!\d))", "", text).replace(decimal, ".")
            for decimal, grouping in (".,", ",.")
        )
        indices = {self.indices_by_key.get(normalize_category(reading)) for reading in candidates}
        matches = [index for index in indices if index is not None]
        return matches[0] if len(matches) == 1 else UNSEEN


def count_texts(column: Column) -> Counter[str | None]:
    """Count the rows of each value, as text. None stands for the empty cells."""
    cells, codes = column.factorize()
    counts: Counter[str | None] = Counter()
    for text, count in zip(map(to_category_text, cells), np.bincount(codes).tolist(), strict=True):
        counts[text] = counts.get(text, 0) + count
    return counts


def drop_missing(
    row_counts: Mapping[str | None, int], na_values: Collection[str] | None
) -> Counter[str]:
    """Return the counts of the stripped values, without empty cells and missing-value markers."""
    counts: Counter[str] = Counter()
    for text, count in row_counts.items():
        if text is not None:
            counts[text.strip()] = counts.get(text.strip(), 0) + count
    for marker in infer_missing_markers(counts) if na_values is None else na_values:
        del counts[marker]
    return counts


def _merge_variants(variants: Counter[str]) -> Counter[str]:
    """Add the counts of rare spellings, and of boolean synonyms, to the most frequent one's."""
    keys = list(map(normalize_category, variants))
    key_counts = Counter(keys)
    is_boolean = _is_boolean(key_counts)
    mergeable = {
        text: key
        for text, key in zip(variants, keys, strict=True)
        if is_boolean or key_counts[key] > 1
    }
    counts, canonical = variants.copy(), dict[object, str]()
    for text in _sort_by_count({text: variants[text] for text in mergeable}):
        key, count = mergeable[text], variants[text]
        is_synonym = is_boolean and key in _BOOLEAN_KEYS
        primary = canonical.setdefault(_BOOLEAN_KEYS[key] if is_synonym else key, text)
        min_count = max(2, min(MIN_VARIANT_ROWS, MIN_VARIANT_FRACTION * variants[primary]))
        if text != primary and (count < min_count or is_synonym):
            counts[primary] += counts.pop(text)
    return counts


def _is_boolean(keys: Collection[str]) -> bool:
    """Whether these `normalize_category` values are boolean literals.

    N beside S is north, and F beside M is female, so a letter needs its counterpart.
    """
    if len(keys) > len(_BOOLEAN_KEYS) + MAX_NON_BOOLEAN_CATEGORIES:
        return False
    words = {key for key in keys if key in _BOOLEAN_KEYS}
    others = [key for key in keys if key not in words]
    if len(others) > MAX_NON_BOOLEAN_CATEGORIES or any(len(key) < 2 for key in others):
        return False
    has_pair = any(words.issuperset(pair) for pair in (*BOOLEAN_PAIRS, ("1", "0")))
    return has_pair or (not others and not words.isdisjoint({"y", "yes", "1"}))


def _map_boolean_synonyms(indices_by_key: Mapping[str, float]) -> dict[str, float]:
    if not _is_boolean(indices_by_key):
        return {}
    indices = {_BOOLEAN_KEYS[key]: i for key, i in indices_by_key.items() if key in _BOOLEAN_KEYS}
    keys = {normalize_category(word): value for word, value in _BOOLEAN_KEYS.items()}
    return {key: indices[value] for key, value in keys.items() if value in indices}


def _sort_by_count(counts: Mapping[str, int]) -> list[str]:
    return sorted(sorted(counts), key=counts.__getitem__, reverse=True)
