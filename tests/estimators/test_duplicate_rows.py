"""Copies of rows neither narrow the intervals nor change the roles of columns."""

import numpy as np
import polars as pl
import pytest

from ranvier import TabularClassifier, TabularRegressor
from ranvier.tables import Role, profiling

pytestmark = pytest.mark.filterwarnings("ignore::ranvier.ExcludedColumnWarning")


def create_frame(rng, row_count):
    values = rng.normal(size=(row_count, 6))
    return pl.DataFrame(values, list("abcdef")).with_columns(
        y=values[:, 0] + rng.normal(size=row_count)
    )


def compute_coverage(model, frame):
    lower, upper = model.predict_interval(frame)
    return np.mean((lower <= frame["y"].to_numpy()) & (frame["y"].to_numpy() <= upper))


@pytest.mark.parametrize("stream", [False, True])
def test_intervals_cover_new_rows_although_the_ids_differ(rng, stream):
    frame = pl.concat([create_frame(rng, 300)] * 4).with_row_index("Id")
    model = TabularRegressor(effort="fast").fit(frame, "y", stream=stream)
    assert 0.8 < compute_coverage(model, create_frame(rng, 1000)) < 0.98


def test_copies_outside_the_streaming_sample_are_held_out(rng, monkeypatch):
    monkeypatch.setattr(profiling, "MAX_SAMPLE_ROWS", 400)
    frame = pl.concat([create_frame(rng, 400)] * 5)
    model = TabularRegressor(effort="fast").fit(frame, "y", stream=True)
    assert compute_coverage(model, create_frame(rng, 1000)) > 0.78


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.usefixtures("minimal_training")
def test_copies_do_not_make_identifiers_recur(rng, stream):
    frame = create_frame(rng, 100).with_columns(
        Id=np.arange(100),
        phone=pl.Series([f"tel-{index}x" for index in range(100)]),
        town=pl.Series([f"town {index % 12}" for index in range(99)] + ["Smallville"]),
    )
    model = TabularRegressor(effort="fast").fit(pl.concat([frame] * 2), "y", stream=stream)
    assert model.schema_["Id"].role is model.schema_["phone"].role is Role.IDENTIFIER
    assert "Smallville" not in model.encoder_.encodings["town"].categories


def test_xor_with_noisy_labels_is_calibrated(rng):
    X = rng.integers(2, size=(800, 2))
    y = X[:, 0] ^ X[:, 1] ^ (rng.random(800) < 0.2)
    model = TabularClassifier(effort="fast").fit(X, y)
    actual = model.predict_proba([[0, 0], [0, 1], [1, 0], [1, 1]])[:, 1]
    assert actual == pytest.approx([0.2, 0.8, 0.8, 0.2], abs=0.08)


def test_lookup_table_with_two_key_columns_is_learned(rng):
    keys = np.tile(np.arange(100), 5)
    X = pl.DataFrame({name: [f"{name}-{key}x" for key in keys] for name in ("city", "district")})
    y = rng.normal(size=100)[keys]
    model = TabularRegressor(effort="fast").fit(X, y)
    assert model.score(X, y) > 0.9
    assert model.ensemble_.held_out_loss < 0.1 * model.ensemble_.constant_loss
