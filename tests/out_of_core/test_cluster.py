import json
import os
import pickle
import socket
from dataclasses import replace

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import psutil
import pytest
from sklearn.base import clone
from sklearn.metrics import root_mean_squared_error

import ranvier as rv
from ranvier.cluster import ClusterError, DaskTabularClassifier, DaskTabularRegressor, connection
from ranvier.cluster.partitions import DaskSource
from ranvier.recipe import Plain

pytestmark = pytest.mark.usefixtures("small_limits")
SMALL_NETWORK = Plain((16,), epochs=4, learning_rate=0.02)
TWO_EPOCHS = replace(SMALL_NETWORK, epochs=2)
"""For tests that only compare fits. Each epoch of a sharded fit submits several Dask tasks."""


def from_partitions(*frames):
    indices, meta = range(len(frames)), frames[-1].iloc[:0]
    return dd.from_map(lambda index: frames[index], indices, meta=meta, enforce_metadata=False)


@pytest.fixture(scope="module")
def lazy_sales(sales):
    return dd.from_pandas(sales.to_pandas(), npartitions=3)


@pytest.fixture(scope="module")
def sharded_model(client, lazy_sales):
    return DaskTabularRegressor(client=client, plain=SMALL_NETWORK).fit(
        lazy_sales, "amount", stream=True
    )


@pytest.mark.usefixtures("minimal_training")
def test_in_memory_fit_is_bit_identical_to_local_fit(client, sizes):
    table = sizes[::25].to_pandas()
    X, y = table.drop(columns="size"), table["size"]
    expected = rv.TabularClassifier(effort="fast").fit(X, y).predict_proba(X)
    lazy = dd.from_pandas(table, npartitions=2)
    for arguments in [(X, y), (lazy, "size"), (lazy.drop(columns="size"), lazy["size"])]:
        model = DaskTabularClassifier(client=client, effort="fast").fit(*arguments)
        actual = model.predict_proba(X)
        assert type(actual) is np.ndarray
        np.testing.assert_array_equal(actual, expected)


def test_update_and_score_take_column_names(client, sharded_model, sales, lazy_sales):
    model = pickle.loads(pickle.dumps(sharded_model)).set_params(client=client, warm_start=True)
    expected = model.to_local().fit(sales, "amount").score(sales, "amount")
    assert model.fit(lazy_sales, "amount").score(lazy_sales, "amount") == pytest.approx(expected)


def test_sharded_fit_of_sorted_table_matches_local_error_without_gathering(
    client, sales, lazy_sales, new_sales, monkeypatch
):
    monkeypatch.delattr(DaskSource, "gather")
    monkeypatch.setattr("ranvier.tables.io.table_file.MAX_IN_MEMORY_CELLS", 1000)
    plain = Plain((32, 32), epochs=25, learning_rate=0.01)
    models = (
        rv.TabularRegressor(plain=plain).fit(sales, "amount"),
        DaskTabularRegressor(client=client, plain=plain).fit(lazy_sales, "amount"),
    )
    errors = [root_mean_squared_error(new_sales["amount"], m.predict(new_sales)) for m in models]
    assert errors[1] < 1.02 * errors[0]


def test_sharded_fit_keeps_monotonic_constraint(client, sales, lazy_sales):
    model = DaskTabularRegressor(client=client, plain=TWO_EPOCHS, monotonic_cst={"age": 1})
    model.fit(lazy_sales, "amount", stream=True)
    rows = (
        sales[::200]
        .drop("age")
        .join(sales[:100].select("age").sort("age"), how="cross", maintain_order="left_right")
    )
    assert np.diff(model.predict(rows).reshape(-1, 100)).min() >= 0


