"""The tabular estimators with a ``client``."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, ClassVar, Self

import dask
import dask.array as da
import numpy as np
from distributed import Client
from sklearn.base import clone, is_classifier
from sklearn.metrics import r2_score

from ranvier.cluster.alignment import (
    align_partitions,
    gather_aligned,
    gather_partitions,
    is_collection,
    list_partitions,
)
from ranvier.cluster.connection import connect_client
from ranvier.cluster.executor import DaskExecutor
from ranvier.cluster.partitions import DaskSource
from ranvier.cluster.prediction import Predictor, predict_array, predict_frame
from ranvier.estimators.tabular import TabularClassifier, TabularRegressor
from ranvier.estimators.tabular.base import BaseTabular
from ranvier.estimators.tabular.fitting import FitArguments
from ranvier.estimators.tabular.targets import score_labels
from ranvier.recipe.executor import Executor
from ranvier.tables import OutOfDistributionCounts
from ranvier.tables.io import table_file
from ranvier.tables.reading import FormatCallback
from ranvier.tables.sources import DataSource
from ranvier.typing import Array

_CLIENT_CONSTRAINT = {"client": [Client, str, None]}


@dataclass(repr=False, eq=False, kw_only=True)
class _DaskMixin(BaseTabular):
    client: Client | str | None = None

    _local_class: ClassVar[type[BaseTabular]]

    def to_local(self) -> Any:
        """Return the same model as a local estimator, which does not need Dask."""
        local: Any = self._local_class.__new__(self._local_class)
        vars(local).update(vars(self))
        del local.client
        return local

    def count_unfamiliar(self, X: Any) -> OutOfDistributionCounts:
        if not is_collection(X):
            return super().count_unfamiliar(X)
        encoder = dask.delayed(self._get_fitted_encoder(), traverse=False)
        tasks = [encoder.count_unfamiliar(data) for data in list_partitions(X, optimize=True)]
        with connect_client(self.client) as client:
            counts = client.compute(tasks, sync=True)
        return sum(counts, OutOfDistributionCounts())

    def __sklearn_clone__(self) -> Self:
        """A connection cannot be copied, so the clone shares it."""
        local = clone(self.to_local())
        parameters = {field.name: getattr(local, field.name) for field in fields(local)}
        return type(self)(client=self.client, **parameters)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "client": None}

    def _open_executor(self) -> AbstractContextManager[Executor]:
        return DaskExecutor.connect(self.client)

    def _open_training_data(
        self,
        arguments: FitArguments,
        stream: bool | None,
        executor: Executor,
        on_formats: FormatCallback,
    ) -> AbstractContextManager[DataSource | FitArguments]:
        if not is_collection(arguments[0]):
            X, y, weights, groups = arguments
            arguments = self._gather(X=X, y=y, sample_weight=weights, groups=groups)
            return super()._open_training_data(arguments, stream, executor, on_formats)
        assert isinstance(executor, DaskExecutor)
        source = DaskSource(executor.client, arguments)
        if stream is None:
            cell_count = sum(source.row_counts) * len(source.column_spec.features)
            stream = cell_count > table_file.MAX_IN_MEMORY_CELLS
        return nullcontext(source if stream else source.gather())

    def _gather(self, **arguments: Any) -> tuple[Any, ...]:
        """Return the arguments in memory, with rows paired. Only Dask input needs a client."""
        if not any(map(dask.is_dask_collection, arguments.values())):
            return tuple(arguments.values())
        data = {key: value for key, value in arguments.items() if not isinstance(value, str)}
        with connect_client(self.client) as client:  # A column name stays as it is.
            gathered = dict(zip(data, gather_aligned(client, data), strict=True))
        return tuple((arguments | gathered).values())

    def _make_predictor(self, method: Callable[..., Array]) -> Predictor:
        # Dask runs a task on each of a worker's threads already.
        return partial(method, self.to_local().set_params(n_jobs=1))

    def _get_output_labels(self) -> Sequence[Any]:
        self._get_fitted_encoder()
        return self.classes_.tolist() if is_classifier(self) else self.target_names_

    def _predict(self, method: Callable[..., Array], X: Any) -> Any:
        """Apply ``method`` to ``X``; lazily if that is a Dask collection."""
        if not is_collection(X):
            return method(self.to_local(), X)
        if isinstance(X, da.Array):
            return predict_array(self._make_predictor(method), X)
        return predict_frame(self._make_predictor(method), X, self._get_output_labels())

    def _score(self, metric: Callable[..., float], X: Any, y: Any, sample_weight: Any) -> float:
        if not is_collection(X) or str in (type(y), type(sample_weight)):
            gathered = self._gather(X=X, y=y, sample_weight=sample_weight)
            X, y, weights = self._load_scored_rows(*gathered)
            return self._compute_score(metric, self.predict(X), y, weights)
        self._get_fitted_encoder()
        arguments = {"X": X, "y": y}
        arguments |= {} if sample_weight is None else {"sample_weight": sample_weight}
        predictor = dask.delayed(self._make_predictor(self._local_class.predict), traverse=False)
        predict = dask.delayed(_replace_features, pure=False)
        with connect_client(self.client) as client:
            tasks = [predict(predictor, data) for data in align_partitions(client, arguments)]
            return self._compute_score(metric, *gather_partitions(client, tasks))

    def _compute_score(
        self, metric: Callable[..., float], predictions: Array, y: Any, weights: Any = None
    ) -> float:
        y = y.infer_objects() if hasattr(y, "infer_objects") else y
        return float(metric(y, predictions, sample_weight=weights))


@dataclass(repr=False, eq=False, kw_only=True)
class DaskTabularClassifier(_DaskMixin, TabularClassifier):
    """`TabularClassifier`, trained on a Dask cluster. It also takes Dask frames and arrays.

    Args:
        client: A `distributed.Client`, or a scheduler's address. By default, Dask's current client.
        n_jobs: The maximum thread count on each worker.

    The other parameters are the local estimator's. Predictions for a Dask collection are lazy.
    """

    _local_class: ClassVar[type[BaseTabular]] = TabularClassifier
    _parameter_constraints: ClassVar = TabularClassifier._parameter_constraints | _CLIENT_CONSTRAINT

    def predict(self, X: Any) -> Any:
        return self._predict(TabularClassifier.predict, X)

    def predict_proba(self, X: Any) -> Any:
        return self._predict(TabularClassifier.predict_proba, X)

    def predict_log_proba(self, X: Any) -> Any:
        return self._predict(TabularClassifier.predict_log_proba, X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy for ``X`` on ``y``, weighted by ``sample_weight``."""
        return self._score(score_labels, X, y, sample_weight)


