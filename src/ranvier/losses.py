"""Loss functions. Each defines its formula, its output activation and its valid targets.

A formula takes one sample's logits and targets, and returns the loss and its gradient with
respect to the logits, which keeps both accurate where the output activation saturates. A formula
may store one value per output in ``scratch``, which overwrites the logits.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ranvier import activations
from ranvier.activations.softmax_formulas import compute_softmax, subtract_max
from ranvier.simd.exp_log import exp, exp_nonpositive, log, log1p, log1p_near_zero
from ranvier.simd.matrix import Matrix
from ranvier.simd.reductions import AxisExpression
from ranvier.simd.vector import Vector, maximum, minimum, where
from ranvier.typing import Array
from ranvier.validation import (
    as_finite_array,
    format_index,
    normalize_name,
    resolve_name,
    validate_float,
)

Formula = Callable[..., tuple[Vector, AxisExpression]]
"""Maps logits, targets, scratch and parameters to the summed loss and its gradient."""

TargetConstraints = Iterator[tuple[Array, str]]
"""For each constraint, a boolean mask of the valid targets and a description for errors."""

_registry: dict[str, Loss] = {}

ALIASES = {
    "mse": "squared_error",
    "mean_squared_error": "squared_error",
    "l2": "squared_error",
    "mae": "absolute_error",
    "mean_absolute_error": "absolute_error",
    "l1": "absolute_error",
    "smooth_l1": "huber",
    "pinball": "quantile",
    "poisson_nll": "poisson",
    "bce": "binary_cross_entropy",
    "bce_with_logits": "binary_cross_entropy",
    "ce": "cross_entropy",
    "categorical_cross_entropy": "cross_entropy",
    "sparse_categorical_cross_entropy": "cross_entropy",
    "nll": "cross_entropy",
    "log_loss": "cross_entropy",
}
"""Other frameworks' names. For a sigmoid output, ``log_loss`` is ``binary_cross_entropy``."""


@dataclass(frozen=True)
class Loss:
    """A loss function with its parameters. Use `get`, or define one with `loss`."""

    name: str
    formula: Formula
    link: activations.Activation | None
    """The output activation that the formula includes. None allows any output activation."""
    constraints: Callable[[Array, int], TargetConstraints] = lambda targets, output_count: iter(())
    is_multiclass: bool = False
    """Whether the outputs are mutually exclusive classes. If not, the loss is their mean."""
    parameters: dict[str, float] = field(default_factory=dict)
    parameter_minimum: float = 0
    parameter_limit: float = math.inf
    """The exclusive lower and upper bounds of every parameter."""
    factor: float = 1.0
    is_robust: bool = False
    """Whether the gradient is bounded, which limits the influence of outliers."""

    def using(self, **parameters: float) -> Loss:
        """Return a copy with the named ``parameters``: ``quantile.using(quantile=0.9)``."""
        for name, value in parameters.items():
            if name not in self.parameters:
                allowed = ", ".join(self.parameters) or "none"
                raise TypeError(f"{self.name} has no parameter {name!r}; it has {allowed}")
            parameters[name] = validate_float(
                value, name, above=self.parameter_minimum, below=self.parameter_limit
            )
        return replace(self, parameters=self.parameters | parameters)

    def scale_by(self, factor: float) -> Loss:
        """Return a copy whose value and gradient are multiplied by ``factor``, above 0."""
        return replace(self, factor=self.factor * validate_float(factor, "factor", above=0))

    def get_reduction_factor(self, output_count: int) -> float:
        """Return the factor from the formula's sum over the outputs to one sample's loss."""
        return self.factor if self.is_multiclass else self.factor / output_count

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle_loss, (self.name, self.parameters, self.factor)

    def __getstate__(self) -> tuple[Any, ...]:
        """For skops, which uses this in place of a `__reduce__` that returns a function."""
        return self.name, self.parameters, self.factor

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        vars(self).update(vars(_unpickle_loss(*state)))

    def validate_targets(
        self, y: ArrayLike, output_count: int, dtype: np.dtype[Any], name: str = "y"
    ) -> Array:
        """Return ``y`` with shape (rows, output_count), or (rows, 1) for class labels."""
        targets = as_finite_array(y, name, dtype)
        if targets.ndim == 1:
            targets = targets[:, np.newaxis]
        widths = (1, output_count) if self.is_multiclass else (output_count,)
        if targets.ndim != 2 or targets.shape[1] not in widths:
            label_shape = "(rows,) for class labels or " if self.is_multiclass else ""
            raise ValueError(
                f"{name} has shape {np.shape(y)}, but {self.name} on this network's {output_count}"
                f" outputs needs {label_shape}(rows, {output_count})"
            )
        for is_valid, constraint in self.constraints(targets, output_count):
            if not is_valid.all():
                index = np.unravel_index(is_valid.argmin(), is_valid.shape)
                is_elementwise = is_valid.shape == targets.shape
                actual = (
                    f"{targets[index]:g}"
                    if is_elementwise
                    else f"a sum of {targets[index[0]].sum():g}"
                )
                location = format_index(index[: 1 if is_valid.shape[1] == 1 else 2])
                raise ValueError(f"{name} holds {actual} at {location}, but {constraint}")
        return targets


