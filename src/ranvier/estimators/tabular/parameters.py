"""The parameters that the tabular classifier and regressor share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar, Literal, get_args

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state

from ranvier import recipe
from ranvier.activations import Activation
from ranvier.estimators.constraints import (
    COUNT,
    N_JOBS,
    POSITIVE,
    Interval,
    StrOptions,
    get_thread_limit,
)
from ranvier.estimators.tabular.monotonic_constraints import MonotonicConstraints
from ranvier.tables.value_formats import DateOrder, DecimalMark, ParseOptions

Effort = Literal["fast", "default", "best"]
RoleName = Literal["number", "category", "date", "text", "category_and_text", "drop"]


@dataclass(repr=False, eq=False, kw_only=True)
class TabularParameters(BaseEstimator):  # type: ignore[misc]
    """The parameters, their constraints, and the configurations that they determine."""

    effort: Effort = "default"
    time_limit: float | None = None
    columns: Mapping[Any, RoleName] | None = None
    monotonic_cst: MonotonicConstraints | None = None
    width: int | None = None
    depth: int | None = None
    activation: str | Activation | None = None
    plain: recipe.Plain | None = None
    distill: bool = True
    warm_start: bool = False
    decimal: DecimalMark | None = None
    dates: DateOrder | None = None
    latest_year: int | None = None
    na_values: Sequence[str] | None = None
    n_jobs: int | None = None
    random_state: int | np.random.RandomState | None = 0

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "effort": [StrOptions(set(get_args(Effort)))],
        "time_limit": [POSITIVE, None],
        "columns": [dict, None],
        "monotonic_cst": [dict, "array-like", None],
        "width": [COUNT, None],
        "depth": [Interval(Integral, 0, None, closed="left"), None],
        "activation": [str, Activation, None],
        "plain": [recipe.Plain, None],
        "distill": ["boolean"],
        "warm_start": ["boolean"],
        "decimal": [StrOptions(set(get_args(DecimalMark))), None],
        "dates": [StrOptions(set(get_args(DateOrder))), None],
        "latest_year": [Integral, None],
        "na_values": [list, tuple, None],
        "n_jobs": N_JOBS,
        "random_state": ["random_state"],
    }

    def _get_parse_options(self) -> ParseOptions:
        return ParseOptions(
            decimal=self.decimal,
            dates=self.dates,
            latest_year=self.latest_year,
            na_values=self.na_values,
        )

    def _create_config(self, progress: Callable[[float], None] | None) -> recipe.EnsembleConfig:
        seed = self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        return recipe.EnsembleConfig(
            effort=self.effort,
            time_limit=self.time_limit,
            width=self.width,
            depth=self.depth,
            activation=self.activation,
            threads=self._get_max_threads(),
            seed=int(seed),
            plain=self.plain,
            distill=bool(self.distill),
            progress=progress,
        )

    def _get_max_threads(self) -> int | None:
        return get_thread_limit(self.n_jobs)