@dataclass(repr=False, eq=False, kw_only=True)
class DaskTabularRegressor(_DaskMixin, TabularRegressor):
    """`TabularRegressor`, trained on a Dask cluster. It also takes Dask frames and arrays.

    Args:
        client: A `distributed.Client`, or a scheduler's address. By default, Dask's current client.
        n_jobs: The maximum thread count on each worker.

    The other parameters are the local estimator's. Predictions for a Dask collection are lazy.
    """

    _local_class: ClassVar[type[BaseTabular]] = TabularRegressor
    _parameter_constraints: ClassVar = TabularRegressor._parameter_constraints | _CLIENT_CONSTRAINT

    def predict(self, X: Any) -> Any:
        return self._predict(TabularRegressor.predict, X)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[Any, Any]:
        if not is_collection(X):
            return super().predict_interval(X, coverage)
        lower, upper = (
            self._predict(partial(_predict_bound, coverage=coverage, index=index), X)
            for index in range(2)
        )
        return lower, upper

    def predict_quantiles(self, X: Any, quantiles: Sequence[float] = (0.1, 0.5, 0.9)) -> Any:
        """For a Dask frame, the columns are the levels, or ``TARGET_LEVEL`` for several targets."""
        method = partial(TabularRegressor.predict_quantiles, quantiles=quantiles)
        if not is_collection(X) or isinstance(X, da.Array):
            return self._predict(method, X)
        predictor, names = self._make_predictor(method), self._get_output_labels()
        labels = [f"{name}_{level}" for name in names for level in np.ravel(quantiles)]
        flat_predictor = partial(_flatten_outputs, predictor, len(labels))
        return predict_frame(flat_predictor, X, labels if len(names) > 1 else quantiles)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R² for ``X`` on ``y``, weighted by ``sample_weight``."""
        return self._score(r2_score, X, y, sample_weight)


def _predict_bound(model: TabularRegressor, X: Any, coverage: float, index: int) -> Array:
    return model.predict_interval(X, coverage)[index]


def _flatten_outputs(predictor: Predictor, column_count: int, X: Any) -> Array:
    return predictor(X).reshape(-1, column_count)


def _replace_features(predictor: Predictor, partition: tuple[Any, ...]) -> tuple[Any, ...]:
    """Map a partition's ``(X, y, ...)`` to ``(predictions, y, ...)``."""
    return predictor(partition[0]), *partition[1:]
