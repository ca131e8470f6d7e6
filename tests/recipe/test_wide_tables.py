import numpy as np
import pytest
from sklearn.metrics import log_loss, r2_score, roc_auc_score

import ranvier as rv
from ranvier import recipe
from ranvier.recipe import Dataset, EnsembleConfig, Plain, TaskSpec
from ranvier.recipe.config import MemberConfig, TimeInput
from ranvier.recipe.linear_models import LinearFeatures
from ranvier.recipe.members import MemberJob, train_member
from ranvier.recipe.prepared_data import PreparedData
from ranvier.recipe.wide_tables import is_wide

ROW_COUNT, INPUT_COUNT = 150, 700
NUMERIC = (0,) * INPUT_COUNT
CONFIG = EnsembleConfig(threads=1)


@pytest.fixture
def X():
    return np.random.default_rng(0).normal(size=(1000, INPUT_COUNT))


def fit_rows(X, y, class_count=0, config=CONFIG, validation=None):
    rows = Dataset(X[:ROW_COUNT], y[:ROW_COUNT])
    return recipe.fit(TaskSpec(NUMERIC, class_count), rows, config, validation)


def test_sparse_nonlinear_signal_is_found(X):
    y = 2.0 * (X[:, 5:6] > 0) + np.abs(X[:, 300:301]) * 1.5
    model = fit_rows(X, y)
    assert r2_score(y[ROW_COUNT:], model.predict(X[ROW_COUNT:])) > 0.6
    assert sum(bool(member.config.hidden) for member in model.members) == 1


@pytest.mark.parametrize("class_count", [2, 3])
def test_dense_signal_is_found(X, class_count):
    rng = np.random.default_rng(1)
    y = rng.integers(class_count, size=len(X))
    X += 0.13 * rng.normal(size=(class_count, INPUT_COUNT))[y]
    model = fit_rows(X, y, class_count)
    assert log_loss(y[ROW_COUNT:], model.predict(X[ROW_COUNT:])) < 0.5 * np.log(class_count)


@pytest.mark.parametrize("class_count", [0, 2])
def test_ranking_does_not_leak_into_the_held_out_loss(X, class_count):
    noise = np.random.default_rng(1).normal(size=(len(X), 1))
    model = fit_rows(X, (noise[:, 0] > 0).astype(int) if class_count else noise, class_count)
    assert model.held_out_loss > 0.93 * model.constant_loss


@pytest.mark.usefixtures("short_training")
def test_model_is_independent_of_the_thread_count(X):
    y = X[:, :1] + np.sin(2 * X[:, 1:2])
    first, second = (fit_rows(X, y, config=EnsembleConfig(threads=n)).predict(X) for n in (1, 2))
    np.testing.assert_array_equal(first, second)


@pytest.mark.usefixtures("short_training")
def test_held_out_loss_is_that_of_the_validation_rows(X):
    y = (X[:, 0] + X[:, 1] ** 2 > 1).astype(int)
    validation = Dataset(X[-200:], y[-200:])
    model = fit_rows(X, y, 2, validation=validation)
    expected = log_loss(validation.targets, model.predict(validation.inputs))
    assert model.held_out_loss == pytest.approx(expected, rel=1e-3)


@pytest.mark.usefixtures("short_training")
def test_wide_model_continues_a_trend(X):
    X[:, -1] = np.arange(len(X))
    y = 0.1 * X[:, -1:] + X[:, :1]
    task = TaskSpec(NUMERIC, time_inputs=(TimeInput(INPUT_COUNT - 1),))
    model = recipe.fit(task, Dataset(X[:ROW_COUNT], y[:ROW_COUNT]), CONFIG)
    later = slice(ROW_COUNT, 2 * ROW_COUNT)
    assert r2_score(y[later], model.predict(X[later])) > 0.7


def test_member_ignores_inputs_without_weight_in_its_fold(X):
    rows = Dataset(X[:, :3], X[:, :1] + X[:, 2:3])
    data = PreparedData.prepare(TaskSpec((0, 0, 0)), rows, None, 2, 0)
    data = data.select_inputs(np.array([0, 2]), np.array([[1.0, 0], [0, 1], [1, 1]]))
    network = train_member(data, MemberJob(MemberConfig(epochs=2), 0, 0), 1, np.inf).network
    baseline, first_changed, second_changed = network.scores(np.array([[9.0, 9], [80, 9], [9, 80]]))
    assert baseline == second_changed != first_changed


def test_linear_features_equal_the_embedding_of_their_network(X):
    values = np.column_stack([X[:, 0], X[:, 1] > 0, np.floor(3 * abs(X[:, 2])).clip(max=6)])
    values[::7, 0] = np.nan
    data = PreparedData.prepare(TaskSpec((0, 2, 7)), Dataset(values, X[:, :1]), None, 2, 0)
    features = LinearFeatures.from_data(data)
    assert features.values.shape == (len(X), 1 + 1 + 4)
    parameters = X[:7, 3:4]
    logits = features.create_network(data, parameters).scores(data.rows.inputs)
    np.testing.assert_allclose(
        logits, features.values @ parameters[:-1] + parameters[-1], atol=1e-5
    )


@pytest.mark.parametrize("options", [{"width": 32}, {"depth": 0}, {"plain": Plain()}])
def test_requested_architecture_uses_the_usual_recipe(options):
    assert is_wide(TaskSpec(NUMERIC), ROW_COUNT, CONFIG)
    assert not is_wide(TaskSpec(NUMERIC), ROW_COUNT, EnsembleConfig(**options))


def test_saved_wide_model_predicts_the_same(X, tmp_path):
    y = X[:, 0] + np.abs(X[:, 1]) > 0.8
    X[::9, ::5] = np.nan
    weights = np.arange(ROW_COUNT) % 4
    model = rv.TabularClassifier(random_state=0)
    model.fit(X[:ROW_COUNT], y[:ROW_COUNT], sample_weight=weights)
    probabilities = model.predict_proba(X)
    assert roc_auc_score(y[ROW_COUNT:], probabilities[ROW_COUNT:, 1]) > 0.8
    rv.save(model, tmp_path / "model.safetensors")
    loaded = rv.load(tmp_path / "model.safetensors")
    np.testing.assert_array_equal(loaded.predict_proba(X), probabilities)
