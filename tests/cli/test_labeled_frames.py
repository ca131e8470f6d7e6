"""Splitting a frame into features and a target."""

from datetime import date

import polars as pl
import pytest

from ranvier.cli.labeled_frames import NonFeatureColumns, create_labeled_data
from ranvier.tables import find_column

Y = NonFeatureColumns("y")


@pytest.mark.parametrize(
    ("values", "task", "hint"),
    [
        (["a", "b", "c"], "classification", None),
        ([True, False], "classification", None),
        ([-1.0, 1.0], "classification", None),
        ([0, 1, 2], "classification", "task='regression'"),
        ([3, 4, 5], "regression", "task='classification'"),
        ([0.5, 1, 2], "regression", None),
        (list(range(30)), "regression", None),
    ],
)
def test_task_is_inferred_from_the_target(values, task, hint):
    messages = []
    assert (
        create_labeled_data(pl.DataFrame({"y": values}), Y, on_message=messages.append).task == task
    )
    assert hint in messages[0] if hint else not messages


def test_rows_without_a_target_are_excluded_and_counted():
    messages = []
    frame = pl.DataFrame({"x": [1, 2, 3, 4, 5], "y": ["Yes", None, "no", " ", "YES "]})
    data = create_labeled_data(frame, NonFeatureColumns("Y"), on_message=messages.append)
    assert data.features.to_dict(as_series=False) == {"x": [1, 3, 5]}
    assert data.target.to_list() == ["Yes", "no", "Yes"]
    assert messages == ["Excluded rows with no target: 2."]


@pytest.mark.parametrize(
    ("values", "task", "message"),
    [
        ([1, 1, None], None, "holds only '1'"),
        ([None, None], None, "holds no values"),
        ([1.0, float("inf")], None, "Data row 2, column 'y': the number is infinite"),
        (["1", "many"], "regression", "Data row 2, column 'y': 'many' is not a number"),
        ([date(2024, 1, 1)], None, "holds Date values"),
        ([f"name {index}" for index in range(50)], None, "50 classes in 50 rows"),
        (list(range(5001)) * 3, "classification", "the limit is 5,000"),
    ],
)
def test_invalid_target_is_rejected(values, task, message):
    with pytest.raises(ValueError, match=message):
        create_labeled_data(pl.DataFrame({"y": values}), Y, task)


def test_find_column_ignores_case_and_spacing():
    assert find_column(["Order Id", "x"], " order_id") == "Order Id"
    assert find_column(["ab", "AB"], "AB") == "AB"
    with pytest.raises(ValueError, match="could mean 'ab', 'AB'"):
        find_column(["ab", "AB"], "Ab")
    with pytest.raises(ValueError, match="Did you mean 'Survived'"):
        find_column(["Age", "Survived"], "survivd")
    with pytest.raises(ValueError, match="The columns are 'Age', 'Survived'"):
        find_column(["Age", "Survived"], "price")
