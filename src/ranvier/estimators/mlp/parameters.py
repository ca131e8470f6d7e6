"""The parameters that both estimators take: their defaults, and the values that they allow."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np
from sklearn.base import BaseEstimator

from ranvier.activations import Activation
from ranvier.estimators.constraints import (
    COUNT,
    N_JOBS,
    POSITIVE,
    Interval,
    Options,
    StrOptions,
    get_thread_limit,
)
from ranvier.validation import validate_integer

NON_NEGATIVE = Interval(Real, 0, None, closed="left")
FRACTION = Interval(Real, 0, 1, closed="left")

CONSTRAINTS: dict[str, list[Any]] = {
    **{name: [COUNT] for name in ("max_iter", "max_fun")},
    **{name: [POSITIVE] for name in ("learning_rate_init", "epsilon")},
    **{name: [NON_NEGATIVE] for name in ("alpha", "power_t", "tol")},
    **{name: [FRACTION] for name in ("validation_fraction", "beta_1", "beta_2")},
    **{name: ["boolean"] for name in ("shuffle", "warm_start", "early_stopping")},
    "hidden_layer_sizes": ["array-like", COUNT],
    "activation": [str, Activation, list, tuple],
    "solver": [StrOptions({"adam", "sgd", "lbfgs"})],
    "batch_size": [StrOptions({"auto"}), COUNT],
    "learning_rate": [StrOptions({"constant", "invscaling", "adaptive"})],
    "random_state": ["random_state"],
    "verbose": ["verbose"],
    "momentum": [Interval(Real, 0, 1, closed="both")],
    "nesterovs_momentum": ["boolean"],
    "n_iter_no_change": [COUNT, Options(Real, {math.inf})],
    "dropout": [FRACTION, list, tuple],
    "normalization": [StrOptions({"batch", "layer"}), None],
    "precision": [StrOptions({"bfloat16"}), None],
    "scoring": [str, callable, None],
    "n_jobs": N_JOBS,
}
"""In scikit-learn's notation, so that a bad value raises the error that its users expect."""


@dataclass(repr=False, eq=False)
class MLPParameters(BaseEstimator):  # type: ignore[misc]
    hidden_layer_sizes: int | Sequence[int] = (100,)
    activation: str | Activation | Sequence[str | Activation] = "relu"
    _: KW_ONLY
    solver: Literal["adam", "sgd", "lbfgs"] = "adam"
    alpha: float = 1e-4
    batch_size: int | Literal["auto"] = "auto"
    learning_rate: Literal["constant", "invscaling", "adaptive"] = "constant"
    learning_rate_init: float = 1e-3
    power_t: float = 0.5
    max_iter: int = 200
    shuffle: bool = True
    random_state: int | np.random.RandomState | None = None
    tol: float = 1e-4
    verbose: bool | int = False
    warm_start: bool = False
    momentum: float = 0.9
    nesterovs_momentum: bool = True
    early_stopping: bool = False
    validation_fraction: float = 0.1
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8
    n_iter_no_change: float = 10
    max_fun: int = 15_000
    dropout: float | Sequence[float] = 0.0
    normalization: Literal["batch", "layer"] | None = None
    scoring: Any = None
    n_jobs: int | None = None
    precision: Literal["bfloat16"] | None = None

    def _get_hidden_sizes(self) -> list[int]:
        sizes: Any = self.hidden_layer_sizes
        size_list = [sizes] if isinstance(sizes, Integral) else sizes
        return [validate_integer(size, "each of hidden_layer_sizes") for size in size_list]

    def _get_max_threads(self) -> int | None:
        return get_thread_limit(self.n_jobs)
