"""Synthetic rows that stand in for the training rows of a fitted model."""

import numpy as np

from ranvier.recipe.binning import Binning
from ranvier.typing import Array

_UNKNOWN_RATE = 0.03


def draw_rehearsal_values(
    binning: Binning,
    categories: tuple[int, ...],
    values: Array,
    row_count: int,
    rng: np.random.Generator,
) -> Array:
    """Return rows of ``values`` in which some cells are drawn from the old marginal distributions.

    Each row has its own fraction of such cells. They include every cell that is new to the old
    ``binning`` and ``categories``, since the old model's prediction for it must not be preserved.
    """
    rows: Array = values[np.resize(rng.permutation(len(values)), row_count)]
    fractions = rng.random(row_count)
    for index, (column, count) in enumerate(zip(rows.T, categories, strict=True)):
        knots, missing = binning.get_knots(index), binning.missing[index]
        if count:  # Codes are in order of frequency, so Zipf's law approximates their distribution.
            draws = np.floor((count + 1) ** rng.random(row_count)) - 1
            draws[rng.random(row_count) < _UNKNOWN_RATE] = -1
        else:  # The knots are quantiles.
            draws = rng.choice(knots, row_count)
        is_missing_new = missing == 0 if count else missing > 0
        is_new = (column < knots[0]) | (column > knots[-1]) | (np.isnan(column) & is_missing_new)
        np.copyto(column, draws, where=is_new | (rng.random(row_count) < fractions))
    return rows
