"""Decides whether a regression continues a trend, and measures how its errors grow with time.

Rows at one time are correlated, so the evidence is the series of the target's levels in blocks of
time. A trend must be too steady for a random walk, and must lower the error of a few boosted trees
that are trained on the earlier rows and scored on the latest.
"""

import math
from typing import NamedTuple

import numpy as np

from ranvier import activations
from ranvier.data.dataset import Dataset
from ranvier.data.splits import MIN_GROUPS, compute_time_edges
from ranvier.recipe.config import (
    MIN_SEASONAL_CYCLES,
    EnsembleConfig,
    TaskSpec,
    TimeInput,
    TreeConfig,
)
from ranvier.recipe.jobs import run_job
from ranvier.recipe.level_series import LevelSeries, estimate_slope
from ranvier.recipe.prepared_data import PreparedData
from ranvier.recipe.target_transform import TargetTransform
from ranvier.recipe.time_effects import Drift, Trend
from ranvier.recipe.trees import train_trees
from ranvier.typing import Array

_TREES = TreeConfig(60, 0.25, 7, l2=3, min_leaf_hessian=1, row_fraction=0.8, column_fraction=1)
_MAX_TIME_INPUTS, _MAX_CELLS, _MIN_ROWS, _MAX_ROWS = 3, 500_000, 500, 20_000
_ROWS_PER_SECOND = 2000
"""Limits the sample under a time limit."""
_MIN_BLOCKS, _MAX_BLOCKS, _EARLIER_FRACTION = 10, 48, 0.75
_BLOCKS_PER_HARMONIC, _MAX_HARMONICS = 12, 3
_MIN_SAMPLES_PER_CYCLE = 2.5
_MAX_ROBUST_TARGET, _MAX_TIME = 5, 1e300
_SIGNIFICANCE = 0.002
_RECENT_LOSS_RATIO = 0.8
"""The latest half has its own slope if that lowers the backtest's loss to this fraction."""
_MAX_TREND_DISTANCE = 5
"""In training ranges. It limits the effect of a placeholder date, such as the year 9999."""
_MIN_RELATIVE_LEVEL = 0.01
_COVERAGE, _COVERAGE_Z = 0.9, 1.645
_MAX_DRIFT_RATIO = 10
"""Bounds the variance of the level by this multiple of its squared error in the backtest."""


class TimeEffects(NamedTuple):
    trend: Trend | None = None
    drifts: tuple[Drift, ...] = ()


class _Errors(NamedTuple):
    """The errors of trees that were trained on the earlier rows, in detrended units."""

    later: Array
    held_out: Array
    """Of earlier rows."""
    loss: Array
    """Each output's mean squared error on the later rows, with the trend restored."""


def fit_time_effects(
    task: TaskSpec, rows: Dataset, validation: Dataset | None, config: EnsembleConfig
) -> TimeEffects:
    """Return the most helpful trend along any of ``task.time_inputs``, and each one's drift."""
    if task.class_count or not task.time_inputs:
        return TimeEffects()
    rows = rows.drop_zero_weight_rows()
    transform = TargetTransform.fit(task, rows)
    max_rows = min(
        _MAX_CELLS / (len(task.categories) + len(transform.scale)),
        _ROWS_PER_SECOND * (config.time_limit or math.inf),
    )
    order = np.random.default_rng(config.seed).permutation(len(rows.targets))
    order = order[: int(np.clip(max_rows, _MIN_ROWS, _MAX_ROWS))]
    best_trend, best_ratio, drifts = None, 1.0, []
    for time_input in task.time_inputs[:_MAX_TIME_INPUTS]:
        times = rows.inputs[:, time_input.input_index]
        is_usable = _find_inliers(times)
        sample = rows.take(order[is_usable[order]])
        edges = compute_time_edges(sample.inputs[:, time_input.input_index], _MAX_BLOCKS)
        if len(edges) + 1 < _MIN_BLOCKS:
            continue
        limits = float(times[is_usable].min()), float(times[is_usable].max())
        backtest = _Backtest(task, transform, sample, time_input, limits, edges, config.seed)
        allows_trend = not (config.is_linear or task.is_constrained(time_input.input_index))
        slopes, errors, ratio = backtest.select_slopes(allows_trend)
        if ratio < best_ratio:
            best_trend, best_ratio = backtest.create_trend(slopes), ratio
        drifts.append(_extend_drift(backtest.fit_drift(slopes, errors), validation))
    return TimeEffects(best_trend, tuple(drifts))


