"""A single network without a nonlinearity is affine in each numeric feature, at any range."""

import numpy as np
import onnxruntime
import polars as pl
import pytest

import ranvier as rv
from ranvier.recipe import Plain

pytestmark = pytest.mark.filterwarnings("ignore::ranvier.UnfamiliarValueWarning")

LINEAR = Plain(hidden=())
POINTS = np.array([-1e4, -100, 0.5, 5, 9.5, 100, 1e4])


@pytest.fixture
def frame(rng):
    x, kind = rng.uniform(0, 10, 600), rng.choice(["a", "b"], 600)
    return pl.DataFrame({"x": x, "kind": kind, "y": 3 * x + 2 * (kind == "b")})


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("plain", [LINEAR, Plain(hidden=(8,), activation="linear")])
def test_regression_extrapolates(frame, plain, stream):
    frame = frame.with_columns(pl.col("y") - 10)  # A non-negative target would be clipped at zero.
    model = rv.TabularRegressor(plain=plain).fit(frame, "y", stream=stream)
    actual = model.predict(pl.DataFrame({"x": POINTS, "kind": "b"}))
    assert actual == pytest.approx(3 * POINTS - 8, rel=0.01, abs=0.1)
    slopes = np.diff(actual) / np.diff(POINTS)
    assert slopes == pytest.approx(slopes[0], rel=1e-5)


def test_logits_are_affine_in_a_skewed_column(rng):
    x = rng.lognormal(size=(400, 1))
    labels = x[:, 0] + rng.normal(size=400) > 1.5
    model = rv.TabularClassifier(plain=LINEAR).fit(x, labels)
    logits = model.ensemble_.compute_logits(POINTS[:, np.newaxis]) @ [-1, 1]
    slopes = np.diff(logits) / np.diff(POINTS)
    assert slopes[0] > 0.5
    assert slopes == pytest.approx(slopes[0], rel=1e-4)


@pytest.mark.parametrize(
    "model",
    [
        rv.TabularClassifier(plain=LINEAR),
        rv.TabularRegressor(plain=LINEAR),
        rv.TabularRegressor(plain=LINEAR, loss="poisson"),
    ],
)
def test_export_check_passes_with_several_numeric_features(rng, model, tmp_path):
    X = rng.normal(size=(300, 4)) * [1, 1e-6, 1e6, 1]
    y = np.digitize(X[:, 0] - X[:, 3], [-1, 1])
    rv.to_onnx(model.fit(X, y), tmp_path / "model.onnx")
    assert model.score(X, y) > 0.5


def test_saved_and_exported_models_extrapolate(frame, tmp_path):
    model = rv.TabularRegressor(plain=LINEAR).fit(frame, "y")
    x = np.append(POINTS, np.nan)
    kind = np.array(["a", "b", "unseen", "a"] * 2, object)
    new = pl.DataFrame({"x": x, "kind": kind.tolist()})
    expected = model.predict(new)
    assert np.isfinite(expected).all()
    rv.save(model, tmp_path / "model.safetensors")
    assert rv.load(tmp_path / "model.safetensors").predict(new).tolist() == expected.tolist()
    rv.to_onnx(model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    actual = session.run(None, {"x": x, "kind": kind})[0]
    assert actual.ravel() == pytest.approx(expected, rel=1e-5, abs=1e-4)
