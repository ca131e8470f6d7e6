"""``ranvier train --monotonic``."""

import numpy as np
import polars as pl
import pytest

import ranvier as rv

pytestmark = pytest.mark.usefixtures("short_training")

TRAIN = "train", "homes.csv", "--target", "y", "--effort", "fast", "--no-report", "--monotonic"


@pytest.fixture
def homes(ranvier):
    area = np.linspace(0, 6, 300)
    frame = pl.DataFrame({"y": area + 3 * np.sin(3 * area), "area": area, "town": ["a", "b"] * 150})
    frame.write_csv("homes.csv")
    return frame


def test_saved_model_is_monotonic(ranvier, homes):
    ranvier(*TRAIN, "area=+1", "-o", "model.safetensors")
    assert np.diff(rv.load("model.safetensors").predict(homes[::2])).min() >= 0


@pytest.mark.parametrize(
    ("constraint", "message"),
    [("area", "--monotonic must be COLUMN=+1"), ("town=-1", "--monotonic applies only to numbers")],
)
def test_invalid_constraint_is_reported(ranvier, homes, constraint, message):
    assert message in ranvier(*TRAIN, constraint).error_message
