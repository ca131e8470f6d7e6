"""Columns that leak the target are reported, and merely predictive ones are not."""

import json

import numpy as np
import polars as pl
import pytest
from sklearn import datasets

from ranvier.cli import main
from ranvier.cli.experiment.leakage import find_leaking_columns
from ranvier.cli.labeled_frames import NonFeatureColumns, create_labeled_data
from ranvier.tables import Encoder

ROW_COUNT = 300


def find_leaks(**columns):
    data = create_labeled_data(pl.DataFrame(columns), NonFeatureColumns("y"))
    return find_leaking_columns(Encoder.fit(data.features), data)


def test_copies_of_a_regression_target_are_reported(rng):
    y, noise = rng.normal(size=(2, ROW_COUNT))
    leaks = {
        "scaled": 1.2 * y,
        "monotone": np.exp(-3 * y),
        "noisy": y + 0.1 * noise,
        "partial": np.where(noise > 0.5, np.nan, y),
        "binned": [f"bin {index}" for index in (y * 4).astype(int)],
    }
    assert find_leaks(y=y, useful=y + 0.5 * noise, **leaks) == list(leaks)


def test_copies_of_class_labels_are_reported(rng):
    y, noise = rng.integers(3, size=ROW_COUNT), rng.normal(size=ROW_COUNT)
    leaks = {
        "renamed": np.array(["p", "q", "r"])[y],
        "noisy": y + 0.05 * noise,
        "missing": np.where(y == 1, np.nan, noise),
        "present": ["yes" if label == 2 else None for label in y],
    }
    identifiers = [f"key {index // 2}" for index in range(ROW_COUNT)]
    assert find_leaks(y=y, useful=y + 0.5 * noise, key=identifiers, **leaks) == list(leaks)


def test_rare_class_gives_no_false_positive(rng):
    y = np.arange(ROW_COUNT) < 4
    assert find_leaks(y=y, a=rng.normal(size=ROW_COUNT), b=rng.integers(2, size=ROW_COUNT)) == []


def test_single_feature_is_not_reported(rng):
    x = rng.normal(size=ROW_COUNT)
    assert find_leaks(x=x, y=3 * x) == []


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "diabetes"])
def test_reference_datasets_give_no_false_positive(name):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    assert find_leaks(y=y, **{f"x{index}": column for index, column in enumerate(X.T)}) == []


@pytest.mark.usefixtures("short_training")
def test_train_reports_the_leaking_column(rng, tmp_path, capsys):
    x, y = rng.normal(size=(2, ROW_COUNT))
    pl.DataFrame({"x": x, "with_tax": 1.2 * y, "y": y}).write_csv(path := tmp_path / "table.csv")
    with pytest.raises(SystemExit, match="0"):
        main(["train", str(path), "--target", "y", "--effort", "fast", "--json"])
    result = json.loads(capsys.readouterr().out)
    assert result["leaking_columns"] == ["with_tax"]
    assert any("with_tax" in message and "--drop" in message for message in result["notes"])
