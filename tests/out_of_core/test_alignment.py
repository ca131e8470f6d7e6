"""The rows of a Dask frame stay paired with their targets and predictions."""

import logging

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

from ranvier.cluster import DaskTabularClassifier, DaskTabularRegressor
from ranvier.recipe import Plain

SMALL_NETWORK = Plain((16,), epochs=8, learning_rate=0.02)
FEATURES = ["a", "b"]
CLUSTER_OPTIONS = {
    "host": "127.0.0.1",
    "protocol": "tcp://",
    "dashboard_address": "127.0.0.1:0",
    "processes": False,
    "memory_limit": None,  # A limit makes a worker measure each result, for spilling.
    "silence_logs": logging.CRITICAL,
}


def merge(frame, broadcast=False, **options):
    lookup = dd.from_pandas(pd.DataFrame({"key": range(20), "weight": 1.0}), 2)
    return frame.merge(lookup, on="key", broadcast=broadcast, **options)


SHUFFLES = {
    "merge": merge,
    "merge_with_tasks": lambda frame: merge(frame, shuffle_method="tasks"),
    "broadcast_merge": lambda frame: merge(frame, broadcast=True),
    "drop_duplicates": lambda frame: frame.drop_duplicates(),
    "shuffle": lambda frame: frame.shuffle("key", ignore_index=True),
    "set_index": lambda frame: frame.set_index("key"),
}
OPERATIONS = SHUFFLES | {
    "read_parquet": lambda frame: frame,
    "filter": lambda frame: frame[frame.a > -1],
}


@pytest.fixture(scope="module")
def client(dask_config):
    """The default client, which Dask's `compute` and `persist` use."""
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **CLUSTER_OPTIONS) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(600, 3)), columns=[*FEATURES, "unused"])
    return table.assign(key=rng.integers(20, size=600), y=3 * table.a - table.b)


@pytest.fixture(scope="module")
def frame(client, table, tmp_path_factory):
    directory = tmp_path_factory.mktemp("parquet")
    dd.from_pandas(table, 4).to_parquet(directory, write_index=False)
    return dd.read_parquet(directory)


@pytest.fixture(scope="module")
def model(client, table):
    return DaskTabularRegressor(client=client, plain=SMALL_NETWORK).fit(table[FEATURES], table.y)


def assert_predictions_match(model, table, predictions):
    np.testing.assert_allclose(predictions, model.predict(table[FEATURES]), atol=1e-4)


@pytest.mark.parametrize("operation", [name for name in OPERATIONS if name != "merge_with_tasks"])
def test_score_and_predict_keep_rows_paired(model, frame, operation):
    frame = OPERATIONS[operation](frame)
    X, table = frame[FEATURES], frame.compute()
    expected = model.score(table[FEATURES], table.y, table.unused.abs())
    assert expected > 0.95
    assert model.score(X, frame.y, frame.unused.abs()) == pytest.approx(expected)

    predictions = model.predict(X)
    assigned = X.assign(p=predictions).compute()
    assert len(assigned) == len(table)
    assert_predictions_match(model, assigned, assigned.p)
    assert_predictions_match(model, *dask.compute(X, predictions))
    assert_predictions_match(model, X.compute(), predictions.compute())
    selected = frame.assign(p=predictions)[["y", "p"]].compute()
    assert np.corrcoef(selected.y, selected.p)[0, 1] > 0.97
    assert np.corrcoef(*dask.compute(frame.y, predictions))[0, 1] > 0.97


@pytest.mark.parametrize(
    ("operation", "stream"), [("merge", False), ("set_index", False), ("drop_duplicates", True)]
)
def test_fit_keeps_rows_paired(client, frame, table, operation, stream):
    frame = OPERATIONS[operation](frame)
    X, y, weights = frame[FEATURES], frame.y, (frame.a > -2) * 1.0
    model = DaskTabularRegressor(client=client, plain=SMALL_NETWORK)
    model.fit(X, y, weights, X_val=X, y_val=y, sample_weight_val=weights, stream=stream)
    assert model.score(table[FEATURES], table.y) > 0.95
    assert model.ensemble_.held_out_loss < 0.05 * model.ensemble_.constant_loss


@pytest.mark.parametrize("operation", SHUFFLES)
def test_shuffle_of_only_one_argument_raises(model, frame, table, operation):
    shuffled = SHUFFLES[operation](frame)
    for X, y in [
        (shuffled[FEATURES], frame.y),
        (shuffled[FEATURES], table.y.to_numpy()),
        (table[FEATURES], shuffled.y),
    ]:
        with pytest.raises(ValueError, match="rows of y cannot be paired with those of X"):
            model.score(X, y)


def test_separately_optimised_shuffles_raise(client, model, frame):
    merged = merge(frame)
    for convert in (lambda data: data.persist(), lambda data: data.to_dask_array()):
        with pytest.raises(ValueError, match="cannot be paired"):
            DaskTabularRegressor(client=client).fit(convert(merged[FEATURES]), convert(merged.y))
    persisted = merged.persist()
    assert model.score(persisted[FEATURES], persisted.y) > 0.95


def test_unshuffled_rows_are_paired_by_row_order(model, frame, table):
    expected = model.score(table[FEATURES], table.y)
    X = frame[FEATURES]
    for y in (table.y, table.y.tolist(), frame.y.persist(), frame.y.to_dask_array()):
        assert model.score(X, y) == pytest.approx(expected)


def test_conflicting_indexes_raise(model, table):
    permuted = table.sample(frac=1, random_state=0)
    X = dd.from_pandas(permuted[FEATURES], 3)  # This sorts by the index.
    with pytest.raises(ValueError, match="indexes of X and y differ"):
        model.score(X, permuted.y)


def test_labels_and_probabilities_keep_the_index(client, frame, table):
    labels = np.where(table.y > 0, "high", "low")
    model = DaskTabularClassifier(client=client, plain=SMALL_NETWORK).fit(table[FEATURES], labels)
    X = frame.set_index("key")[FEATURES]
    probabilities = model.predict_proba(X)
    assert list(probabilities.columns) == ["high", "low"]
    actual = X.assign(label=model.predict(X), low=probabilities["low"]).compute()
    np.testing.assert_array_equal(actual.label, model.predict(actual[FEATURES]))
    np.testing.assert_allclose(actual.low, model.predict_proba(actual[FEATURES])[:, 1], atol=1e-5)


@pytest.mark.usefixtures("short_training")
def test_adaptive_cluster_without_workers_scales_up_and_trains(table):
    with (
        LocalCluster(n_workers=0, threads_per_worker=1, **CLUSTER_OPTIONS) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        cluster.adapt(minimum=0, maximum=2, interval="50ms")
        assert not client.nthreads()
        model = DaskTabularRegressor(client=client, effort="fast").fit(table[FEATURES], table.y)
    assert model.score(table[FEATURES], table.y) > 0.95
