"""`ranvier train` and `ranvier demo`, as a user runs them."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import ranvier as rv
from ranvier import recipe

TRAIN = ["train", "shops.csv", "--effort", "fast", "--target"]
MODEL = "model.safetensors"


@pytest.fixture
def train(ranvier):
    def run(*arguments, file="shops.csv"):
        result = ranvier("train", file, "--effort", "fast", "--json", "--target", *arguments)
        assert (result.status, result.error) == (0, "")
        return json.loads(result.output)

    return run


@pytest.fixture
def fits(monkeypatch):
    """The dataset and the configuration of each call of `recipe.fit`."""
    calls, fit = [], recipe.fit

    def spy(task, dataset, config, *arguments):
        calls.append((dataset, config))
        return fit(task, dataset, config, *arguments)

    monkeypatch.setattr(recipe, "fit", spy)
    return calls


def parse_scores(output, name):
    values = re.findall(r"(\S+) ± ", re.search(f"^{name} .*", output, re.MULTILINE)[0])
    return [float(value.replace(",", "")) for value in values]


def test_train_prints_the_plan_and_beats_the_baselines(ranvier, fits):
    status, output, error = ranvier(*TRAIN, " RENT")
    assert (status, error) == (0, "")
    assert output.splitlines()[:6] == [
        "Target      rent (regression)",
        "Numeric     area",
        "Categorical town, veneer",
        "Excluded    ShopId (identifier)",
        "Excluded    Name (free text)",
        "Rows        240 to train on, 60 held out at random",
    ]
    network, linear, constant = parse_scores(output, "RMSE")
    assert network < linear < constant / 3
    assert parse_scores(output, "R²")[0] > 0.95
    assert "The network is better than the linear baseline." in output
    assert "Nothing was written. To save the model, add -o" in output
    assert [path.name for path in Path().iterdir()] == ["shops.csv"]
    assert len(fits) == 1


def test_noise_target_does_not_beat_the_constant_baseline(ranvier, shops, rng):
    shops.with_columns(rent=rng.normal(size=len(shops))).write_csv("shops.csv")
    output = ranvier(*TRAIN, "rent").output
    assert re.search("is (worse|not significantly better) than the constant baseline", output)


@pytest.mark.filterwarnings("ignore::ranvier.ExcludedColumnWarning")
@pytest.mark.usefixtures("minimal_training")
def test_saved_model_is_trained_on_all_rows(ranvier, shops):
    output = ranvier(*TRAIN, "rent", "-o", MODEL, "--seed", 3, "--threads", 1, "--no-report").output
    assert "trained on all 300 rows" in output
    assert "The scores are those of a model with the same settings and 240 rows" in output
    expected = rv.TabularRegressor(effort="fast", random_state=3).fit(
        shops.drop("rent"), shops["rent"]
    )
    np.testing.assert_array_equal(rv.load(MODEL).predict(shops), expected.predict(shops))


@pytest.mark.usefixtures("minimal_training")
def test_both_fits_share_the_time_limit(train, fits):
    train("rent", "-o", MODEL, "--time-limit", 1000, "--no-report")
    (training, first), (all_rows, second) = fits
    assert (len(training.targets), len(all_rows.targets)) == (240, 300)
    assert first.time_limit < 1000 * 240 / 540
    assert first.time_limit < second.time_limit < 1000


@pytest.mark.usefixtures("minimal_training")
def test_separate_test_set_is_scored_and_not_trained_on(train, ranvier, new_shops, fits):
    new_shops.rename(str.upper).write_csv("new.csv", separator=";", decimal_comma=True)
    result = train("rent", "--test", "new.csv", "-o", MODEL, "--no-report")
    assert result["rows"] == {"all": 300, "training": 300, "held_out": 200}
    assert result["saved"] == {
        "path": MODEL,
        "rows": 300,
        "was_scored": True,
        "category_columns": ["town", "veneer"],
        "best_threshold": None,
    }
    assert [len(dataset.targets) for dataset, _ in fits] == [300]
    evaluated = json.loads(ranvier("evaluate", MODEL, "new.csv", "--json").output)
    assert evaluated["scores"]["rmse"]["network"] == result["scores"]["rmse"]["network"]


def test_group_split_prevents_leakage(train, rng, fits):
    patient = np.repeat(np.arange(30), 10)
    marker, severity = rng.choice(1000, 30, replace=False)[patient], rng.normal(size=30)[patient]
    table = {"patient": patient, "marker": [f"m{value}" for value in marker], "severity": severity}
    pl.DataFrame(table).write_csv("shops.csv")
    assert train("severity")["against"]["constant"]["outcome"] == "better"
    result = train("severity", "--group", "Patient")
    assert result["against"]["constant"]["outcome"] != "better"
    assert (result["split"], result["columns"]["patient"]["role"]) == ("group", "dropped")
    assert len(set(fits[1][0].groups)) == 24


@pytest.mark.usefixtures("minimal_training")
def test_time_split_holds_out_the_latest_rows(train, shops, fits):
    days = pl.date(2024, 1, 1) + pl.duration(days=pl.col("ShopId"))
    table = shops.with_columns(day=days.dt.strftime("%d.%m.%Y"), rent=pl.col("ShopId"))
    table.sample(fraction=1, shuffle=True, seed=0).write_csv("shops.csv")
    result = train("rent", "--time", "day")
    assert (result["split"], result["columns"]["day"]["role"]) == ("time", "date")
    assert sorted(fits[0][0].targets.ravel()) == list(range(240))


def test_weights_apply_to_training_and_scores(train, shops):
    is_corrupt = pl.col("ShopId") % 2 == 0
    shops.with_columns(
        weight=pl.when(pl.col("ShopId") < 10).then(0).when(is_corrupt).then(1e-6).otherwise(1),
        rent=pl.when(is_corrupt).then(0).otherwise("rent"),
    ).write_csv("shops.csv")
    result = train("rent", "--weight", "weight")
    assert result["columns"]["weight"]["role"] == "dropped"
    assert result["notes"] == ["Excluded rows with a weight of zero: 10."]
    assert min(result["scores"]["r2"][model]["value"] for model in ("network", "linear")) > 0.8


@pytest.mark.usefixtures("minimal_training")
def test_json_output_contains_messages_and_command(train, shops):
    grade = pl.when(pl.col("ShopId") > 1).then(pl.col("area") // 50 + 3).cast(int)
    shops.with_columns(grade=grade).write_csv("my shops.csv")
    result = train("grade", "--categorical", "AREA", file="my shops.csv")
    assert result["notes"] == [
        "Excluded rows with no target: 2.",
        "The target's 4 distinct integers are taken as regression targets. "
        "For classes, add --task classification.",
    ]
    assert result["columns"]["area"]["role"] == "category"
    assert result["command"].startswith("ranvier train 'my shops.csv' --effort fast")
    assert train("grade", "--task", "classification", file="my shops.csv")["classes"][0] == 3


@pytest.mark.usefixtures("minimal_training")
def test_spreadsheet_export_and_parquet_give_equal_scores(train, shops):
    export = "Shops\r\n\r\n" + shops.write_csv(separator=";", decimal_comma=True)
    Path("export.txt").write_bytes(export.encode("utf-16"))
    shops.write_parquet("shops.parquet")
    names = ("shops.csv", "export.txt", "shops.parquet")
    first, second, third = (train("town", file=name)["scores"] for name in names)
    assert first == second == third


def test_single_network_saves_predicts_and_exports(ranvier):
    options = "--drop Town --hidden 8,4 --activation Tanh --learning-rate 0.01 --batch-size 16"
    output = ranvier(*TRAIN, "rent", *options.split(), "--epochs", 3, "-o", MODEL).output
    assert "Excluded    town (--drop)" in output
    assert "-8-4-1, tanh; Adam, learning rate 0.01, batch size 16" in output
    assert "reached the limit of --epochs at epoch 3" in output
    assert ranvier("predict", MODEL, "shops.csv").table["prediction"].is_finite().all()
    assert "ONNX Runtime agrees" in ranvier("export", MODEL, "-o", "model.onnx").output


@pytest.mark.usefixtures("minimal_training")
def test_dropped_column_may_hold_malformed_values(ranvier):
    with Path("shops.csv").open("a") as file:
        file.write("300,Last,huge,north,brick,5\n")
    assert (
        "Line 302, column 'area': 'huge' is not a number" in ranvier(*TRAIN, "rent").error_message
    )
    assert ranvier(*TRAIN, "rent", "--drop", "area").status == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("rnt", "Did you mean 'rent'?"),
        ("rent --drop twon", "Did you mean 'town'?"),
        ("rent --weight aera", "Did you mean 'area'?"),
        ("rent --drop rent", "cannot also be in --drop"),
        ("rent --group rent", "cannot also be the --group column"),
        ("rent --drop area --drop town --drop veneer", "No column is left"),
        ("rent --group town", "--group needs at least 4 groups"),
        ("rent --group veneer", "column 'veneer': the group is missing"),
        ("rent --time town", "Data row 1, column 'town': 'south' is not a date"),
        ("rent --weight town", "'south' is not a number"),
        ("town --task regression", "Regression needs numbers"),
        ("Name", "is it the right column?"),
        ("rent --hidden wide", "--hidden takes widths"),
        ("rent --activation rleu", "rleu"),
        ("rent --activation step", "gradient"),
        ("rent --epochs 0", "--epochs"),
        ("rent --effort most", "'best'"),
        ("rent --time-limit nan", "--time-limit"),
        ("rent --learning-rate -1", "--learning-rate"),
        ("rent --learning-rate 1e30", "--learning-rate"),
        ("rent --test absent.csv", "absent.csv: No such file"),
        ("", "--target"),
    ],
)
@pytest.mark.usefixtures("minimal_training")
def test_user_error_is_one_line_on_standard_error(ranvier, arguments, message):
    assert message in ranvier(*TRAIN, *arguments.split()).error_message


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-o ./shops.csv", "would change the input"),
        ("--test new.csv -o new.csv", "would change the input"),
        ("-o absent/model", "no directory"),
        ("-o -", "standard output"),
        ("-o model.onnx", "ranvier export"),
        ("--test new.csv", "--test: The table lacks the model's column 'rent'"),
    ],
)
def test_invalid_output_or_test_file_fails_before_training(
    ranvier, shops, fits, arguments, message
):
    shops.drop("rent").write_csv("new.csv")
    assert message in ranvier(*TRAIN, "rent", *arguments.split()).error_message
    assert not fits


def test_infinite_value_error_names_the_file_row(ranvier, shops):
    for row in range(290, 296):
        shops.with_columns(shops["area"].clone().scatter(row, np.inf)).write_parquet("x.parquet")
        error = ranvier("train", "x.parquet", "--target", "rent").error_message
        assert f"row {row + 1}, column 'area'" in error


def test_interrupted_run_keeps_the_old_model(ranvier, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    Path(MODEL).write_text("old")
    monkeypatch.setattr(recipe, "fit", interrupt)
    assert ranvier(*TRAIN, "rent", "-o", MODEL).status == 130
    assert Path(MODEL).read_text() == "old"


@pytest.mark.usefixtures("minimal_training")
def test_progress_bar_appears_in_terminal(ranvier, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    _, output, error = ranvier(*TRAIN, "rent")
    assert re.search(r"Training.*\d%", error)
    assert error.endswith("\x1b[2K")  # The bar's line is erased.
    assert output == ranvier(*TRAIN, "rent").output
    assert "Held-out score" in output


@pytest.mark.usefixtures("minimal_training")
def test_column_names_and_labels_are_escaped(ranvier, shops):
    escaped = shops.with_columns(shops["town"].scatter(0, "\x1b[2Jnorth"))
    escaped.rename({"area": "[bold]area[/]"}).write_csv("shops.csv")
    output = ranvier(*TRAIN, "town").output
    assert "[bold]area[/]" in output
    assert r"\x1b[2Jnorth" in output
    assert "\x1b" not in output


def test_demo_beats_linear_baseline_without_overwriting_a_file(ranvier):
    paths = [Path(f"bike-rentals{suffix}") for suffix in (".csv", ".safetensors", "-2.html")]
    for path in paths:
        path.write_text("mine")
    status, output, _ = ranvier("demo")
    assert status == 0
    network_score, linear_score, *_ = parse_scores(output, "R²")
    assert network_score > max(0.85, linear_score + 0.2)
    assert [path.read_text() for path in paths] == ["mine"] * 3
    assert "Running: ranvier train bike-rentals-2.csv" in output
    assert "better than the linear baseline" in Path("bike-rentals-3.html").read_text("utf-8")


def test_help_imports_no_numeric_library():
    command = [sys.executable, "-X", "importtime", "-m", "ranvier", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Train on a table" in result.stdout
    assert not re.search(r"\| +(numpy|numba|polars|sklearn)$", result.stderr, re.MULTILINE)
