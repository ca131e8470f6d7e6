"""The tabular estimators select text columns, and learn from them without leaking the target."""

import numpy as np
import polars as pl
import pytest
from scipy.sparse import random_array
from sklearn.linear_model import Ridge
from text_tables import SMALL_NETWORK, compute_rmse, draw_words, make_jobs, make_reviews

import ranvier as rv
from ranvier.data.dataset import Dataset
from ranvier.estimators.tabular.text import cross_fitting, selection
from ranvier.estimators.tabular.text.ridge import FOLD_COUNT, FoldRidge
from ranvier.estimators.tabular.text.selection import encode_with_text_roles
from ranvier.recipe import EnsembleConfig
from ranvier.tables import as_table

pytestmark = pytest.mark.filterwarnings("ignore::ranvier.ExcludedColumnWarning")
REVIEWS, NEW_REVIEWS = make_reviews(), make_reviews(400, seed=1)
X, y = REVIEWS.drop("score"), REVIEWS["score"].to_numpy()


def create_regressor(**parameters):
    return rv.TabularRegressor(plain=SMALL_NETWORK, **parameters)


def infer_roles(frame, targets, columns=None):
    encoder = encode_with_text_roles(as_table(frame), columns, Dataset(None, targets)).encoder
    return {name: info.role for name, info in encoder.schema.items()}


@pytest.fixture(scope="module")
def model():
    return create_regressor().fit(X, y)


def test_fold_ridge_matches_scikit_learn(rng):
    matrix = random_array((200, 30), density=0.2, format="csr", dtype=np.float32, rng=rng)
    targets, weights = rng.normal(size=(200, 1, 14)), rng.uniform(0.5, 1.5, 200)
    folds = np.arange(200) % FOLD_COUNT
    coefficients, predictions = FoldRidge(matrix, folds, weights, 1).fit(targets, 3.0)
    reference = Ridge(3.0, fit_intercept=False)
    reference.fit(matrix.toarray()[folds != 2], targets[folds != 2, 0], weights[folds != 2])
    np.testing.assert_allclose(coefficients[:, 2], reference.coef_.T, atol=1e-4)
    np.testing.assert_allclose(predictions[:, 2], reference.predict(matrix), atol=1e-4)


def test_predictive_text_is_used_and_names_are_left_out(model):
    assert model.schema_["review"].role == "text"
    assert model.schema_.left_out == ["author", "contact"]
    assert "do not help to predict" in model.schema_["author"].reason
    assert compute_rmse(model, NEW_REVIEWS) < 0.6


def test_intervals_cover_new_rows(model):
    lower, upper = model.predict_interval(NEW_REVIEWS)
    score = NEW_REVIEWS["score"].to_numpy()
    assert 0.83 < np.mean((lower <= score) & (score <= upper)) < 0.99


def test_prediction_is_independent_of_container_case_and_batch(model):
    expected = model.predict(NEW_REVIEWS)
    upper_case = NEW_REVIEWS.with_columns(pl.col("review").str.to_uppercase())
    np.testing.assert_array_equal(model.predict(upper_case.to_pandas()), expected)
    np.testing.assert_allclose(model.predict(NEW_REVIEWS[:1]), expected[:1], atol=1e-5)
    assert model.predict(NEW_REVIEWS[:0]).shape == (0,)


def test_missing_texts_have_equal_predictions(model):
    frame = pl.DataFrame({"review": [None, "", " ", " n/a ", "superb"], "size": 0.0})
    predictions = model.predict(frame)
    assert np.ptp(predictions[:4]) < 1e-6 < predictions[4] - predictions[0]


def test_fit_is_independent_of_thread_count():
    first, second = (create_regressor(n_jobs=count).fit(X, y) for count in (1, 2))
    np.testing.assert_array_equal(first.predict(NEW_REVIEWS), second.predict(NEW_REVIEWS))


def test_rows_of_weight_zero_have_no_effect_on_text_model(model):
    extra = NEW_REVIEWS.with_columns(score=-pl.col("score"))
    frame, weights = pl.concat([REVIEWS, extra]), np.repeat([1, 0], [len(REVIEWS), len(extra)])
    weighted = create_regressor().fit(frame.drop("score"), frame["score"], weights)
    np.testing.assert_array_equal(weighted.encoder_.encode(X), model.encoder_.encode(X))


@pytest.mark.parametrize("loss", ["absolute_error", "poisson", "binary_cross_entropy"])
def test_text_fits_with_loss_and_validation_set(loss):
    targets = 1 / (1 + np.exp(-y))
    model = create_regressor(loss=loss)
    model.fit(X[:400], targets[:400], X_val=X[400:], y_val=targets[400:])
    assert np.corrcoef(model.predict(NEW_REVIEWS), NEW_REVIEWS["score"])[0, 1] > 0.85


def test_text_fits_several_targets():
    model = create_regressor().fit(X, np.stack([y, -y, 0 * y], axis=1))
    errors = model.predict(NEW_REVIEWS)[:, 1] + NEW_REVIEWS["score"].to_numpy()
    assert errors.std() < 0.7


@pytest.mark.parametrize("class_count", [2, 6])
@pytest.mark.parametrize("first_character", ["一", "ก"])
def test_only_column_is_text_without_spaces(rng, class_count, first_character):
    alphabet = [chr(ord(first_character) + offset) for offset in range(40)]
    keywords, labels = draw_words(rng, class_count, alphabet, 4), rng.integers(0, class_count, 500)
    prefixes, suffixes = (draw_words(rng, 500, alphabet) for _ in range(2))
    texts = [prefixes[row] + keywords[label] + suffixes[row] for row, label in enumerate(labels)]
    frame = pl.DataFrame({"message": texts})
    model = rv.TabularClassifier(plain=SMALL_NETWORK).fit(frame[:400], labels[:400])
    assert model.score(frame[400:], labels[400:]) > 0.95


