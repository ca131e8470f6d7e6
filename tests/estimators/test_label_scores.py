"""``score`` accepts every label that ``fit`` accepts."""

import numpy as np
import pandas as pd
import pytest

from ranvier import MLPClassifier, TabularClassifier

COLOURS = [["red"], ["green"], ["blue"]] * 20


@pytest.mark.parametrize(
    "labels",
    [
        [0, 1, 2],
        [True, False, True],
        [1, "a", 2],
        [1, 2.0, False],
        [b"a", b"b", b"c"],
        [2**70, 1, 2],
    ],
)
@pytest.mark.usefixtures("short_training")
def test_tabular_score_accepts_object_labels(labels):
    y = np.array(labels * 20, object)
    assert TabularClassifier(effort="fast").fit(COLOURS, y).score(COLOURS, y) == 1


@pytest.mark.usefixtures("short_training")
def test_tabular_score_weights_rows_and_counts_unknown_labels_as_errors():
    model = TabularClassifier(effort="fast").fit(COLOURS, [0, 1, 2] * 20)
    assert model.score(COLOURS[:3], [0, 1, 7], [1, 2, 1]) == 0.75
    with pytest.raises(ValueError, match="another type"):
        model.score(COLOURS[:3], ["0", "1", "2"])


@pytest.mark.parametrize("dtype", ["Int64", "boolean", "category", "string"])
def test_mlp_score_accepts_extension_labels(dtype):
    X, y = [[0.0], [1.0]] * 10, pd.Series([0, 1] * 10).astype(dtype)
    assert MLPClassifier(8, solver="lbfgs", random_state=0).fit(X, y).score(X, y) == 1
