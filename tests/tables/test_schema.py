"""Each column gets the role that its type, name and values imply."""

from datetime import date, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

from ranvier.tables import CellError, Encoder

ROWS = list(range(40))
OTHER = {"other": [row % 7 / 2 for row in ROWS]}


def infer_role(values, name="a", **options):
    return Encoder.fit(pd.DataFrame(OTHER | {name: values}), **options).schema[name].role


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (ROWS, "number"),
        ([Decimal(row) / 4 for row in ROWS], "number"),
        ([True, False, None, True] * 10, "number"),
        ([timedelta(hours=row) for row in ROWS], "number"),
        ([1.0, np.nan] * 20, "number"),
        ([f"{row / 4}" for row in ROWS], "number"),
        (["?", *(str(row % 20) for row in ROWS[1:])], "number"),
        ([1, 2.5, "3", None] * 10, "number"),
        (["1", "2"] * 20, "category"),
        ([f"0{row % 20}" for row in ROWS], "category"),
        (["250.1", "V57", "428", "250.2"] * 10, "category"),
        (["None", "unknown"] * 20, "category"),
        (["a", None] * 20, "category"),
        (pd.Series(["a", "b", pd.NA, "a"] * 10, dtype=object), "category"),
        (pd.Series([pd.NA, 1, 2.5, 4] * 10, dtype=object), "number"),
        ([1, "a"] * 20, "category"),
        ([b"a", b"b"] * 20, "category"),
        (pd.Categorical([1.5, 2.5] * 20), "category"),
        (pd.cut(ROWS, 3), "category"),
        ([date(2024, 1, 1) + timedelta(row) for row in ROWS], "date"),
        (pd.period_range("2020-01", periods=40, freq="M"), "date"),
        ([f"2024-01-01 10:{row:02}" for row in ROWS], "date"),
        ([f"X{row}" for row in ROWS], "identifier"),
        ([f"{row:05}" for row in ROWS], "identifier"),
        ([f"seen on day {row}" for row in ROWS], "free text"),
        (["a"] * 40, "constant"),
        ([3] * 40, "constant"),
        ([np.nan] * 40, "empty"),
        ([None, " "] * 20, "empty"),
        ([pd.NaT] * 40, "empty"),
        ([[row] for row in ROWS], "unsupported type"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_role_is_inferred_from_values(values, expected):
    assert infer_role(values) == expected


@pytest.mark.parametrize(
    "name",
    ["Id", "PASSENGERID", "order_no", "index", "", "Unnamed: 0", "RowNumber", "id_user", "rownum"],
)
def test_number_is_an_identifier_only_by_name_and_values(name):
    assert infer_role(ROWS, name) == infer_role([2**60 + row for row in ROWS], name) == "identifier"
    assert (
        infer_role([0, *ROWS[:-1]], name) == infer_role([row / 2 for row in ROWS], name) == "number"
    )


@pytest.mark.parametrize(
    "name", ["price", "amount_paid", "humid", "thyroid", "price_index", "atomic number", "order"]
)
def test_distinct_integers_are_otherwise_numbers(name):
    assert infer_role(ROWS, name) == "number"


@pytest.mark.parametrize("dtype", [object, str])
def test_array_keeps_every_column_with_a_recurring_value(dtype):
    array = np.array([[row, f"X{row or 1}", f"seen on day {row or 1}", 5] for row in ROWS], dtype)
    encoder = Encoder.fit(array)
    roles = [info.role for info in encoder.schema.values()]
    assert roles == ["number", "category", "category", "constant"]
    assert encoder.categories == (0, 1, 1)


def test_thousands_of_values_are_categories_while_they_recur(rng):
    towns = rng.integers(6000, size=10_000)
    encoder = Encoder.fit(pl.DataFrame({"town": [f"t{town}" for town in towns]}))
    counts = np.bincount(towns)
    assert encoder.categories == (np.count_nonzero(counts > 1),)
    training = pl.DataFrame({"town": [f"t{town}" for town in towns]})
    np.testing.assert_array_equal(encoder.encode(training)[:, 0] == -1, counts[towns] == 1)
    assert encoder.count_unfamiliar(training).unseen == {"town": np.count_nonzero(counts == 1)}


def test_malformed_number_raises_unless_column_is_identifier():
    with pytest.raises(CellError, match=r"Column 'a', row 39: '8.4.5' is not a number"):
        infer_role([*(f"{row}.5" for row in ROWS[:-1]), "8.4.5"])
    assert infer_role([*map(str, ROWS[:-1]), "C39"], "invoice_no") == "identifier"


def test_requested_roles_override_inference():
    frame = pl.DataFrame({"Id": ROWS, "zip": [10, 20] * 20, "size": ["1", "2"] * 20, "x": ROWS})
    columns = {"id": "number", "zip": "category", 2: "Number", "x": "drop"}
    schema = Encoder.fit(frame, columns).schema
    assert [info.role for info in schema.values()] == ["number", "category", "number", "dropped"]
    assert (schema.used, schema.left_out) == (["Id", "zip", "size"], ["x"])


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"othr": "drop"}, "Did you mean 'other'"),
        ({"a": "categorical"}, "did you mean 'category'"),
        ({2: "drop"}, "index 2, but X has 2 columns"),
        ({"a": "number"}, "Column 'a', row 0: 'red' is not a number"),
        ({"other": "date"}, "Column 'other', row 0: '0.0' is not a date"),
        ({"a": "drop", "other": "drop"}, r"learn from: 'other' \(dropped\), 'a' \(dropped\)"),
    ],
)
def test_invalid_role_request_raises(columns, message):
    with pytest.raises(ValueError, match=message):
        infer_role(["red", "blue"] * 20, columns=columns)


def test_schema_prints_as_text():
    frame = pl.DataFrame({"Id": [1, 2, 3], "\x1b[2J": ["a\nb", "a\nb", "b"], "^x$": [1, 2, 2]})
    assert str(Encoder.fit(frame).schema).splitlines() == [
        "column     role                   why",
        "Id         identifier (left out)  It holds unique integers under an ID name.",
        r"'\x1b[2J'  category               It has 2 values; the most frequent is 'a\nb'."
        " Rare values count as unseen; it learns 1.",
        "^x$        number                 It holds numbers.",
    ]
