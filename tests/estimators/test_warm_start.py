"""Updating a fitted tabular model with new rows."""

import copy
import pickle
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from formats.golden_models import CONTINUOUS_TARGETS, LABELS, TABLE
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss

import ranvier as rv
from ranvier.recipe import Plain
from ranvier.recipe.binning import Binning
from ranvier.recipe.config import MemberConfig
from ranvier.recipe.generated_inputs import CROSS, GeneratedInput
from ranvier.recipe.input_extension import extend_inputs
from ranvier.recipe.network_builder import EmbeddingSpec, build_network

EFFECTS = {"Oslo": 0, "Bergen": 2, "Bodø": -2, "Molde": 4}
OLD_TOWNS = ["Oslo", "Bergen", "Bodø"]


def generate_rows(row_count, towns=OLD_TOWNS, limits=(0, 4), noise=0.3, seed=1):
    rng = np.random.default_rng([seed, row_count])
    town, size = rng.choice(towns, row_count), rng.uniform(*limits, row_count)
    price = 10 + size + [EFFECTS[name] for name in town] + rng.normal(0, noise, row_count)
    return pl.DataFrame({"town": town, "size": size, "price": price})


def compute_rmse(model, rows):
    return np.sqrt(np.mean((model.predict(rows) - rows["price"].to_numpy()) ** 2))


def compute_coverage(model, rows):
    lower, upper = model.predict_interval(rows)
    return rows["price"].is_between(pl.Series(lower), pl.Series(upper)).mean()


@pytest.fixture(scope="module")
def fitted_regressor():
    return rv.TabularRegressor(effort="fast", warm_start=True).fit(generate_rows(900), "price")


@pytest.fixture
def model(fitted_regressor):
    return copy.deepcopy(fitted_regressor)


@pytest.mark.parametrize("options", [{"towns": ["Molde"]}, {"limits": (4, 7)}, {"limits": (-3, 0)}])
def test_new_values_are_learned_without_forgetting(model, options, tmp_path):
    old_rows, new_rows = generate_rows(1000, seed=2), generate_rows(1000, seed=2, **options)
    old_error = compute_rmse(model, old_rows)
    model.fit(generate_rows(300, **options), "price")
    assert compute_rmse(model, new_rows) < 0.45
    assert compute_rmse(model, old_rows) < 1.1 * old_error
    assert compute_coverage(model, new_rows) == pytest.approx(0.9, abs=0.06)
    assert model.oof_prediction_.shape == (300,)
    rv.save(model, tmp_path / "model.rv")
    assert_array_equal(rv.load(tmp_path / "model.rv").predict(new_rows), model.predict(new_rows))


@pytest.mark.parametrize("row_count", [2, 10, 60])
def test_few_rows_do_no_harm(model, row_count):
    rows = generate_rows(1000, seed=2)
    old_error = compute_rmse(model, rows)
    assert compute_rmse(model.fit(generate_rows(row_count), "price"), rows) < 1.03 * old_error


def test_validation_rows_reject_a_harmful_update(model):
    rows = generate_rows(300, seed=2)
    old_error, corrupt = compute_rmse(model, rows), generate_rows(300).with_columns(price=30.0)
    assert compute_rmse(model.fit(corrupt, "price", X_val=rows), rows) < 1.01 * old_error


@pytest.mark.parametrize("row_count", [100, 600])
def test_intervals_widen_for_noisier_rows(model, row_count):
    model.fit(generate_rows(row_count, noise=1.0), "price")
    coverage = compute_coverage(model, generate_rows(2000, noise=1.0))
    assert coverage == pytest.approx(0.9, abs=0.06)


def test_nothing_is_kept_of_a_value_that_does_not_recur(model):
    rows = generate_rows(100, ["Oslo", "Molde"]).with_columns(weight=1.0)
    towns = ["Seen once", "Copied row", "Copied row", "Zero weight", "Zero weight"]
    sizes, weights = [1.0, 2.0, 2.0, 3.0, 3.5], [1.0, 1.0, 1.0, 0.0, 0.0]
    rare = pl.DataFrame({"town": towns, "size": sizes, "price": 12.0, "weight": weights})
    model.fit(pl.concat([rows, rare]), "price", "weight")
    assert model.encoder_.encodings["town"].categories[3:] == ("Molde",)
    assert not [town for town in towns if town.encode() in pickle.dumps(model)]


def test_result_is_independent_of_threads_and_of_the_source(model, tmp_path):
    rows, other = generate_rows(100, ["Oslo", "Molde"]), copy.deepcopy(model)
    expected = model.set_params(n_jobs=1).fit(rows, "price").predict(rows)
    rows.write_csv(path := tmp_path / "rows.csv")
    assert_array_equal(other.set_params(n_jobs=2).fit(path, "price").predict(rows), expected)


def test_failed_update_leaves_the_model_unchanged(model):
    rows, expected = generate_rows(50, ["Molde"]), pickle.dumps(model)
    with pytest.raises(ValueError, match="lacks the model's column 'size'"):
        model.fit(rows.drop("size"), "price")
    with pytest.raises(ZeroDivisionError):
        model.fit(rows, "price", progress=lambda fraction: fraction / 0)
    with pytest.raises(ValueError, match="omit stream=True"):
        model.fit(rows, "price", stream=True)
    assert pickle.dumps(model) == expected
    with pytest.raises(ValueError, match="cannot change the loss"):
        model.set_params(loss="huber").fit(rows, "price")


def test_negative_targets_end_the_clipping_at_zero(model):
    rows = generate_rows(400, ["Molde"]).with_columns(price=-1.0)
    assert model.fit(rows, "price").predict(rows).min() < -0.5


