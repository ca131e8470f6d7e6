"""`ranvier predict`: output columns, input formats and errors."""

import gzip
import io
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ranvier as rv
from ranvier.cli import batch_prediction
from ranvier.cli.model_files import load_prediction_model
from ranvier.tables.io import table_file

MODEL = "model.safetensors"
FAST = ["--effort", "fast", "--no-report", "-o", MODEL]


@pytest.fixture
def predict(ranvier, models):
    """Run the command on a frame or on the content of a file."""

    def run(table, *options, model="rent", name="new.csv"):
        content = table.write_csv() if isinstance(table, pl.DataFrame) else table
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        return ranvier("predict", models.get(model, model), name, *options)

    return run


@pytest.fixture
def expected(models, new_shops):
    return rv.load(models["rent"]).predict(new_shops).tolist()


def test_output_has_identifiers_and_predictions_in_row_order(predict, new_shops, expected):
    table = predict(new_shops.reverse()).table
    assert table.columns == ["ShopId", "Name", "prediction"]
    assert table["ShopId"].to_list() == list(range(199, -1, -1))
    assert table["prediction"].to_list() == expected[::-1]
    assert (table["prediction"].reverse() - new_shops["rent"]).abs().mean() < 15_000


def test_classifier_output_has_labels_and_probabilities(predict, new_shops, models):
    table, model = predict(new_shops, model="town").table, rv.load(models["town"])
    assert table.columns[2:] == ["prediction", "probability_north", "probability_south"]
    assert table["prediction"].to_list() == model.predict(new_shops).tolist()
    np.testing.assert_array_equal(table[:, 3:], model.predict_proba(new_shops))


def test_intervals_are_written_to_parquet(predict, new_shops, models):
    result = predict(new_shops, "--interval", 0.8, "-o", "out.parquet")
    assert (result.output, result.error.splitlines()[-1]) == ("", "Wrote 200 rows to out.parquet.")
    bounds = pl.read_parquet("out.parquet")["prediction_lower", "prediction_upper"]
    expected = rv.load(models["rent"]).predict_interval(new_shops, 0.8)
    np.testing.assert_array_equal(bounds.to_numpy().T, expected)


