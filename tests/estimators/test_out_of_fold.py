"""`oof_prediction_` follows the order of the training rows."""

import numpy as np
import pytest

import ranvier as rv

pytestmark = pytest.mark.usefixtures("short_training")


@pytest.fixture
def table(rng):
    X = rng.normal(size=(400, 3))
    return X, np.exp(3 + X[:, 0] / 2)


@pytest.mark.parametrize("effort", ["fast", "default"])
def test_predictions_are_in_row_order_and_target_units(table, effort):
    (X, y), weights = table, np.arange(400) % 10
    model = rv.TabularRegressor(effort=effort, target_transform="log").fit(X, y, weights)
    is_held_out = ~np.isnan(model.oof_prediction_)
    assert model.oof_prediction_.shape == y.shape
    assert is_held_out.sum() > 30
    assert not is_held_out[weights == 0].any()
    assert np.median(abs(model.oof_prediction_ / y - 1)[is_held_out]) < 0.1


def test_single_validation_set_with_duplicates_keeps_row_order(table, monkeypatch):
    monkeypatch.setattr("ranvier.recipe.prepared_data.MAX_CV_ROWS", 100)
    X = np.vstack([table[0][:50], table[0]])
    y = X[:, 0] > 0
    model = rv.TabularClassifier(effort="fast").fit(X, y, groups=np.arange(450) // 5)
    probabilities = model.oof_prediction_
    is_held_out = ~np.isnan(probabilities[:, 0])
    assert 0 < is_held_out.mean() < 0.5
    np.testing.assert_allclose(probabilities[is_held_out].sum(axis=1), 1, rtol=1e-5)
    assert np.mean(probabilities[is_held_out].argmax(axis=1) == y[is_held_out]) > 0.85


def test_validation_set_holds_out_no_row_and_file_omits_predictions(table, tmp_path):
    X, y = table
    model = rv.TabularRegressor(effort="fast").fit(X[:300], y[:300], X_val=X[300:], y_val=y[300:])
    np.testing.assert_array_equal(model.oof_prediction_, np.full(300, np.nan))
    assert model.ensemble_.held_out is None
    rv.save(model, tmp_path / "model.safetensors")
    with pytest.raises(AttributeError, match="loaded or streamed"):
        _ = rv.load(tmp_path / "model.safetensors").oof_prediction_
