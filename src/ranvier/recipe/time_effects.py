"""What a model assumes about times outside the training range: a trend, and a growing error."""

from typing import Any, NamedTuple

import numpy as np

from ranvier.typing import Array


class Trend(NamedTuple):
    """A piecewise-linear function of one input, which is constant beyond its outermost knots."""

    input_index: int
    knots: Array
    slopes: Array
    """Shape (knots - 1, outputs)."""
    origin: float
    """The time at which the trend is zero."""
    missing_time: float
    """Replaces a missing time."""

    def compute(self, times: Any) -> Any:
        """Map ``times`` of shape (rows, 1), an array or an ONNX tensor, to (rows, outputs)."""
        times = np.where(times == times, times, self.missing_time)
        first, *others = (
            (np.clip(times, start, stop) - np.clip(self.origin, start, stop)) * slopes
            for start, stop, slopes in zip(self.knots, self.knots[1:], self.slopes, strict=False)
        )
        return sum(others, first)


class Drift(NamedTuple):
    """The growth of the errors with the distance of one input from ``start`` to ``stop``.

    Distances are in units of that range, and each array has one entry per output.
    """

    input_index: int
    start: float
    stop: float
    error_ratio: Array
    """The errors of later rows, relative to those of held-out rows. At least 1."""
    level_std: Array
    """Of the random walk of the target's level, after a distance of 1."""
    slope_std: Array
    """Of the error of the trend, after a distance of 1."""

    def compute_distances(self, times: Array) -> Array:
        """Return the distances of ``times``, or 0 for NaN, with shape (rows, 1)."""
        with np.errstate(over="ignore"):
            distances = abs(times - times.clip(self.start, self.stop)) / (self.stop - self.start)
        return np.asarray(np.minimum(np.nan_to_num(distances), MAX_DISTANCE))[:, np.newaxis]

    def compute_variances(self, times: Array, error_std: Array) -> Array:
        """Return the variance added to held-out errors, relative to ``error_std`` squared."""
        distances = self.compute_distances(times)
        variances: Array = (
            (self.error_ratio**2 - 1) * np.minimum(distances / _RAMP_DISTANCE, 1)
            + (self.level_std / error_std) ** 2 * distances
            + (self.slope_std / error_std * distances) ** 2
        )
        return variances


MAX_DISTANCE = 1e6
"""Bounds a distance from the training range, in units of that range, so that widths are finite."""
_RAMP_DISTANCE = 0.02
"""The distance from which `Drift.error_ratio` applies in full."""
