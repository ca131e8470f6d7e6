"""The default background: synthetic rows from the inputs' quantiles and rank correlations."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from ranvier.data.dataset import Dataset
from ranvier.recipe import Ensemble
from ranvier.typing import Array

_MIN_SIZE, _MAX_SIZE, _MAX_ELEMENTS = 8, 64, 4096
"""An explanation's cost is proportional to the reference's size, so a wide table's is smaller."""
_MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS, _MAX_SAMPLE_ELEMENTS = 64, 2048, 1 << 18
_MIN_CORRELATED_ROWS = 50
"""The correlations of fewer rows would reveal too much about each one."""
_CANDIDATE_COUNT = 8


def attach_reference(ensemble: Ensemble, rows: Dataset, threads: int | None) -> Ensemble:
    """Return ``ensemble`` with the reference of its training ``rows``."""
    size = _choose_size(rows.inputs.shape[1])
    reference = fit_reference(ensemble, rows.inputs, rows.weights, size, threads)
    return replace(ensemble, reference=reference)


def fit_reference(
    ensemble: Ensemble, values: Array, weights: Array | None, size: int, threads: int | None
) -> Array:
    """Return ``size`` synthetic rows that are distributed like ``values``.

    Of several draws, it is the one whose mean prediction is closest to that of ``values``.
    """
    rng = np.random.default_rng(0)
    indices = np.arange(len(values)) if weights is None else np.flatnonzero(weights)
    is_correlated = len(indices) >= _MIN_CORRELATED_ROWS
    count = int(
        np.clip(_MAX_SAMPLE_ELEMENTS // values.shape[1], _MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS)
    )
    if weights is not None and np.ptp(positive := weights[indices].astype(np.float64)):
        indices = rng.choice(indices, count, p=positive / positive.sum())
    elif len(indices) > count:
        indices = rng.choice(indices, count, replace=False)
    sample = values[indices]
    candidates = list(_draw_candidates(sample, size, is_correlated, rng))
    with np.errstate(all="ignore"):
        outputs = ensemble.predict(np.concatenate([sample, *candidates]), threads)
        expected, actual = np.split(outputs, [len(sample)])
        means = actual.reshape(len(candidates), size, -1).mean(axis=1)
        return candidates[abs(means - expected.mean(axis=0)).sum(axis=1).argmin()]


def get_reference(ensemble: Ensemble, categories: tuple[int, ...]) -> Array:
    """Return the stored reference, or for a model without one, independent inputs.

    A number then takes its knots, which are near its quantiles. Categories are stored in order of
    frequency, which is assumed to follow Zipf's law.
    """
    if ensemble.reference is not None:
        return ensemble.reference
    levels, columns = _get_levels(_choose_size(len(categories))), []
    for index, count in enumerate(categories):
        if count:
            totals = np.cumsum(1 / np.arange(1, count + 1))
            columns.append(totals.searchsorted(levels * totals[-1]))
        else:
            knots = ensemble.binning.get_knots(index)
            columns.append(knots[(levels * len(knots)).astype(np.intp)])
    return np.random.default_rng(0).permuted(np.array(columns, np.float64).T, axis=0)


def _choose_size(input_count: int) -> int:
    return min(max(_MAX_ELEMENTS // input_count, _MIN_SIZE), _MAX_SIZE)


def _get_levels(count: int) -> Array:
    return (np.arange(count) + 0.5) / count


def _draw_candidates(
    sample: Array, size: int, is_correlated: bool, rng: np.random.Generator
) -> Iterator[Array]:
    """Yield Latin hypercube samples of the Gaussian copula of ``sample``. NaN ranks last."""
    # Shuffling each column first breaks its ties independently of the other columns.
    shuffled = rng.permuted(np.indices(sample.shape)[0], axis=0)
    order = np.take_along_axis(sample, shuffled, 0).argsort(axis=0, kind="stable")
    order = np.take_along_axis(shuffled, order, 0)
    quantiles = np.take_along_axis(sample, order[(_get_levels(size) * len(order)).astype(int)], 0)
    scores = np.empty(sample.shape)
    np.put_along_axis(scores, order, ndtri(_get_levels(len(order)))[:, np.newaxis], 0)
    factor = np.linalg.qr(scores, mode="r")  # Its Gram matrix equals that of the scores.
    for _ in range(_CANDIDATE_COUNT):
        if is_correlated:
            normal = rng.standard_normal((size, len(factor))) @ factor
        else:
            normal = rng.standard_normal(quantiles.shape)
        yield np.take_along_axis(quantiles, normal.argsort(axis=0).argsort(axis=0), 0)
