"""Text columns of streamed tables, on Dask, and on the command line."""

import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest
from text_tables import SMALL_NETWORK, compute_rmse, draw_words, make_jobs, make_reviews

import ranvier as rv
from ranvier.cluster import DaskTabularRegressor
from ranvier.estimators.tabular import streaming
from ranvier.recipe import Plain

pytestmark = [
    pytest.mark.usefixtures("small_limits"),
    pytest.mark.filterwarnings("ignore::ranvier.ExcludedColumnWarning"),
]
REVIEWS, NEW_REVIEWS = make_reviews(2500), make_reviews(400, seed=1)
SHORT_TRAINING = Plain((16,), epochs=4, learning_rate=0.02)


@pytest.mark.parametrize("stream", [False, True])
def test_file_is_fitted_and_predicted_with_text(tmp_path, stream):
    REVIEWS.write_csv(path := tmp_path / "reviews.csv")
    model = rv.TabularRegressor(plain=SHORT_TRAINING).fit(path, "score", stream=stream)
    assert model.schema_.used == ["review", "size"]
    assert compute_rmse(model, NEW_REVIEWS) < 0.6
    np.testing.assert_allclose(model.predict(path), model.predict(REVIEWS), atol=1e-5)


def test_streamed_category_and_text_has_categories_of_full_table():
    jobs = make_jobs(3000)
    model = rv.TabularRegressor(plain=SMALL_NETWORK).fit(jobs, "salary", stream=True)
    assert len(model.encoder_.encodings["title"].category.categories) == jobs["title"].n_unique()
    assert compute_rmse(model, make_jobs(300, seed=1), "salary") < 0.45


@pytest.mark.filterwarnings("ignore::ranvier.NoLearningWarning")
@pytest.mark.parametrize("groups", [None, "entity"])
def test_shards_do_not_reveal_random_targets(rng, monkeypatch, groups):
    """The sample lacks some rows of an entity, which are copies or else members of its group."""
    entities = rng.permutation(np.arange(800).repeat(3))
    notes = [" ".join(row) for row in rng.choice(draw_words(rng, 400), (800, 12))[entities]]
    frame = pl.DataFrame({"note": notes, "y": rng.normal(size=800)[entities]})
    if groups:
        frame = frame.with_columns(
            pl.col("note") + pl.Series(draw_words(rng, 2400)), entity=entities
        )
    encode, batches = streaming.TextFolds.encode, []

    def record(self, batch, *arguments):
        inputs = encode(self, batch, *arguments)
        batches.append(np.stack([inputs[:, 0], batch["y"]]))
        return inputs

    monkeypatch.setattr(streaming.TextFolds, "encode", record)
    model = rv.TabularRegressor(plain=SHORT_TRAINING, columns={"note": "text"})
    model.fit(frame, "y", groups=groups, stream=True)
    assert np.corrcoef(model.encoder_.encode(frame)[:, 0], frame["y"])[0, 1] > 0.5
    assert abs(np.corrcoef(np.hstack(batches[1:]))[0, 1]) < 0.15


def test_dask_fits_and_predicts_with_text(client):
    model = DaskTabularRegressor(client=client, plain=SHORT_TRAINING)
    model.fit(dd.from_pandas(REVIEWS.to_pandas(), npartitions=3), "score", stream=True)
    predictions = model.predict(dd.from_pandas(NEW_REVIEWS.to_pandas(), npartitions=2))
    errors = np.asarray(client.compute(predictions).result()) - NEW_REVIEWS["score"].to_numpy()
    assert errors.std() < 0.6


@pytest.mark.parametrize("stream", ["--stream", "--no-stream"])
def test_train_command_lists_and_saves_text_columns(ranvier, stream):
    REVIEWS[:1800].hstack(make_jobs(1800)[["title"]]).write_csv("reviews.csv")
    flags = ["--text", "title", "--categorical", "title", "--hidden", "16"]
    flags += ["--epochs", "4", "--learning-rate", "0.02"]
    flags += ["--no-report"] * (stream == "--no-stream")  # tests/cli has a report of such a model.
    status, output, error = ranvier("reviews.csv", "--target", "score", stream, *flags, "-o", "m")
    assert status == 0, error
    assert "Categorical title\nText        review, title\n" in output
    assert rv.load("m").schema_["title"].role == "category and text"
    assert compute_rmse(rv.load("m"), NEW_REVIEWS.hstack(make_jobs(400)[["title"]])) < 0.7
