"""Explain a tabular model's predictions in terms of the columns of its training table."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ranvier.exceptions import UnfamiliarValueWarning, warn_caller
from ranvier.explanation.incremental import compute_incrementally, supports_incremental
from ranvier.explanation.reference import get_reference
from ranvier.explanation.shapley import compute_shapley_values
from ranvier.recipe import Ensemble
from ranvier.tables import Encoder, Table
from ranvier.typing import Array
from ranvier.validation import validate_integer

MAX_BACKGROUND_ROWS = 100


@dataclass(frozen=True, eq=False)
class Explanation:
    """Shapley values, with the attributes and shapes of `shap.Explanation`.

    ``base_values + values.sum(axis=1)`` is the result of ``predict``, or of ``predict_proba``.
    """

    values: Array
    """Of shape (rows, columns), or (rows, columns, outputs) for classes or several targets."""
    base_values: Array
    """The mean prediction on the background, of shape (rows,) or (rows, outputs)."""
    data: Array
    """Of shape (rows, columns): a number, a category's index, or a date's seconds since 1970."""
    display_data: Array
    """The cells of the used columns, as objects."""
    feature_names: list[str]
    output_names: list[str]

    def to_shap(self) -> Any:
        """Return the equivalent `shap.Explanation`, for the plots of the ``shap`` package."""
        import shap

        output_names = self.output_names if self.values.ndim == 3 else None
        return shap.Explanation(**vars(self) | {"output_names": output_names})


@dataclass(frozen=True)
class Explainer:
    encoder: Encoder
    ensemble: Ensemble
    threads: int | None

    def explain(
        self, table: Table, background: Table | None, max_evals: int | None, outputs: Sequence[Any]
    ) -> Explanation:
        """Explain the rows of ``table``. ``outputs`` are the class labels or the target names."""
        encoder = self.encoder
        max_evals = None if max_evals is None else validate_integer(max_evals, "max_evals")
        reference, inputs = self._encode_background(background), encoder.encode(table)
        for message in encoder.format_warnings(encoder.count_for_warnings(table)):
            warn_caller(message, UnfamiliarValueWarning)
        values, base_values = self.compute_values(inputs, reference, max_evals)
        values, base_values = self._add_excluded(values, 0), np.tile(base_values, (len(inputs), 1))
        if len(outputs) == 1:
            values, base_values = values[..., 0], base_values[:, 0]
        indices = encoder._find_indices(table)
        cells = np.empty((len(inputs), len(indices)), object)
        for row_cells, row in zip(cells, table.to_rows(), strict=True):
            row_cells[:] = [row[index] for index in indices]
        return Explanation(
            values,
            base_values,
            self._add_excluded(self.select_first_inputs(inputs), np.nan),
            self._add_excluded(cells, None),
            list(encoder.schema),
            list(map(str, outputs)),
        )

    def compute_values(
        self, inputs: Array, background: Array, max_evals: int | None
    ) -> tuple[Array, Array]:
        """Return `compute_shapley_values` of encoded rows, for the encoder's used columns."""
        arguments = inputs, background, self._input_columns, max_evals
        if supports_incremental(self.ensemble, len(background)):
            return compute_incrementally(self.ensemble, *arguments, self.threads)
        predict = partial(self.ensemble.predict, threads=self.threads)
        return compute_shapley_values(predict, *arguments)

    def compute_importances(self) -> Array:
        """Return each column's fraction of the absolute Shapley values of the reference rows."""
        reference = self._encode_background(None)
        values = abs(self.compute_values(reference, reference, max_evals=1)[0])
        if not self.ensemble.target_transform.loss.is_multiclass:  # Each target has its own unit.
            values /= np.maximum(values.sum(axis=(0, 1)), np.finfo(np.float64).tiny)
        totals = values.sum(axis=(0, 2))
        importances: Array = self._add_excluded(totals[np.newaxis] / (totals.sum() or 1), 0)[0]
        return importances

    def select_first_inputs(self, inputs: Array) -> Array:
        """Return the first of each used column's ``inputs``."""
        return inputs[:, np.unique(self._input_columns, return_index=True)[1]]

    @property
    def _input_columns(self) -> Array:
        counts = [len(encoding.sizes) for encoding in self.encoder.encodings.values()]
        return np.repeat(np.arange(len(counts)), counts)

    def _add_excluded(self, used: Array, fill_value: Any) -> Array:
        """Map axis 1 from the encoder's used columns to all columns of the training table."""
        indices = {name: index for index, name in enumerate(self.encoder.schema)}
        result = np.full((len(used), len(indices), *used.shape[2:]), fill_value, used.dtype)
        result[:, [indices[name] for name in self.encoder.encodings]] = used
        return result

    def _encode_background(self, table: Table | None) -> Array:
        if table is None:
            return get_reference(self.ensemble, self.encoder.categories)
        if not table.height:
            raise ValueError("background has no rows.")
        try:
            inputs = self.encoder.encode(table)
        except ValueError as error:
            raise ValueError(f"background: {error}") from None
        if len(inputs) <= MAX_BACKGROUND_ROWS:
            return inputs
        return np.random.default_rng(0).choice(inputs, MAX_BACKGROUND_ROWS, replace=False)
