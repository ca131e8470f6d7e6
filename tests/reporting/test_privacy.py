"""A report contains feature cells only with show_rows=True."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import ranvier as rv
from ranvier.recipe import Plain

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SMALL_NETWORK = Plain(hidden=(8,), epochs=20, learning_rate=0.02)
DOCTORS = ["SECRET, Ann", "SECRET; O'Neil", 'SECRET "Bo"']


@pytest.fixture
def table(rng):
    return pd.DataFrame(
        {
            "email": [f"SECRET{index}@example.com" for index in range(200)],
            "doctor": rng.choice(DOCTORS, 200),
            "flag": rng.choice(["SECRET", None], 200),
            "dose": rng.normal(size=200),
        }
    )


def make_model(model_type):
    if model_type == "pipeline":
        encoder = OneHotEncoder(categories=[DOCTORS])
        columns = make_column_transformer((encoder, ["doctor"]), ("passthrough", ["dose"]))
        return make_pipeline(
            columns, rv.MLPRegressor(hidden_layer_sizes=8, max_iter=20, random_state=0)
        )
    return {"regressor": rv.TabularRegressor, "classifier": rv.TabularClassifier}[model_type](
        plain=SMALL_NETWORK
    )


@pytest.mark.parametrize("model_type", ["regressor", "classifier", "pipeline"])
def test_no_feature_cell_is_shown_by_default(table, rng, model_type):
    y = rng.normal(table["dose"])
    y = y > 0 if model_type == "classifier" else y
    model = make_model(model_type).fit(table, y)
    report = rv.report(model, table, y, table, y, budget=0)
    assert "SECRET" not in report.html + repr(report) + repr(vars(report))
    assert "show_rows=True" in report.html
    headings, *rows = report.target_results[0].worst_rows
    assert headings == ["row", "probability" if model_type == "classifier" else "error"]

    detailed = rv.report(model, table, y, table, y, budget=0, show_rows=True)
    assert [[row[0], row[3]] for row in detailed.target_results[0].worst_rows[1:]] == rows
    assert all("SECRET" in " ".join(row) for row in detailed.target_results[0].worst_rows[1:])


def test_mean_of_constant_column_is_not_shown(rng):
    X = np.column_stack([rng.normal(size=50), np.full(50, 0.731)])
    report = rv.report(rv.Network([2, 1], seed=0), X, X[:, 0], X, X[:, 0], budget=0)
    assert report.schema_summary.columns[1].reason == "Constant in the sampled rows."