def loss(link: activations.Activation | None, **fields: Any) -> Callable[[Formula], Loss]:
    """Return a decorator that registers a `Formula` as a `Loss` under the function's name.

    Args:
        link: The output activation that the formula includes, or None.
        **fields: Other fields of `Loss`, such as ``parameters`` and ``constraints``.
    """

    def register_loss(formula: Formula) -> Loss:
        name = formula.__name__
        _registry[name] = Loss(name, formula, link, **fields)
        return _registry[name]

    return register_loss


def _unpickle_loss(name: str, parameters: dict[str, float], factor: float) -> Loss:
    return replace(_registry[name], parameters=parameters, factor=factor)


def get(loss: str | Loss) -> Loss:
    """Return ``loss``, or the loss with that name or alias, ignoring case and a "loss" suffix.

    >>> get("mse").name, get("L1Loss").name, get("binary_crossentropy").name
    ('squared_error', 'absolute_error', 'binary_cross_entropy')
    """
    if isinstance(loss, Loss):
        return loss
    if isinstance(loss, str):
        for alias in (*_registry, *ALIASES):
            if _normalize_loss_name(alias) == _normalize_loss_name(loss):
                return _registry[ALIASES.get(alias, alias)]
    return resolve_name(loss, _registry, "loss")


def _normalize_loss_name(name: str) -> str:
    return normalize_name(name).removesuffix("loss")


def names() -> list[str]:
    """Return the names of the registered losses, without aliases."""
    return list(_registry)


def resolve_for_output(name: str | Loss | None, output: activations.Activation) -> Loss:
    """Return the loss ``name`` if it is compatible with ``output``; for None, the default."""
    if name is None:
        return next(
            (candidate for candidate in _registry.values() if candidate.link == output),
            squared_error,
        )
    is_log_loss = isinstance(name, str) and normalize_name(name) == "logloss"
    resolved = binary_cross_entropy if is_log_loss and output == activations.sigmoid else get(name)
    if resolved.link not in (None, output):
        raise ValueError(
            f"loss {resolved.name!r} needs a network with output={resolved.link.name!r}, not"
            f" {output!r}, whose default loss is {resolve_for_output(None, output).name!r}"
        )
    return resolved


def _check_probabilities(targets: Array, output_count: int) -> TargetConstraints:
    yield (targets >= 0) & (targets <= 1), "targets must lie between 0 and 1"


def _check_classes(targets: Array, output_count: int) -> TargetConstraints:
    if output_count == 1:
        raise ValueError(
            "a softmax of one output is always 1; give each class an output, or use one"
            " output with output='sigmoid'"
        )
    if targets.shape[1] == 1:
        is_valid = (targets >= 0) & (targets < output_count) & (targets == np.rint(targets))
        yield (
            is_valid,
            f"labels for {output_count} outputs must be integers from 0 to {output_count - 1}",
        )
    else:
        yield from _check_probabilities(targets, output_count)
        row_sums = targets.sum(axis=1, keepdims=True)
        yield abs(row_sums - 1) < 1e-3, "each row's class probabilities must sum to 1"


def _check_counts(targets: Array, output_count: int) -> TargetConstraints:
    yield targets >= 0, "the poisson loss needs non-negative targets"


def _check_positive(targets: Array, output_count: int) -> TargetConstraints:
    yield targets > 0, "the gamma loss needs positive targets; the tweedie loss allows zeros"


def _check_non_negative(targets: Array, output_count: int) -> TargetConstraints:
    yield targets >= 0, "the tweedie loss needs non-negative targets"


@loss(link=None)
def squared_error(
    outputs: AxisExpression, targets: AxisExpression, scratch: Matrix
) -> tuple[Vector, AxisExpression]:
    error = outputs - targets
    return (error * error).sum(), error * 2


