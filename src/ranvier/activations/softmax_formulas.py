"""Softmax and log-softmax, which normalize logits along an axis."""

from math import inf, nan

from ranvier.activations.axiswise import axiswise
from ranvier.activations.metadata import ActivationMetadata
from ranvier.simd.exp_log import exp_nonpositive, log1p
from ranvier.simd.matrix import Matrix
from ranvier.simd.reductions import AxisExpression, sum_together
from ranvier.simd.vector import Vector, as_vector, multiply_add, where

_DOMINANT_PROBABILITY = 0.75  # At most one probability exceeds this, even after rounding.
_SUM_SCALE = 2.0**19  # Preserves the precision of subnormal terms during summation.


def subtract_max(logits: AxisExpression) -> AxisExpression:
    """Subtract the maximum from ``logits``, so that no exponential overflows."""
    maximum = logits.max()
    # A logit of +inf maps to 0. If all logits are -inf there is no limit, so they map to NaN.
    maximum_or_nan = where(maximum > -inf, maximum, nan)
    return logits.map(lambda x: where(x == maximum_or_nan, 0.0, x - maximum))


def compute_softmax(shifted: AxisExpression, scratch: Matrix) -> tuple[AxisExpression, Vector]:
    """Return the softmax of ``shifted``, whose maximum is 0, and the sum of its exponentials."""
    total = shifted.map(_exp).store_on_read(scratch).sum()
    # Multiplying by a double-word reciprocal is as accurate as dividing, and faster.
    high = 1 / total
    low = multiply_add(-total, high, 1.0) * high
    return shifted.iterator(scratch).map(lambda term: multiply_add(term, high, term * low)), total


def _compute_probabilities(logits: AxisExpression, scratch: Matrix) -> AxisExpression:
    return compute_softmax(subtract_max(logits), scratch)[0]


def _exp(nonpositive: Vector) -> Vector:
    return exp_nonpositive(nonpositive).value()


def _softmax_backward(probabilities: AxisExpression, gradient: AxisExpression) -> AxisExpression:
    """p·(g - sum(p·g))."""
    # Where one probability is nearly 1, the subtraction cancels. A second pass corrects it.
    centered = gradient - (probabilities * gradient).sum_uncompensated()
    return probabilities * (centered - (probabilities * centered).sum())


def _log_softmax_backward(
    probabilities: AxisExpression, gradient: AxisExpression
) -> AxisExpression:
    """g - p·sum(g), with a dominant probability computed as 1 minus the rest, for accuracy."""
    others = probabilities.map(lambda p: where(p > _DOMINANT_PROBABILITY, 0.0, p))
    total, rest = sum_together(gradient, others)
    return probabilities.map(
        lambda p, g: where(p > _DOMINANT_PROBABILITY, (g - total) + rest * total, g - p * total),
        gradient,
    )


@axiswise(
    _softmax_backward,
    lambda x, gradient, scratch: _softmax_backward(_compute_probabilities(x, scratch), gradient),
    ActivationMetadata(
        formula="e^x / sum(e^x)",
        range=(0, 1),
        max_derivative=0.25,
        zero_centered=False,
        saturates="both",
        initialization="glorot",
        used_in="multiclass classifier outputs; attention weights",
        problems="overconfident far from the training data; a poor hidden layer",
    ),
)
def softmax(x: AxisExpression, scratch: Matrix) -> AxisExpression:
    """e^x / sum(e^x) along ``axis``. The result is NaN where all logits are -inf.

    >>> softmax([1.0, 2.0, 3.0])
    array([0.09003057, 0.24472847, 0.66524096])
    >>> softmax.vjp([0.0, 0.0], gradient=[1.0, 0.0])
    array([ 0.25, -0.25])
    """
    return _compute_probabilities(x, scratch)


@axiswise(
    lambda outputs, gradient: _log_softmax_backward(outputs.map(_exp), gradient),
    lambda x, gradient, scratch: _log_softmax_backward(
        _compute_probabilities(x, scratch), gradient
    ),
    ActivationMetadata(
        formula="x - ln(sum(e^x))",
        range=(-inf, 0),
        max_derivative=1,
        zero_centered=False,
        saturates="above",
        initialization="glorot",
        used_in="log-probabilities, which stay finite where softmax rounds to zero",
        problems="overconfident far from the training data; a poor hidden layer",
    ),
)
def log_softmax(x: AxisExpression, scratch: Matrix) -> AxisExpression:
    """x - ln(sum(e^x)) along ``axis``. The result is NaN where all logits are -inf.

    >>> log_softmax([40.0, 0.0])
    array([-4.24835426e-18, -4.00000000e+01])
    """
    shifted, scale = subtract_max(x), as_vector(_SUM_SCALE)
    # The maximum's term is exactly 1 and would absorb small terms, so log1p adds it instead.
    scaled_sum = shifted.map(
        lambda logit: where(logit == 0, 0.0, exp_nonpositive(logit).multiply(scale))
    ).sum()
    tie_count = shifted.map(lambda logit: where(logit == 0, 1.0, 0.0)).sum_uncompensated() - 1
    return shifted - log1p(scaled_sum * (1 / _SUM_SCALE) + tie_count)