def _find_inliers(times: Array) -> Array:
    """Exclude missing times and placeholders far from the others."""
    if np.isnan(times := np.where(abs(times) < _MAX_TIME, times, np.nan)).all():
        return np.zeros(len(times), bool)
    low, high = np.nanquantile(times, [0.05, 0.95])
    is_inlier: Array = abs(times - (low + high) / 2) <= 2 * (high - low)
    return is_inlier


def _extend_drift(drift: Drift, validation: Dataset | None) -> Drift:
    """The residuals of a later validation set already include the drift up to their time."""
    if validation is None:
        return drift
    times = validation.inputs[:, drift.input_index]
    if np.mean(times > drift.stop) <= 0.5:
        return drift
    stop = float(np.nanmedian(times))
    return drift._replace(stop=stop, error_ratio=np.ones_like(drift.error_ratio))


class _Backtest:
    """Works on encoded targets, and on times that run from -1 to 0.

    ``slopes`` has shape (2, outputs), for the two halves of that range.
    """

    def __init__(
        self,
        task: TaskSpec,
        transform: TargetTransform,
        rows: Dataset,
        time_input: TimeInput,
        limits: tuple[float, float],
        edges: Array,
        seed: int,
    ) -> None:
        self._task, self._transform, self._seed = TaskSpec(task.categories), transform, seed
        self._index, (self._start, self._stop) = time_input.input_index, limits
        self._is_multiplicative = transform.loss.link == activations.exp
        targets = transform.encode(rows.targets, rows.inputs).astype(np.float64)
        if transform.loss.is_robust:
            targets = targets.clip(-_MAX_ROBUST_TARGET, _MAX_ROBUST_TARGET)
        self._weights = np.ones(len(targets)) if rows.weights is None else rows.weights
        self._rows, span = rows._replace(targets=targets), self._stop - self._start
        self._blocks = np.searchsorted(edges, rows.inputs[:, self._index], "right")
        self._times = (rows.inputs[:, self._index, np.newaxis] - self._stop) / span
        self._block_times = self._average_blocks(self._times)[:, 0]
        deviations = self._times - self._block_times[self._blocks, np.newaxis]
        self._time_stds = np.sqrt(self._average_blocks(deviations**2)[:, 0])
        self._block_count = len(edges) + 1
        self._earlier_count = int(_EARLIER_FRACTION * self._block_count)
        self._is_later = self._blocks >= self._earlier_count
        self._seasonal = None
        if time_input.period and (cycles := span / time_input.period) >= MIN_SEASONAL_CYCLES:
            count = np.clip(self._block_count // _BLOCKS_PER_HARMONIC, 1, _MAX_HARMONICS)
            # A harmonic that the blocks sample too coarsely could be mistaken for a trend.
            count = min(count, int(self._block_count / cycles / _MIN_SAMPLES_PER_CYCLE))
            angles = 2 * np.pi * cycles * self._times * np.arange(1, count + 1)
            self._seasonal = (
                self._average_blocks(np.hstack([np.sin(angles), np.cos(angles)])) if count else None
            )
        self._levels = levels = self._compute_levels(targets)
        if self._is_multiplicative:
            levels = np.log(np.maximum(levels, _MIN_RELATIVE_LEVEL))
        series = LevelSeries(self._block_times, self._time_stds, levels)
        self._overall = estimate_slope(series, self._seasonal)
        self._series = series._replace(levels=levels - self._overall.seasonal_levels)

    def select_slopes(self, allows_trend: bool) -> tuple[Array, _Errors, float]:
        """Also return the backtest's errors, and its loss relative to that without a trend."""
        slopes = np.zeros((2, self._levels.shape[1]))
        flat = self._run(slopes)
        if not allows_trend or (self._transform.loss.link and not self._is_multiplicative):
            return slopes, flat, 1.0
        from scipy.special import stdtrit  # Importing it would slow prediction's start.

        series, overall = self._series, self._overall

        def estimate_range(start: int, stop: int | None) -> Array:
            return estimate_slope(series.take(slice(start, stop))).slope

        degrees = self._block_count - 2 - (0 if self._seasonal is None else self._seasonal.shape[1])
        has_trend = overall.t_statistic > stdtrit(degrees, 1 - _SIGNIFICANCE)
        # A trend that has clearly ended in the latest blocks is not continued.
        latest = estimate_slope(series.take(slice(self._earlier_count, None)))
        max_slope = latest.slope * np.sign(overall.slope) + 2 * latest.standard_error
        has_trend &= max_slope > abs(overall.slope) / 2
        # Its end can also look like a season, so compare the unadjusted levels with a constant.
        times, _, levels = series.take(slice(self._earlier_count, None))
        flat_variance = (levels + overall.seasonal_levels[self._earlier_count :]).var(axis=0)
        has_trend &= 2 * flat_variance > (levels - np.outer(times, overall.slope)).var(axis=0)
        if not has_trend.any():
            return slopes, flat, 1.0

        candidates = [
            (np.tile(overall.slope, (2, 1)), [estimate_range(0, self._earlier_count)] * 2)
        ]
        middle = int(np.searchsorted(self._block_times, -0.5))
        if min(middle, self._earlier_count - middle) >= _MIN_BLOCKS // 2:
            first = estimate_range(0, middle)
            recent = np.array([first, estimate_range(middle, None)])
            candidates.append((recent, [first, estimate_range(middle, self._earlier_count)]))
        best = flat
        for index, (final, earlier) in enumerate(candidates):
            errors = self._run(np.array(earlier) * has_trend)
            is_better = errors.loss < best.loss * (_RECENT_LOSS_RATIO if index else 1)
            is_better &= has_trend & (final[1] * overall.slope > 0)
            # Across a gap in the times, a slope can add variance for the networks to learn.
            trend = self._create_unit_trend(final).compute(series.times[:, np.newaxis])
            is_better &= (series.levels - trend).var(axis=0) < series.levels.var(axis=0)
            slopes = np.where(is_better, final, slopes)
            best = _Errors(*(np.where(is_better, *pair) for pair in zip(errors, best, strict=True)))
        ratios = np.divide(best.loss, flat.loss, out=np.ones(len(best.loss)), where=slopes[1] != 0)
        return slopes, best, float(ratios.mean())

    def create_trend(self, slopes: Array) -> Trend:
        """Convert ``slopes`` to the units of the input and of the targets."""
        span = self._stop - self._start
        unit_trend = self._create_unit_trend(slopes)
        slopes = slopes / span * (1 if self._is_multiplicative else self._transform.scale)
        knots = self._stop + unit_trend.knots * span
        return Trend(self._index, knots, slopes, self._stop, float(knots[1]))

    def fit_drift(self, slopes: Array, errors: _Errors) -> Drift:
        levels = self._compute_levels(self._remove_trend(slopes)) if slopes.any() else self._levels
        series = LevelSeries(self._block_times, self._time_stds, levels)
        remaining = estimate_slope(series, self._seasonal)
        # A slope that is not continued is an error, as is the uncertainty of one that is.
        slope_variance = np.maximum(remaining.slope**2 - remaining.standard_error**2, 0)
        slope_variance += (slopes[1] != 0) * remaining.standard_error**2
        distances = self._times[self._is_later] - self._times[~self._is_later].max()
        variances = remaining.walk_variance * distances + slope_variance * distances**2
        # Other inputs can explain the changes of the level, which then cause no error.
        padded = np.zeros_like(self._rows.targets)
        padded[self._is_later] = errors.later
        level_errors = (self._average_blocks(padded)[self._earlier_count :] ** 2).mean(axis=0)
        fraction = np.minimum(_MAX_DRIFT_RATIO * level_errors / (variances.mean(axis=0) + 1e-12), 1)
        unexplained = errors.later**2 - _COVERAGE_Z**2 * fraction * variances
        later = np.quantile(unexplained, _COVERAGE, axis=0)
        ratio = later / (np.quantile(errors.held_out**2, _COVERAGE, axis=0) + 1e-6)
        # Only the part of the ratio beyond one standard error of its logarithm counts.
        ratio *= np.exp(-2 * np.sqrt(1 / len(errors.held_out) + 1 / len(errors.later)))
        stds = np.sqrt(fraction * [remaining.walk_variance, slope_variance]) * self._transform.scale
        return Drift(self._index, self._start, self._stop, np.sqrt(ratio.clip(1)), *stds)

    def _create_unit_trend(self, slopes: Array) -> Trend:
        knots = np.array([-1 - _MAX_TREND_DISTANCE, -0.5, _MAX_TREND_DISTANCE])
        return Trend(0, knots, slopes, 0.0, 0.0)

    def _remove_trend(self, slopes: Array, seasonal: Array | float = 0.0) -> Array:
        trend = self._create_unit_trend(slopes).compute(self._times) + seasonal
        targets = self._rows.targets
        return np.asarray(targets / np.exp(trend) if self._is_multiplicative else targets - trend)

    def _run(self, slopes: Array) -> _Errors:
        # The earlier rows may hold too few years to learn the seasons, unlike the whole table.
        seasonal = self._overall.seasonal_levels[self._blocks]
        rows = self._rows._replace(targets=self._remove_trend(slopes, seasonal))
        later = rows.take(self._is_later)
        predictions, held_out_errors = self._fit_trees(rows.take(~self._is_later), later.inputs)
        errors = later.targets - predictions
        trend = self._create_unit_trend(slopes).compute(self._times[self._is_later])
        restored = errors * np.exp(trend) if self._is_multiplicative else errors
        return _Errors(errors, held_out_errors, np.average(restored**2, 0, later.weights))

    def _compute_levels(self, targets: Array) -> Array:
        """Return each block's mean, less the effects that the inputs have within the blocks."""
        deviations = targets - self._average_blocks(targets)[self._blocks]
        rows = self._rows._replace(targets=deviations, groups=None)
        return self._average_blocks(targets - self._fit_trees(rows, rows.inputs)[0])

    def _fit_trees(self, rows: Dataset, inputs: Array) -> tuple[Array, Array]:
        """Return the predictions for ``inputs``, and the errors of rows held out from ``rows``."""
        if rows.groups is not None and len(np.unique(rows.groups)) < MIN_GROUPS:
            rows = rows._replace(groups=None)
        data = PreparedData.prepare(self._task, rows, None, 1, self._seed)
        (training, held_out), transform = data.split(0), data.target_transform
        rng = np.random.default_rng(self._seed)
        trees = run_job(train_trees(data, _TREES, training, held_out, rng))
        errors = (held_out.targets - trees.scores(held_out.inputs)) * transform.scale
        return transform.decode(trees.scores(data.binning(inputs))), errors

    def _average_blocks(self, values: Array) -> Array:
        sums = np.array([np.bincount(self._blocks, column * self._weights) for column in values.T])
        return np.asarray(sums / np.bincount(self._blocks, self._weights)).T
