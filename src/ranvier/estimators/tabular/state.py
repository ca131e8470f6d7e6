"""The fitted attributes of a tabular estimator, and the methods that only read them."""

import os
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import polars as pl
from sklearn.utils.validation import check_is_fitted

from ranvier import recipe
from ranvier.estimators.tabular.fitting import (
    EncodingConfig,
    FitResult,
)
from ranvier.estimators.tabular.parameters import TabularParameters
from ranvier.estimators.tabular.targets import TargetEncoder
from ranvier.exceptions import UnfamiliarValueWarning, warn_caller
from ranvier.explanation import Explainer, Explanation
from ranvier.tables import Encoder, OutOfDistributionCounts, Schema, Table, as_table
from ranvier.tables.reading import read_batches
from ranvier.tabular_model import TabularModel, TabularPredictor
from ranvier.typing import Array


class TabularState(TabularParameters, ABC):
    """A fitted table encoder and ensemble. A subclass supplies the `TargetEncoder`."""

    ensemble_: recipe.Ensemble
    time_column_: str | None
    target_names_: list[str]

    def count_unfamiliar(self, X: Any) -> OutOfDistributionCounts:
        """Count, for each column of the table ``X``, unseen categories and out-of-range values."""
        return self._get_fitted_encoder().count_unfamiliar(self._get_prediction_table(X))

    def hidden_outputs(self, X: Any) -> list[Array]:
        """Return each hidden layer's activations for ``X``, of shape (rows, units).

        Of several networks, the one with the largest weight in the ensemble is used.
        """
        return self._create_predictor().compute_hidden_outputs(self._get_prediction_table(X))

    def explain(
        self, X: Any, *, background: Any = None, max_evals: int | None = None
    ) -> Explanation:
        """Return Shapley values that add up to ``predict``, or for classes to ``predict_proba``.

        Args:
            X: A table or a file.
            background: The rows to compare with, of which up to 100 are sampled. By default,
                synthetic rows that are distributed like the training rows.
            max_evals: The model evaluations per row. By default, up to 10 columns get as many as
                exact values take, and more columns get 8,192.
        """
        explainer, table = self._create_explainer(), self._get_prediction_table(X)
        rows = None if background is None else self._get_prediction_table(background)
        outputs = self.classes_.tolist() if hasattr(self, "classes_") else self.target_names_
        return explainer.explain(table, rows, max_evals, outputs)

    @property
    def feature_importances_(self) -> Array:
        """Each column's fraction of the absolute Shapley values, computed on each access."""
        return self._create_explainer().compute_importances()

    @property
    def schema_(self) -> Schema:
        """The role of each column, with the reason."""
        return self._get_fitted_encoder().schema

    @property
    def oof_prediction_(self) -> Array:
        """Each training row's out-of-fold prediction or probabilities; NaN if never held out."""
        self._get_fitted_encoder()
        if (out_of_fold := getattr(self, "_out_of_fold", None)) is None:
            raise AttributeError("oof_prediction_ is not available for a loaded or streamed model.")
        predictions: Array = out_of_fold.to_array()
        return predictions

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "ensemble_")

    @abstractmethod
    def _get_target_encoder(self) -> TargetEncoder:
        """Build it from the parameters and any fitted attributes."""

    @abstractmethod
    def _set_target_attributes(self, target_encoder: Any) -> None: ...

    def _get_update_target_encoder(self) -> TargetEncoder:
        return self._get_target_encoder()

    def _set_held_out_attributes(self, result: FitResult) -> None:
        self._out_of_fold = result.out_of_fold

    def _update_held_out_attributes(self, result: FitResult) -> None:
        self._out_of_fold = result.out_of_fold

    def _gather(self, **arguments: Any) -> tuple[Any, ...]:
        """Return the arguments in memory. The Dask estimators compute them here."""
        return tuple(arguments.values())

    def _get_encoding_config(self) -> EncodingConfig:
        return EncodingConfig(
            self.columns,
            self._get_parse_options(),
            self._get_target_encoder(),
            monotonic_cst=self.monotonic_cst,
        )

    def _set_fitted_model(self, model: TabularModel) -> None:
        self._set_encoder(model.predictor.encoder, model.has_string_labels)
        self.ensemble_, self.time_column_ = model.predictor.ensemble, model.time_column
        if model.target_names is not None:
            self.target_names_ = model.target_names

    def _set_encoder(self, encoder: Encoder, has_string_labels: bool) -> None:
        self.encoder_, self.n_features_in_ = encoder, len(encoder.schema)
        self.__dict__.pop("feature_names_in_", None)
        if encoder.has_names and has_string_labels:
            self.feature_names_in_ = np.array(list(encoder.schema), object)

    def _create_explainer(self) -> Explainer:
        return Explainer(self._get_fitted_encoder(), self.ensemble_, self._get_max_threads())

    def _get_fitted_encoder(self) -> Encoder:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self.encoder_

    def _create_predictor(self) -> TabularPredictor:
        encoder = self._get_fitted_encoder()

        def emit_warnings(counts: OutOfDistributionCounts) -> None:
            for message in encoder.format_warnings(counts):
                warn_caller(message, UnfamiliarValueWarning)

        return TabularPredictor(encoder, self.ensemble_, self._get_max_threads(), emit_warnings)

    def _get_prediction_table(self, X: Any) -> Table:
        encoder = self._get_fitted_encoder()
        if isinstance(X, str | os.PathLike):
            types = encoder.column_types if encoder.has_names else None
            X = pl.concat(read_batches(X, types, keep_all_rows=True, **vars(encoder.options)))
        table = as_table(X)
        # The messages are those of scikit-learn, which users' filters match.
        if not table.has_names and hasattr(self, "feature_names_in_"):
            warn_caller(
                f"X does not have valid feature names, but {type(self).__name__} was fitted"
                " with feature names",
                UserWarning,
            )
        elif not encoder.has_names and table.has_names and str in map(type, table.labels):
            warn_caller(
                f"X has feature names, but {type(self).__name__} was fitted without feature names",
                UserWarning,
            )
        return table
