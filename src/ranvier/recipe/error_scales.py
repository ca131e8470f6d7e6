"""How the size of a regression's errors depends on its inputs: a product of one-input factors."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

from ranvier.typing import Array

_MAX_TERMS, _MAX_CANDIDATES = 8, 16
_ROWS_PER_BIN, _MAX_NUMERIC_BINS, _MAX_CATEGORY_BINS = 100, 10, 64
_SIGNIFICANCE, _PRIOR_ROWS, _MAX_ERROR_RATIO = 0.01, 10, 6


class ScaleTerm(NamedTuple):
    """A factor of one output's expected error. Its logarithm is interpolated between positions."""

    input_index: int
    output_index: int
    positions: Array
    log_factors: Array

    def compute_factors(self, positions: Array) -> Array:
        column = positions[:, self.input_index]
        return np.asarray(np.exp(np.interp(column, self.positions, self.log_factors)))


def compute_scale_factors(terms: Iterable[ScaleTerm], positions: Array, output_count: int) -> Array:
    factors = np.ones((len(positions), output_count))
    for term in terms:
        factors[:, term.output_index] *= term.compute_factors(positions)
    return factors


def fit_scale_terms(
    output_index: int,
    errors: Array,
    weights: Array,
    positions: Array,
    is_numeric: Array,
    time_indices: Collection[int],
) -> list[ScaleTerm]:
    """Greedily add the inputs whose bins differ significantly in their absolute ``errors``."""
    from scipy.special import chdtri  # Importing it would slow prediction's start.

    terms, candidates = list[ScaleTerm](), list(range(len(is_numeric)))
    bin_count = min(len(errors) // _ROWS_PER_BIN, _MAX_NUMERIC_BINS)
    while bin_count > 1 and len(terms) < _MAX_TERMS and errors.any():
        clipped = np.minimum(errors / np.average(errors, weights=weights), _MAX_ERROR_RATIO)
        deviations = weights * (clipped / np.average(clipped, weights=weights) - 1)
        variances = weights**2 * (deviations**2).sum() / (weights**2).sum() + 1e-12
        scored = []
        for index in candidates:
            column = positions[:, index]
            if is_numeric[index]:  # Bin 0 holds the missing values.
                bins = np.ceil(column * (bin_count / max(column.max(), 1))).astype(np.intp)
            else:
                bins = (column := np.minimum(column, _MAX_CATEGORY_BINS)).astype(np.intp)
            is_used = np.bincount(bins, weights) > 0
            totals, sums, sum_variances, position_sums = (
                np.bincount(bins, values)[is_used]
                for values in (weights, deviations, variances, weights * column)
            )
            statistic, degrees = (sums**2 / sum_variances).sum(), len(totals) - 1
            if degrees and statistic > chdtri(degrees, _SIGNIFICANCE / len(is_numeric)):
                log_factors = np.log1p((1 - degrees / statistic) * sums / (totals + _PRIOR_ROWS))
                if index in time_indices:  # Small errors in the latest period need not persist.
                    log_factors[-1] = max(log_factors[-1], 0)
                term = ScaleTerm(index, output_index, position_sums / totals, log_factors)
                scored.append((statistic - degrees, term))
        if not scored:
            break
        scored.sort(key=lambda item: -item[0])
        terms.append(scored[0][1])
        errors = errors / terms[-1].compute_factors(positions)
        candidates = [term.input_index for _, term in scored[:_MAX_CANDIDATES]]
    return terms
