"""Scores, thresholds and class weights for a rare class, on the command line and in the report."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

TRAIN = "train", "churn.csv", "--target", "status", "--effort", "fast"
pytestmark = pytest.mark.usefixtures("short_training")


@pytest.fixture
def churn(shops, rng):
    risk = rng.normal(size=2000)
    status = np.where(rng.logistic(size=2000) < risk - 3, "churn", "stay")
    frame = pl.DataFrame({"risk": risk, "noise": rng.random(2000), "status": status})
    frame.write_csv("churn.csv")
    return frame


def test_rarely_predicted_class_is_reported_without_success_mark(ranvier, churn):
    output = ranvier(*TRAIN, "-o", "model.safetensors").output
    names = "ROC AUC", "average precision", "precision", "recall", "F1", "accuracy"
    positions = [output.index(f"\n{name} ") for name in names]
    assert positions == sorted(positions)
    page = Path("model.html").read_text("utf-8")
    for text in output, page:
        assert "is almost never predicted" in text
        assert "--scoring f1" in text
    assert '<li class="healthy">' not in page
    assert "ROC curve" in page
    assert "Precision-recall curve" in page


@pytest.mark.parametrize(
    "options",
    [
        ["--scoring", "f1", "--stream"],
        ["--threshold", "0.9", "--pos-label", "STAY"],
        ["--class-weight", "churn=8"],
    ],
)
@pytest.mark.usefixtures("minimal_training")
def test_train_predict_and_evaluate_agree(ranvier, churn, options):
    arguments = "--test", "churn.csv", "-o", "model.safetensors", "--no-report", "--json"
    trained = json.loads(ranvier(*TRAIN, *options, *arguments).output)
    assert trained["decision"]["rarely_predicted"] == []
    assert trained["against"]["constant"]["outcome"] == "better"
    evaluated = json.loads(ranvier("evaluate", "model.safetensors", "churn.csv", "--json").output)
    predictions = ranvier("predict", "model.safetensors", "churn.csv").table["prediction"]
    label = trained["decision"]["pos_label"]
    assert label == ("stay" if "--pos-label" in options else "churn")
    expected = (predictions.filter(churn["status"] == label) == label).mean()
    for result in trained, evaluated:
        assert result["scores"]["recall"]["network"]["value"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--scoring", "f1", "--threshold", "0.2"], "cannot be combined"),
        (["--threshold", "20"], "between 0 and 1"),
        (["--scoring", "roc_auc"], "--scoring roc_auc scores probabilities"),
        (["--class-weight", "5"], "LABEL=WEIGHT"),
        (["--class-weight", "left=5"], "--class-weight names 'left'"),
        (["--scoring", "f1", "--target", "risk"], "--scoring applies to classification"),
    ],
)
def test_invalid_options_are_rejected(ranvier, churn, options, message):
    assert message in ranvier(*TRAIN, *options).error_message
