"""Encode a text column as numeric inputs."""

import math
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ranvier.tables.categories import CategoricalEncoder
from ranvier.tables.limits import MAX_TEXT_CHARACTERS
from ranvier.tables.missing_values import MISSING_MARKERS
from ranvier.tables.scalars import to_category_text, validate_cells
from ranvier.tables.series import Column, Floats
from ranvier.tables.text.vocabulary import Vocabulary, is_short
from ranvier.typing import Array

BLANKS = " \t\r\n"
"""These may surround a marker of a missing value."""
NUMBER = re.compile(r"[0-9]{1,15}(?:,[0-9]{3}){0,4}(?:\.[0-9]{1,15})?")
MAX_NUMBER = 1e7
"""A model stores quantiles of its inputs, which must not reveal a phone or account number."""
MAX_NUMBER_COUNT = 2
_CHECKSUM_INPUT_COUNT = 3


@dataclass(frozen=True, eq=False)
class TextModel:
    """Maps a text to the outputs of a linear layer on its n-grams, its length and its numbers."""

    vocabulary: Vocabulary
    weights: Array
    """Of shape (outputs, features)."""
    number_count: int
    """How many of a text's first numbers are inputs."""

    @property
    def input_names(self) -> list[str]:
        outputs = [f"text {index + 1}" for index in range(len(self.weights))]
        return [*outputs, "length", *(f"number {index + 1}" for index in range(self.number_count))]

    def transform(self, texts: Sequence[str]) -> Floats:
        """Return a matrix of shape (inputs, texts). A text without symbols is missing."""
        output_count, start = len(self.weights), 0
        inputs = np.full((output_count + 1 + self.number_count, len(texts)), np.nan)
        for rows, features, values, lengths in self.vocabulary.transform(texts):
            block = inputs[:, start : start + len(lengths)]
            for output, weights in zip(block, self.weights, strict=False):
                output[:] = np.bincount(rows, weights.take(features) * values, len(lengths))
            block[output_count] = lengths
            start += len(lengths)
        for row, text in enumerate(texts if self.number_count else ()):
            for numbers, match in zip(
                inputs[output_count + 1 :], NUMBER.finditer(text), strict=False
            ):
                numbers[row] = min(float(match[0].replace(",", "")), MAX_NUMBER)
        inputs[:, inputs[output_count] == 0] = np.nan
        return inputs


@dataclass(frozen=True)
class TextEncoder:
    """The column's category, if it has that role too, and then the inputs of `model`.

    Fitting a model takes targets. Until then, the inputs are a text's length and the two halves of
    its checksum, which serve to find duplicate rows.
    """

    category: CategoricalEncoder | None = None
    na_values: tuple[str, ...] = ()
    model: TextModel | None = None

    @property
    def sizes(self) -> tuple[int, ...]:
        count = len(self.model.input_names) if self.model else _CHECKSUM_INPUT_COUNT
        return (*(self.category.sizes if self.category else ()), *[0] * count)

    @property
    def familiar_ranges(self) -> list[tuple[float, float]]:
        """A text is expected to be new, so none triggers a warning."""
        return [(-math.inf, math.inf)] * len(self.sizes)

    @property
    def missing_markers(self) -> frozenset[str]:
        return frozenset([*MISSING_MARKERS, *self.na_values])

    def get_input_names(self, name: str) -> list[str]:
        parts = self.model.input_names if self.model else ["checksum 1", "checksum 2", "length"]
        return [*[name] * bool(self.category), *(f"{name} ({part})" for part in parts)]

    def read_texts(self, column: Column) -> tuple[list[str], Array]:
        """Return the distinct cells as text, empty if missing, and each row's index among them."""
        validate_text_lengths(column)
        (cells, codes), markers = column.factorize(), self.missing_markers
        stripped = ((to_category_text(cell) or "").strip(BLANKS) for cell in cells)
        return ["" if text in markers else text for text in stripped], codes

    def encode(self, column: Column) -> list[Floats]:
        texts, codes = self.read_texts(column)
        inputs = self.model.transform(texts) if self.model else _compute_checksums(texts)
        categories = [column.apply(self.category.read)] if self.category else []
        inputs = inputs.take(codes, axis=1)
        if categories and not self.model:  # A known category already identifies its text.
            inputs[:, categories[0] >= 0] = np.nan
        return [*categories, *inputs]


def validate_text_lengths(column: Column) -> None:
    """Raise a `CellError` for the first cell of over `MAX_TEXT_CHARACTERS`."""
    cells, codes = column.factorize()
    is_too_long = [isinstance(x, str | bytes) and len(x) > MAX_TEXT_CHARACTERS for x in cells]
    if any(is_too_long):
        problem = (
            f"the text exceeds the limit of {MAX_TEXT_CHARACTERS:,} characters;"
            " shorten it, or drop the column"
        )
        validate_cells(np.array(is_too_long)[codes], column.name, problem)


def count_leading_numbers(texts: Sequence[str]) -> int:
    """Return how many numbers most of ``texts`` have, if these are short: 1 for "74 bhp"."""
    if not texts or not is_short(texts):
        return 0
    return min(int(np.median([len(NUMBER.findall(text)) for text in texts])), MAX_NUMBER_COUNT)


def _compute_checksums(texts: Sequence[str]) -> Floats:
    checksums: Any = [zlib.crc32(text.casefold().encode(errors="surrogatepass")) for text in texts]
    inputs = np.array([*np.divmod(checksums, 1 << 16), list(map(len, texts))], np.float64)
    return np.where(inputs[-1] == 0, np.nan, inputs)
