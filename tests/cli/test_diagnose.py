"""The report that `train -o` and `diagnose` write, and `compare`."""

import html
import json
import os
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import ranvier as rv
from ranvier.cli.report_files import get_report_path

TRAIN = "train", "shops.csv", "--target", "town", "-o", "m.safetensors"
SMALL_NETWORK = "--hidden", 16, "--epochs", 30, "--learning-rate", 0.02


def parse_json(result):
    assert result.status == 0, result.error
    return json.loads(result.output)


def read_report(name):
    return html.unescape(Path(name).read_text("utf-8"))


def test_train_writes_a_report_next_to_the_model(models):
    report = read_report(models["rent"].replace(".safetensors", ".html"))
    assert "ranvier train " in report
    assert "scored on 60 held out at random" in report
    assert "excluded: identifier" in report
    assert "<th>ShopId</th>" not in report


@pytest.mark.parametrize("show_rows", [False, True])
def test_cells_are_in_the_report_only_on_request(ranvier, show_rows):
    shops = pl.read_csv("shops.csv")
    emails = pl.Series([f"user{index}@example.com" for index in range(len(shops))])
    shops.select(pl.col(pl.Float64, pl.Int64).exclude("ShopId"), "town", email=emails).write_csv(
        "shops.csv"
    )
    flags = ["--json", *["--show-rows"] * show_rows]
    parse_json(ranvier(*TRAIN, *SMALL_NETWORK, *flags))
    parse_json(
        ranvier("diagnose", "m.safetensors", "shops.csv", "-o", "d.html", "--budget", 0, *flags)
    )
    for name in ("m.html", "d.html"):
        assert ("@example.com" in read_report(name)) == show_rows
        assert ("contains rows of the data" in read_report(name)) == show_rows


def test_no_report_flag_writes_no_report(ranvier):
    assert parse_json(ranvier(*TRAIN, *SMALL_NETWORK, "--no-report", "--json"))["report"] is None
    assert not list(Path().glob("*.html"))


def test_suggested_flags_fix_a_misconfigured_network(ranvier):
    command = *TRAIN, "--hidden", 16, "--epochs", 5, "--learning-rate", 1e-7, "--json"
    first = parse_json(ranvier(*command))
    [finding] = first["findings"]
    assert finding["code"] == "learning_rate_too_low"
    assert finding["fix"] in read_report(first["report"])
    assert "learning_rate_too_low" in ranvier("diagnose", "m.safetensors", "shops.csv").output
    options = finding["fix"].removeprefix("Train with ").split()
    second = parse_json(ranvier(*command, *options, "--no-report"))
    assert second["scores"]["accuracy"]["network"]["value"] > 0.85


def test_report_path_overwrites_only_an_earlier_report(shops, models):
    Path("m.html").write_text("mine")
    Path("m-2.html").symlink_to("shops.csv")
    shutil.copy(models["rent"].replace(".safetensors", ".html"), "m-3.html")
    assert get_report_path("m.safetensors", ["shops.csv"]) == "m-3.html"
    assert get_report_path("m.safetensors", ["m-3.html"]) == "m-4.html"
    assert get_report_path("m.v2", []) == "m.v2.html"
    assert get_report_path(os.devnull, []) is None


def test_diagnose_scores_a_test_file_as_evaluate_does(ranvier, models, new_shops):
    new_shops.write_csv("new.csv")
    shutil.copy(models["rent"], "m.safetensors")
    actual = parse_json(
        ranvier("diagnose", "m.safetensors", "shops.csv", "--test", "new.csv", "--json")
    )
    expected = parse_json(ranvier("evaluate", "m.safetensors", "new.csv", "--json"))
    assert actual["scores"]["rmse"]["network"] == pytest.approx(
        expected["scores"]["rmse"]["network"]
    )
    assert (actual["findings"], actual["report"]) == ([], "m.html")
    assert actual["layers"][-1]["role"] == "output"
    assert "ranvier diagnose m.safetensors shops.csv --test new.csv" in read_report("m.html")


def test_diagnose_splits_by_the_training_groups(ranvier, shops):
    shops.with_columns(street=pl.col("ShopId") // 70).write_csv("shops.csv")
    ranvier(*TRAIN, *SMALL_NETWORK, "--group", "street", "--no-report")
    actual = parse_json(ranvier("diagnose", "m.safetensors", "shops.csv", "--budget", 0, "--json"))
    assert actual["rows"] in (90, 140)


def test_diagnose_accepts_a_network(ranvier, rng):
    X = rng.normal(size=(100, 2))
    pl.DataFrame({"a": X[:, 0], "y": 1 * (X[:, 0] > 0), "b": X[:, 1]}).write_csv("plane.csv")
    net = rv.Network([2, 2], output="softmax")
    net.weights = [np.array([[-9, 9], [0, 0]])]
    rv.save(net, "net.safetensors")
    command = "diagnose", "net.safetensors", "plane.csv", "--budget", 0
    assert "--target" in ranvier(*command).error_message
    actual = parse_json(ranvier(*command, "--target", "y", "--test", "plane.csv", "--json"))
    assert actual["scores"]["accuracy"]["network"]["value"] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("shops.csv -o ./shops.csv", "would change the input"),
        ("shops.csv -o m.safetensors", "would change the input"),
        ("shops.csv -o -", "name a file"),
        ("shops.csv --target nothing", "nothing"),
        ("shops.csv --test absent.csv", "absent.csv"),
    ],
)
def test_diagnose_rejects_invalid_arguments(ranvier, models, options, message):
    shutil.copy(models["rent"], "m.safetensors")
    assert message in ranvier("diagnose", "m.safetensors", *options.split()).error_message
    assert not list(Path().glob("*.html"))


def test_compare_ranks_activations(ranvier):
    command = "compare", "shops.csv", "--target", "rent", "--hidden", 16, "--seeds", 2
    command += "--epochs", 20, "--learning-rate", 0.03
    actual = parse_json(ranvier(*command, "--activation", "Linear, relu", "--json"))
    relu, linear = actual["activations"]
    assert (relu["activation"], relu["learning_rate"], len(relu["scores"])) == ("relu", 0.03, 2)
    assert relu["score"] > linear["score"] > actual["constant_score"]
    assert f"relu        0.03  {relu['score']:.3f} ± " in ranvier(*command).output
    assert "did you mean 'relu'" in ranvier(*command, "--activation", "rellu").error_message
    assert "hidden layer" in ranvier(*command, "--hidden", "none").error_message