VARIANTS = {
    "other identifiers": lambda frame: frame.with_columns(ShopId=pl.col("ShopId") + 9999, Name=1),
    "no identifiers or target": lambda frame: frame.drop("ShopId", "Name", "rent"),
    "reordered and extra columns": lambda frame: frame[:, ::-1].with_columns(more=pl.lit("x")),
    "re-cased names and categories": lambda frame: frame.with_columns(
        pl.col("town").str.to_titlecase()
    ).rename(str.upper),
    "placeholder target": lambda frame: frame.with_columns(rent=pl.lit("tbd")),
    "decimal commas": lambda frame: frame.write_csv(separator=";", decimal_comma=True),
    "UTF-16 with tabs": lambda frame: frame.write_csv(separator="\t").encode("utf-16"),
    "gzip": lambda frame: gzip.compress(frame.write_csv().encode()),
    "JSON Lines": lambda frame: frame.write_ndjson(),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_input_variants_give_equal_predictions(predict, new_shops, expected, variant):
    assert predict(VARIANTS[variant](new_shops)).table["prediction"].to_list() == expected


def test_standard_input_and_bracketed_file_name_are_read(
    predict, ranvier, models, new_shops, monkeypatch
):
    new_shops.head(3).write_csv("a1.csv")
    result = predict(new_shops, name="a[1].csv")
    assert len(result.table) == 200
    pipe = io.TextIOWrapper(io.BytesIO(new_shops.write_csv().encode()))
    monkeypatch.setattr(sys, "stdin", pipe)
    assert ranvier("predict", models["rent"], "-") == result


def test_empty_cell_differs_from_the_category_none(predict):
    missing, none = (
        predict(f"area,town,veneer\n100,north,{veneer}\n").table["prediction"].item()
        for veneer in ("", "None")
    )
    assert missing == pytest.approx(90_000, abs=25_000)
    assert none == pytest.approx(190_000, abs=25_000)


def test_out_of_distribution_values_are_bounded_and_counted(predict):
    rows = "100,north\n100,south\n100,west\n100,east\n199,north\n1e9,north\n"
    result = predict("area,town,veneer\n" + rows.replace("\n", ",brick\n"))
    north, south, west, east, large, huge = result.table["prediction"]
    assert north < west == east < south
    assert huge == pytest.approx(large, rel=0.15)
    assert result.error.splitlines() == [
        "Categories that training never saw, in 6 rows: 2 in 'town'.",
        "Values far outside the training range, in 6 rows: 1 in 'area'.",
    ]


def test_thousands_separator_is_parsed_or_reported(predict):
    rows = 'area,town,veneer\n"1,099.5",north,\n1099.5,north,\n'
    assert predict(rows).table["prediction"].n_unique() == 1
    error = predict("area;town;veneer\n8.450;north;\n").error_message
    assert "'8.450'" in error
    assert "--decimal" in error


def test_late_cell_is_parsed_or_reported_without_changing_the_output(predict, monkeypatch):
    monkeypatch.setattr(table_file, "BATCH_BYTES", 200_000)
    prefix = "area,town,veneer\n" + "99,north,brick\n" * 49_998
    result = predict(prefix + "100,north,brick\n99.5,north,brick\n", "-o", "out.csv")
    y_pred = pl.read_csv("out.csv")["prediction"]
    assert (len(y_pred), y_pred.n_unique(), result.status) == (50_000, 3, 0)
    for row, message in (("many,north,brick", "'many'"), ("99,north,brick,1", "4 fields")):
        error = predict(f"{prefix}{row}\n99,north,brick\n", "-o", "out.csv").error_message
        assert "Line 50000" in error
        assert message in error
    assert pl.read_csv("out.csv")["prediction"].equals(y_pred)
    assert {path.name for path in Path().iterdir()} == {"shops.csv", "new.csv", "out.csv"}


def test_output_is_independent_of_batch_size(predict, new_shops, monkeypatch):
    expected = predict(new_shops, model="town")
    monkeypatch.setattr(batch_prediction, "BATCH_ELEMENTS", 90)
    assert predict(new_shops, model="town") == expected


@pytest.mark.usefixtures("minimal_training")
def test_columns_are_copied_verbatim(ranvier, predict, shops):
    shops.with_columns(store_id=pl.col("ShopId") % 3).write_csv("shops.csv")
    ranvier("train", "shops.csv", "--target", "rent", *FAST)
    rows = "ShopId,store_id,area,town,veneer,rent,note\n007,02,1.50e2,North,,5,1.10\n"
    result = predict(rows, "--keep", "Area", "--keep", "rent", model=MODEL)
    assert result.output.startswith(
        "ShopId,store_id,area,rent,note,prediction\n007,02,1.50e2,5,1.10,"
    )


def test_no_input_column_is_overwritten(predict, new_shops, expected):
    result = predict(new_shops.with_columns(prediction=pl.lit("old")))
    assert set(result.table["prediction"]) == {"old"}
    assert result.table["prediction_2"].to_list() == expected
    assert "the predictions are in 'prediction_2'" in result.error


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (("=1+1", "+"), ("'=1+1", "+")),
        (("007", "010"), ("007", "010")),
        ((-1, 1), ("-1", "1")),
        ((0.5, 1.5), ("0.5", "1.5")),
        ((False, True), ("false", "true")),
    ],
)
@pytest.mark.usefixtures("minimal_training")
def test_labels_are_verbatim_except_escaped_formulas(ranvier, shops, labels, expected):
    size = pl.Series([labels[area > 110] for area in shops["area"]])
    shops.select("area", size=size).write_csv("shops.csv")
    ranvier("train", "shops.csv", "--target", "size", *FAST)
    result = ranvier("predict", MODEL, "shops.csv")
    assert {line.split(",")[0] for line in result.output.splitlines()[1:]} == set(expected)
    assert ("leading apostrophe" in result.error) == ("=" in expected[0])
    assert "accuracy    " in ranvier("evaluate", MODEL, "shops.csv").output


