"""Every command accepts a model with a text column."""

import numpy as np
from text_tables import make_reviews

import ranvier as rv


def test_commands_read_text_column(ranvier):
    make_reviews(300).write_csv("train.csv")
    (test := make_reviews(100, seed=1)).write_csv("test.csv")
    options = ["--target", "score", "--hidden", "16", "--learning-rate", "0.02", "--no-report"]
    trained = ranvier("train", "train.csv", "--test", "test.csv", *options, "-o", "model")
    assert "Text        review\nExcluded    contact (identifier)\n" in trained.output

    predicted = ranvier("predict", "model", "test.csv").table
    assert "review" not in predicted.columns
    np.testing.assert_allclose(predicted[:, -1], rv.load("model").predict(test), atol=1e-4)
    exported = ranvier("export", "model", "-o", "model.onnx").output
    assert ["string[rows]", "review"] in map(str.split, exported.splitlines())
    for command in (["evaluate", "model", "test.csv"], ["diagnose", "model", "train.csv"]):
        result = ranvier(*command)
        assert result.status == 0, result.error
        assert "R²" in result.output


def test_target_cannot_be_text(ranvier):
    result = ranvier("train", "shops.csv", "--target", "town", "--text", "town")
    assert "cannot also be in --text" in result.error_message
