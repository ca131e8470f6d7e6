"""Score and time the tabular estimators and their baselines, and print Markdown tables.

DATA holds NAME.parquet files that end in a column `target`, and index.json, which maps each name to
"regression" or another task. Results are appended to a file, and recorded runs are skipped.
"""

import argparse
import contextlib
import json
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import describe_machine, format_markdown_table, measure_min_times
from benchmarks.tabular.ablation import ABLATIONS
from benchmarks.tabular.implementations import IMPLEMENTATIONS, create_ranvier
from benchmarks.tabular.protocol import Split, generate_splits, measure_model

KEYS = ["dataset", "seed"]
WARM_UP_ROWS = 600


def run_benchmarks(options: argparse.Namespace, splits: list[Split]) -> pd.DataFrame:
    """Run every model on one split before the next split."""
    options.results.touch()
    rows = [json.loads(line) for line in options.results.read_text().splitlines()]
    completed = {(row["dataset"], row["seed"], row["peer"]) for row in rows}
    for split in splits:
        # Compile the kernels before timing.
        create_ranvier(split, "fast").fit(split.X[:WARM_UP_ROWS], split.y[:WARM_UP_ROWS])
        for name in options.models:
            if (split.dataset, split.seed, name) in completed:
                continue
            with ABLATIONS.get(name, contextlib.nullcontext)():
                scores = measure_model(IMPLEMENTATIONS.get(name, create_ranvier), split)
            rows.append({"dataset": split.dataset, "seed": split.seed, "peer": name} | scores)
            with options.results.open("a") as file:
                print(json.dumps(rows[-1]), file=file)
    return pd.DataFrame(rows)


def compute_ratios(results: pd.DataFrame, metric: str, model: str, other: str) -> pd.Series:
    """Return the ratio of two models' mean ``metric`` per data set, over their common seeds."""
    paired = results.pivot_table(metric, KEYS, "peer").reindex(columns=[model, other]).dropna()
    means = paired.groupby("dataset").mean()
    return means.iloc[:, 0] / means.iloc[:, 1]


def print_results(results: pd.DataFrame) -> None:
    def format_mean(metric: str, model: str) -> str:
        ratio = compute_ratios(results, metric, "default", model)
        return f"{np.exp(np.log(ratio).mean()):.3f}" if len(ratio) else ""

    metrics = [name for name in ("error", "log_loss", "cpu_seconds") if name in results]
    others = [name for name in results["peer"].unique() if name != "default"]
    rows = [{"default, over": name} | {f: format_mean(f, name) for f in metrics} for name in others]
    print(format_markdown_table(rows), end="\n\n")
    default = results[results["peer"] == "default"].groupby("dataset").mean(numeric_only=True)
    baselines = {
        f"over {x}": compute_ratios(results, "error", "default", x)
        for x in others
        if x in IMPLEMENTATIONS
    }
    table = default.drop(columns="seed").assign(**baselines).map("{:.4g}".format).replace("nan", "")
    print(format_markdown_table(table.reset_index().to_dict("records")))


def print_thread_speedup(splits: list[Split]) -> None:
    def time_fit(split: Split, threads: int) -> float:
        start = time.perf_counter()
        create_ranvier(split, n_jobs=threads).fit(split.X, split.y)
        return time.perf_counter() - start

    for split in splits:
        timers = {count: lambda s=split, c=count: time_fit(s, c) for count in (1, 2)}
        best = measure_min_times(timers, rounds=2)
        print(f"{split.dataset}: {best[1]:.2f} s on one thread; {best[1] / best[2]:.2f}x on two")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--results", type=Path, default=Path("tabular.jsonl"))
    parser.add_argument("--tables", nargs="+", default=[])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--models", nargs="+", choices=[*IMPLEMENTATIONS, *ABLATIONS])
    parser.add_argument("--ablation", action="store_true", help="disable one component at a time")
    parser.add_argument("--threads", action="store_true", help="time two threads against one")
    parser.add_argument("--peers", type=Path, help="a CSV of precomputed baseline scores")
    options = parser.parse_args()
    options.models = options.models or (
        ["default", *ABLATIONS] if options.ablation else IMPLEMENTATIONS
    )
    warnings.simplefilter("ignore")
    splits = list(generate_splits(options.data, options.seeds, options.tables))
    print(describe_machine(["ranvier", "scikit-learn"]), end="\n\n")
    if options.threads:
        return print_thread_speedup(splits)
    results = run_benchmarks(options, splits)
    if options.peers:
        precomputed = pd.read_csv(options.peers).drop(columns="cpu_seconds")
        results = pd.concat([results, precomputed]).drop_duplicates([*KEYS, "peer"])
    return print_results(results)


if __name__ == "__main__":
    main()