def test_empty_uneven_and_single_class_partitions_give_same_predictions(client, sizes):
    table, model = sizes.to_pandas(), DaskTabularClassifier(client=client, plain=SMALL_NETWORK)
    frames = [table.iloc[:0], table.iloc[:1], table.iloc[1:300], table.iloc[:0], table.iloc[300:]]
    assert frames[2]["size"].nunique() == 1
    model.fit(dd.from_pandas(table, npartitions=2), "size", stream=True)
    expected = model.predict_proba(table)
    model.fit(from_partitions(*frames), "size", stream=True)
    np.testing.assert_array_equal(model.predict_proba(table), expected)
    assert model.score(table, table["size"]) > 0.85
    np.testing.assert_array_equal(model.predict(from_partitions(*frames)), model.predict(table))


@pytest.mark.usefixtures("minimal_training")
def test_sharded_fit_tunes_threshold_that_lazy_prediction_follows(client, rng):
    X = rng.normal(size=(1500, 2))
    y = (rng.logistic(size=1500) < X[:, 0] - 2.5).astype(int)
    lazy_X, lazy_y = da.from_array(X, chunks=(750, 2)), da.from_array(y, chunks=750)
    model = DaskTabularClassifier(client=client, effort="fast", scoring="f1")
    model.fit(lazy_X, lazy_y, stream=True)
    assert model.best_threshold_ < 0.4
    expected = model.predict_proba(X)[:, 1] >= model.best_threshold_
    np.testing.assert_array_equal(model.predict(lazy_X).compute(), expected)
    assert model.score(lazy_X, lazy_y) == pytest.approx(np.mean(expected == y))


def test_dask_arrays_are_fitted_with_sample_weights(client, rng):
    X = rng.normal(size=(3000, 3))
    is_negated = np.arange(3000) < 1000
    y = np.where(is_negated, -1, 1) * (X[:, 0] - X[:, 2])
    lazy = da.from_array(X, (700, 2)), da.from_array(y, 1000), da.from_array(1.0 - is_negated)
    model = DaskTabularRegressor(client=client, plain=SMALL_NETWORK).fit(*lazy, stream=True)
    assert model.score(lazy[0][1000:], lazy[1][1000:]) > 0.95
    assert model.predict(lazy[0]).shape == (3000,)


def test_targets_may_be_partitioned_differently(client, sales, lazy_sales):
    X, y = lazy_sales.drop(columns="amount"), dd.from_pandas(sales["amount"].to_pandas(), 7)
    model = DaskTabularRegressor(client=client, plain=TWO_EPOCHS)
    expected = model.fit(lazy_sales, "amount", stream=True).predict(sales)
    np.testing.assert_array_equal(model.fit(X, y, stream=True).predict(sales), expected)
    with pytest.raises(ValueError, match="y has 572 rows, but X has 4,000"):
        model.fit(X, y.partitions[0])


@pytest.mark.parametrize("stream", [False, True])
def test_column_mismatch_error_names_the_partition(client, sales, stream):
    table = sales.to_pandas()
    lazy = from_partitions(table[:9], table[9:99].rename(columns={"age": "years"}), table[99:])
    with pytest.raises(ValueError, match=r"Partition 1: .*lacks 'age' and adds 'years'"):
        DaskTabularRegressor(client=client).fit(lazy, "amount", stream=stream)


def test_invalid_cell_error_gives_global_row_index(client, sales):
    table = sales.to_pandas()
    table.loc[3456, "amount"] = np.nan
    with pytest.raises(ValueError, match="'amount', row 3456"):
        DaskTabularRegressor(client=client).fit(dd.from_pandas(table, 4), "amount", stream=True)


def test_prediction_is_lazy_for_dask_input(sharded_model, sales, lazy_sales):
    def fail():
        raise AssertionError("computed")

    assert dask.is_dask_collection(
        sharded_model.predict(dd.from_delayed([dask.delayed(fail)()], lazy_sales._meta))
    )
    np.testing.assert_array_equal(
        sharded_model.predict(lazy_sales).compute(), sharded_model.predict(sales)
    )
    bounds = dask.compute(*sharded_model.predict_interval(lazy_sales))
    np.testing.assert_array_equal(bounds, sharded_model.predict_interval(sales))
    quantiles = sharded_model.predict_quantiles(lazy_sales, [0.2, 0.8]).compute()
    assert list(quantiles.columns) == [0.2, 0.8]
    np.testing.assert_array_equal(quantiles, sharded_model.predict_quantiles(sales, [0.2, 0.8]))
    assert not sharded_model.count_unfamiliar(lazy_sales)


