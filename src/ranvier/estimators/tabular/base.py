"""The base class of the tabular classifier and regressor."""

import os
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, Self

from numpy.typing import ArrayLike

from ranvier.estimators.tabular.fitting import (
    FitArguments,
    ValidationArguments,
    fit_in_memory,
)
from ranvier.estimators.tabular.input_loading import (
    load_rows,
    load_validation_rows,
    open_training_data,
)
from ranvier.estimators.tabular.state import TabularState
from ranvier.estimators.tabular.streaming import fit_streaming
from ranvier.estimators.tabular.updating import update_estimator
from ranvier.exceptions import ExcludedColumnWarning, warn_caller
from ranvier.recipe.executor import Executor, LocalExecutor
from ranvier.tables.column_names import format_names
from ranvier.tables.reading import FormatCallback
from ranvier.tables.sources import DataSource
from ranvier.tables.value_formats import ValueFormat
from ranvier.training.baseline import get_no_learning_message
from ranvier.training.history import NoLearningWarning


class BaseTabular(TabularState):
    """Adds `fit`, with the hooks that the Dask estimators override."""

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: ArrayLike | str | None = None,
        *,
        groups: Any = None,
        time_column: str | int | None = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: ArrayLike | str | None = None,
        stream: bool | None = None,
        progress: Callable[[float], None] | None = None,
    ) -> Self:
        """Fit the encoder and the ensemble. If that raises, the estimator is unchanged.

        Args:
            X: A pandas, Polars or Arrow frame, an array or a list of rows; or a file, a directory
                of Parquet files or a Polars LazyFrame, which can be streamed.
            y: The targets, or the name of their column in ``X``, as also for ``sample_weight`` and
                ``groups``. A path or a streamed frame needs names.
            sample_weight: The weight of each row. A row of weight zero is ignored.
            groups: A label for each row. No group is split between training and validation.
            time_column: The name or index of the feature, a date or a number, that orders the rows.
                A regressor looks for a trend along it, and by default along the dates. Validation
                holds out blocks of time, unless there are ``groups`` or 18 months of dates.
            X_val, y_val, sample_weight_val: Validation rows, in place of rows held out from ``X``.
                Without ``y_val``, the names in ``y`` and ``sample_weight`` apply to ``X_val`` too.
            stream: Whether to read ``X`` in batches. By default, only a large table is.
            progress: Called with the completed fraction of the fit, from 0 to 1.
        """
        arguments, validation = (X, y, sample_weight, groups), (X_val, y_val, sample_weight_val)
        if self.warm_start and self.__sklearn_is_fitted__():
            update_estimator(self, arguments, validation, stream, progress, time_column)
            return self
        with self._open_executor() as executor:
            self._fit(arguments, validation, stream, progress, executor, time_column)
        if excluded := [name for name, info in self.schema_.items() if info.role.is_unusable]:
            warn_caller(
                f"The model does not use {format_names(excluded)}. schema_ gives the reasons, and"
                " columns= assigns a role, such as 'category', 'text' or 'drop'.",
                ExcludedColumnWarning,
            )
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _fit(
        self,
        arguments: FitArguments,
        validation: ValidationArguments,
        stream: bool | None,
        progress: Callable[[float], None] | None,
        executor: Executor,
        time_column: str | int | None = None,
    ) -> None:
        start_time, (X_val, y_val, weights) = time.monotonic(), validation
        self._validate_params()
        validation = self._gather(X_val=X_val, y_val=y_val, sample_weight_val=weights)
        encoding = self._get_encoding_config()._replace(time_column=time_column)
        validation = load_validation_rows(validation, arguments, encoding)
        formats = dict[str, ValueFormat]()
        with self._open_training_data(arguments, stream, executor, formats.update) as data:
            config = self._create_config(progress).subtract_elapsed(time.monotonic() - start_time)
            if isinstance(data, DataSource):
                result = fit_streaming(data, validation, encoding, config, executor)
            else:
                result = fit_in_memory(data, validation, encoding, config, executor)
        encoder, target_encoder, _ = result.row_encoder
        self._set_held_out_attributes(result)
        self._set_encoder(encoder.with_formats(formats), result.has_string_labels)
        self._set_target_attributes(target_encoder)
        self.ensemble_, self.time_column_ = (
            replace(result.ensemble, held_out=None),
            result.time_column,
        )
        loss, constant = self.ensemble_.held_out_loss, self.ensemble_.constant_loss
        # The losses exclude a trend, which alone is better than a constant.
        if not (loss and constant) or self.ensemble_.target_transform.trend:
            return
        if text := get_no_learning_message(loss, constant, result.targets):
            warn_caller(text, NoLearningWarning)

    def _open_executor(self) -> AbstractContextManager[Executor]:
        return nullcontext(LocalExecutor())

    def _open_training_data(
        self,
        arguments: FitArguments,
        stream: bool | None,
        executor: Executor,
        on_formats: FormatCallback,
    ) -> AbstractContextManager[DataSource | FitArguments]:
        return open_training_data(arguments, self._get_encoding_config(), stream, on_formats)

    def _load_scored_rows(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, ...]:
        """Replace the column names among the arguments of ``score`` by those columns."""
        if isinstance(X, str | os.PathLike) and not isinstance(y, str):
            return X, y, sample_weight
        return load_rows((X, y, sample_weight, None), self._get_encoding_config(), parse=False)[:3]