def test_classifier_learns_a_category_and_rejects_a_class():
    def generate_labels(*arguments, **options):
        rows = generate_rows(*arguments, noise=1.5, **options)
        return rows.with_columns(pl.col("price") > 13)

    model = rv.TabularClassifier(effort="fast", warm_start=True).fit(generate_labels(600), "price")
    old_rows, new_rows = generate_labels(2000), generate_labels(2000, ["Molde"])
    old_loss = log_loss(old_rows["price"], model.predict_proba(old_rows))
    model.fit(generate_labels(300, ["Molde", "Oslo"]), "price")
    assert log_loss(old_rows["price"], model.predict_proba(old_rows)) < 1.03 * old_loss
    mean_probability = model.predict_proba(new_rows)[:, 1].mean()
    assert mean_probability == pytest.approx(new_rows["price"].mean(), abs=0.05)
    model.fit(old_rows.filter("price")[:20], "price")
    with pytest.raises(ValueError, match="new class 'maybe'"):
        model.fit(old_rows[:3], [True, False, "maybe"])


@pytest.mark.usefixtures("short_training")
def test_distilled_model_is_explained_reported_and_updated():
    rows, new_rows = generate_rows(400), generate_rows(300, ["Molde"])
    X, y = rows.drop("price"), rows["price"]
    model = rv.TabularRegressor(warm_start=True).fit(X, y)
    assert model.ensemble_.is_distilled
    explanation = model.explain(X[:9])
    assert_allclose(explanation.base_values + explanation.values.sum(axis=1), model.predict(X[:9]))
    validation = generate_rows(100)
    report = rv.report(model, X, y, validation.drop("price"), validation["price"])
    assert report.diagnosis.beats_constant
    assert not report.findings
    model.fit(new_rows, "price")
    assert compute_rmse(model, generate_rows(1000, ["Molde"])) < 0.45
    assert compute_rmse(model, rows) < 0.45


def test_balanced_class_weights_are_not_recomputed():
    rows = generate_rows(300, noise=1.0).with_columns(pl.col("price") < 10)
    plain = Plain((8,), learning_rate=0.02, epochs=20)
    model = rv.TabularClassifier(plain=plain, class_weight="balanced", warm_start=True)
    fixed = copy.deepcopy(model.fit(rows, "price"))
    fixed.set_params(class_weight=dict(zip([False, True], model.class_weight_, strict=True)))
    new_rows = pl.concat([rows.filter("price")[:30], rows[:10]])
    expected = fixed.fit(new_rows, "price").predict_proba(rows)
    assert_array_equal(model.fit(new_rows, "price").predict_proba(rows), expected)


def test_linear_model_stays_affine():
    model = rv.TabularRegressor(plain=Plain((), learning_rate=0.02, epochs=60), warm_start=True)
    model.fit(generate_rows(300), "price").fit(generate_rows(200, limits=(-3, 8)), "price")
    steps = np.diff(model.predict({"town": ["Oslo"] * 9, "size": np.linspace(-4, 12, 9)}))
    assert_allclose(steps, steps[0], rtol=1e-3)
    assert steps[0] == pytest.approx(2, rel=0.05)


def test_level_shift_after_the_old_dates_is_learned(rng):
    days = np.arange(900)
    rows = pl.DataFrame(
        {
            "day": [date(2020, 1, 1) + timedelta(int(day)) for day in days],
            "price": days / 100 + 2 * (days >= 700) + rng.normal(0, 0.3, 900),
        }
    )
    model = rv.TabularRegressor(effort="fast", warm_start=True)
    model.fit(rows[:700], "price", time_column="day").fit(rows[700:850], "price")
    assert compute_rmse(model, rows[850:]) < 0.7
    assert compute_rmse(model, rows[:700]) < 0.4


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("name", "targets"), [("tabular_classifier", LABELS), ("tabular_regressor", CONTINUOUS_TARGETS)]
)
def test_older_files_are_updated(version, name, targets, tmp_path):
    model = rv.load(Path(__file__).parents[1] / f"formats/version{version}/{name}.safetensors")
    rows = TABLE.with_columns(town=pl.lit("Molde"))
    assert not model.set_params(warm_start=True).fit(rows, targets).count_unfamiliar(rows)
    rv.save(model, tmp_path / "model.rv")
    assert_array_equal(rv.load(tmp_path / "model.rv").predict(TABLE), model.predict(TABLE))


@pytest.mark.parametrize("pair_count", [7, 20])
def test_extension_changes_no_prediction(fitted_regressor, pair_count, rng):
    """A new category predicts as an unseen one did, also in a cross."""
    old_values = np.column_stack([rng.integers(-1, [3, 4], (200, 2)), rng.normal(size=200)])
    old_values[:9, 0], categories = np.nan, (3, 4, 0)
    generated = (
        GeneratedInput(CROSS, 0, 1, (-1, 2, -1, 3), pair_count),
        GeneratedInput("product", 2, 2),
    )
    binning, old = Binning.fit(old_values, categories, generated), fitted_regressor.ensemble_
    spec = EmbeddingSpec(binning, (*categories, pair_count, 0), binning(old_values))
    net = build_network(MemberConfig((8,)), spec, old.target_transform, np.ones(1), 0)
    members = (replace(old.members[0], network=net.fold_parameters()),)
    old = replace(old, binning=binning, members=members, temperature=1.5, residuals=None)
    values = np.column_stack([rng.integers(-1, [5, 6], (500, 2)), 3 * rng.normal(size=500)])
    values[rng.random(values.shape) < 0.1] = np.nan
    as_unseen = np.where(values >= [3, 4, np.inf], -1, values)
    extended = extend_inputs(old, values, categories, (5, 6, 0)).ensemble
    assert_allclose(extended.compute_logits(values), old.compute_logits(as_unseen), atol=1e-4)
