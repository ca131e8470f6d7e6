"""Every record gets one prediction, with the labels and units of training and no dropped column."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

import ranvier as rv
from ranvier.engine.embedding import Embedding

SMALL_NETWORK = ["--hidden", "8", "--epochs", "3", "--no-report", "-o", "model.safetensors"]


def train(ranvier, frame, *options):
    frame.write_csv("training.csv")
    result = ranvier("train", "training.csv", "--target", "y", *SMALL_NETWORK, *options)
    assert result.status == 0, result.error
    return result


def predict(ranvier, text, *options, model="model.safetensors"):
    Path("new.csv").write_text(text)
    return ranvier("predict", model, "new.csv", *options)


@pytest.mark.parametrize(
    "records",
    [
        ["north,50,", ",,", "south,195,"],
        ["north,50,", "south,70,", "Total,120,"],
        [",120,"],
        [",,"] * 2,
    ],
    ids=["empty record", "last record named Total", "only record", "only empty records"],
)
def test_each_record_gets_one_prediction(ranvier, models, records):
    result = predict(ranvier, "\n".join(["town,area,veneer", *records, ""]), model=models["rent"])
    assert result.table["prediction"].is_finite().to_list() == [True] * len(records)


def test_dropped_column_is_copied_only_on_request(ranvier, shops):
    frame = shops.select("area", "town", y="rent", ssn=pl.format("078-05-{}", "ShopId"))
    result = train(ranvier, frame, "--drop", "ssn")
    assert "The file holds the category names of 'town'." in result.output
    text = "area,town,SSN\n50,north,078-05-1120\n"
    assert predict(ranvier, text).table.columns == ["prediction"]
    assert predict(ranvier, text, "--keep", "ssn").table["SSN"].to_list() == ["078-05-1120"]


@pytest.mark.parametrize("stream", ["--stream", "--no-stream"])
@pytest.mark.parametrize(
    "labels", [["1.1", "1.10", "2.0"], ["+ve", "-ve"], ["EU", "NA", "SA"]], ids=str
)
def test_labels_stay_distinct_and_verbatim(ranvier, labels, stream):
    indices = np.arange(150) % len(labels)
    frame = pl.DataFrame({"x": indices + np.linspace(0, 0.2, 150), "y": np.take(labels, indices)})
    train(ranvier, frame, stream, "--epochs", "15", "--learning-rate", "0.05")
    result = predict(ranvier, "x\n" + "".join(f"{index + 0.1}\n" for index in range(len(labels))))
    assert [line.split(",")[0] for line in result.output.splitlines()[1:]] == labels


@pytest.mark.parametrize("stream", ["--stream", "--no-stream"])
def test_saved_model_keeps_unit_date_order_booleans_and_markers(ranvier, rng, stream):
    days = pl.date_range(pl.date(2020, 1, 1), pl.date(2020, 5, 29), eager=True)
    columns = {
        "w": [f"{weight} kg" for weight in rng.integers(99, size=149)] + ["withheld"],
        "day": days.dt.to_string("%d/%m/%Y"),
        "member": rng.choice(["yes", "no"], 150),
        "y": np.arange(150) / 2,
    }
    train(ranvier, pl.DataFrame(columns), stream, "--na-values", "withheld")
    expected = predict(ranvier, "w,day,member\n5,2020-04-02,yes\n,2020-03-01,no\n")
    actual = predict(ranvier, "w,day,member\n5 kg,02/04/2020,Y\nwithheld,01/03/2020,FALSE\n")
    assert (actual.output, actual.error) == (expected.output, "")
    assert (
        "'5 lb' is not a number in 'kg'" in predict(ranvier, "w,day,member\n5 lb,,\n").error_message
    )


def test_ambiguous_cell_error_suggests_a_flag(ranvier):
    frame = pl.DataFrame({"day": ["01/02/2020", "03/04/2020"] * 9, "y": np.arange(18) / 2})
    frame.write_csv("days.csv")
    frame.write_parquet("days.parquet")
    for name in ("days.csv", "days.parquet"):
        message = ranvier("train", name, "--target", "y").error_message
        assert "--dates day-first or --dates month-first" in message
        assert (
            ranvier("train", name, "--target", "y", *SMALL_NETWORK, "--dates", "day-first").status
            == 0
        )


def test_missing_column_error_lists_the_columns_of_the_file(ranvier, models):
    message = predict(
        ranvier, "town,veneer,size\nnorth,brick,5\n", model=models["rent"]
    ).error_message
    assert "column 'area'" in message
    assert "'town', 'veneer', 'size'" in message


def test_network_with_an_embedding_predicts(ranvier, rng):
    embedding = Embedding(rng.normal(size=(7, 3)), np.array([3, 4]), np.array([3, 3]))
    network = rv.Network([6, 4, 1], seed=0, embedding=embedding)
    rv.save(network, "model.safetensors")
    actual = predict(ranvier, "a,b\n1,2\n2,3\n").table["prediction"]
    np.testing.assert_allclose(actual, network([[1, 2], [2, 3]])[:, 0], rtol=1e-6)


def test_file_names_may_start_with_a_tilde(ranvier, shops):
    shops.write_csv("./~data.csv")
    options = ["--target", "rent", "--epochs", "2", "-o", "~model.safetensors"]
    assert ranvier("train", "~data.csv", *options, "--checkpoint", "~progress").status == 0
    assert ranvier("predict", "~model.safetensors", "~data.csv", "-o", "~out.csv").status == 0
    assert len(pl.read_csv("./~out.csv")) == len(shops)


def test_title_above_a_file_without_a_header_is_not_a_record(ranvier):
    pl.DataFrame({"a": ["x", "y"] * 20, "b": range(40), "y": np.arange(40) / 2}).write_csv(
        "plain.csv", include_header=False
    )
    assert ranvier("train", "plain.csv", "--target", "column_3", *SMALL_NETWORK).status == 0
    result = predict(ranvier, "Sales report,,\n,,\nx,1,0.5\n,,\ny,2,1.5\nx,3,2.5\n")
    assert len(result.table) == 4
    assert "Kept rows of empty cells: 1, the first on line 4." in result.error
