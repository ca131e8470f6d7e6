"""A network's outputs as probabilities and labels, and the strata of scikit-learn's split."""

import numpy as np

from ranvier.typing import Array


def expand_binary_probabilities(outputs: Array) -> Array:
    """Return a column for each class. A binary model's one output is that of class 1."""
    return np.concatenate([1 - outputs, outputs], axis=1) if outputs.shape[1] == 1 else outputs


def select_labels(probabilities: Array, is_multiclass: bool) -> Array:
    """Return the most probable class as a column, or else each label thresholded at 0.5."""
    if is_multiclass:
        return probabilities.argmax(axis=1, keepdims=True)
    return (probabilities > 0.5).astype(np.intp)


def compute_strata(indices: Array, max_count: int) -> Array | None:
    """Return labels for a stratified split, or None if there are more than ``max_count``.

    A class with one row cannot be on both sides, so it counts as part of the largest.

    >>> compute_strata(np.array([0, 0, 0, 1, 1, 2]), max_count=2)
    array([0, 0, 0, 1, 1, 0])
    """
    counts = np.bincount(indices)
    if not 0 < np.count_nonzero(counts > 1) <= max_count:
        return None
    return np.where(counts[indices] > 1, indices, counts.argmax())
