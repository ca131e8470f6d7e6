import numpy as np
import pytest
from sklearn.metrics import r2_score

from ranvier.data.metrics import compute_r2


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_r2_matches_scikit_learn_at_any_scale(scale, rng):
    y_true = np.column_stack([rng.normal(size=(50, 2)), np.zeros(50)])
    y_pred, weights = y_true + rng.normal(size=(50, 3)) / 2, rng.random(50)
    y_pred[:, 2] = 0
    expected = r2_score(y_true, y_pred, sample_weight=weights)
    assert compute_r2(y_true * scale, y_pred * scale, weights) == pytest.approx(expected)
