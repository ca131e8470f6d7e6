"""The distribution of held-out residuals, which gives conformal intervals and quantiles."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ranvier.data.dataset import Dataset
from ranvier.data.duplicates import hash_rows
from ranvier.recipe.error_scales import ScaleTerm, compute_scale_factors, fit_scale_terms
from ranvier.typing import Array

_ROWS_PER_BIN, _MAX_BINS, _QUANTILE_COUNT = 150, 10, 1001
_ROWS_PER_SIGNED_BIN, _SIGNED_QUANTILE_COUNT = 600, 201
_STD_PER_MEAN_ERROR = np.sqrt(np.pi / 2)


class SignedResiduals(NamedTuple):
    """Normalized signed residuals in bins of the prediction, since their skew depends on it."""

    predictions: Array
    """Shape (outputs, bins): the median prediction of each bin."""
    quantiles: Array
    """Shape (outputs, bins, levels), at evenly spaced levels from 0 to 1."""

    def compute_quantiles(self, predictions: Array, levels: Sequence[float]) -> Array:
        """Return shape (levels, rows, outputs)."""
        grid = np.linspace(0, 1, self.quantiles.shape[2])
        result = np.empty((len(levels), *predictions.shape))
        for output, (medians, bins) in enumerate(zip(*self, strict=True)):
            by_level = np.array([np.interp(levels, grid, quantiles) for quantiles in bins]).T
            for index, by_bin in enumerate(by_level):
                result[index, :, output] = np.interp(predictions[:, output], medians, by_bin)
        return result


@dataclass(frozen=True, eq=False)
class ConformalResiduals:
    """Held-out residuals, normalized by their expected size. Each array has a row per output."""

    predictions: Array
    """The median prediction of each bin."""
    mean_absolute_error: Array
    """Of each bin."""
    quantiles: Array
    """Of the normalized absolute residuals, at evenly spaced levels from 0 to 1."""
    signed: SignedResiduals | None = None
    """None in model files of format versions 1 and 2."""
    scale_terms: tuple[ScaleTerm, ...] = ()

    @classmethod
    def fit(
        cls,
        predictions: Array,
        targets: Array,
        weights: Array | None,
        positions: Array,
        is_numeric: Array,
        time_indices: Collection[int] = (),
    ) -> ConformalResiduals:
        """Fit to held-out rows.

        Args:
            predictions, targets: Shape (rows, outputs).
            positions: The binned inputs, on which the size of the residuals may depend.
            is_numeric, time_indices: Which inputs are numbers, and which of those are times.
        """
        weights = Dataset(None, targets, weights).compute_relative_weights()
        # Duplicates are not independent evidence, so each distinct row is tested once.
        hashes = hash_rows(positions) ^ hash_rows(targets)
        distinct = np.sort(np.unique(hashes, return_index=True)[1])
        fitted, terms = [], list[ScaleTerm]()
        for output, (column, actual) in enumerate(zip(predictions.T, targets.T, strict=True)):
            errors = abs(actual - column)
            normalized = errors / np.interp(column, *_fit_mean_errors(column, errors, weights))
            new_terms = fit_scale_terms(
                output,
                normalized[distinct],
                weights[distinct],
                positions[distinct],
                is_numeric,
                time_indices,
            )
            factors = compute_scale_factors(new_terms, positions, targets.shape[1])[:, output]
            bins = _fit_mean_errors(column, errors / factors, weights)
            residuals = (actual - column) / factors / np.interp(column, *bins)
            quantiles = _compute_quantiles(abs(residuals), weights, _QUANTILE_COUNT)
            fitted.append((*bins, quantiles, *_fit_signed(column, residuals, weights)))
            terms += new_terms
        medians, mean_errors, quantiles, *signed = map(np.array, zip(*fitted, strict=True))
        return cls(medians, mean_errors, quantiles, SignedResiduals(*signed), tuple(terms))

    @property
    def error_std(self) -> Array:
        """Each output's typical standard deviation."""
        return np.asarray(_STD_PER_MEAN_ERROR * self.mean_absolute_error.mean(axis=1))

    def compute_scales(self, predictions: Array, positions: Array) -> Array:
        """Return the expected absolute errors, by which the residuals are normalized."""
        outputs = zip(predictions.T, self.predictions, self.mean_absolute_error, strict=True)
        scales = np.column_stack([np.interp(*output) for output in outputs])
        factors = compute_scale_factors(self.scale_terms, positions, predictions.shape[1])
        return np.asarray(scales * factors)

    def compute_half_widths(self, coverage: float) -> Array:
        """Return each output's normalized half-width that covers a fraction ``coverage``."""
        levels = np.linspace(0, 1, self.quantiles.shape[1])
        return np.array([np.interp(coverage, levels, row) for row in self.quantiles])


def _split_bins(predictions: Array, rows_per_bin: int) -> tuple[list[Array], Array]:
    """Return the row indices and the median prediction of each bin."""
    bin_count = min(max(len(predictions) // rows_per_bin, 1), _MAX_BINS)
    bins = np.array_split(np.argsort(predictions, kind="stable"), bin_count)
    return bins, np.array([np.median(predictions[rows]) for rows in bins])


def _fit_mean_errors(predictions: Array, errors: Array, weights: Array) -> tuple[Array, Array]:
    bins, medians = _split_bins(predictions, _ROWS_PER_BIN)
    mean_errors = np.array([np.average(errors[rows], weights=weights[rows]) for rows in bins])
    mean = mean_errors.mean() or 1.0
    # Differences between the bins are shrunk by the fraction that sampling noise explains.
    noise = np.mean([(errors[rows] / mean).var() / len(rows) for rows in bins])
    shrinkage = noise / (max((mean_errors / mean).var(), noise) or 1)
    mean_errors = np.maximum(mean_errors + shrinkage * (mean - mean_errors), mean / 100)
    # The last bin of a skewed target is wide, so growing errors are continued to its end.
    middle, highest = (len(bins) - 1) // 2, predictions.max()
    extension = (highest - medians[-1]) / ((medians[-1] - medians[middle]) or np.inf)
    growth = max(mean_errors[-1] - mean_errors[middle], 0) * extension
    return np.append(medians, highest), np.append(mean_errors, mean_errors[-1] + growth)


def _fit_signed(predictions: Array, residuals: Array, weights: Array) -> tuple[Array, Array]:
    bins, medians = _split_bins(predictions, _ROWS_PER_SIGNED_BIN)
    return medians, np.array(
        [_compute_quantiles(residuals[i], weights[i], _SIGNED_QUANTILE_COUNT) for i in bins]
    )


def _compute_quantiles(values: Array, weights: Array, level_count: int) -> Array:
    order = np.argsort(values)
    # The k-th smallest of n values exceeds a new one with probability k / (n + 1).
    probabilities = np.cumsum(weights[order]) / (weights.sum() + weights.mean())
    return np.asarray(np.interp(np.linspace(0, 1, level_count), probabilities, values[order]))
