"""The symbols, n-grams and inputs of a text column."""

import numpy as np
import polars as pl
import pytest
from text_tables import make_reviews

from ranvier.tables import CellError, Encoder
from ranvier.tables.limits import MAX_TEXT_CHARACTERS
from ranvier.tables.text import ngrams
from ranvier.tables.text.alphabet import Alphabet
from ranvier.tables.text.encoder import MAX_NUMBER, TextModel, count_leading_numbers
from ranvier.tables.text.vocabulary import MIN_ROWS, Vocabulary


def list_buckets(texts, sizes=(3, 4)):
    blocks = ngrams.iterate_ngrams(texts, Alphabet.fit(texts, 1), sizes)
    return [set(b.buckets[b.rows == row].tolist()) for b in blocks for row in range(len(b.lengths))]


@pytest.mark.parametrize(
    ("text", "variant"),
    [
        ("cafe creme", " CAFÉ\t\u00a0cre\u0300me\n"),
        ("привет", "ПРИВЕТ"),
        ("οδος", "ΟΔΌΣ"),
        ("it's 74", "it’s ７４"),
        ("❤", "❤\ufe0f"),
    ],
)
def test_variants_have_equal_ngrams(text, variant):
    first, second, other = list_buckets([text, variant, text + "x"])
    assert first == second != other


@pytest.mark.parametrize(
    ("text", "word_count"),
    [("one two three", 3), ("no,yes!", 4), ("東京都", 3), ("👍😀", 2), ("", 0)],
)
def test_text_has_one_bucket_for_each_word_and_word_pair(text, word_count):
    assert len(list_buckets([text], ())[0]) == max(0, 2 * word_count - 1)


def test_buckets_are_those_that_saved_models_expect():
    assert sorted(list_buckets(["ab c"], (4,))[0]) == [
        407257,
        462745,
        558085,
        1088584,
        1261900,
        2028560,
    ]


def test_ngrams_do_not_depend_on_other_rows_or_block_size(monkeypatch):
    texts = ["", *make_reviews(40)["review"], "a", " "]
    expected = [list_buckets([text])[0] for text in texts]
    assert list_buckets(texts) == expected
    monkeypatch.setattr(ngrams, "_BLOCK_CHARACTERS", 100)
    assert list_buckets(texts) == expected


@pytest.mark.parametrize(("row_count", "is_kept"), [(MIN_ROWS - 1, False), (MIN_ROWS, True)])
def test_vocabulary_keeps_only_ngrams_of_enough_rows(row_count, is_kept):
    texts = ["the quick brown fox"] * 20 + ["bronwick " * 10] * row_count
    vocabulary, matrix = Vocabulary.fit(texts, 1000)
    assert np.isin(list(list_buckets(["bronwick"], ())[0]), vocabulary.buckets).all() == is_kept
    np.testing.assert_allclose((matrix * matrix).sum(axis=1), 1, rtol=1e-6)


def test_model_extracts_length_and_leading_numbers():
    texts = ["113 Nm @ 4,200.5 rpm", "74 bhp", "call 5551234567890", "\u200d"]
    vocabulary = Vocabulary.fit(texts, 10)[0]
    weights = np.zeros((0, len(vocabulary.buckets)), np.float32)
    expected = [[20, 113, 4200.5], [6, 74, np.nan], [18, MAX_NUMBER, np.nan], [np.nan] * 3]
    np.testing.assert_array_equal(TextModel(vocabulary, weights, 2).transform(texts).T, expected)
    assert count_leading_numbers(texts) == 1
    assert count_leading_numbers([f"{text} {'long ' * 20}" for text in texts]) == 0


def test_encoder_rejects_text_over_length_limit():
    texts = ["a", "b" * MAX_TEXT_CHARACTERS, "c" * (MAX_TEXT_CHARACTERS + 1)]
    frame = pl.DataFrame({"note": texts})
    encoder = Encoder.fit(frame[:2], {"note": "text"})
    assert len(encoder.encode(frame[:2])) == 2
    with pytest.raises(CellError, match=r"'note', row 2: the text exceeds .* 100,000 characters"):
        encoder.encode(frame)
    with pytest.raises(CellError, match="row 2"):
        Encoder.fit(frame)
    assert Encoder.fit(frame.with_row_index("x"), {"note": "drop"}).schema.used == ["x"]
