import numpy as np
import pytest


@pytest.fixture
def X():
    """Ninety rows, so that batches of 32 end in a partial batch."""
    return np.random.default_rng(0).standard_normal((90, 5))


@pytest.fixture
def targets(X):
    """Targets that can be learned from ``X``, keyed by target type."""
    return {
        "binary": (X[:, 0] + X[:, 1] > 0).astype(int),
        "multiclass": np.array(["ash", "elm", "oak"])[X[:, :3].argmax(axis=1)],
        "multilabel": (X[:, :3] > 0).astype(int),
        "number": X[:, 0] - 2 * X[:, 1] + np.sin(X[:, 2]),
        "numbers": X[:, :3] * X[:, 1:4] + 1,
        "counts": np.random.default_rng(1).poisson(np.exp(X[:, :2] / 2)),
    }
