"""Scored splits keep the copies of a row on one side."""

import json

import numpy as np
import polars as pl
import pytest

from ranvier import MLPRegressor, TabularRegressor
from ranvier.cli import main
from ranvier.cli.experiment.runner import plan_experiment
from ranvier.cli.experiment.streaming import StreamingTable
from ranvier.cli.labeled_frames import NonFeatureColumns, create_labeled_data
from ranvier.diagnosis.comparison_data import prepare_splits
from ranvier.diagnosis.retrainers import FitArguments, create_retrainer
from ranvier.diagnosis.trials import TrialRunner
from ranvier.evaluation.metrics import evaluate_predictions
from ranvier.reporting.holdout_evaluation import evaluate_model
from ranvier.tables import profiling


@pytest.fixture
def frame(rng):
    values = rng.normal(size=(200, 6))
    distinct = pl.DataFrame(values, list("abcdef"))
    return pl.concat([distinct.with_columns(y=values[:, 0] + rng.normal(size=200))] * 5)


@pytest.mark.parametrize("option", ["group", "time"])
@pytest.mark.parametrize("level_count", [8, 5000])
def test_copies_combine_with_groups_and_times(frame, rng, option, level_count):
    frame = frame.with_columns(key=rng.integers(level_count, size=len(frame)))
    data = create_labeled_data(frame, NonFeatureColumns("y", **{option: "key"}))
    plan = plan_experiment(data, {"columns": {"key": "drop"}})
    training, held_out = plan.training.features, plan.held_out.features
    assert min(len(training), len(held_out)) > 20
    assert set(training["a"]).isdisjoint(held_out["a"])
    assert set(training["key"]).isdisjoint(held_out["key"])


def test_copies_count_once_in_the_margins(frame):
    held_out = plan_experiment(create_labeled_data(frame, NonFeatureColumns("y")), {}).held_out
    y = held_out.target.to_numpy()
    actual, expected = (
        evaluate_predictions(targets, {"network": 0 * targets}, groups=groups)
        .metrics[0]
        .estimates["network"]
        for targets, groups in ((y, held_out.get_group_ids()), (np.unique(y), None))
    )
    assert actual == pytest.approx(expected)


def test_streamed_training_rows_exclude_copies_outside_the_sample(frame, monkeypatch):
    monkeypatch.setattr(profiling, "MAX_SAMPLE_ROWS", 300)
    table = StreamingTable(
        lambda: frame.iter_slices(128), frame.columns, NonFeatureColumns("y"), None, 0, print
    )
    plan = table.plan_experiment({})
    training = pl.concat(list(plan.training_source))
    assert set(training["a"]) == set(frame["a"]) - set(plan.held_out.features["a"])


@pytest.mark.parametrize("stream", ["--stream", "--no-stream"])
def test_train_counts_copies_and_scores_new_rows(frame, tmp_path, capsys, stream):
    frame.write_csv(path := tmp_path / "table.csv")
    with pytest.raises(SystemExit, match="0"):
        main(["train", str(path), "--target", "y", "--effort", "fast", "--json", stream])
    result = json.loads(capsys.readouterr().out)
    assert result["duplicates"] == {"rows": 800, "rows_checked": 1000}
    assert 0.1 < result["scores"]["r2"]["network"]["value"] < 0.75


def test_report_scores_a_model_on_rows_without_copies_in_training(frame):
    data = FitArguments(frame.drop("y"), frame["y"])
    model = TabularRegressor(effort="fast").fit(data.X, data.y)
    _, (predictions,), _ = evaluate_model(model, data, None, 0)
    assert set(np.unique_counts(predictions.y_true).counts) == {5}


def test_comparison_parts_share_no_row(frame):
    parts = prepare_splits(frame.drop("y"), frame["y"], None, None, 0)[:3]
    assert sum(len(np.unique(part.targets)) for part in parts) == 200


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_diagnosis_splits_share_no_row(frame):
    data = FitArguments(frame.drop("y").to_numpy(), frame["y"].to_numpy())
    model = MLPRegressor(hidden_layer_sizes=8, solver="lbfgs", max_iter=10, random_state=0)
    retrainer, _ = create_retrainer(model.fit(data.X, data.y), data, None)
    splits = TrialRunner(retrainer, None, 100_000, 0).splits
    assert len(splits) == 2
    for training, held_out, _ in splits:
        assert set(training.targets.flat).isdisjoint(held_out.targets.flat)
