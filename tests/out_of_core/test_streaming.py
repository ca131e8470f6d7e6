import gzip
import shutil
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import root_mean_squared_error

import ranvier as rv
from ranvier.estimators.tabular import streaming
from ranvier.recipe import Plain, executor
from ranvier.tables import CellError
from ranvier.tables.io import table_file

pytestmark = pytest.mark.usefixtures("small_limits")
SMALL_NETWORK = Plain((16,), epochs=4, learning_rate=0.02)


def fit_streamed(
    table, target="amount", estimator=rv.TabularRegressor, parameters=None, **arguments
):
    return estimator(plain=SMALL_NETWORK, **parameters or {}).fit(
        table, target, stream=True, **arguments
    )


@pytest.fixture
def captured_shards(monkeypatch):
    """The prepared data of the last streamed fit, and the training rows of its shards."""
    captured, original = SimpleNamespace(), streaming.fit_shards

    def spy(data, shards, *arguments):
        captured.prepared_data, captured.held_out = data, data.split(0)[1]
        arrays = [shards.read(index) for index in range(shards.layout.shard_count)]
        rows, is_validation = shards.layout.unpack(np.concatenate(arrays))
        captured.rows = rows.take(~is_validation)
        return original(data, shards, *arguments)

    monkeypatch.setattr(streaming, "fit_shards", spy)
    return captured


@pytest.mark.usefixtures("short_training")
def test_sorted_table_reaches_the_in_memory_error(sales, new_sales):
    errors = [
        root_mean_squared_error(new_sales["amount"], model.predict(new_sales))
        for stream in (False, True)
        for model in [rv.TabularRegressor(effort="fast").fit(sales, "amount", stream=stream)]
    ]
    assert errors[1] < 1.02 * errors[0] < 23


def test_model_is_independent_of_source_and_thread_count(sales, tmp_path):
    sales.write_csv(tmp_path / "sales.csv")
    (tmp_path / "sales.gz").write_bytes(gzip.compress((tmp_path / "sales.csv").read_bytes()))
    (tmp_path / "parts").mkdir()
    for index, batch in enumerate(sales.iter_slices(333)):
        batch.write_parquet(tmp_path / "parts" / f"{index}.parquet")
    expected = fit_streamed(sales.lazy(), parameters={"n_jobs": 1}).predict(sales)
    for name in ("sales.csv", "sales.gz", "parts"):
        np.testing.assert_array_equal(fit_streamed(tmp_path / name).predict(sales), expected)
    other_seed = fit_streamed(sales, parameters={"random_state": 1})
    assert not np.array_equal(other_seed.predict(sales), expected)


@pytest.mark.parametrize("name", ["sales.csv", "sales.parquet", None])
def test_table_size_selects_streaming(sales, name, tmp_path, monkeypatch):
    sales.write_csv(tmp_path / "sales.csv")
    sales.write_parquet(tmp_path / "sales.parquet")
    table, model = (
        str(tmp_path / name) if name else sales.lazy(),
        rv.TabularRegressor(plain=SMALL_NETWORK),
    )
    in_memory = model.fit(sales.drop("amount"), sales["amount"]).predict(sales)
    np.testing.assert_array_equal(model.fit(table, "Amount").predict(sales), in_memory)
    monkeypatch.setattr(table_file, "MAX_IN_MEMORY_CELLS", 15_999)
    monkeypatch.setattr(table_file, "MAX_IN_MEMORY_TEXT_BYTES", 10_000)
    expected = fit_streamed(sales).predict(sales)
    np.testing.assert_array_equal(model.fit(table, "amount").predict(sales), expected)


def test_class_and_category_in_the_last_rows_are_encoded(sizes, tmp_path):
    last_rows = pl.DataFrame(
        {"area": 50.0, "age": 1.0, "shop": ["new", "new"], "size": ["odd", "large"]}
    )
    codes = {"small": 0, "medium": 1, "large": 2, "odd": 7}
    table = pl.concat([sizes, last_rows]).with_columns(pl.col("size").replace_strict(codes))
    table.write_csv(tmp_path / "sizes.csv")
    model = fit_streamed(tmp_path / "sizes.csv", "size", rv.TabularClassifier)
    assert (model.classes_.tolist(), model.classes_.dtype.kind) == ([0, 1, 2, 7], "i")
    assert not model.count_unfamiliar(table)
    assert model.score(table, table["size"]) > 0.85
    rv.save(model, tmp_path / "model")
    np.testing.assert_array_equal(rv.load(tmp_path / "model").predict(table), model.predict(table))


def test_each_row_is_either_trained_on_or_held_out(sales, captured_shards):
    fit_streamed(sales.with_columns(amount=pl.int_range(pl.len()) * 1.0))
    targets = np.concatenate([captured_shards.rows.targets, captured_shards.held_out.targets])
    np.testing.assert_array_equal(
        np.sort(captured_shards.prepared_data.target_transform.decode(targets)[:, 0].round()),
        range(4000),
    )
    assert len(captured_shards.held_out.targets) > 200


def test_validation_split_keeps_groups_together(sales, captured_shards):
    model = fit_streamed(sales.with_columns(owner="shop"), groups="owner")
    shop = model.encoder_.inputs.index("shop")
    training, held_out = (
        set(rows.inputs[:, shop]) for rows in (captured_shards.rows, captured_shards.held_out)
    )
    assert (len(training), len(held_out), len(training | held_out)) == (10, 2, 12)
    assert "owner" not in model.schema_


