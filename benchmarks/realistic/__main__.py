"""Compare the tabular estimators with LightGBM on text, temporal, large and wide tables.

DATA holds index.json, which gives each table's task, kind and time_column, and NAME.parquet files
with the column `target`. The error is the RMSE, 1 - ROC AUC or the log loss.
"""

import argparse
import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import polars as pl

from benchmarks.common import describe_machine, format_markdown_table
from benchmarks.realistic.peer import LightGbmPeer
from benchmarks.realistic.protocol import measure_model, split_table
from benchmarks.tabarena.fitting import Variant, compile_kernels

KINDS = "text", "temporal", "large", "wide"


def compare_on_table(
    name: str, entry: dict[str, Any], options: argparse.Namespace
) -> tuple[dict[str, float], dict[str, float]]:
    """Return the measurements of Ranvier and of the peer."""
    task, kind, time_column = entry["task"], entry["kind"], entry.get("time_column")
    splits = split_table(pl.read_parquet(options.data / f"{name}.parquet"), kind, time_column)
    compile_kernels(task, variant := Variant(options.effort))
    model = variant.create_estimator(task, options.seed).set_params(n_jobs=options.threads)
    fit = partial(model.fit, time_column=time_column) if kind == "temporal" else model.fit
    result = measure_model(fit, splits, task, options.threads)
    if options.recorded_peer:
        scores = pl.read_csv(options.data / "scores.csv").filter(dataset=name, model="lightgbm")
        return result, scores.row(0, named=True)
    peer = LightGbmPeer(task, options.seed, options.threads)
    return result, measure_model(peer.fit, splits, task, options.threads)


def format_row(name: str, result: dict[str, float], peer: dict[str, float]) -> dict[str, str]:
    row = {
        "Table": name,
        "Error": f"{result['error']:.5g}",
        "LightGBM's": f"{peer['error']:.5g}",
        "Ratio": f"{result['error'] / peer['error']:.3f}",
        "90% coverage": f"{result['coverage']:.1%}" if "coverage" in result else "",
    }
    for key, unit in (("fit_cpu_seconds", "CPU s"), ("fit_wall_seconds", "wall s")):
        if key in peer:
            row |= {f"Fit, {unit}": f"{result[key]:.1f}", f"LightGBM's, {unit}": f"{peer[key]:.1f}"}
    return row


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.realistic", description=__doc__)
    add = parser.add_argument
    add("data", type=Path, metavar="DATA")
    add("--kinds", nargs="+", choices=KINDS, default=KINDS)
    add("--tables", nargs="+", help="a subset of the tables in index.json")
    add("--effort", choices=["fast", "default", "best"], default="default")
    add("--seed", type=int, default=0, help="the models' random_state")
    add("--threads", type=int, default=1, help="for both models")
    add("--recorded-peer", action="store_true", help="read LightGBM's results from scores.csv")
    options = parser.parse_args(arguments)
    index = json.loads((options.data / "index.json").read_text())
    if unknown := set(options.tables or ()) - index.keys():
        parser.error(f"--tables {' '.join(sorted(unknown))}: not in index.json")
    for kind in dict.fromkeys(options.kinds):
        names = [name for name in options.tables or index if index[name]["kind"] == kind]
        if results := {name: compare_on_table(name, index[name], options) for name in names}:
            rows = [format_row(name, *pair) for name, pair in results.items()]
            ratio = geometric_mean(own["error"] / peer["error"] for own, peer in results.values())
            rows.append({"Table": "Geometric mean", "Ratio": f"{ratio:.3f}"})
            print(f"### {kind}\n\n{format_markdown_table(rows)}\n", flush=True)
    distributions = ["ranvier"] if options.recorded_peer else ["ranvier", "lightgbm"]
    print(f"Seed {options.seed}, {options.threads} thread(s). {describe_machine(distributions)}")


if __name__ == "__main__":
    main()
