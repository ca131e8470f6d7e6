import itertools
import time

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss

from ranvier import recipe
from ranvier.data.splits import NO_FOLD, assign_folds
from ranvier.recipe import Dataset, EnsembleConfig, Plain, TaskSpec
from ranvier.recipe.executor import LocalExecutor
from ranvier.recipe.prepared_data import PreparedData
from ranvier.recipe.residuals import ConformalResiduals
from ranvier.recipe.selection import select_ensemble
from ranvier.recipe.target_transform import TargetTransform

REGRESSION, BINARY = TaskSpec((0, 0)), TaskSpec((0, 0), class_count=2)
FAST = EnsembleConfig("fast")


def make_regression(rng, row_count):
    X = rng.uniform(-2, 2, (row_count, 2))
    mean = np.exp(X[:, :1]) + np.sin(3 * X[:, 1:])
    return Dataset(X, mean + rng.normal(size=(row_count, 1)) * 0.2 * np.exp(X[:, :1] / 2))


class RecordingExecutor(LocalExecutor):
    def __init__(self):
        super().__init__()
        self.stages = []

    def count_threads(self, max_threads):
        return 1

    def train_members(self, data, jobs, *arguments):
        self.data = data
        self.stages.append(jobs)
        return super().train_members(data, jobs, *arguments)


@pytest.mark.parametrize("seed", range(5))
def test_folds_never_split_a_group_or_remove_a_class_from_training(seed):
    rng = np.random.default_rng(seed)
    labels, groups = np.minimum(rng.geometric(0.5, 120) - 1, 9), rng.integers(30, size=120)
    folds = assign_folds(Dataset(None, labels, groups=groups), 4, rng)
    assert all(len(set(folds[groups == group])) == 1 for group in groups)
    assert all(set(labels[folds != fold]) == set(labels) for fold in range(4))


def test_folds_are_stratified(rng):
    labels = np.repeat([0, 1, 2, 3], [168, 20, 12, 1])
    folds = assign_folds(Dataset(None, labels), 4, rng)
    assert folds[-1] == NO_FOLD
    assert all(np.bincount(labels[folds == fold]).tolist() == [42, 5, 3] for fold in range(4))


def test_fit_rejects_a_single_group(rng):
    with pytest.raises(ValueError, match="only one group"):
        recipe.fit(REGRESSION, make_regression(rng, 30)._replace(groups=np.zeros(30, int)), FAST)


def test_large_table_has_one_fold_and_is_split_without_a_copy(rng):
    data = PreparedData.prepare(REGRESSION, make_regression(rng, 45_000), None, 4, 0)
    training, held_out = data.split(0)
    assert (len(training.targets), len(held_out.targets)) == (37_500, 7_500)
    assert np.shares_memory(training.inputs, data.rows.inputs)


def test_selection_drops_noise_and_corrects_overconfidence(rng):
    true_logits = rng.normal(size=(3000, 1)) * [-1, 1]
    rows = Dataset(
        None, (rng.random(3000) < expit(2 * true_logits[:, 1])).astype(np.float32)[:, None]
    )
    candidates = [
        logits.astype(np.float32) for logits in (rng.normal(size=(3000, 2)), 3 * true_logits)
    ]
    selection = select_ensemble(candidates, rows, TargetTransform.fit(BINARY, rows), np.zeros(2))
    assert selection.factors == pytest.approx([0, 1 / 3], abs=0.03)


def test_residuals_reach_coverage_for_small_and_large_predictions(rng):
    predictions = rng.uniform(1, 10, (2, 6000, 1))
    targets = predictions * (1 + 0.1 * rng.standard_t(4, predictions.shape))
    positions = np.ones((6000, 1))
    residuals = ConformalResiduals.fit(predictions[0], targets[0], None, positions, [True])
    scales = residuals.compute_scales(predictions[1], positions)
    inside = abs(targets[1] - predictions[1]) <= scales * residuals.compute_half_widths(0.8)
    for part in (predictions[1] < 4, predictions[1] > 7):
        assert inside[part].mean() == pytest.approx(0.8, abs=0.03)


def test_regression_reaches_noise_level_and_interval_coverage(rng):
    ensemble, test = (
        recipe.fit(REGRESSION, make_regression(rng, 1500), FAST),
        make_regression(rng, 4000),
    )
    assert np.std(ensemble.predict(test.inputs) - test.targets) < 0.295  # The noise is 0.269.
    lower, upper = ensemble.predict_interval(test.inputs, 0.9)
    assert 0.87 < np.mean((lower <= test.targets) & (test.targets <= upper)) < 0.93
    assert sum(member.weight for member in ensemble.members) == pytest.approx(1)


def test_probabilities_of_a_rare_class_are_calibrated(rng):
    X = rng.normal(size=(23_000, 2))
    probabilities = expit(2 * X[:, 0] - 5)
    y = (rng.random(len(X)) < probabilities).astype(np.int64)
    actual = recipe.fit(BINARY, Dataset(X[:3000], y[:3000]), FAST).predict(X[3000:])[:, 1]
    assert log_loss(y[3000:], actual) < 1.06 * log_loss(y[3000:], probabilities[3000:])
    assert actual.mean() == pytest.approx(y[:3000].mean(), rel=0.12)


