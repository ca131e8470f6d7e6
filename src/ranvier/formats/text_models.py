"""Serialize the model of a text column."""

import numpy as np

from ranvier.formats.fields import FieldReader, JsonObject
from ranvier.tables.text.alphabet import CODE_POINT_COUNT, IGNORED, SPACE, Alphabet
from ranvier.tables.text.encoder import MAX_NUMBER_COUNT, TextModel
from ranvier.tables.text.ngrams import BUCKET_COUNT
from ranvier.tables.text.vocabulary import Vocabulary
from ranvier.typing import Array

_MAX_CHARACTER_SIZE = 8


def serialize_text_model(model: TextModel) -> JsonObject:
    vocabulary = model.vocabulary
    return {
        "code_points": vocabulary.alphabet.code_points,
        "symbols": vocabulary.alphabet.symbols,
        "character_sizes": np.array(vocabulary.character_sizes, np.int32),
        "buckets": vocabulary.buckets,
        "idf": vocabulary.idf,
        "weights": model.weights,
        "number_count": model.number_count,
    }


def deserialize_text_model(fields: FieldReader) -> TextModel:
    def get_integers(name: str, start: int, stop: int, size: int | None = None) -> Array:
        array = fields.get_array(name, np.int32, size)
        is_valid = ((start <= array) & (array < stop)).all()
        fields.require(is_valid, name, f"must be between {start} and {stop - 1}")
        return array

    code_points = get_integers("code_points", 0, CODE_POINT_COUNT)
    symbols = get_integers("symbols", IGNORED, 2 * CODE_POINT_COUNT, len(code_points))
    has_space = symbols[code_points == ord(" ")].tolist() == [SPACE]
    fields.require(has_space, "symbols", f"must map the space to {SPACE}")
    sizes = tuple(get_integers("character_sizes", 1, _MAX_CHARACTER_SIZE + 1).tolist())
    buckets = get_integers("buckets", 0, 2 * BUCKET_COUNT)
    idf = fields.get_finite_array("idf", np.float32, len(buckets))
    fields.require((idf > 0).all(), "idf", "must be positive")
    weights = fields.get_finite_array("weights", np.float32, None, len(buckets))
    fields.require(len(weights) <= BUCKET_COUNT, "weights", "has too many outputs")
    count = fields.get_int("number_count")
    fields.require(count <= MAX_NUMBER_COUNT, "number_count", f"must be at most {MAX_NUMBER_COUNT}")
    return TextModel(
        Vocabulary(Alphabet(code_points, symbols), sizes, buckets, idf), weights, count
    )
