"""Time MLPClassifier and MLPRegressor against scikit-learn's, and print Markdown tables."""

import argparse
import json
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy import sparse
from sklearn import neural_network
from sklearn.datasets import load_digits, load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder, scale
from threadpoolctl import threadpool_limits

import ranvier
from benchmarks.common import describe_machine, format_markdown_table, measure_min_times

LIBRARIES = {"scikit-learn": neural_network, "Ranvier": ranvier}
DTYPES = ["float64", "float32"]
MAX_TRAINING_ROWS = 10_000
IDLE_SECONDS = 0.15
"""BLAS threads spin after their last GEMM, which would slow the next measurement."""


class Problem(NamedTuple):
    name: str
    X: Any
    y: Any
    estimator: str = "MLPClassifier"
    solver: str = "adam"
    early_stopping: bool = False


def load_table_problems(options: argparse.Namespace) -> Iterator[Problem]:
    """Yield each table's training rows, imputed, scaled and one-hot encoded."""
    for name, task in json.loads((options.data / "index.json").read_text()).items():
        if options.tables and name not in options.tables:
            continue
        frame = pl.read_parquet(options.data / f"{name}.parquet")
        order = np.random.RandomState(0).permutation(len(frame))
        frame = frame[order[: min(MAX_TRAINING_ROWS, len(frame) * 3 // 4)]]
        X, y = encode_features(frame.drop("target")), frame["target"].to_numpy()
        if task == "regression":
            yield Problem(name, X, scale(y.astype(float)), "MLPRegressor")
        else:
            yield Problem(name, X, y.astype(str))


def encode_features(frame: pl.DataFrame) -> Any:
    numbers, text = frame.select(pl.exclude(pl.String)), frame.select(pl.col(pl.String))
    blocks = []
    if numbers.width:
        blocks.append(scale(SimpleImputer(strategy="median").fit_transform(numbers.to_numpy())))
    if text.width:
        blocks.append(
            OneHotEncoder(sparse_output=False).fit_transform(text.fill_null("").to_numpy())
        )
    return np.hstack(blocks)


def load_lbfgs_problems(options: argparse.Namespace) -> Iterator[Problem]:
    return (problem._replace(solver="lbfgs") for problem in load_table_problems(options))


def make_sparse_problems(options: argparse.Namespace) -> Iterator[Problem]:
    row_count, column_count, row_nonzeros = options.sparse_rows, 100_000, 50
    rng = np.random.default_rng(0)
    indices = [
        np.sort(rng.choice(column_count, row_nonzeros, replace=False)) for _ in range(row_count)
    ]
    offsets = np.arange(row_count + 1) * row_nonzeros
    csr_arrays = rng.random(row_count * row_nonzeros), np.concatenate(indices), offsets
    X = sparse.csr_array(csr_arrays, shape=(row_count, column_count))
    yield Problem("sparse", X, X @ rng.standard_normal(column_count) > 0)


def load_small_problems(options: argparse.Namespace) -> Iterator[Problem]:
    iris = load_iris(return_X_y=True)
    yield Problem("iris", *iris)
    yield Problem("iris, L-BFGS", *iris, solver="lbfgs")
    X, y = load_digits(return_X_y=True)
    # With two classes, both libraries hold out the same rows and stop at the same epoch.
    yield Problem("digits, early stopping", X / 16, y > 4, early_stopping=True)


GROUPS = {
    "tables": load_table_problems,
    "lbfgs": load_lbfgs_problems,
    "sparse": make_sparse_problems,
    "small": load_small_problems,
}


def make_fit_timer(model: Any, problem: Problem) -> Callable[[], float]:
    """Compile the kernels, and return a function that times one fit."""
    X, y, epochs = problem.X, problem.y, model.max_iter
    model.set_params(max_iter=1).fit(X[:400], y[:400]).set_params(max_iter=epochs)

    def time_fit() -> float:
        time.sleep(IDLE_SECONDS)
        start = time.perf_counter()
        model.fit(X, y)
        return time.perf_counter() - start

    return time_fit


def run_benchmark(problem: Problem, dtype: str, options: argparse.Namespace) -> dict[str, Any]:
    print(f"Timing {problem.name} in {dtype}", file=sys.stderr)
    problem = problem._replace(X=problem.X.astype(dtype))
    settings = {"solver": problem.solver, "max_iter": options.epochs, "random_state": 0}
    settings["early_stopping"] = problem.early_stopping
    models = {
        name: getattr(library, problem.estimator)(**settings) for name, library in LIBRARIES.items()
    }
    models["Ranvier"].set_params(n_jobs=options.threads)
    timers = {name: make_fit_timer(model, problem) for name, model in models.items()}
    seconds = measure_min_times(timers, options.rounds)
    return {
        "problem": problem.name,
        "shape": problem.X.shape,
        "iterations": [model.n_iter_ for model in models.values()],
        "seconds": list(seconds.values()),
    }


def format_results(results: list[dict[str, Any]], with_mean: bool) -> str:
    rows, ratios = [], []
    for result in results:
        baseline_seconds, ranvier_seconds = result["seconds"]
        ratios.append(baseline_seconds / ranvier_seconds)
        rows.append(
            {
                "problem": result["problem"],
                "rows × columns": "{:,} × {:,}".format(*result["shape"]),
                "iterations": " / ".join(map(str, dict.fromkeys(result["iterations"]))),
                "scikit-learn, ms": format_milliseconds(baseline_seconds),
                "Ranvier, ms": format_milliseconds(ranvier_seconds),
                "speed-up": f"{ratios[-1]:.1f}×",
            }
        )
    mean = {"problem": "geometric mean", "speed-up": f"{statistics.geometric_mean(ratios):.1f}×"}
    return format_markdown_table([*rows, mean] if with_mean else rows)


def format_milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.0f}" if seconds >= 0.1 else f"{seconds * 1e3:.3g}"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.estimators", description=__doc__)
    add = parser.add_argument
    add("data", type=Path, help="a directory of NAME.parquet files, with tasks in index.json")
    add("--groups", nargs="*", choices=GROUPS, default=list(GROUPS), help="what to time")
    add("--tables", nargs="+", metavar="NAME", help="only these tables of the directory")
    add("--dtypes", nargs="+", choices=DTYPES, default=DTYPES)
    add("--epochs", type=int, default=200, help="max_iter for both libraries (200, their default)")
    add("--sparse-rows", type=int, default=20_000, help="the sparse matrix's rows (20,000)")
    add("--rounds", type=int, default=3, help="timings per library; the minimum is used (3)")
    add("--threads", type=int, help="the thread limit of both libraries (none)")
    add("--results", type=Path, help="a JSON file that accumulates the results of several runs")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    warnings.simplefilter("ignore", ConvergenceWarning)
    results_path = options.results
    results = json.loads(results_path.read_text()) if results_path and results_path.exists() else {}
    with threadpool_limits(options.threads):
        for group in options.groups:
            for problem in GROUPS[group](options):
                for dtype in options.dtypes:
                    group_results = results.setdefault(f"{group}, {dtype}", {})
                    group_results[problem.name] = run_benchmark(problem, dtype, options)
                    if results_path:
                        results_path.write_text(json.dumps(results))
    print(describe_machine(["ranvier", "scikit-learn", "numpy", "scipy"]))
    for title, group_results in results.items():
        with_mean = title.startswith(("tables", "lbfgs"))
        print(f"\n{title}\n\n{format_results(list(group_results.values()), with_mean)}")


if __name__ == "__main__":
    main()
