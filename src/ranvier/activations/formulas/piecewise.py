"""Piecewise linear and quadratic activations. At a breakpoint, the derivative matches PyTorch's."""

from math import inf

from ranvier.activations.elementwise import elementwise
from ranvier.activations.metadata import ActivationMetadata
from ranvier.simd.vector import Number, Vector, as_vector, clamp, maximum, multiply_add, where
from ranvier.validation import validate_float


@elementwise(
    ActivationMetadata(
        formula="a·x + b",
        range=(-inf, inf),
        max_derivative=1,
        zero_centered=True,
        saturates="nowhere",
        initialization="glorot",
        used_in="regression outputs",
        problems="a stack of linear layers is equivalent to one linear layer",
        aliases=("identity",),
    )
)
def linear(x: Vector, a: Number = 1.0, b: Number = 0.0) -> tuple[Vector, Number]:
    """a·x + b, with scale ``a`` and offset ``b``.

    >>> linear([1.0, 2.0], a=2, b=1)
    array([3., 5.])
    """
    return multiply_add(_mask_if_zero_factor(x, a), a, b), a


@elementwise(
    ActivationMetadata(
        formula="0 if x < 0, else 1",
        range=(0, 1),
        max_derivative=0,
        zero_centered=False,
        saturates="both",
        initialization="glorot",
        used_in="the original perceptron; thresholding logits",
        problems="its derivative is zero, so gradient descent cannot train the layers before it",
        aliases=("binary_step", "heaviside"),
    )
)
def step(x: Vector, threshold: Number = 0.0, at_threshold: Number = 1.0) -> tuple[Vector, Number]:
    """0 below ``threshold``, 1 above it, and ``at_threshold`` exactly there.

    >>> step([-1.0, 0.0, 2.0])
    array([0., 1., 1.])
    """
    threshold_value_or_nan = where(x == threshold, at_threshold, x)
    return where(x < threshold, 0.0, where(x > threshold, 1.0, threshold_value_or_nan)), 0.0


@elementwise(
    ActivationMetadata(
        formula="max(x, 0)",
        range=(0, inf),
        max_derivative=1,
        zero_centered=False,
        saturates="below",
        initialization="he",
        used_in="hidden layers: the default choice",
        problems="a unit whose input is always negative stops learning",
    )
)
def relu(x: Vector) -> tuple[Vector, Number]:
    """max(x, 0). The derivative at zero is zero.

    >>> relu([-1.0, 1.0, 2.0])
    array([0., 1., 2.])
    """
    return maximum(x, 0.0), where(x > 0, 1.0, 0.0)


@elementwise(
    ActivationMetadata(
        formula="x if x > 0, else slope·x",
        range=(-inf, inf),
        max_derivative=1,
        zero_centered=False,
        saturates="nowhere",
        initialization="he",
        used_in="hidden layers where ReLU leaves dead units; GAN discriminators",
        problems="an extra hyperparameter, often for little gain over ReLU",
    )
)
def leaky_relu(x: Vector, slope: Number = 0.01) -> tuple[Vector, Number]:
    """x if x > 0, else ``slope``·x.

    >>> leaky_relu([-1.0, 2.0], slope=0.2)
    array([-0.2,  2. ])
    """
    return where(x > 0, x, _mask_if_zero_factor(x, slope) * slope), where(x > 0, 1.0, slope)


@elementwise(
    ActivationMetadata(
        formula="min(max(x, 0), 6)",
        range=(0, 6),
        max_derivative=1,
        zero_centered=False,
        saturates="both",
        initialization="he",
        used_in="low-precision networks, such as MobileNet",
        problems="units can die at either end",
    )
)
def relu6(x: Vector) -> tuple[Vector, Number]:
    """x, clipped to lie between 0 and 6.

    >>> relu6([-1.0, 2.0, 7.0])
    array([0., 2., 6.])
    """
    return _clip(x, 0.0, 6.0)


@elementwise(
    ActivationMetadata(
        formula="min(max(x, low), high)",
        range=(-1, 1),
        max_derivative=1,
        zero_centered=True,
        saturates="both",
        initialization="glorot",
        used_in="a cheap tanh; binary and quantized networks",
        problems="zero gradient outside its bounds",
    ),
    validator=lambda low, high: validate_float(high, "high", minimum=low),
)
def hard_tanh(x: Vector, low: Number = -1.0, high: Number = 1.0) -> tuple[Vector, Number]:
    """x, clipped to lie between ``low`` and ``high``.

    >>> hard_tanh([-3.0, 0.5, 3.0], high=2)
    array([-1. ,  0.5,  2. ])
    """
    return _clip(x, low, high)


@elementwise(
    ActivationMetadata(
        formula="relu6(x + 3) / 6",
        range=(0, 1),
        max_derivative=0.1667,
        zero_centered=False,
        saturates="both",
        initialization="glorot",
        used_in="a cheap sigmoid for gates, as in MobileNetV3",
        problems="a small derivative, which is zero beyond ±3",
    )
)
def hard_sigmoid(x: Vector) -> tuple[Vector, Number]:
    """(x + 3) / 6, clipped to lie between 0 and 1.

    >>> hard_sigmoid([-4.0, 0.0, 1.5])
    array([0.  , 0.5 , 0.75])
    """
    return clamp((x + 3) * (1 / 6), 0.0, 1.0), where(abs(x) < 3, 1 / 6, 0.0)


@elementwise(
    ActivationMetadata(
        formula="x·hard_sigmoid(x)",
        range=(-0.375, inf),
        max_derivative=1.5,
        zero_centered=False,
        saturates="below",
        initialization="he",
        used_in="a cheap SiLU, as in MobileNetV3",
        problems="its derivative is discontinuous at ±3, and units die below -3",
    )
)
def hard_swish(x: Vector) -> tuple[Vector, Number]:
    """x·hard_sigmoid(x).

    >>> hard_swish([-1.5, 1.5, 4.0])
    array([-0.375,  1.125,  4.   ])
    """
    derivative = where(x <= -3, 0.0, where(x < 3, (x + 1.5) * (1 / 3), 1.0))
    return maximum(x, -3.0) * hard_sigmoid.formula(x)[0], derivative


def _clip(x: Vector, low: Number, high: Number) -> tuple[Vector, Number]:
    return clamp(x, low, high), where((x > low) & (x < high), 1.0, 0.0)


def _mask_if_zero_factor(x: Vector, factor: Number) -> Vector:
    """Return ``x``, or zero if ``factor`` is zero, so that an infinite x does not give NaN."""
    bound = where(as_vector(factor) == 0, 0.0, inf)
    return clamp(x, -bound, bound)
