"""Text models in model files and in ONNX graphs."""

from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import polars as pl
import pytest
from text_tables import SMALL_NETWORK, make_jobs, make_reviews

import ranvier as rv
from ranvier.tables.text import ngrams

pytestmark = pytest.mark.filterwarnings("ignore::ranvier.DataWarning")
RARE_WORD = "marmalade"
TEXTS = [
    *("", " ", None, " n/a\n", "none", "x", "\u200d", "\0", "superb " * 10_000, "a" * 50),
    *(
        "SUPERB, DÉLICIEUX!",
        "de\u0301licieux\r\n",
        "東京の ホテル",
        "👍🏽 dreadful",
        "1,234.5 x 9" * 2,
    ),
]


@pytest.fixture(scope="module")
def table():
    """Has a text column, a column of short texts with numbers, and a category that is text too."""
    frame = make_reviews(900).hstack(make_jobs(900))
    index = pl.int_range(pl.len())
    suffix = pl.when(index < 4).then(pl.lit(f" {RARE_WORD}")).otherwise(pl.lit(""))
    return frame.select(
        "size",
        review=pl.col("review")
        + pl.when(index % 9 == 0).then(pl.lit(" 東京 👍")).otherwise(suffix),
        title=pl.when(index < 4).then(pl.lit(f"Chief {RARE_WORD}")).otherwise("title"),
        engine=pl.format("{} bhp @ {} rpm", index % 300, index),
        target=pl.col("score") + pl.col("salary") + (index % 300) / 100,
    )


@pytest.fixture(scope="module")
def model(table):
    model = rv.TabularRegressor(plain=SMALL_NETWORK, columns={"engine": "text"})
    model.fit(table.drop("target"), table["target"])
    assert [model.schema_[name].role for name in ("review", "title")] == [
        "text",
        "category and text",
    ]
    return model


@pytest.fixture(scope="module")
def new_rows(table):
    unusual = pl.DataFrame({"size": 0.0, **dict.fromkeys(["review", "title", "engine"], TEXTS)})
    return pl.concat([table.drop("target")[:50], unusual])


def test_loaded_model_predicts_identically(model, new_rows, tmp_path):
    rv.save(model, path := tmp_path / "model.safetensors")
    loaded = rv.load(path)
    assert loaded.schema_ == model.schema_
    np.testing.assert_array_equal(loaded.predict(new_rows), model.predict(new_rows))
    assert RARE_WORD.encode() not in path.read_bytes()


def test_rare_word_has_no_weight(model):
    vocabulary = model.encoder_.encodings["review"].model.vocabulary
    for word, is_known in [(RARE_WORD, False), ("mediocre", True)]:
        (block,) = ngrams.iterate_ngrams([word], vocabulary.alphabet, vocabulary.character_sizes)
        assert set(np.isin(block.buckets, vocabulary.buckets)) == {is_known}


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [("buckets", 2**21, "must be between"), ("idf", 0, "must be positive")],
)
def test_load_rejects_invalid_vocabulary(model, tmp_path, monkeypatch, field, value, message):
    encoding = model.encoder_.encodings["review"]
    vocabulary = encoding.model.vocabulary
    invalid = replace(vocabulary, **{field: np.full_like(getattr(vocabulary, field), value)})
    encoding = replace(encoding, model=replace(encoding.model, vocabulary=invalid))
    monkeypatch.setitem(model.encoder_.encodings, "review", encoding)
    rv.save(model, path := tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match=f"text.{field} {message}"):
        rv.load(path)


def test_onnx_graph_matches_model_on_raw_strings(model, new_rows, tmp_path):
    rv.to_onnx(model, path := tmp_path / "model.onnx")
    onnx.checker.check_model(path, full_check=True)
    assert RARE_WORD.encode() not in path.read_bytes()
    session = onnxruntime.InferenceSession(path)
    feed = {column.name: column.to_numpy() for column in new_rows.fill_null("")}
    np.testing.assert_allclose(session.run(None, feed)[0], model.predict(new_rows), atol=1e-4)
    assert session.run(None, {name: array[:0] for name, array in feed.items()})[0].shape == (0,)
