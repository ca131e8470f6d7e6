import math

import pytest
from scipy.special import stdtrit

from ranvier.evaluation.student_t import compute_critical_value


@pytest.mark.parametrize("confidence", [0.5, 0.95, 0.99])
def test_critical_value_matches_scipy(confidence):
    for degrees in [*range(1, 12), 68, 301, 998, 999, 1000, 1001, 10**6, 10**9, math.inf]:
        expected = stdtrit(degrees, (1 + confidence) / 2)
        assert compute_critical_value(confidence, degrees) == pytest.approx(expected, rel=1e-11)
