"""Emit `TextModel.transform` as ONNX nodes.

Standard ONNX cannot split a string into characters, so this uses ONNX Runtime's Tokenizer. A loop
processes one text at a time, since a batch would be padded to the length of its longest text.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ranvier.onnx_export.graph import Tensor
from ranvier.onnx_export.string_normalization import emit_match, emit_replace, emit_string_concat
from ranvier.tables.text import ngrams
from ranvier.tables.text.alphabet import IGNORED, SPACE, UNKNOWN, Alphabet
from ranvier.tables.text.encoder import BLANKS, MAX_NUMBER, NUMBER, TextEncoder, TextModel

_END = np.iinfo(np.int64).max


def emit_text_inputs(column: Tensor, encoding: TextEncoder) -> list[Tensor]:
    """Return the inputs of the column's text model, each of shape (rows,)."""
    model = encoding.model
    assert model is not None
    markers = "|".join(map(re.escape, sorted(encoding.missing_markers)))
    is_missing = emit_match(column, f"[{BLANKS}]*(?:{markers})[{BLANKS}]*")
    texts = is_missing.apply_operator("Where", "", column, dtype=object)
    inputs = column.graph.emit_map(texts, lambda text: _emit_row(text, model), np.float64)
    inputs = inputs.reshape(-1, len(model.input_names))
    return [inputs.take(index, axis=1) for index in range(len(model.input_names))]


def _emit_row(text: Tensor, model: TextModel) -> Any:
    graph, vocabulary = text.graph, model.vocabulary
    symbols = _emit_symbols(text, vocabulary.alphabet)
    words = _emit_word_hashes(symbols)
    buckets = _concatenate(
        graph.add_constant([-1], np.int64),  # No vocabulary has it, so no result below is empty.
        *_iterate_buckets(symbols, vocabulary.character_sizes, ngrams.CHARACTER_MULTIPLIER),
        *(x + ngrams.BUCKET_COUNT for x in _iterate_buckets(words, (1, 2), ngrams.WORD_MULTIPLIER)),
    )
    # Feature 0 stands for the unknown buckets, and has the value 0.
    features = buckets.apply_operator(
        "LabelEncoder",
        keys_int64s=[-1, *vocabulary.buckets.tolist()],
        values_int64s=list(range(len(vocabulary.buckets) + 1)),
        default_int64=0,
    ).apply_operator("Unique")
    values: Any = graph.add_constant(np.pad(vocabulary.idf, (1, 0))).take(features)
    values = values.astype(np.float64)
    weights = graph.add_constant(np.pad(model.weights.T, ((1, 0), (0, 0)))).take(features)
    norm = np.sqrt((values * values).apply_operator("ReduceSum"))
    values = values / np.maximum(norm, np.finfo(np.float64).tiny)
    outputs = values.reshape(1, -1).apply_operator("MatMul", weights.astype(np.float64))
    length = (symbols.apply_operator("Shape") - 2).astype(np.float64)
    numbers = [_emit_numbers(text, model.number_count)] if model.number_count else []
    return np.where(length > 0, _concatenate(outputs.reshape(-1), length, *numbers), np.nan)


def _emit_symbols(text: Tensor, alphabet: Alphabet) -> Any:
    """Emit `Alphabet.to_symbols` for one text."""
    padded = emit_string_concat(text.graph.add_constant([" "]), text, " ")
    table = dict(zip(map(chr, alphabet.code_points), alphabet.symbols.tolist(), strict=True))
    symbols = text.graph.emit_lookup(_tokenize(padded, "."), table, float(UNKNOWN)).astype(np.int64)
    symbols = symbols.apply_operator("Compress", symbols != IGNORED)
    is_kept = (symbols != SPACE) | _shift_right(symbols != SPACE, True)
    return symbols.apply_operator("Compress", is_kept)


def _emit_word_hashes(symbols: Any) -> Any:
    """The terms of a word's hash are summed as a difference of cumulative sums."""
    graph, multipliers = symbols.graph, ngrams.POSITION_MULTIPLIERS
    is_boundary = (symbols.apply_operator("BitwiseAnd", 1) == 1) | (symbols == SPACE)
    is_start = is_boundary | _shift_right(is_boundary, True)
    indices = graph.add_node("Range", 0, symbols.apply_operator("Size"), 1, dtype=np.int64)
    starts = indices.apply_operator("Compress", is_start)
    positions = indices - starts.take(is_start.astype(np.int64).apply_operator("CumSum", 0) - 1)
    factors = graph.add_constant(multipliers).take(np.minimum(positions, len(multipliers) - 1))
    sums = _mask(symbols * factors).apply_operator("CumSum", 0, exclusive=1).take(starts)
    # The last token is a space, so every word has a successor.
    hashes = _mask(_slice(sums, 1, _END) - _slice(sums, 0, -1))
    return hashes.apply_operator("Compress", _slice(symbols.take(starts), 0, -1) != SPACE)


def _iterate_buckets(tokens: Any, sizes: Sequence[int], multiplier: int) -> Iterator[Any]:
    hashes = _mask((tokens + 1) * multiplier)
    for size in range(1, max(sizes, default=0) + 1):
        if size > 1:
            hashes = _mask((_slice(hashes, 0, -1) + _slice(tokens, size - 1, _END)) * multiplier)
        if size in sizes:
            yield hashes / 2 ** (ngrams.HASH_BITS - ngrams.BUCKET_BITS)  # Integer division.


def _emit_numbers(text: Tensor, count: int) -> Any:
    padding = text.graph.add_constant(["NaN"] * count)
    tokens = _slice(_concatenate(_tokenize(text, NUMBER.pattern), padding), 0, count)
    numbers: Any = emit_replace(tokens, ",", "").astype(np.float64)
    return np.where(numbers > MAX_NUMBER, MAX_NUMBER, numbers)


def _tokenize(text: Tensor, pattern: str) -> Tensor:
    """Return the matches of ``pattern``. The pattern "." matches line breaks too."""
    tokens = text.apply_operator("Tokenizer", tokenexp=pattern, mark=0, mincharnum=1, pad_value="")
    return tokens.apply_operator("Squeeze", np.zeros(1, np.int64))


def _concatenate(first: Tensor, *others: Tensor) -> Any:
    return first.apply_operator("Concat", *others, axis=0)


def _slice(vector: Tensor, start: int, stop: int) -> Any:
    return vector.apply_operator("Slice", np.array([start], np.int64), np.array([stop], np.int64))


def _shift_right(mask: Tensor, first: bool) -> Any:
    return _concatenate(mask.graph.add_constant([first]), _slice(mask, 0, -1))


def _mask(hashes: Tensor) -> Any:
    return hashes.apply_operator("BitwiseAnd", ngrams.HASH_MASK)
