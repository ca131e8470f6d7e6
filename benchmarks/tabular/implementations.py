"""Each model at its defaults on one thread, with the minimum preprocessing that it needs."""

from collections.abc import Callable
from functools import partial
from typing import Any

from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import ranvier as rv
from benchmarks.tabular.protocol import Split


def create_ranvier(split: Split, effort: str = "default", n_jobs: int = 1) -> Any:
    cls = rv.TabularRegressor if split.is_regression else rv.TabularClassifier
    return cls(effort=effort, n_jobs=n_jobs, random_state=split.seed)


def create_sklearn_mlp(split: Split) -> Any:
    text = _list_text_columns(split)
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    preprocessor = ColumnTransformer([("text", one_hot, text)], remainder=numbers)
    model = (MLPRegressor if split.is_regression else MLPClassifier)(random_state=split.seed)
    if split.is_regression:
        model = TransformedTargetRegressor(model, transformer=StandardScaler())
    return _add_imputer(split, make_pipeline(preprocessor, model))


def create_lightgbm(split: Split) -> Any:
    from lightgbm import LGBMClassifier, LGBMRegressor

    cls = LGBMRegressor if split.is_regression else LGBMClassifier
    return _add_imputer(split, cls(n_jobs=1, random_state=split.seed, verbose=-1))


def create_catboost(split: Split) -> Any:
    from catboost import CatBoostClassifier, CatBoostRegressor

    cls = CatBoostRegressor if split.is_regression else CatBoostClassifier
    logging_options = {"verbose": False, "allow_writing_files": False}
    text = _list_text_columns(split)
    model = cls(cat_features=text, thread_count=1, random_seed=split.seed, **logging_options)
    return _add_imputer(split, model)


def create_realmlp(split: Split) -> Any:
    from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor

    cls = RealMLP_TD_Regressor if split.is_regression else RealMLP_TD_Classifier
    medians = split.X.median(numeric_only=True).to_dict()
    return _add_imputer(split, cls(n_threads=1, random_state=split.seed, device="cpu"), medians)


def _list_text_columns(split: Split) -> list[str]:
    return list(split.X.select_dtypes(exclude="number"))


def _add_imputer(split: Split, model: Any, medians: dict[str, float] | None = None) -> Any:
    """Prepend a step that fills missing values and converts text columns to categoricals."""
    fill_values = dict.fromkeys(_list_text_columns(split), "missing") | (medians or {})
    types = dict.fromkeys(_list_text_columns(split), "category")
    return make_pipeline(FunctionTransformer(lambda X: X.fillna(fill_values).astype(types)), model)


IMPLEMENTATIONS: dict[str, Callable[[Split], Any]] = {
    "default": create_ranvier,
    "fast": partial(create_ranvier, effort="fast"),
    "best": partial(create_ranvier, effort="best"),
    "sklearn_mlp": create_sklearn_mlp,
    "lightgbm": create_lightgbm,
    "catboost": create_catboost,
    "realmlp": create_realmlp,
}
