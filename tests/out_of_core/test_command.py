"""`ranvier train --stream`."""

import json

import numpy as np
import polars as pl
import pytest

import ranvier as rv
from ranvier.estimators.tabular import streaming

pytestmark = pytest.mark.usefixtures("small_limits")
BASE_OPTIONS = "--hidden", 16, "--epochs", 2, "--learning-rate", 0.02, "--stream", "--json"


@pytest.fixture
def train(ranvier):
    def run(table, target, *options):
        table.write_csv("table.csv")
        status, output, error = ranvier("table.csv", "--target", target, *BASE_OPTIONS, *options)
        assert status == 0, error
        return json.loads(output)

    return run


@pytest.fixture
def encoded_batches(monkeypatch):
    """The batches that were encoded into shards."""
    batches, original = [], streaming.ShardEncoder.__call__
    monkeypatch.setattr(
        streaming.ShardEncoder,
        "__call__",
        lambda self, batch: batches.append(batch) or original(self, batch),
    )
    return batches


def test_sorted_file_with_missing_labels_is_scored_and_saved(train, sizes, new_sizes):
    with_nulls = pl.when(pl.int_range(pl.len()) % 100 > 0).then("size")
    result = train(sizes.with_columns(with_nulls), "size", "--epochs", 6, "-o", "model")
    assert result["streamed"]
    assert result["rows"] == {"all": 3960, "training": 3660, "held_out": 300}
    assert result["saved"]["rows"] == 3960
    assert result["scores"]["accuracy"]["network"]["value"] > 0.85
    assert rv.load("model").score(new_sizes, new_sizes["size"]) > 0.85


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        (["0", "1", "other"], []),
        ([2**53, 2**53 + 1, 2**53 + 2], ["--task", "classification"]),
        (["01", "02", "3"], ["--categorical", "Amount"]),
    ],
)
def test_labels_are_typed_over_the_entire_file(train, sales, labels, options):
    column = pl.Series(labels).gather(np.arange(4000) * 3 // 4000)
    train(sales.with_columns(amount=column), "amount", *options, "-o", "model", "--no-report")
    assert rv.load("model").classes_.tolist() == labels


def test_labels_take_the_most_frequent_spelling_of_the_entire_file(train, sales):
    # "low" leads by one row, which a sample cannot show.
    counts = {"LOW": 1000, "low": 1001, "High": 1000, "high": 999}
    labels = np.repeat(list(counts), list(counts.values()))
    train(sales.with_columns(amount=labels), "amount", "-o", "model", "--no-report")
    assert rv.load("model").classes_.tolist() == ["High", "low"]


def test_training_excludes_held_out_groups(train, sales, encoded_batches):
    result = train(sales, "amount", "--group", "shop")
    training = pl.concat(encoded_batches)
    assert (training["shop"].n_unique(), len(training)) == (10, result["rows"]["training"])


def test_training_excludes_rows_after_the_time_split(train, sales, encoded_batches, rng):
    train(sales.with_columns(day=rng.permutation(len(sales))), "amount", "--time", "day")
    days = np.sort(pl.concat(encoded_batches)["day"])
    np.testing.assert_array_equal(days, range(len(days)))
    assert len(days) == pytest.approx(0.8 * len(sales), rel=0.05)
