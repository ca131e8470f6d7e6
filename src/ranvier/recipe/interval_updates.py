"""The intervals and time effects of an updated model."""

import math
from dataclasses import replace

import numpy as np

from ranvier.data.dataset import Dataset
from ranvier.recipe.ensemble import Ensemble
from ranvier.recipe.residuals import ConformalResiduals
from ranvier.recipe.time_effects import Drift
from ranvier.typing import Array

_MIN_REFIT_ROWS = 300
_COVERAGE = 0.9
"""With fewer rows, the old intervals of this coverage widen until they reach it on those rows."""
_OUTLIER_FRACTION = 0.01


def update_residuals(
    ensemble: Ensemble, logits: Array, rows: Dataset, is_numeric: Array
) -> ConformalResiduals:
    """Return residuals that hold for the encoded ``rows``, given their held-out ``logits``."""
    transform, old = ensemble.target_transform, ensemble.residuals
    predictions = transform.decode(logits)
    targets = rows.targets * transform.scale + transform.offset
    if old is None or len(targets) >= _MIN_REFIT_ROWS:
        time_indices = [drift.input_index for drift in ensemble.drifts]
        return ConformalResiduals.fit(
            predictions, targets, rows.weights, rows.inputs, is_numeric, time_indices
        )
    half_widths = old.compute_scales(predictions, rows.inputs) * old.compute_half_widths(_COVERAGE)
    ratios = abs(targets - predictions) / np.where(half_widths > 0, half_widths, np.inf)
    factors = np.quantile(ratios, _COVERAGE, 0, method="inverted_cdf", weights=rows.weights)
    errors = old.mean_absolute_error * np.maximum(factors, 1)[:, np.newaxis]
    return replace(old, mean_absolute_error=errors)


def extend_time_effects(ensemble: Ensemble, values: Array) -> Ensemble:
    """Include the times in ``values`` in the range of each drift, and prolong any trend with it."""
    drifts = tuple(_extend_drift(x, values[:, x.input_index]) for x in ensemble.drifts)
    transform = ensemble.target_transform
    for old, new in zip(ensemble.drifts, drifts, strict=True):
        if (trend := transform.trend) and trend.input_index == old.input_index:
            knots = np.append(trend.knots[:-1], trend.knots[-1] + new.stop - old.stop)
            transform = replace(transform, trend=trend._replace(knots=knots))
    return replace(ensemble, drifts=drifts, target_transform=transform)


def _extend_drift(drift: Drift, times: Array) -> Drift:
    """The standard deviations are converted to the new range, which is the unit of distance."""
    if np.isnan(times).all():
        return drift
    levels = [_OUTLIER_FRACTION, 1 - _OUTLIER_FRACTION]
    first, last = np.nanquantile(times, levels, method="nearest").tolist()
    start, stop = min(drift.start, first), max(drift.stop, last)
    ratio = (stop - start) / (drift.stop - drift.start)
    level_std, slope_std = drift.level_std * math.sqrt(ratio), drift.slope_std * ratio
    return drift._replace(start=start, stop=stop, level_std=level_std, slope_std=slope_std)
