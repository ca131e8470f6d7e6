"""The error and the speed of `explain`, beside shap's permutation explainer and CatBoost.

Run ``python -m benchmarks.explanations``. Times are CPU times on one thread. The error is the mean
absolute error over the mean absolute value, against an estimate with 32 times the default
evaluations. shap explains the same model and background.
"""

import argparse
import time
from functools import partial

import catboost
import numpy as np
import shap
from sklearn.datasets import load_breast_cancer, make_friedman1
from sklearn.model_selection import train_test_split

import ranvier as rv
from benchmarks.common import describe_machine, format_markdown_table
from ranvier.explanation.shapley import DEFAULT_MAX_EVALS

BACKGROUND_ROWS, ROW_COUNT, MAX_PERMUTATIONS = 64, 8, 16
BULK_ROWS = 400
"""Rows that amortise CatBoost's precomputation, in the comparison with it."""


def load_tables():
    """Both have 30 columns. Up to 10 columns, the values are exact."""
    return {
        "breast cancer": load_breast_cancer(return_X_y=True),
        "Friedman 1": make_friedman1(1000, 30, noise=1, random_state=0),
    }


def measure_call(function, row_count=ROW_COUNT):
    """Return the result of ``function``, and its milliseconds per row."""
    start = time.process_time()
    result = function()
    return result, (time.process_time() - start) * 1000 / row_count


def compute_error(actual, expected):
    return abs(actual - expected).mean() / abs(expected).mean()


def compare_explainers(X, y, effort):
    is_classifier, column_count = y.dtype.kind == "i", X.shape[1]
    X, rows, y, _ = train_test_split(X, y, test_size=ROW_COUNT, random_state=0)
    background = np.random.default_rng(0).choice(X, BACKGROUND_ROWS, replace=False)
    model_type = rv.TabularClassifier if is_classifier else rv.TabularRegressor
    model = model_type(effort=effort, n_jobs=1).fit(X, y)
    explain = partial(model.explain, rows, background=background)
    expected = explain(max_evals=32 * DEFAULT_MAX_EVALS).values
    explanation, milliseconds = measure_call(explain)
    error = compute_error(explanation.values, expected)
    result = {
        "columns": str(column_count),
        "error": f"{error:.2%}",
        "ms/row": f"{milliseconds:.1f}",
    }

    predict = model.predict_proba if is_classifier else model.predict
    peer = shap.PermutationExplainer(predict, background, seed=0)
    peer(rows[:1], max_evals=2 * column_count + 1, silent=True)  # This compiles its functions.
    for count in 2 ** np.arange(MAX_PERMUTATIONS.bit_length()):
        call = partial(peer, rows, max_evals=count * (2 * column_count + 1), silent=True)
        explanation, peer_milliseconds = measure_call(call)
        if (peer_error := compute_error(explanation.values, expected)) <= error:
            break
    # The error falls with the square root of the cost.
    speedup = peer_milliseconds * (peer_error / error) ** 2 / milliseconds
    result |= {"shap error": f"{peer_error:.2%}", "shap ms/row": f"{peer_milliseconds:.1f}"}
    result["speedup at equal error"] = f"{speedup:.1f}×"

    tree_type = catboost.CatBoostClassifier if is_classifier else catboost.CatBoostRegressor
    trees = tree_type(verbose=False, thread_count=1, allow_writing_files=False).fit(X, y)
    pool = catboost.Pool(X[:BULK_ROWS])
    calls = {
        "": partial(model.explain, X[:BULK_ROWS], background=background),
        "CatBoost ": partial(trees.get_feature_importance, pool, type="ShapValues", thread_count=1),
    }
    for name, call in calls.items():
        result[f"{name}ms/row of {BULK_ROWS}"] = f"{measure_call(call, BULK_ROWS)[1]:.1f}"
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--effort", default="default", choices=["fast", "default", "best"])
    effort = parser.parse_args().effort
    print(describe_machine(["shap", "catboost"]))
    tables = load_tables().items()
    rows = [{"table": name} | compare_explainers(*table, effort) for name, table in tables]
    print(format_markdown_table(rows))


if __name__ == "__main__":
    main()