@pytest.mark.filterwarnings("ignore::ranvier.NoLearningWarning")
def test_only_column_fits_with_twelve_sentences():
    model = create_regressor().fit(X[:12, ["review"]], y[:12])
    assert model.schema_["review"].reason.endswith("No other column is usable.")
    assert np.isfinite(model.predict(NEW_REVIEWS)).all()


def test_only_column_of_addresses_is_rejected():
    with pytest.raises(ValueError, match=r"No column is left .* 'contact' \(identifier\)"):
        create_regressor().fit(X[["contact"]], y)


def test_recurring_titles_are_category_and_text():
    jobs = make_jobs()
    model = create_regressor().fit(jobs.drop("salary"), jobs["salary"])
    assert model.schema_["title"].role == "category and text"
    unseen = pl.DataFrame({"title": ["Junior plumber", "chief plumber"], "age": 0.0})
    np.testing.assert_allclose(model.predict(unseen), [0, 4], atol=0.8)
    assert model.count_unfamiliar(unseen).unseen == {"title": 2}


def test_requested_roles_override_selection():
    columns = {"review": "drop", "author": "text", "contact": "category_and_text"}
    expected = {"review": "dropped", "size": "number", "author": "text", "contact": "text"}
    assert infer_roles(X, y, columns) == expected


def test_text_is_selected_beside_dominant_number():
    assert infer_roles(X, y + 10 * X["size"].to_numpy())["review"] == "text"


def test_inconclusive_sample_is_extended(monkeypatch):
    monkeypatch.setattr(selection, "_SAMPLE_CHARACTERS", 1000)
    assert infer_roles(X, y)["review"] == "text"
    monkeypatch.setattr(selection, "_RETEST_CHARACTERS", 1000)
    assert infer_roles(X, y)["review"] == "free text"


def test_heavy_row_does_not_make_names_predictive():
    labels = np.append(2, y[1:] > 0)
    model = rv.TabularClassifier(plain=SMALL_NETWORK, class_weight="balanced").fit(X, labels)
    assert model.schema_.left_out == ["author", "contact"]


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_selection_is_independent_of_target_scale(scale):
    model = create_regressor().fit(X, y * scale)
    assert model.schema_.used == ["review", "size"]


def test_text_that_restates_category_is_left_out(rng):
    sex = rng.choice(["Mr", "Mrs"], len(X))
    frame = pl.DataFrame({"sex": sex, "name": sex + " " + X["author"].to_numpy().astype(str)})
    assert infer_roles(frame, (sex == "Mr") + rng.normal(0, 0.5, len(X)))["name"] == "free text"


def test_serial_numbers_of_sorted_table_are_left_out():
    frame = X[["size"]].with_columns(tube=pl.Series([f"tube_{row:04}" for row in range(len(X))]))
    assert infer_roles(frame, np.sort(y))["tube"] == "identifier"


def test_number_in_short_text_is_an_input(rng):
    power = rng.integers(50, 900, 500)
    texts = list(map("{} bhp {}".format, power, draw_words(rng, 500), strict=True))
    frame = pl.DataFrame({"engine": texts, "score": power / 100})
    model = create_regressor().fit(frame[:400, ["engine"]], frame[:400, "score"])
    assert compute_rmse(model, frame[400:]) < 0.2


@pytest.mark.parametrize("structure", ["rows", "groups", "duplicates"])
def test_training_inputs_do_not_reveal_random_targets(rng, structure):
    """Each entity has a random target, and words that identify it."""
    entities = np.arange(400).repeat(1 if structure == "rows" else 3)
    words = rng.choice(draw_words(rng, 300), (400, 12))[entities]
    suffixes = draw_words(rng, len(entities)) if structure == "groups" else [""] * len(entities)
    texts = [" ".join([*row, suffix]) for row, suffix in zip(words, suffixes, strict=True)]
    table, targets = as_table(pl.DataFrame({"note": texts})), rng.normal(size=400)[entities]
    dataset = Dataset(None, targets, groups=entities if structure == "groups" else None)
    encoded = encode_with_text_roles(table, {"note": "text"}, dataset)
    encoder, values, _ = cross_fitting.add_text_models(table, encoded, dataset, 0, EnsembleConfig())
    assert np.corrcoef(encoder.encode(table)[:, 0], targets)[0, 1] > 0.5
    assert abs(np.corrcoef(values[:, 0], targets)[0, 1]) < 0.2


def test_column_over_character_limit_is_fitted_on_sample(monkeypatch, model):
    monkeypatch.setattr(cross_fitting, "MAX_CHARACTERS", 15_000)
    sampled = create_regressor().fit(X, y)
    sizes = [x.encoder_.encodings["review"].model.weights.size for x in (sampled, model)]
    assert sizes[0] < sizes[1]
    assert compute_rmse(sampled, NEW_REVIEWS) < 0.9


def test_report_and_comparison_use_text(model):
    report = rv.report(model, X, y, budget=0)
    (result,) = report.target_results
    assert [column.column for column in result.importances.columns] == ["review", "size"]
    assert "1 text" in report.schema_summary.summary
    comparison = rv.compare(X[["review"]], y, ["relu"], seeds=1, epochs=5, learning_rates=[0.01])
    assert comparison.rows[0].score > 0.5
