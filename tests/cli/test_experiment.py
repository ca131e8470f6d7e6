"""An experiment's splits and baselines."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from ranvier.cli.experiment.runner import plan_experiment, run_experiment
from ranvier.cli.labeled_frames import NonFeatureColumns, create_labeled_data
from ranvier.evaluation import baselines

FAST = {"effort": "fast"}


def make_data(**columns):
    metadata = {name: name for name in ("weight", "group", "time") if name in columns}
    return create_labeled_data(pl.DataFrame(columns), NonFeatureColumns("y", **metadata))


def predict_baseline(data):
    plan = plan_experiment(data, FAST)
    return plan.held_out, baselines.predict_linear(plan.encoder, plan.training, plan.held_out)


def test_split_is_stratified_and_trains_on_a_singleton_class():
    labels = np.repeat([0, 1, 2, 3], [170, 20, 10, 1])
    data = make_data(x=0, y=labels)
    split = data.split(seed=0)
    assert sorted([*split.training, *split.held_out]) == list(range(201))
    assert np.bincount(labels[split.held_out]).tolist() == [34, 4, 2]
    assert split.held_out.tolist() != data.split(seed=1).held_out.tolist()


@pytest.mark.parametrize("seed", range(20))
def test_training_rows_exclude_held_out_groups_and_later_times(seed):
    rng = np.random.default_rng(seed)
    row_count = rng.integers(30, 200)
    group = rng.integers(rng.integers(5, 30), size=row_count)
    time, y = group + rng.integers(5, size=row_count), rng.integers(3, size=row_count)
    for metadata in ({"group": group}, {"time": time}, {"group": group, "time": time}):
        training, held_out = make_data(y=y, **metadata).split(seed)
        assert 0 < len(held_out) < row_count
        assert "group" not in metadata or set(group[training]).isdisjoint(group[held_out])
        assert "time" not in metadata or time[training].max() < time[held_out].min()
        assert len(metadata) == 2 or len(training) + len(held_out) == row_count


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"y": range(9)}, "Only 9 rows"),
        ({"y": list("abcdefghijkl")}, "Every row is a class of its own"),
        ({"y": range(30), "time": 1}, "the same time="),
        ({"y": range(8 * 4), "time": [*range(8)] * 4, "group": sorted("abcd" * 8)}, "same time"),
        ({"y": [0] * 18 + [1] * 2, "time": range(20)}, "all have the target '0'"),
    ],
)
def test_plan_rejects_rows_that_cannot_be_split(columns, message):
    with pytest.raises(ValueError, match=message):
        plan_experiment(make_data(**columns), FAST)


def test_linear_baseline_fits_a_linear_function(rng, monkeypatch):
    size, town = rng.normal(size=5000), rng.choice(["a", "b", "c"], 5000)
    size[::10] = np.nan
    y = 1e6 * (np.nan_to_num(size, nan=7) + 3 * (town == "b"))
    monkeypatch.setattr(baselines, "MAX_COST", 1)
    held_out, y_pred = predict_baseline(make_data(size=size * 1e200, town=town, y=y))
    np.testing.assert_allclose(y_pred, held_out.target, atol=1e4)


def test_linear_baseline_does_not_overfit_a_wide_table(rng):
    noise = {f"x{index}": rng.normal(size=100) for index in range(60)}
    held_out, y_pred = predict_baseline(make_data(**noise, y=rng.random(100) < 0.5))
    assert -np.log(y_pred[range(20), held_out.encode_targets([False, True])]).mean() < 0.85


@pytest.mark.usefixtures("short_training")
def test_held_out_rows_have_no_effect_on_any_model(rng):
    a, noise = rng.normal(size=(2, 200))
    data = make_data(a=a, y=a + noise)
    factor = np.ones(200)
    factor[data.split(seed=0).held_out[1:]] = 1000
    inputs, targets = data.features * pl.Series(factor), data.target * factor
    changed = replace(data, dataset=data.dataset._replace(inputs=inputs, targets=targets))
    first, second = (run_experiment(plan_experiment(variant, FAST)) for variant in (data, changed))
    for model, y_pred in first.y_pred.items():
        assert y_pred[0] == second.y_pred[model][0]