def test_refit_includes_the_validation_groups(sales, monkeypatch):
    monkeypatch.setattr("ranvier.recipe.fitting.MAX_REFIT_ROWS", 100)
    table = sales.with_columns(owner="shop", amount=pl.col("shop").str.tail(1).cast(int) % 2 * 10.0)
    errors = abs(fit_streamed(table, groups="owner").predict(table) - table["amount"].to_numpy())
    assert errors.max() < 2


@pytest.mark.filterwarnings("ignore:.*so that column is read as text")
@pytest.mark.parametrize(
    "labels", [["0", "1", "other"], [2**53, 2**53 + 1, 2**53 + 2], [1.0, 2.0, 10.0]]
)
def test_labels_are_typed_over_the_entire_file(sales, labels, tmp_path):
    table = sales.with_columns(amount=pl.Series(labels).gather(np.arange(4000) * 3 // 4000))
    table.write_csv(tmp_path / "sorted.csv")
    assert (
        fit_streamed(tmp_path / "sorted.csv", estimator=rv.TabularClassifier).classes_.tolist()
        == labels
    )


def test_classifier_ignores_malformed_cell_in_dropped_column(sales, tmp_path):
    table = sales.with_columns(pl.col("age").cast(str), amount=(pl.col("amount") > 250).cast(int))
    table[5, "age"] = "old"
    table.write_csv(tmp_path / "malformed.csv")
    parameters = {"columns": {"age": "drop"}}
    model = fit_streamed(
        tmp_path / "malformed.csv", estimator=rv.TabularClassifier, parameters=parameters
    )
    assert model.classes_.tolist() == [0, 1]


def test_weights_apply_and_zero_weight_rows_are_ignored(sales, new_sales):
    negated = sales.with_columns(amount=-pl.col("amount"), w=1e100)
    ignored = sales.head(700).with_columns(shop=pl.lit("ignored"), amount=None, w=0.0)
    table = pl.concat([ignored, negated, sales.with_columns(w=1e104)], how="vertical_relaxed")
    model = fit_streamed(table, sample_weight="w")
    assert model.score(new_sales, new_sales["amount"]) > 0.9
    assert model.count_unfamiliar(ignored).unseen["shop"] == 700


def test_class_weights_balance_the_entire_table(sizes, captured_shards):
    fit_streamed(
        sizes,
        "size",
        rv.TabularClassifier,
        {"class_weight": "balanced"},
        X_val=sizes.head(9),
        y_val=sizes["size"].head(9),
    )
    totals = np.bincount(
        captured_shards.rows.targets[:, 0].astype(int), captured_shards.rows.weights
    )
    np.testing.assert_allclose(totals, totals[0], rtol=1e-5)
    assert (len(captured_shards.rows.targets), len(captured_shards.held_out.targets)) == (4000, 9)


def test_multiple_targets_and_column_roles_are_supported(sales):
    table = sales.with_columns(double=2 * pl.col("area"), code=pl.int_range(pl.len()) % 5)
    model = fit_streamed(
        table, ["amount", "double"], parameters={"columns": {3: "category", "age": "drop"}}
    )
    assert model.predict(table).shape == (4000, 2)
    assert (model.schema_["code"].role, model.schema_.left_out) == ("category", ["age"])


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("amount", None, "missing"),
        ("age", np.inf, "inf"),
        ("w", -1, "negative"),
        ("g", None, "group"),
    ],
)
def test_cell_error_names_the_row_in_the_full_table(sales, column, value, message):
    table = sales.with_columns(w=1.0, g=pl.int_range(pl.len()) % 50)
    table[3456, column] = value
    with pytest.raises(CellError, match=f"'{column}', row 3456: .*{message}"):
        fit_streamed(table, sample_weight="w", groups="g")


def test_invalid_input_raises(sales, tmp_path, monkeypatch):
    sales.write_csv(tmp_path / "sales.csv")
    with pytest.raises(TypeError, match="y must be the name"):
        fit_streamed(tmp_path / "sales.csv", sales["amount"])
    with pytest.raises(ValueError, match="stream=True needs"):
        fit_streamed(sales.to_numpy(), sales["amount"])
    with pytest.raises(ValueError, match="0 sample"):
        fit_streamed(sales.clear().lazy())
    with pytest.raises(ValueError, match="0 feature"):
        fit_streamed(sales[["amount"]])
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100))
    with pytest.raises(OSError, match="TMPDIR"):
        fit_streamed(sales)


def test_file_that_changes_between_passes_raises(sales, tmp_path, monkeypatch):
    sales.write_csv(path := tmp_path / "sales.csv")
    original = streaming.draw_held_out_mask
    truncate_and_draw = lambda *arguments: sales.head(3000).write_csv(path) or original(*arguments)  # noqa: E731
    monkeypatch.setattr(streaming, "draw_held_out_mask", truncate_and_draw)
    with pytest.raises(ValueError, match="changed while"):
        fit_streamed(path)


def test_time_limit_shortens_the_schedule(sales, monkeypatch):
    clock = iter(range(10**6))  # Each call advances the clock by one second.
    monkeypatch.setattr(executor, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    monkeypatch.setattr("ranvier.recipe.fitting._Fitter._get_deadline", lambda self, fraction: 30)
    model = rv.TabularRegressor(plain=Plain((16,), learning_rate=0.02))
    history = model.fit(sales, "amount", stream=True).ensemble_.members[0].history
    assert (history.stop_reason, history.epochs) == ("time_limit", 5)


@pytest.mark.filterwarnings("ignore::ranvier.ExcludedColumnWarning")
def test_two_rows_give_finite_predictions(sales):
    assert np.isfinite(fit_streamed(sales[[0, -1]]).predict(sales)).all()