@loss(link=None, is_robust=True)
def absolute_error(
    outputs: AxisExpression, targets: AxisExpression, scratch: Matrix
) -> tuple[Vector, AxisExpression]:
    error = outputs - targets
    return error.map(abs).sum(), error.map(_select_by_sign, -1.0, 1.0)


@loss(link=None, parameters={"delta": 1.0}, is_robust=True)
def huber(
    outputs: AxisExpression, targets: AxisExpression, scratch: Matrix, delta: Vector
) -> tuple[Vector, AxisExpression]:
    """Half the squared error up to ``delta``, and linear beyond."""
    error = outputs - targets
    derivative = error.map(maximum, -delta).map(minimum, delta)
    return (derivative * (error - derivative * 0.5)).sum(), derivative


@loss(link=None, parameters={"quantile": 0.5}, parameter_limit=1, is_robust=True)
def quantile(
    outputs: AxisExpression, targets: AxisExpression, scratch: Matrix, level: Vector
) -> tuple[Vector, AxisExpression]:
    """The pinball loss, which is minimal at that quantile of the target."""
    error = outputs - targets
    derivative = error.map(_select_by_sign, -level, 1 - level)
    return (derivative * error).sum(), derivative


def _select_by_sign(error: Vector, negative: Vector | float, positive: Vector | float) -> Vector:
    return where(error < 0, negative, where(error > 0, positive, 0.0))


@loss(link=activations.exp, constraints=_check_counts)
def poisson(
    logits: AxisExpression, targets: AxisExpression, scratch: Matrix
) -> tuple[Vector, AxisExpression]:
    """Half the Poisson deviance, which is zero for a perfect prediction."""

    def compute_value(logit: Vector, target: Vector) -> Vector:
        return where(target > 0, target * (log(target) - logit), 0.0) + (exp(logit) - target)

    return logits.map(compute_value, targets).sum(), logits.map(exp) - targets


@loss(link=activations.exp, constraints=_check_positive)
def gamma(
    logits: AxisExpression, targets: AxisExpression, scratch: Matrix
) -> tuple[Vector, AxisExpression]:
    """Half the gamma deviance, which depends only on the ratio of target to prediction."""

    def compute_value(logit: Vector, target: Vector) -> Vector:
        return where(target > 0, logit - log(target), 0.0) - compute_derivative(logit, target)

    def compute_derivative(logit: Vector, target: Vector) -> Vector:
        return 1 - target * exp(-logit)

    return logits.map(compute_value, targets).sum(), logits.map(compute_derivative, targets)


@loss(
    link=activations.exp,
    constraints=_check_non_negative,
    parameters={"power": 1.5},
    parameter_minimum=1,
    parameter_limit=2,
)
def tweedie(
    logits: AxisExpression, targets: AxisExpression, scratch: Matrix, power: Vector
) -> tuple[Vector, AxisExpression]:
    """Half the Tweedie deviance, for a variance proportional to the mean to that ``power``."""
    low, high = 1 - power, 2 - power

    def compute_value(logit: Vector, target: Vector) -> Vector:
        target_terms = (exp(log(target) * high) / high - target * exp(logit * low)) / low
        return where(target > 0, target_terms, 0.0) + exp(logit * high) / high

    def compute_derivative(logit: Vector, target: Vector) -> Vector:
        return exp(logit * high) - where(target > 0, target * exp(logit * low), 0.0)

    return logits.map(compute_value, targets).sum(), logits.map(compute_derivative, targets)


@loss(link=activations.sigmoid, constraints=_check_probabilities)
def binary_cross_entropy(
    logits: AxisExpression, targets: AxisExpression, scratch: Matrix
) -> tuple[Vector, AxisExpression]:
    def compute_value(logit: Vector, target: Vector) -> Vector:
        return (
            maximum(logit, 0.0)
            - logit * target
            + log1p_near_zero(exp_nonpositive(-abs(logit)).value())
        )

    def compute_derivative(logit: Vector, target: Vector) -> Vector:
        tail = activations.sigmoid.formula(-abs(logit))[0]
        return where(logit > 0, (1 - target) - tail, tail - target)

    return logits.map(compute_value, targets).sum(), logits.map(compute_derivative, targets)


@loss(link=activations.softmax, constraints=_check_classes, is_multiclass=True)
def cross_entropy(
    logits: AxisExpression, targets: AxisExpression, scratch: Matrix
) -> tuple[Vector, AxisExpression]:
    shifted = subtract_max(logits)
    target_logit = (shifted * targets).sum()
    probabilities, exp_sum = compute_softmax(shifted, scratch)
    return log1p(exp_sum - 1) - target_logit, probabilities - targets
