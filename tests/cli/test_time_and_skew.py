"""The commands on a table with a trend, and on a skewed target."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import ranvier as rv
from ranvier.diagnosis import trials

pytestmark = pytest.mark.usefixtures("short_training")

TRAIN = "train", "--effort", "fast", "-o", "model.safetensors"


@pytest.fixture
def sales(ranvier, rng):
    """sales.csv holds the first 400 days, and next.csv the rest."""
    days = np.arange(500)
    columns = {"date": np.datetime64("2021-01-01") + days, "y": days + rng.normal(50, 5, 500)}
    frame = pl.DataFrame(columns)
    frame[:400].write_csv("sales.csv")
    frame[400:].write_csv("next.csv")
    return frame


def test_random_split_also_scores_latest_rows(ranvier, sales):
    result = json.loads(ranvier(*TRAIN, "sales.csv", "--target", "y", "--json").output)
    assert result["trend"] == result["latest_rows"]["column"] == "date"
    assert result["latest_rows"]["rows"] == {"training": 320, "held_out": 80}
    assert result["latest_rows"]["scores"]["r2"]["network"]["value"] > 0.8
    page = Path("model.html").read_text(encoding="utf-8")
    assert "latest 80 by date" in page
    assert "continue its trend" in page


@pytest.mark.parametrize("stream", ["--stream", "--no-stream"])
@pytest.mark.usefixtures("minimal_training")
def test_time_option_continues_trend(ranvier, sales, stream):
    result = ranvier(*TRAIN, "sales.csv", "--target", "y", "--time", "date", stream, "--no-report")
    assert "Latest rows" not in result.output
    assert rv.load("model.safetensors").time_column_ == "date"
    table = ranvier("predict", "model.safetensors", "next.csv").table
    assert abs(table["prediction"] - sales["y"][400:]).mean() < 8


@pytest.mark.usefixtures("minimal_training")
def test_diagnosis_trials_keep_time_blocks_together(ranvier, sales, monkeypatch):
    ranvier(*TRAIN, "sales.csv", "--target", "y", "--time", "date", "--no-report")
    groups, original = [], trials.iterate_folds

    def record_groups(rows, *arguments):
        groups.extend(rows.groups)
        return original(rows, *arguments)

    monkeypatch.setattr(trials, "iterate_folds", record_groups)
    assert ranvier("diagnose", "model.safetensors", "sales.csv", "--budget", 0).status == 0
    assert groups == (np.arange(400) // 20).tolist()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--target-transform log", {"target_transform": "log"}),
        ("--loss tweedie --power 1.2", {"loss": "tweedie", "power": 1.2}),
    ],
)
@pytest.mark.usefixtures("minimal_training")
def test_regression_options_reach_model_and_predict_writes_quantiles(ranvier, options, expected):
    arguments = "shops.csv", "--target", "rent", "--no-report", *options.split()
    assert ranvier(*TRAIN, *arguments).status == 0
    assert expected.items() <= rv.load("model.safetensors").get_params().items()
    table = ranvier("predict", "model.safetensors", "shops.csv", "--quantiles", "0.1,0.9").table
    assert (table["prediction_q0.1"] < table["prediction_q0.9"]).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--target town --loss gamma", "--loss applies to regression"),
        ("--target rent --power 1.2", "--power needs --loss tweedie"),
        ("--target rent --loss tweedie --power 3", "power must"),
        ("--target rent --loss cross_entropy", "--loss takes a regression loss"),
        ("--target rent --loss gamma --target-transform log", "with --target-transform log"),
    ],
)
def test_invalid_regression_options_are_rejected(ranvier, options, message):
    assert message in ranvier("train", "shops.csv", *options.split()).error_message


def test_invalid_quantiles_option_is_rejected(ranvier, models):
    result = ranvier("predict", models["rent"], "shops.csv", "--quantiles", "10,90")
    assert "levels between 0 and 1" in result.error_message
    result = ranvier("predict", models["town"], "shops.csv", "--quantiles", "0.5")
    assert "--quantiles needs a tabular regression model" in result.error_message