def test_sharded_fit_continues_trend_of_several_targets(client, rng):
    X = np.arange(1000.0)[:, np.newaxis]
    y = np.exp(X * [0.002, -0.001] + rng.normal(0, 0.02, (1000, 2)))
    model = DaskTabularRegressor(client=client, plain=TWO_EPOCHS, target_transform="log")
    model.fit(da.from_array(X[:800], 400), da.from_array(y[:800], 400), time_column=0, stream=True)
    quantiles = model.predict_quantiles(da.from_array(X[800:], 100)).compute()
    assert quantiles.shape == (200, 2, 3)
    np.testing.assert_allclose(quantiles[..., 1], y[800:], rtol=0.1)


def test_fitted_model_saves_exports_and_reports_like_a_local_model(sharded_model, sales, tmp_path):
    X, y = sales.drop("amount"), sales["amount"]
    rv.save(sharded_model, tmp_path / "model")
    loaded = rv.load(tmp_path / "model")
    assert type(loaded) is rv.TabularRegressor
    for copy in (loaded, pickle.loads(pickle.dumps(sharded_model))):
        np.testing.assert_array_equal(copy.predict(X), sharded_model.predict(X))
    assert rv.to_onnx(sharded_model, tmp_path / "model.onnx").difference < 1e-4
    assert rv.diagnose(sharded_model, X, y).beats_constant
    assert "RMSE" in rv.report(sharded_model, X[::10], y[::10]).html
    assert clone(sharded_model).client is sharded_model.client


@pytest.mark.parametrize("mode", ["members", "partitions", "batches"])
@pytest.mark.usefixtures("short_training")
def test_killed_worker_does_not_change_predictions(client, sales, lazy_sales, mode):
    table = {"members": sales[::4], "partitions": lazy_sales, "batches": sales.lazy()}[mode]
    parameters = {"effort": "fast"} if mode == "members" else {"plain": TWO_EPOCHS}
    model, killed = DaskTabularRegressor(client=client, **parameters), []

    def kill_worker(fraction):
        if fraction > 0.15 and not killed:
            killed.append(psutil.Process(min(client.run(os.getpid).values())))
            killed[0].kill()

    expected = model.fit(table, "amount", stream=mode != "members").predict(sales)
    model.fit(table, "amount", stream=mode != "members", progress=kill_worker)
    client.wait_for_workers(2, timeout=60)
    assert killed[0].pid not in client.run(os.getpid).values()
    np.testing.assert_array_equal(model.predict(sales), expected)


def test_unreachable_scheduler_raises_cluster_error(sales, ranvier, monkeypatch):
    monkeypatch.setattr(connection, "CONNECT_TIMEOUT", 0.2)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = "tcp://{}:{}".format(*unused.getsockname())
        with pytest.raises(
            ClusterError, match=f"Cannot connect to a Dask scheduler at '{address}'"
        ):
            DaskTabularRegressor(client=address).fit(sales, "amount")
        sales.write_csv("sales.csv")
        status, _, error = ranvier("sales.csv", "--target", "amount", "--cluster", address)
    assert (status, error.count("\n"), address in error) == (1, 1, True)
    with pytest.raises(ClusterError, match="no Dask client"):
        DaskTabularRegressor().fit(sales, "amount")


@pytest.mark.usefixtures("minimal_training")
def test_train_command_scores_match_locally_and_on_a_cluster(client, sales, ranvier):
    sales[::8].write_csv("sales.csv")
    command = "sales.csv", "--target", "amount", "--json", "--test", "sales.csv", "--no-report"
    command += "-o", "model"
    local, distributed = ranvier(*command), ranvier(*command, "--cluster", client.scheduler.address)
    assert json.loads(distributed[1])["scores"] == json.loads(local[1])["scores"]
    assert "The cluster has 2 worker(s)" in distributed[1]
    assert rv.load("model").ensemble_.is_distilled