@pytest.mark.usefixtures("short_training")
def test_fit_is_bit_identical_across_thread_counts(rng):
    rows = make_regression(rng, 200)
    one, other = (
        recipe.fit(REGRESSION, rows, EnsembleConfig("fast", threads=count)) for count in (1, 7)
    )
    np.testing.assert_array_equal(one.predict(rows.inputs), other.predict(rows.inputs))


@pytest.mark.parametrize("plain", [None, Plain(epochs=20)])
@pytest.mark.usefixtures("short_training")
def test_validation_rows_are_scored_but_not_trained_on(rng, plain):
    rows, validation, executor = (
        make_regression(rng, 200),
        make_regression(rng, 50),
        RecordingExecutor(),
    )
    config = EnsembleConfig("fast", plain=plain, distill=False)
    ensemble = recipe.fit(REGRESSION, rows, config, validation, executor)
    for job in itertools.chain(*executor.stages):
        training, held_out = executor.data.split(job.fold)
        np.testing.assert_array_equal(training.inputs, ensemble.binning(rows.inputs))
        assert len(held_out.targets) == 50
    errors = (ensemble.predict(validation.inputs) - validation.targets) / rows.targets.std()
    assert ensemble.held_out_loss == pytest.approx(np.mean(errors**2), rel=1e-4)


def test_single_network_stops_early_and_is_refitted_on_all_rows(rng):
    executor, config = RecordingExecutor(), EnsembleConfig(plain=Plain((64,), "tanh", 0.03))
    [member] = recipe.fit(REGRESSION, make_regression(rng, 150), config, executor=executor).members
    assert member.network.sizes == (2, 64, 1)
    assert member.history.stop_reason == "early_stopping"
    [last] = executor.stages[1]
    assert (last.fold, last.last_epoch) == (None, member.history.best_epoch)


@pytest.mark.parametrize("limit", [0.01, 0.3, 1])
def test_time_limit_is_respected_on_a_simulated_clock(rng, monkeypatch, limit):
    rows, ticks, executor = make_regression(rng, 300), itertools.count(0, 0.02), RecordingExecutor()
    monkeypatch.setattr(time, "monotonic", lambda: next(ticks))
    ensemble = recipe.fit(
        REGRESSION, rows, EnsembleConfig("best", time_limit=limit), executor=executor
    )
    assert len(ensemble.members) <= 1 + limit / 0.02
    assert next(ticks) < limit + 0.5
    assert np.isfinite(ensemble.predict_interval(rows.inputs, 0.9)).all()


@pytest.mark.usefixtures("short_training")
def test_progress_increases_monotonically_to_one(rng):
    fractions = []
    recipe.fit(
        REGRESSION, make_regression(rng, 60), EnsembleConfig("fast", progress=fractions.append)
    )
    assert fractions == sorted(fractions)
    assert fractions[0] < 0.1
    assert fractions[-1] == 1


@pytest.mark.usefixtures("short_training")
def test_overrides_apply_to_every_member(rng):
    config = EnsembleConfig("fast", width=20, depth=3, activation="gelu")
    for member in recipe.fit(REGRESSION, make_regression(rng, 60), config).members:
        assert member.network.sizes[1:] == (20, 20, 20, 1)
        assert member.network.activations[0].name == "gelu"


@pytest.mark.parametrize("row_count", [1, 2, 3])
def test_fit_accepts_minimal_row_counts(rng, row_count):
    X = rng.normal(size=(row_count, 2))
    y = X[:, :1] * 1e200
    assert abs(recipe.fit(REGRESSION, Dataset(X, y), FAST).predict(X)).max() <= 2 * abs(y).max()
    task = TaskSpec((0, 0), class_count=max(row_count, 2))
    actual = recipe.fit(task, Dataset(X, np.arange(row_count)), FAST).predict(X)
    assert actual.argmax(axis=1).tolist() == list(range(row_count))


def test_class_confined_to_one_group_is_learned(rng):
    groups = np.arange(4800) % 8
    y = (groups == 0).astype(np.int64)
    X = rng.normal(size=(4800, 2)) + 1.3 * y[:, np.newaxis]
    actual = recipe.fit(BINARY, Dataset(X[:800], y[:800], None, groups[:800]), FAST).predict(
        X[800:]
    )
    assert actual[:, 1].mean() == pytest.approx(1 / 8, rel=0.6)
    assert log_loss(y[800:], actual[:, 1]) < 0.8 * log_loss(y, np.full(len(y), 1 / 8))


def test_balanced_validation_set_does_not_shift_class_frequencies(rng):
    y = (rng.random(5000) < 0.15).astype(np.int64)
    rows = Dataset(rng.normal(size=(5000, 2)) + y[:, np.newaxis], y)
    balanced = np.concatenate([1000 + np.flatnonzero(y[1000:] == label)[:100] for label in (0, 1)])
    model = recipe.fit(BINARY, rows.take(slice(1000)), FAST, validation=rows.take(balanced))
    assert model.predict(rows.inputs)[:, 1].mean() < 0.24


@pytest.mark.parametrize("loss", ["huber", "absolute_error", "quantile"])
def test_robust_loss_ignores_an_outlier(rng, loss):
    X = rng.normal(size=(300, 2))
    y = 5 * X[:, :1] + X[:, 1:]
    y[0] = 1e12
    model = recipe.fit(TaskSpec((0, 0), loss=loss), Dataset(X, y), FAST)
    assert abs(model.predict(X) - y)[1:].mean() < 0.5
