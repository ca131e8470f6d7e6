"""`fill_normal` against the normal distribution."""

import numpy as np
from scipy import stats

from ranvier.simd.random_normal import fill_normal


def test_fill_normal_gives_independent_normal_numbers(rng, dtype):
    buffer = np.full(200_003, np.nan, dtype)
    values = buffer[1:-1]
    fill_normal(values, 0.25, rng)
    assert np.isnan(buffer[[0, -1]]).all()
    assert stats.kstest(values, stats.norm(scale=0.25).cdf).pvalue > 0.01
    assert 4 < abs(values).max() / 0.25 < 6
    pairs = values[: 1 << 16].reshape(2, -1)
    assert abs(np.corrcoef(pairs)[0, 1]) < 0.02
    assert abs(np.corrcoef(pairs**2)[0, 1]) < 0.02
