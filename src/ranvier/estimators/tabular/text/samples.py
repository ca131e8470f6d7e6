"""The rows that a text model is fitted on, and the targets that it learns from them."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtri

from ranvier.data.dataset import Dataset
from ranvier.data.splits import NO_FOLD, assign_folds
from ranvier.estimators.tabular.text.ridge import FOLD_COUNT, FoldRidge
from ranvier.tables import Encoder
from ranvier.tables.text.encoder import TextEncoder
from ranvier.typing import Array

_ROW_CHARACTERS = 20
"""A row costs as much as this many characters, in addition to its text."""
_TAIL_FRACTION = 0.002
_THRESHOLD_LEVELS = 0.15, 0.5, 0.85
_BIN_COUNT, _MAX_OTHER_INPUTS, _OTHER_INPUT_PENALTY = 16, 32, 10.0


def draw_rows(texts: list[str], codes: Array, candidates: Array, max_characters: float) -> Array:
    """Return a sample of the ``candidates`` that have a text, in a fixed random order."""
    lengths = np.fromiter(map(len, texts), np.int64, len(texts))[codes]
    rows = np.random.default_rng(0).permutation(candidates[lengths[candidates] > 0])
    sample: Array = rows[np.cumsum(lengths[rows] + _ROW_CHARACTERS) <= max_characters]
    return sample


def draw_folds(targets: Array, groups: Array | None, seed: int) -> Array:
    """A single group is divided, since it can be trained on if there is a validation set."""
    groups = groups if groups is not None and (groups != groups[0]).any() else None
    return assign_folds(
        Dataset(None, targets, groups=groups), FOLD_COUNT, np.random.default_rng(seed)
    )


@dataclass(frozen=True, eq=False)
class TextSample:
    """For the sampled rows of one text column: everything but the texts."""

    other_inputs: Array
    """The numbers and category indices of the other columns."""
    is_category: Array
    targets: Array
    """Class indices, or a matrix of regression targets."""
    class_count: int
    weights: Array
    folds: Array
    threads: int | None

    @classmethod
    def from_dataset(
        cls,
        name: str,
        encoder: Encoder,
        dataset: Dataset,
        class_count: int,
        folds: Array,
        threads: int | None,
    ) -> Self:
        """``dataset`` has the inputs of ``encoder``, and ``name`` is the text column."""
        is_other = np.array(
            [
                key != name and (size > 0 or not isinstance(encoding, TextEncoder))
                for key, encoding in encoder.encodings.items()
                for size in encoding.sizes
            ]
        )
        weights = np.ones(len(folds)) if dataset.weights is None else dataset.weights
        weights = weights / weights.max()
        return cls(
            dataset.inputs[:, is_other],
            np.greater(encoder.categories, 0)[is_other],
            dataset.targets,
            class_count,
            weights / weights.mean(),
            folds,
            threads,
        )

    def create_ridge(self, matrix: Any) -> FoldRidge:
        return FoldRidge(matrix, self.folds, self.weights, self.threads)

    def select_held_out(self, values: Array) -> Array:
        """From shape (rows, folds or 1, outputs), take each row's own fold; 0 if it has none."""
        held_out = values[np.arange(len(values)), self.folds % values.shape[1]]
        return np.where(self.folds[:, np.newaxis] == NO_FOLD, 0, held_out)

    def compute_direct_targets(self, max_count: int) -> Array:
        """Return class indicators, or the targets. A single one also gets threshold indicators.

        A linear model of the threshold tells what it takes to reach it, which differs between the
        ends of a rating scale. The shape is (rows, 1, outputs).
        """
        if self.class_count:
            return self._compute_ranks(max_count)
        low, high = np.quantile(
            self.targets, [_TAIL_FRACTION, 1 - _TAIL_FRACTION], 0, method="nearest"
        )
        outputs = np.where(low < high, self.targets.clip(low, high), self.targets)
        if outputs.shape[1] == 1:
            thresholds = np.quantile(outputs, _THRESHOLD_LEVELS, method="nearest")
            is_above = (outputs > thresholds) | (outputs == outputs.max())
            outputs = np.hstack([outputs, is_above])
        return self._standardize(outputs, max_count)

    def compute_residuals(self, max_count: int) -> Array:
        """Return what each fold's additive model of the other columns leaves unexplained.

        The shape is (rows, folds or 1, outputs).
        """
        targets = self._compute_ranks(max_count)
        if not len(self.is_category):
            return targets
        levels = list(map(_discretize, self.other_inputs.T, self.is_category, strict=True))
        levels.sort(key=lambda indices: -_compute_explained_variance(indices, targets[:, 0]))
        indices = np.stack(levels[:_MAX_OTHER_INPUTS], axis=1)
        sizes = indices.max(axis=0) + 1
        row_starts = np.arange(len(indices) + 1) * len(sizes)
        features = (indices + sizes.cumsum() - sizes).ravel()
        one_hot = csr_array((np.ones(indices.size, np.float32), features, row_starts))
        residuals: Array = (
            targets - self.create_ridge(one_hot).fit(targets, _OTHER_INPUT_PENALTY)[1]
        )
        return residuals

    def _compute_ranks(self, max_count: int) -> Array:
        """Return class indicators, or the targets' normal scores, which no skew affects."""
        if not self.class_count:
            ordered = np.sort(self.targets, axis=0)
            ranks = [
                np.searchsorted(reference, column) + np.searchsorted(reference, column, "right")
                for reference, column in zip(ordered.T, self.targets.T, strict=True)
            ]
            return self._standardize(ndtri(np.transpose(ranks) / (2 * len(ordered))), max_count)
        # With two classes, one indicator determines the other.
        codes = np.eye(self.class_count, 1 if self.class_count == 2 else None, dtype=np.float32)
        return self._standardize(_project(codes, max_count)[self.targets], max_count)

    def _standardize(self, outputs: Array, max_count: int) -> Array:
        magnitudes = abs(outputs).max(axis=0)  # Unscaled squares could overflow or underflow.
        outputs = _project(outputs / np.where(magnitudes > 0, magnitudes, 1), max_count)
        outputs = outputs - np.average(outputs, 0, self.weights)
        std = np.sqrt(np.average(outputs**2, 0, self.weights))
        standardized: Array = outputs / np.where(np.ptp(outputs, 0) > 0, std, np.inf)
        return standardized[:, np.newaxis]


def _project(outputs: Array, max_count: int) -> Array:
    """Reduce too many columns to ``max_count`` random combinations."""
    if outputs.shape[1] <= max_count:
        return outputs
    projection = np.random.default_rng(0).standard_normal((outputs.shape[1], max_count))
    projected: Array = np.einsum("ij,jk->ik", outputs, projection)
    return projected


def _discretize(values: Array, is_category: bool) -> Array:
    """Return each row's category or quantile bin, as consecutive integers."""
    if not is_category:
        edges = np.sort(values)[len(values) * np.arange(1, _BIN_COUNT) // _BIN_COUNT]
        values = np.where(np.isnan(values), -1, np.searchsorted(edges, values, "right"))
    return np.unique(values, return_inverse=True)[1]


def _compute_explained_variance(indices: Array, targets: Array) -> float:
    """Return the sum of squares between the levels ``indices``, less its expectation by chance."""
    counts = np.bincount(indices)
    return float(sum((np.bincount(indices, y) ** 2 / counts - 1).sum() for y in targets.T))
