"""Map characters to the integer symbols that n-grams are hashed from.

Characters that differ only in case, accents or width have one symbol. An even symbol is part of a
word. An odd one is a word by itself: punctuation, an emoji or an ideograph.
"""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain
from typing import Self

import numpy as np

from ranvier.tables.scalars import TYPOGRAPHIC_MARKS
from ranvier.typing import Array

IGNORED, SPACE, UNKNOWN = -1, 0, 2
CODE_POINT_COUNT = 0x110000
_ACCENTS = range(0x300, 0x370)
_VARIATION_SELECTORS = range(0xFE00, 0xFE10)
_VARIANT_BLOCKS = range(0x3001), range(0xFE00, 0x10000)
"""The alphabetic scripts and the full-width forms, where a symbol has several characters."""


@dataclass(frozen=True, eq=False)
class Alphabet:
    """The symbol of each known character. Any other character is `UNKNOWN`.

    A model stores its alphabet, so a new version of Unicode does not change its predictions.

    >>> Alphabet.fit(["e!"], min_rows=1).to_symbols(["É!x"])[0].tolist()
    [0, 202, 67, 2, 0]
    """

    code_points: Array
    symbols: Array

    @classmethod
    def fit(cls, texts: Sequence[str], min_rows: int) -> Self:
        """Keep the symbols that occur in ``min_rows`` of ``texts``, with all their characters."""
        text_counts = Counter(texts)
        characters = [set(text) for text in text_counts]
        symbols = _get_variant_symbols() | {
            ord(character): compute_symbol(character) for character in set().union(*characters)
        }
        present = [{symbols[ord(item)] for item in row} for row in characters]
        values, indices = np.unique_inverse(np.fromiter(chain.from_iterable(present), np.int64))
        row_counts = np.repeat(np.fromiter(text_counts.values(), int), [*map(len, present)])
        kept = {IGNORED, SPACE, *values[np.bincount(indices, row_counts) >= min_rows].tolist()}
        pairs = sorted(pair for pair in symbols.items() if pair[1] in kept)
        return cls(*np.array(pairs, np.int32).T.copy())

    def to_symbols(self, texts: Sequence[str]) -> tuple[Array, Array]:
        """Return the concatenated symbols of ``texts``, and the index of each symbol's text.

        Each text starts and ends with a `SPACE`, and has no two in a row.
        """
        content = "".join([f" {text} " for text in texts]).encode("utf-32-le", "surrogatepass")
        symbols = self._table.take(np.frombuffer(content, "<u4"), mode="clip")
        rows = np.repeat(np.arange(len(texts)), [len(text) + 2 for text in texts])
        if (is_ignored := symbols == IGNORED).any():
            symbols, rows = symbols[~is_ignored], rows[~is_ignored]
        is_kept = symbols != SPACE
        is_kept[1:] |= (symbols[:-1] != SPACE) | (rows[1:] != rows[:-1])
        is_kept[:1] = True
        return symbols[is_kept], rows[is_kept]

    @cached_property
    def _table(self) -> Array:
        """The symbols by code point. The last entry stands for all higher code points."""
        table = np.full(self.code_points.max() + 2, UNKNOWN, np.int64)
        table[self.code_points] = self.symbols
        return table


def compute_symbol(character: str) -> int:
    """Return twice the code point of the character's base form, plus 1 for a word by itself."""
    category, code_point = unicodedata.category(character), ord(character)
    if category[0] == "Z" or category == "Cc" or character == "\N{ZERO WIDTH SPACE}":
        return SPACE
    if category == "Cf" or code_point in _ACCENTS or code_point in _VARIATION_SELECTORS:
        return IGNORED
    decomposed = unicodedata.normalize("NFKD", character.translate(TYPOGRAPHIC_MARKS)).casefold()
    letters = [letter for letter in decomposed if ord(letter) not in _ACCENTS]
    base = letters[0] if len(letters) == 1 and letters != [" "] else character.lower()[0]
    is_ideograph = unicodedata.name(base, "").startswith("CJK")
    return 2 * ord(base) + (is_ideograph or unicodedata.category(base)[0] not in "LMN")


@cache
def _get_variant_symbols() -> dict[int, int]:
    return {code_point: compute_symbol(chr(code_point)) for code_point in chain(*_VARIANT_BLOCKS)}
