"""Regression on a raw table."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar, Literal

import numpy as np
from sklearn.base import RegressorMixin

from ranvier import losses
from ranvier.estimators.constraints import Interval, StrOptions
from ranvier.estimators.tabular.base import BaseTabular
from ranvier.estimators.tabular.targets import (
    ContinuousEncoder,
    get_target_columns,
    read_continuous_targets,
)
from ranvier.option_names import format_option
from ranvier.tabular_model import TabularModel
from ranvier.typing import Array
from ranvier.validation import validate_float

LossName = Literal[
    "squared_error",
    "absolute_error",
    "huber",
    "quantile",
    "poisson",
    "gamma",
    "tweedie",
    "binary_cross_entropy",
]
_LOSS_NAMES_AND_ALIASES = {
    name
    for name in (*losses.names(), *losses.ALIASES)
    if losses.get(name) is not losses.cross_entropy
}


@dataclass(repr=False, eq=False, kw_only=True)
class TabularRegressor(RegressorMixin, BaseTabular):  # type: ignore[misc]
    """A network that predicts continuous targets from a raw table, with no tuning.

    Args:
        loss: ``"squared_error"``, ``"absolute_error"``, ``"huber"``, ``"quantile"``,
            ``"poisson"``, ``"gamma"``, ``"tweedie"``, ``"binary_cross_entropy"`` for targets
            between 0 and 1, or a `Loss`.
        quantile: The quantile that the quantile loss estimates.
        power: The Tweedie loss's power, between 1 (Poisson) and 2 (gamma).
        target_transform: ``"log"`` learns log(y), or log(1 + y) for a target with zeros. `predict`
            inverts that, so it estimates the geometric mean.
        effort: How much to train: ``"fast"``, ``"default"`` or ``"best"``.
        time_limit: The time budget of `fit` in seconds. The result then depends on the machine.
        columns: Roles that override the inferred ones, by column name or index: ``"number"``,
            ``"category"``, ``"date"``, ``"text"``, ``"category_and_text"`` or ``"drop"``.
        monotonic_cst: A dict by column, or an array by position. The prediction never falls as a
            number marked 1 grows, and never rises as one marked -1 grows. 0 is no constraint.
        width, depth, activation: The hidden layers of every network. By default, they are chosen
            from the data.
        plain: A `ranvier.recipe.Plain`, to train that single network in place of the ensemble.
        distill: Whether to distil the ensemble, blended with trees, into one network. False keeps
            the ensemble of networks, which fits faster and predicts more slowly. So does
            ``effort="fast"``, which has no time for a student.
        warm_start: Whether `fit` updates a fitted or loaded model with new rows.
        decimal, dates, latest_year, na_values: How to parse ambiguous text, as in `read_table`.
        n_jobs: The maximum thread count; by default, all available cores. It changes no result.
        random_state: The seed. None draws a new one for each fit.

    Attributes:
        n_outputs_, target_names_: The number of targets, and their names.
        time_column_: The name of the ``time_column`` of `fit`, or None.
        oof_prediction_: The training rows' out-of-fold predictions; NaN if never held out.
        schema_: The role of each column, with the reason.
        encoder_, ensemble_: The fitted table encoder and the fitted networks.
        n_features_in_, feature_names_in_: The columns of the training table, used or not.

    >>> X = [[size, town] for size in range(40) for town in ("north", "south")]
    >>> y = [100_000, 300_000] * 40
    >>> TabularRegressor(effort="fast").fit(X, y).predict([[20, "South"]]).round(-5)
    array([300000.])
    """

    loss: LossName | losses.Loss = "squared_error"
    quantile: float = 0.5
    power: float = 1.5
    target_transform: Literal["log"] | None = None

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = BaseTabular._parameter_constraints | {
        "loss": [StrOptions(_LOSS_NAMES_AND_ALIASES), losses.Loss],
        "quantile": [Interval(Real, 0, 1, closed="neither")],
        "power": [Interval(Real, 1, 2, closed="neither")],
        "target_transform": [StrOptions({"log"}), None],
    }

    def predict(self, X: Any) -> Array:
        """Predict for ``X``, a table or a file. The shape is (rows,), or (rows, targets)."""
        return self._create_predictor().predict_outputs(self._get_prediction_table(X))

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[Array, Array]:
        """Return the lower and upper bounds of conformal intervals, shaped as in `predict`.

        Args:
            X: A table or a file.
            coverage: The expected fraction of targets within the bounds. They widen for rows
                outside the training range.
        """
        coverage = validate_float(coverage, "coverage", above=0, below=1)
        return self._create_predictor().predict_interval(self._get_prediction_table(X), coverage)

    def predict_quantiles(self, X: Any, quantiles: Sequence[float] = (0.1, 0.5, 0.9)) -> Array:
        """Return quantiles of the targets, which never cross.

        The shape is (rows, quantiles), or (rows, targets, quantiles).

        Args:
            X: A table or a file.
            quantiles: Levels between 0 and 1, in any order.
        """
        if np.ndim(quantiles) != 1 or not len(quantiles):
            raise ValueError(f"quantiles must be a list such as [0.1, 0.9]; got {quantiles!r}")
        levels = [validate_float(level, "quantiles", above=0, below=1) for level in quantiles]
        return self._create_predictor().predict_quantiles(self._get_prediction_table(X), levels)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R² of the predictions for ``X`` on ``y``, weighted by ``sample_weight``.

        ``y`` and ``sample_weight`` may be names of columns of ``X``.
        """
        X, targets, sample_weight = self._load_scored_rows(X, y, sample_weight)
        if targets is not y:
            targets = read_continuous_targets(get_target_columns(targets, "y"))
        return float(super().score(X, targets, sample_weight))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _get_target_encoder(self) -> ContinuousEncoder:
        loss = losses.get(self.loss)
        if isinstance(self.loss, str):
            parameters = {"quantile": self.quantile, "power": self.power}
            if names := parameters.keys() & loss.parameters.keys():
                loss = loss.using(**{name: parameters[name] for name in names})
        if (log_targets := self.target_transform == "log") and loss.link:
            raise ValueError(
                f"{format_option('loss', loss.name)} has its own link function, so it cannot be"
                f" combined with {format_option('target_transform', 'log')}."
            )
        return ContinuousEncoder(loss, getattr(self, "target_names_", ()), log_targets)

    def _set_target_attributes(self, target_encoder: ContinuousEncoder) -> None:
        self.target_names_, self.n_outputs_ = list(target_encoder.names), len(target_encoder.names)

    def _set_fitted_model(self, model: TabularModel) -> None:
        super()._set_fitted_model(model)
        self.n_outputs_ = len(self.target_names_)
