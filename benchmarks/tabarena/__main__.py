"""Fit the tabular estimators on TabArena's first split, and compare with the published scores.

DATA holds index.json, which gives each table's task; NAME.parquet files with the columns `target`
and `is_test`; and published_scores.csv. Results are appended to a file, and recorded fits are
skipped.
"""

import argparse
import ast
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from joblib import Parallel, delayed

from benchmarks.common import describe_machine, format_markdown_table
from benchmarks.tabarena.fitting import Variant, measure_fit
from benchmarks.tabarena.plot import plot_standings
from benchmarks.tabarena.standings import (
    compute_standings,
    format_ablation,
    format_standings,
    format_table_results,
)
from benchmarks.tabular.ablation import TEACHER_ABLATIONS


def parse_parameter(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    try:
        return name, ast.literal_eval(value)
    except ValueError, SyntaxError:
        raise argparse.ArgumentTypeError(f"expected NAME=PYTHON_LITERAL; got {text!r}") from None


def run_fits(
    options: argparse.Namespace, variants: Sequence[Variant], tasks: dict[str, str]
) -> pd.DataFrame:
    """Return a record for each variant and table, fitting those that the results file lacks."""
    options.results.touch()
    stored = map(json.loads, options.results.read_text().splitlines())
    records = {(row["method"], row["name"]): row for row in stored if row["seed"] == options.seed}
    jobs = [
        delayed(measure_fit)(options.data / f"{name}.parquet", task, variant, options.seed)
        for variant in variants
        for name, task in tasks.items()
        if (variant.label, name) not in records
    ]
    for record in Parallel(options.jobs, return_as="generator_unordered", batch_size=1)(jobs):
        records[record["method"], record["name"]] = record
        with options.results.open("a") as file:
            print(json.dumps(record), file=file)
    return pd.DataFrame([records[variant.label, name] for variant in variants for name in tasks])


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tabarena", description=__doc__)
    add = parser.add_argument
    add("data", type=Path, metavar="DATA")
    add("--effort", nargs="+", choices=["fast", "default", "best"], default=["default"])
    add("--tables", nargs="+", help="a subset of the tables in index.json")
    add("--seed", type=int, default=0, help="the estimators' random_state")
    add("--jobs", type=int, default=1, help="parallel processes, with one thread each")
    add("--results", type=Path, default=Path("tabarena.jsonl"), metavar="FILE")
    add("--plot", type=Path, metavar="FILE", help="plot Elo against training time")
    add("--ablation", action="store_true", help="disable one part of the default at a time")
    add(
        "--set",
        nargs="+",
        type=parse_parameter,
        default=[],
        metavar="NAME=VALUE",
        help="further estimator arguments, such as distill=False",
    )
    options = parser.parse_args(arguments)
    index = json.loads((options.data / "index.json").read_text())
    if unknown := set(options.tables or ()) - index.keys():
        parser.error(f"--tables {' '.join(sorted(unknown))}: not in index.json")
    tasks = {name: index[name]["task"] for name in options.tables or index}
    parameters = tuple(sorted(options.set))
    variants = [Variant(effort, parameters) for effort in dict.fromkeys(options.effort)]
    if options.ablation:
        variants = [Variant("default", parameters, part) for part in ("", *TEACHER_ABLATIONS)]
    results = run_fits(options, variants, tasks)
    if options.ablation:
        return print(format_markdown_table(format_ablation(results, variants)))
    published = pd.read_csv(options.data / "published_scores.csv")
    published = published.rename(columns={"metric_error": "error", "time_train_s": "seconds"})
    standings = {}
    for label, records in results.groupby("method", sort=False):
        standings[label] = compute_standings(records, published)
        print(f"### {label}", end="\n\n")
        print(format_markdown_table(format_table_results(records, published)), end="\n\n")
        print(format_markdown_table(format_standings(standings[label], label)), end="\n\n")
    print(f"Seed {options.seed}. {describe_machine(['ranvier', 'scikit-learn'])}")
    if options.plot:
        plot_standings(standings, len(tasks)).savefig(options.plot, dpi=110)
    return None


if __name__ == "__main__":
    main()
