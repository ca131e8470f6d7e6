"""LightGBM as a practitioner uses it: calendar features, SVD components of text, and a refit."""

from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline

LEARNING_RATE, LEAF_COUNT, MAX_TREES, PATIENCE = 0.05, 63, 5000, 50
VALIDATION_FRACTION = 0.12
COMPONENT_COUNT = 64
MIN_TEXT_VALUES, MIN_TEXT_LENGTH = 100, 15
"""A string column with this many distinct values, of this mean length, is text."""
MAX_CATEGORY_FRACTION = 0.5
"""A text column with fewer distinct values per row is also a category."""


class LightGbmPeer:
    """Stops early on the last rows, which are the latest of a temporal table and else random."""

    def __init__(self, task: str, seed: int, threads: int) -> None:
        self.task, self.seed, self.threads = task, seed, threads

    def fit(self, X: pl.DataFrame, y: Any) -> Self:
        import lightgbm

        self.categories: dict[str, pl.Series] = {}
        self.text_pipelines: dict[str, Any] = {}
        components = {}
        for column in X.select(pl.col(pl.String)):
            values = column.drop_nulls().unique().sort()
            is_text = len(values) >= MIN_TEXT_VALUES
            if is_text := is_text and values.str.len_chars().mean() >= MIN_TEXT_LENGTH:
                pipeline = self.text_pipelines[column.name] = make_pipeline(
                    TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 4), min_df=2),
                    TruncatedSVD(COMPONENT_COUNT, random_state=self.seed),
                )
                components[column.name] = pipeline.fit_transform(column.fill_null(""))
            if not is_text or len(values) < MAX_CATEGORY_FRACTION * len(X):
                self.categories[column.name] = values
        inputs, y = self._encode(X, components), np.asarray(y)
        if self.task != "regression":
            self.classes_, y = np.unique_inverse(y)
        cls = lightgbm.LGBMRegressor if self.task == "regression" else lightgbm.LGBMClassifier
        self.model = cls(
            learning_rate=LEARNING_RATE,
            num_leaves=LEAF_COUNT,
            n_estimators=MAX_TREES,
            n_jobs=self.threads,
            random_state=self.seed,
            verbose=-1,
        )
        categorical, end = list(range(len(self.categories))), -int(VALIDATION_FRACTION * len(y))
        self.model.fit(
            inputs[:end],
            y[:end],
            eval_X=inputs[end:],
            eval_y=y[end:],
            categorical_feature=categorical,
            callbacks=[lightgbm.early_stopping(PATIENCE, verbose=False)],
        )
        self.model.set_params(n_estimators=self.model.best_iteration_)
        self.model.fit(inputs, y, categorical_feature=categorical)
        return self

    def predict(self, X: pl.DataFrame) -> Any:
        return self.model.predict(self._transform(X))

    def predict_proba(self, X: pl.DataFrame) -> Any:
        return self.model.predict_proba(self._transform(X))

    def _transform(self, X: pl.DataFrame) -> Any:
        pipelines = self.text_pipelines.items()
        return self._encode(X, {name: p.transform(X[name].fill_null("")) for name, p in pipelines})

    def _encode(self, X: pl.DataFrame, components: dict[str, Any]) -> Any:
        """The categories come first."""
        columns = [
            X[name].cast(pl.Enum(values), strict=False).to_physical()
            for name, values in self.categories.items()
        ]
        for column in X.select(pl.exclude(pl.String)):
            columns.append(column.to_physical())
            if column.dtype in (pl.Date, pl.Datetime):
                dt = column.cast(pl.Datetime).dt
                columns += [dt.month(), dt.day(), dt.weekday(), dt.hour(), dt.ordinal_day()]
        arrays = [column.cast(pl.Float64).to_numpy() for column in columns]
        return np.column_stack([*arrays, *components.values()])
