"""Which series are given a trend."""

import numpy as np
import pytest

from ranvier.recipe import Dataset, EnsembleConfig, Plain, TaskSpec
from ranvier.recipe.backtest import fit_time_effects
from ranvier.recipe.config import TimeInput

DAYS = np.arange(730.0)
SEASON = 5 * np.sin(2 * np.pi * DAYS / 365 + 1)


def fit_effects(inputs, targets, validation=None, **options):
    inputs = np.reshape(inputs, (len(targets), -1))
    task = TaskSpec((0,) * inputs.shape[1], time_inputs=(TimeInput(0, 365),))
    rows = Dataset(inputs, targets[:, np.newaxis])
    return fit_time_effects(task, rows, validation, EnsembleConfig(**options))


@pytest.mark.parametrize(
    "create_series",
    [
        pytest.param(lambda noise: noise, id="stationary"),
        pytest.param(lambda noise: noise.cumsum(), id="random walk"),
        pytest.param(lambda noise: noise.cumsum() / 5 + noise[::-1], id="noisy random walk"),
        pytest.param(lambda noise: noise + SEASON, id="seasonal"),
        pytest.param(lambda noise: noise + np.minimum(DAYS, 500) / 20, id="ended trend"),
        pytest.param(np.ones_like, id="constant"),
    ],
)
def test_series_without_trend_gets_none(create_series):
    for seed in range(6):
        noise = np.random.default_rng(seed).normal(size=len(DAYS))
        assert fit_effects(DAYS, create_series(noise)).trend is None


@pytest.mark.parametrize(
    ("signal", "expected"),
    [(-0.02 * DAYS, -0.02), (0.01 * DAYS + SEASON, 0.01), (np.maximum(DAYS, 365) / 10, 0.1)],
    ids=["falling", "seasonal", "late start"],
)
def test_trend_has_latest_slope(signal, expected, rng):
    trend = fit_effects(DAYS, signal + rng.normal(size=len(DAYS))).trend
    assert trend.slopes[-1, 0] == pytest.approx(expected, rel=0.15)


def test_random_walk_with_many_rows_per_date_and_month_input_gets_no_trend():
    days = np.repeat(np.arange(200.0), 15)
    for seed in range(5):
        rng = np.random.default_rng(seed)
        targets = np.repeat(rng.normal(size=200).cumsum(), 15) + rng.normal(size=len(days))
        assert fit_effects(np.column_stack([days, days // 30]), targets).trend is None


def test_trend_that_another_input_explains_is_not_continued(rng):
    is_premium = rng.random(len(DAYS)) < DAYS / DAYS.max()
    targets = 10 * is_premium + rng.normal(size=len(DAYS))
    assert fit_effects(np.column_stack([DAYS, is_premium]), targets).trend is None


def test_missing_and_placeholder_times_do_not_hide_trend(rng):
    times = DAYS.copy()
    times[::50], times[1::100] = np.nan, 3e6
    trend = fit_effects(times, DAYS / 10 + rng.normal(size=len(DAYS))).trend
    assert trend.slopes[-1, 0] == pytest.approx(0.1, rel=0.05)
    assert abs(trend.compute(np.array([[np.nan], [3e6]]))).max() < 500


@pytest.mark.parametrize("interval", [30.4, 91.3, 364], ids=["monthly", "quarterly", "yearly"])
def test_short_series_has_trend(interval, rng):
    steps = np.arange(24.0)
    trend = fit_effects(steps * interval, steps + rng.normal(0, 0.5, len(steps))).trend
    assert trend.slopes[-1, 0] * interval == pytest.approx(1, rel=0.15)


def test_slope_that_does_not_hold_across_gap_is_not_continued(rng):
    times, targets = DAYS + 10_000 * (DAYS >= 365), DAYS + rng.normal(size=len(DAYS))
    assert fit_effects(times, targets).trend is None


def test_linear_model_gets_no_second_trend(rng):
    assert fit_effects(DAYS, DAYS + rng.normal(size=len(DAYS)), plain=Plain(())).trend is None


def test_drift_starts_within_later_validation_set(rng):
    validation = Dataset(np.arange(730.0, 831)[:, np.newaxis], np.zeros((101, 1)))
    (drift,) = fit_effects(DAYS, rng.normal(size=len(DAYS)).cumsum(), validation).drifts
    assert drift.stop == 780
