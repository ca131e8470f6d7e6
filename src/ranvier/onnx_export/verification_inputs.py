"""Generate the rows that verify an export: typical, missing, unseen and extreme values."""

from collections import Counter
from typing import Any

import numpy as np

from ranvier.network import Network
from ranvier.onnx_export.string_normalization import MAX_TOKENS
from ranvier.tables import Encoder
from ranvier.tables.categories import CategoricalEncoder
from ranvier.tables.column_encoders import DatetimeEncoder, NumericEncoder
from ranvier.tables.scalars import normalize_category
from ranvier.tables.text.encoder import TextEncoder
from ranvier.typing import Array

_ROW_COUNT, _SAMPLE_SIZE = 256, 48
_MAGNITUDES = (1.0, 1e-3, 10.0, 1e3, 1e6)
_MAX_ACTIVATION = 1e15
"""Above this, squares can overflow float32, so the predictions are not comparable."""
_SAMPLE_TEXTS = (
    *("", " ", " n/a ", "x", "74 bhp @ 4,000.5 rpm", "THE Café\tis  na\u0308ive!\n", "a" * 300),
    *("東京のホテル", "Привет, МИР", "👍🏽 ❤️", "\u200d"),
)
_FIRST_SECOND, _LAST_SECOND = -62_135_596_800, 253_402_300_799
"""Unix times of the start of year 1 and the end of year 9999."""


def generate_network_inputs(net: Network) -> tuple[Array, Array]:
    """Return input rows for ``net``, and the magnitude that each row was drawn with."""
    rng, magnitudes = np.random.default_rng(0), np.repeat(_MAGNITUDES, _SAMPLE_SIZE)
    rows = rng.standard_normal((len(magnitudes), net.input_count)) * magnitudes[:, np.newaxis]
    if net.embedding:
        rows = (rows + 2) * net.embedding.counts / 4
    rows[0] = 0
    activations = np.hstack([array for layer in net.trace(rows) for array in layer])
    is_kept = (abs(activations) < _MAX_ACTIVATION).all(axis=1)
    if not is_kept.any():
        raise ValueError("The network overflows on every verification row; it cannot be exported.")
    return rows[is_kept], magnitudes[is_kept]


def generate_table_inputs(encoder: Encoder) -> tuple[Array, dict[str, Array]]:
    """Return the same rows as a table for the estimator, and as columns for the graph."""
    rng, columns = np.random.default_rng(0), {}
    table = np.full((_ROW_COUNT, len(encoder.schema)), None, object)
    for index, name in enumerate(encoder.schema):
        if (encoding := encoder.encodings.get(name)) is None:
            continue
        if isinstance(encoding, CategoricalEncoder):
            values = np.array(_generate_strings(encoding, rng), object)
        elif isinstance(encoding, TextEncoder):
            values = np.array(_generate_texts(encoding, rng), object)
        else:
            values = _generate_numbers(encoding, rng)
        # The first rows are missing, unseen or extreme in every column at once.
        values = np.concatenate([values, rng.choice(values, _ROW_COUNT)])[:_ROW_COUNT]
        rng.shuffle(values[3:])
        table[:, index] = columns[name] = values
        if isinstance(encoding, DatetimeEncoder):
            table[:, index] = values.astype("datetime64[s]").tolist()
    return table, columns


def _generate_numbers(encoding: NumericEncoder, rng: np.random.Generator) -> Array:
    fractions = np.append(rng.random(_SAMPLE_SIZE), 0.5 ** np.arange(20))
    in_range = encoding.minimum * (1 - fractions) + encoding.maximum * fractions
    if isinstance(encoding, DatetimeEncoder):
        seconds = np.floor([np.nan, _FIRST_SECOND, _LAST_SECOND, 0, encoding.minimum, *in_range])
        return np.clip(seconds, _FIRST_SECOND, _LAST_SECOND)
    return np.array([np.nan, -1e308, 1e308, 0, 5e-324, encoding.minimum, *in_range])


def _generate_texts(encoding: TextEncoder, rng: np.random.Generator) -> list[Any]:
    """A model holds no words, so short random words of its characters stand in for them."""
    assert encoding.model is not None
    symbols = encoding.model.vocabulary.alphabet.symbols
    # Spaces and ignored characters have no base character, and a string cannot hold a surrogate.
    characters = [x for x in map(chr, np.unique(symbols[symbols > 0]) // 2) if x.isprintable()]
    characters += [" "] * (1 + len(characters) // 3)
    texts = ["".join(rng.choice(characters, size)) for size in rng.integers(1, 300, _SAMPLE_SIZE)]
    categories = _generate_strings(encoding.category, rng) if encoding.category else []
    samples = [*_SAMPLE_TEXTS, *texts, *map(str.upper, texts[:8])]
    # The graph matches only the ASCII variants of a category, so these must match none.
    return [
        *categories[:3],
        *([f"{text} ¤" for text in samples] if categories else samples),
        *categories[3:],
    ]


def _generate_strings(encoding: CategoricalEncoder, rng: np.random.Generator) -> list[Any]:
    categories = encoding.categories
    indices = [
        0,
        -1,
        *rng.choice(len(categories), min(len(categories), _SAMPLE_SIZE), replace=False),
    ]
    texts = [categories[index] for index in indices if categories[index].isprintable()]
    key_counts = Counter(map(normalize_category, categories))
    variants = [
        variant
        for text in texts
        if text.isascii()
        and key_counts[normalize_category(text)] == 1
        and text.count(" ") < MAX_TOKENS
        for variant in (text.swapcase(), f"  {text}\t")
    ]
    return ["", "never seen in training", "ñ" * 300, " ", "NA", " n/a ", *texts, *variants]
