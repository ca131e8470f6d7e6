"""Critical values of Student's t distribution.

`scipy.special.stdtrit` gives the same values, but importing SciPy would add a third to the run time
of `ranvier evaluate`. The formulas are 26.7.3 to 26.7.5 of Abramowitz and Stegun's handbook.
"""

import functools
import math
from statistics import NormalDist

import numpy as np

_MIN_ASYMPTOTIC_DEGREES = 1000
"""From here, the asymptotic expansion is accurate to the rounding error."""
_EXPANSION = (
    (4, (1, 1)),
    (96, (3, 16, 5)),
    (384, (-15, 17, 19, 3)),
    (92160, (-945, -1920, 1482, 776, 79)),
)
"""For each power of 1 / degrees: a divisor, and the coefficients of z, z³, z⁵ and so on."""
_BISECTION_COUNT = 55


@functools.lru_cache
def compute_critical_value(confidence: float, degrees: float) -> float:
    """Return t with P(|T| < t) = ``confidence``. ``degrees`` is a positive integer or infinity.

    >>> [round(compute_critical_value(0.95, degrees), 3) for degrees in (1, 10, math.inf)]
    [12.706, 2.228, 1.96]
    """
    if degrees >= _MIN_ASYMPTOTIC_DEGREES:
        z = NormalDist().inv_cdf((1 + confidence) / 2)
        return z + sum(
            float(np.polyval(coefficients[::-1], z * z)) * z / divisor / degrees**power
            for power, (divisor, coefficients) in enumerate(_EXPANSION, 1)
        )
    low, high = 0.0, math.pi / 2
    for _ in range(_BISECTION_COUNT):
        angle = (low + high) / 2
        is_below = _compute_coverage(angle, int(degrees)) < confidence
        low, high = (angle, high) if is_below else (low, angle)
    return math.sqrt(degrees) * math.tan(low)


def _compute_coverage(angle: float, degrees: int) -> float:
    """Return P(|T| < t) for t = sqrt(``degrees``) * tan(``angle``), which is a finite series."""
    if degrees == 1:
        return 2 / math.pi * angle
    sine, cosine = math.sin(angle), math.cos(angle)
    powers = np.arange(2 + degrees % 2, degrees - 1, 2)
    series = 1 + float(np.cumprod((powers - 1) / powers * cosine**2).sum())
    return 2 / math.pi * (angle + sine * cosine * series) if degrees % 2 else sine * series
