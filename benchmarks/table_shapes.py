"""Time the tabular classifier on a wide table and on tables with many categories.

The wide table is compared with cross-validated logistic regression. The error is 1 - ROC AUC.
"""

import argparse
import time
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import ranvier as rv
from benchmarks.common import describe_machine, draw_seed, format_markdown_table

TEST_ROWS, INPUTS_PER_BLOCK, CATEGORY_COLUMNS = 2000, 30, 8


def generate_wide_table(
    rng: np.random.Generator, row_count: int, column_count: int, signal_count: int
) -> tuple[Any, Any]:
    """Return correlated blocks of columns, of which ``signal_count`` determine the class."""
    factors = rng.normal(size=(row_count, column_count // INPUTS_PER_BLOCK))
    X = factors[:, rng.integers(factors.shape[1], size=column_count)]
    X = X * rng.uniform(0.2, 1, column_count) + 0.7 * rng.normal(size=X.shape)
    logits = X[:, :signal_count] @ rng.normal(size=signal_count)
    return X, 5 * logits / logits.std() > rng.logistic(size=row_count)


def generate_click_log(
    rng: np.random.Generator, row_count: int, category_counts: Sequence[int]
) -> tuple[Any, Any]:
    """Return columns with Zipf frequencies, in which each category has a random effect."""
    columns, logits = {}, np.full(row_count, -1.5)
    for index, count in enumerate(category_counts):
        frequencies = np.arange(1, count + 1) ** -0.7
        codes = rng.choice(count, row_count, p=frequencies / frequencies.sum())
        logits += rng.normal(0, 0.5, count)[codes]
        columns[f"category_{index}"] = "v" + pl.Series(rng.permutation(count)[codes]).cast(str)
    return pl.DataFrame(columns), logits > rng.logistic(size=row_count)


def measure_fit(name: str, model: Any, X: Any, y: Any) -> dict[str, str]:
    start_time = time.process_time()
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        model.fit(X[TEST_ROWS:], y[TEST_ROWS:])
    seconds = time.process_time() - start_time
    error = 1 - roc_auc_score(y[:TEST_ROWS], model.predict_proba(X[:TEST_ROWS])[:, 1])
    return {"Table": name, "Fit, CPU s": f"{seconds:.1f}", "Error": f"{error:.3f}"}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.table_shapes", description=__doc__)
    parser.add_argument("--rows", type=int, default=300_000, help="of the click logs; 0 skips them")
    parser.add_argument("--seed", type=int, default=draw_seed(), help="seeds the tables")
    options = parser.parse_args()
    rng, rows = np.random.default_rng(options.seed), []
    model = rv.TabularClassifier(n_jobs=1, random_state=options.seed)
    peer = make_pipeline(StandardScaler(), LogisticRegressionCV())
    row_count, column_count = rng.integers([150, 5000], [250, 7000]).tolist()
    model.fit(*generate_wide_table(rng, row_count, 1000, 8))  # This compiles the kernels.
    for signal_count in 8, column_count:
        table = generate_wide_table(rng, TEST_ROWS + row_count, column_count, signal_count)
        name = f"{row_count} × {column_count:,}, {signal_count:,} informative"
        rows.append(measure_fit(name, model, *table))
        rows.append(measure_fit("The same, logistic regression", peer, *table))
    if options.rows:
        counts = (options.rows / 30 ** rng.random(CATEGORY_COLUMNS)).astype(int).tolist()
        for category_counts in [100] * CATEGORY_COLUMNS, [n // 10 for n in counts], counts:
            table = generate_click_log(rng, TEST_ROWS + options.rows, category_counts)
            name = f"{options.rows:,} rows, {sum(category_counts):,} categories"
            rows.append(measure_fit(name, model, *table))
    print(format_markdown_table(rows), end="\n\n")
    print(f"Seed {options.seed}. {describe_machine(['ranvier', 'scikit-learn'])}")


if __name__ == "__main__":
    main()
