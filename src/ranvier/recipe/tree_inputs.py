"""The inputs of the trees: quantized positions, and target encodings of the categories."""

from dataclasses import dataclass

import numpy as np

from ranvier.engine.tree_kernels import MAX_INPUT, WINDOW
from ranvier.recipe.network_builder import EmbeddingSpec
from ranvier.simd.memory import ceil_div
from ranvier.typing import Array

_MIN_ENCODED_CATEGORIES, _MAX_ENCODED_OUTPUTS = 4, 3
_PRIOR_WEIGHT, _FOLD_COUNT = 10, 5
_FREQUENT_ROWS = 50
"""A category with this many rows has one code in all folds, so that a split can isolate it."""
_MIN_COLUMNS = 3 * WINDOW
_RANGE = 2 * (MAX_INPUT - 1)


@dataclass(frozen=True, eq=False)
class TreeEncoder:
    """Maps positions to int8 columns. Categories are in order of frequency, so a category's
    position also serves as its count encoding."""

    counts: Array
    """The number of positions of each input."""
    is_numeric: Array
    target_encodings: list[tuple[int, Array]]
    """An input's index, and the quantized mean target at each of its positions."""
    layout: Array
    """The source of each column. The sources are shuffled and repeated, so that neighbouring
    columns are a random sample of them, in proportion to their input weights."""

    @property
    def source_count(self) -> int:
        return len(self.counts) + len(self.target_encodings)

    @property
    def column_inputs(self) -> Array:
        """For each column, the index of the input that it derives from."""
        inputs = [*range(len(self.counts)), *(index for index, _ in self.target_encodings)]
        return np.take(inputs, self.layout)

    @classmethod
    def fit(
        cls,
        spec: EmbeddingSpec,
        positions: Array,
        targets: Array,
        weights: Array,
        rng: np.random.Generator,
    ) -> tuple[TreeEncoder, Array]:
        """Return the encoder and the training rows' columns. ``targets`` is (outputs, rows).

        A rare category's encoding comes from the other folds, so it cannot reveal a row's target.
        """
        folds = rng.integers(_FOLD_COUNT, size=len(positions))
        # Of two classes, the second is redundant.
        is_binary = len(targets) == 2 and (targets.sum(axis=0) == 1).all()
        outputs = np.argsort(-targets.var(axis=1))[: 1 if is_binary else _MAX_ENCODED_OUTPUTS]
        means = np.average(targets[outputs], axis=1, weights=weights)
        residuals = targets[outputs] - means[:, np.newaxis]
        encodings, out_of_fold = [], []
        is_encoded = ~spec.is_numeric & (spec.distinct_counts >= _MIN_ENCODED_CATEGORIES)
        for index in np.flatnonzero(is_encoded).tolist():
            codes, count = positions[:, index].astype(np.intp), spec.counts[index]
            for residual in residuals:
                by_position, by_row = _encode_target(codes, count, residual, weights, folds)
                encodings.append((index, by_position))
                out_of_fold.append(by_row)
        source_weights = spec.input_weights[[*range(len(spec.counts)), *(i for i, _ in encodings)]]
        copies = np.rint(source_weights / source_weights[source_weights > 0].min()).astype(np.intp)
        sources = np.repeat(np.arange(len(copies)), copies)
        repeats = max(ceil_div(_MIN_COLUMNS, len(sources)), 1)
        layout = np.concatenate([rng.permutation(sources) for _ in range(repeats)])
        # Wrapping around puts every source in the same number of windows.
        layout = np.concatenate([layout, layout[: WINDOW - 1]])
        encoder = cls(spec.counts, spec.is_numeric, encodings, layout)
        return encoder, encoder._arrange(positions, out_of_fold)

    def encode(self, positions: Array) -> Array:
        encodings = self.target_encodings
        return self._arrange(
            positions, [table[positions[:, index].astype(np.intp)] for index, table in encodings]
        )

    def _arrange(self, positions: Array, encoded_targets: list[Array]) -> Array:
        fractions = positions / (self.counts - 1).astype(np.float32)
        # The logarithm resolves the frequent categories of a column that has many.
        is_large = ~self.is_numeric & (self.counts > _RANGE)
        fractions[:, is_large] = np.log1p(positions[:, is_large]) / np.log(self.counts[is_large])
        fractions[(positions == 0) & ~self.is_numeric] = 1  # An unknown category is a rare one.
        sources = np.column_stack([_quantize(fractions), *encoded_targets])
        return sources.take(self.layout, axis=1)


def _encode_target(
    codes: Array, count: int, residuals: Array, weights: Array, folds: Array
) -> tuple[Array, Array]:
    """Return the rank of the smoothed mean for each code, and out of fold for each row."""
    sums, totals = (
        np.bincount(folds * count + codes, values, _FOLD_COUNT * count).reshape(-1, count)
        for values in (residuals * weights, weights)
    )
    by_code = sums.sum(axis=0) / (totals.sum(axis=0) + _PRIOR_WEIGHT)
    by_fold = (sums.sum(axis=0) - sums) / (totals.sum(axis=0) - totals + _PRIOR_WEIGHT)
    by_fold = np.where(np.bincount(codes, minlength=count) < _FREQUENT_ROWS, by_fold, by_code)
    by_row = by_fold[folds, codes]
    levels = np.linspace(0, 1, 33)
    quantiles = np.quantile(by_row, levels)
    return (
        _quantize(np.interp(by_code, quantiles, levels)),
        _quantize(np.interp(by_fold, quantiles, levels))[folds, codes],
    )


def _quantize(fractions: Array) -> Array:
    quantized: Array = np.rint((fractions - 0.5) * _RANGE).astype(np.int8)
    return quantized
