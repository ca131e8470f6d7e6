"""Regression of a short series on time, with errors that are white noise plus a random walk."""

from typing import NamedTuple

import numpy as np

from ranvier.typing import Array

_WALK_FRACTIONS = np.array([0, *1 / (1 + np.logspace(2, -4, 19))])
"""The candidates for the random walk's fraction of the error variance."""
_MAX_DEVIANCE = 1.64
"""Bounds the one-sided 90% confidence interval of that fraction."""


class LevelSeries(NamedTuple):
    """Means over consecutive blocks of rows. The times span about 1."""

    times: Array
    time_stds: Array
    """Within each block."""
    levels: Array
    """Shape (blocks, outputs)."""

    def take(self, indices: Array | slice) -> LevelSeries:
        return LevelSeries(*(field[indices] for field in self))


class SlopeEstimate(NamedTuple):
    """Each field but the last has one entry per output."""

    slope: Array
    standard_error: Array
    t_statistic: Array
    """The smallest in magnitude under any plausible variance of the random walk."""
    walk_variance: Array
    """Per unit of time."""
    seasonal_levels: Array
    """The fitted effect of the seasonal regressors, of shape (blocks, outputs)."""


def estimate_slope(series: LevelSeries, seasonal: Array | None = None) -> SlopeEstimate:
    """Fit a local level model with drift (Harvey, 1989) by restricted maximum likelihood.

    ``seasonal`` holds further regressors, of shape (blocks, regressors).
    """
    times, time_stds, levels = series
    seasonal = np.empty((len(times), 0)) if seasonal is None else seasonal
    design = np.column_stack([times, np.ones(len(times)), seasonal])
    degrees = len(times) - design.shape[1]
    # Averaging over a block smooths a random walk, which lowers the diagonal.
    walk = np.minimum.outer(times, times) - times[0] + 1 - np.diag(time_stds / np.sqrt(3))
    fractions = _WALK_FRACTIONS[:, np.newaxis, np.newaxis]
    factors = np.linalg.cholesky(fractions * walk + (1 - fractions) * np.eye(len(times)))
    whitened, targets = np.linalg.solve(factors, design), np.linalg.solve(factors, levels)
    precision = whitened.mT @ whitened + 1e-9 * np.eye(design.shape[1])
    coefficients = np.linalg.solve(precision, whitened.mT @ targets)
    variances = ((targets - whitened @ coefficients) ** 2).sum(axis=1) / degrees + 1e-12
    log_determinants = 2 * np.linalg.slogdet(factors)[1] + np.linalg.slogdet(precision)[1]
    deviances = degrees * np.log(variances) + log_determinants[:, np.newaxis]
    errors = np.sqrt(variances * np.linalg.inv(precision)[:, :1, 0])
    is_plausible = deviances <= deviances.min(axis=0) + _MAX_DEVIANCE
    best, outputs = deviances.argmin(axis=0), np.arange(levels.shape[1])
    return SlopeEstimate(
        coefficients[best, 0, outputs],
        errors[best, outputs],
        np.where(is_plausible, abs(coefficients[:, 0]) / errors, np.inf).min(axis=0),
        _WALK_FRACTIONS[best] * variances[best, outputs],
        seasonal @ coefficients[best, 2:, outputs].T,
    )
