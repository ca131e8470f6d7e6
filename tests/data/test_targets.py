import numpy as np
import polars as pl
import pytest

import ranvier as rv
from ranvier.recipe import Plain


@pytest.mark.parametrize(
    ("values", "metric"),
    [
        ([2, 4, 6], "R²"),
        (range(11), "R²"),
        ([1, 2, 3], "accuracy"),
        ([0.5, 1.5], "accuracy"),
        (["2", "4", "6"], "accuracy"),
    ],
)
def test_compare_infers_the_task_by_the_command_line_rule(values, metric, rng):
    X, y = rng.normal(size=(66, 2)), np.resize(values, 66)
    result = rv.compare(X, y, ["relu"], hidden=[4], epochs=1, seeds=1, learning_rates=[0.01])
    assert result.metric == metric


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("file_format", ["csv", "parquet"])
def test_label_case_variants_merge_in_a_file_but_not_in_a_frame(file_format, stream, rng, tmp_path):
    frame = pl.DataFrame({"x": rng.normal(size=60), "y": ["B"] * 10 + ["a", "b"] * 25})
    getattr(frame, f"write_{file_format}")(path := tmp_path / f"table.{file_format}")
    model = rv.TabularClassifier(plain=Plain((4,), epochs=2))
    assert model.fit(path, "y", stream=stream).classes_.tolist() == ["a", "b"]
    assert model.fit(frame, "y", stream=stream).classes_.tolist() == ["B", "a", "b"]


@pytest.mark.parametrize("labels", [["1", "2.5e1"], ["007", "12"], ["TRUE", "false"]])
def test_streamed_labels_equal_those_of_read_table(labels, rng, tmp_path):
    frame = pl.DataFrame({"x": rng.normal(size=60), "y": labels * 30})
    frame.write_csv(path := tmp_path / "table.csv")
    model = rv.TabularClassifier(plain=Plain((4,), epochs=2)).fit(path, "y", stream=True)
    expected = rv.read_table(path)["y"].unique().sort().to_list()
    assert repr(model.classes_.tolist()) == repr(expected)
