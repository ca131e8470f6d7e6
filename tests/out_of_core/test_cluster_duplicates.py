"""Copies in different partitions stay on one side of the validation split."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from ranvier.cluster import DaskTabularClassifier, DaskTabularRegressor


def create_frame(rng, row_count):
    frame = pd.DataFrame(rng.normal(size=(row_count, 6)), columns=list("abcdef"))
    return frame.assign(y=frame["a"] + rng.normal(size=row_count))


def test_intervals_cover_new_rows(client, rng):
    frame = dd.from_pandas(pd.concat([create_frame(rng, 300)] * 4, ignore_index=True), 4)
    model = DaskTabularRegressor(client=client, effort="fast").fit(frame, "y", stream=True)
    new = create_frame(rng, 1000)
    lower, upper = model.predict_interval(new)
    assert new["y"].between(lower, upper).mean() > 0.8


@pytest.mark.usefixtures("short_training")
def test_object_labels_are_scored_after_a_failed_fit(client):
    X, y = [["red"], ["green"], ["blue"]] * 20, np.array([0, "one", 2] * 20, object)
    model = DaskTabularClassifier(client=client, effort="fast").fit(X, y)
    with pytest.raises(ValueError, match="only one class"):
        model.fit(X, [0] * 60)
    assert model.score(X, y) == 1