@pytest.mark.usefixtures("minimal_training")
def test_headerless_file_may_omit_the_target(ranvier, predict, shops):
    table = shops["town", "area", "rent"]
    table.write_csv("shops.csv", include_header=False)
    ranvier("train", "shops.csv", "--target", "column_1", *FAST)
    with_target, without_target = (
        predict(frame.write_csv(include_header=False), model=MODEL).table
        for frame in (table, table.drop("town"))
    )
    assert with_target.equals(without_target)


@pytest.mark.filterwarnings("ignore::ranvier.ExcludedColumnWarning")
@pytest.mark.filterwarnings("ignore:X has feature names")
@pytest.mark.usefixtures("minimal_training")
def test_models_saved_in_python_predict(predict, shops):
    X, Y = shops["ShopId", "area"], shops.select("rent", half=pl.col("rent") / 2)
    scaled = make_pipeline(
        StandardScaler(), rv.MLPClassifier(4, tol=10, learning_rate_init=0.1, random_state=0)
    )
    cases = [
        (rv.TabularRegressor(effort="fast").fit(X, Y), "prediction_half"),
        (rv.TabularRegressor(effort="fast").fit(X.to_numpy(), Y["rent"]), "prediction"),
        (scaled.fit(X, shops["area"] > 99), "probability_true"),
        (rv.Network([2, 4, 3], seed=0), "prediction_3"),
    ]
    for model, name in cases:
        rv.save(model, MODEL)
        predict_outputs = getattr(model, "predict_proba", getattr(model, "predict", model))
        expected = predict_outputs(X.to_numpy() if name == "prediction_3" else X).reshape(300, -1)[
            :, -1
        ]
        np.testing.assert_allclose(predict(X, model=MODEL).table[name], expected, rtol=1e-6)
    assert "takes 2 columns by position" in predict(shops, model=MODEL).error_message


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ("area,veneer\n1,brick", "", "lacks the model's column 'town'"),
        ("area,twon,veneer\n1,north,brick", "", "'twon'"),
        ("area,town,veneer\n", "", "no rows"),
        ("area,town,veneer\n1,north,\ninf,north,", "", "column 'area'"),
        ("area,town,veneer\n1,north,", "--keep aera", "Did you mean 'area'?"),
        ("", "--interval 90", "such as 0.9"),
        ("", "-o new.csv", "would change the input"),
        ("", "-o out.xlsx", "Name the output .csv or .parquet"),
    ],
)
def test_user_error_is_one_line_on_standard_error(predict, rows, options, message):
    assert message in predict(rows, *options.split()).error_message


def test_predict_rejects_invalid_model_arguments(ranvier, models):
    town = models["town"]
    assert "regression" in ranvier("predict", town, "shops.csv", "--interval", 0.9).error_message
    assert (
        "would change the input" in ranvier("predict", town, "shops.csv", "-o", town).error_message
    )
    assert "shops.csv" in ranvier("predict", "shops.csv", town).error_message


def test_threads_option_reaches_the_estimator_in_a_pipeline(shops):
    classifier = rv.MLPClassifier(4, tol=10, learning_rate_init=0.1, n_jobs=2, random_state=0)
    pipeline = make_pipeline(StandardScaler(), classifier)
    rv.save(pipeline.fit(shops[["area"]], shops["area"] > 99), MODEL)
    assert load_prediction_model(MODEL, threads=1)[-1].n_jobs == 1


@pytest.mark.usefixtures("minimal_training")
def test_two_targets_keep_their_shape_in_onnx(ranvier, predict, shops):
    model = rv.TabularRegressor(effort="fast").fit(shops[["area"]], shops["rent", "ShopId"])
    rv.save(model, MODEL)
    assert ranvier("export", MODEL, "-o", "model.onnx").status == 0
    # The export has imported it with its telemetry off.
    session = sys.modules["onnxruntime"].InferenceSession("model.onnx")
    (actual,) = session.run(["prediction"], {"area": shops["area"].to_numpy()})
    expected = predict(shops, model=MODEL).table["prediction_rent", "prediction_ShopId"]
    assert actual.shape == (300, 2)
    np.testing.assert_allclose(actual, expected, rtol=1e-3)
