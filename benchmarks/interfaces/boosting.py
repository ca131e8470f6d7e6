"""A tabular estimator and the boosted trees that it is compared with, on one table."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any, Self

import catboost
import lightgbm
import numpy as np
import polars as pl

from benchmarks.interfaces.cases import CATEGORIES, RANVIER, BenchmarkCase, format_shape

TEST_ROWS = 2000


class LightGbm:
    """The native interface, without the slower scikit-learn one. Categories become codes."""

    def __init__(self, **parameters: Any) -> None:
        self.parameters = parameters | {"verbose": -1}

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **options: Any) -> Self:
        data = lightgbm.Dataset(self._encode(X), y, weight=sample_weight)
        self.booster = lightgbm.train(self.parameters, data, **options)
        return self

    def predict(self, X: Any, **options: Any) -> Any:
        return self.booster.predict(self._encode(X), **options)

    def predict_proba(self, X: Any) -> Any:
        positive = self.predict(X)
        return np.column_stack([1 - positive, positive])

    @staticmethod
    def _encode(X: Any) -> Any:
        if isinstance(X, np.ndarray):
            return X
        codes = pl.col(pl.String).cast(pl.Enum(CATEGORIES)).to_physical()
        return pl.DataFrame(X).with_columns(codes).to_numpy()


def create_catboost(X: Any, task: str = "Regressor", **parameters: Any) -> Any:
    """One-hot encoding is several times as fast as the default, and as accurate on few values."""
    return getattr(catboost, f"CatBoost{task}")(
        cat_features=[name for name in getattr(X, "columns", ()) if name.startswith("category")],
        one_hot_max_size=len(CATEGORIES),
        verbose=False,
        allow_writing_files=False,
        **parameters,
    )


class ModelComparison:
    """Models that are each fitted once on all but the last `TEST_ROWS` rows, when first needed.

    ``fitters`` maps `RANVIER` and each baseline's name to a function from X and y to a model.
    """

    def __init__(self, X: Any, y: Any, fitters: Mapping[str, Callable[[Any, Any], Any]]) -> None:
        self.X, self.y, self._fitters = X[:-TEST_ROWS], y[:-TEST_ROWS], fitters
        self.test_X, self.test_y = X[-TEST_ROWS:], y[-TEST_ROWS:]
        self.models: dict[str, Any] = {}
        self._measure_errors = cache(lambda: {key: self._measure_error(key) for key in fitters})

    def fit_missing(self) -> None:
        for name in self._fitters.keys() - self.models:
            self._fit(name)

    def make_fit_case(self, interface: str, prepare: Callable[[], object]) -> BenchmarkCase:
        jobs = {name: partial(self._fit, name) for name in self._fitters}
        job, shape = jobs.pop(RANVIER), format_shape(self.X)
        return BenchmarkCase(interface, shape, job, jobs, True, prepare, self._measure_errors)

    def make_case(
        self,
        interface: str,
        X: Any,
        functions: Mapping[str, Callable[[Any], object]],
        is_slow: bool = False,
    ) -> BenchmarkCase:
        """Time ``functions`` of the fitted models. ``X`` is the input that the row describes."""
        jobs = {
            name: lambda name=name, function=function: function(self.models[name])
            for name, function in functions.items()
        }
        job, shape = jobs.pop(RANVIER), format_shape(X)
        return BenchmarkCase(
            interface, shape, job, jobs, is_slow, self.fit_missing, self._measure_errors
        )

    def _fit(self, name: str) -> None:
        self.models[name] = self._fitters[name](self.X, self.y)

    def _measure_error(self, name: str) -> float:
        """Return the RMSE of the prediction, or for two classes that of the probability."""
        model, X, y = self.models[name], self.test_X, self.test_y
        predictions = model.predict_proba(X)[:, 1] if y.dtype == bool else model.predict(X)
        return float(np.sqrt(np.mean((predictions - y) ** 2)))
