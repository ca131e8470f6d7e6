"""Diagnose and repair broken and healthy fits: ``python -m benchmarks.diagnosis SOURCE...``.

A source is ``bundled`` or a directory of tables. Results are appended to ``--results``, one line
per fit, so an interrupted run resumes.
"""

import argparse
import json
import time
import zlib
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import dummy, ensemble, linear_model
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import ranvier as rv
from benchmarks.common import describe_machine, format_markdown_table
from benchmarks.diagnosis import cases
from benchmarks.diagnosis.cases import Fit, Setup
from benchmarks.diagnosis.tables import Table, load_tables

MIN_GAIN_FRACTION = 0.8
"""A healthy fit reaches this fraction of the better reference model's gain over a constant."""
MIN_SCORE_DROP, MIN_DROP_FRACTION = 0.05, 0.25
"""A broken fit loses at least this much score, and this fraction of the healthy fit's gain."""
MAX_ATTEMPTS = 3
"""The maximum number of setups to sample per requested healthy fit."""


def compute_reference_scores(table: Table) -> tuple[float, float]:
    """Return the scores of a constant, and of the better of a linear model and boosted trees."""
    if table.is_regression:
        constant, linear = dummy.DummyRegressor(), linear_model.Ridge()
        trees = ensemble.HistGradientBoostingRegressor(max_iter=30, max_leaf_nodes=12)
    else:
        constant, linear = dummy.DummyClassifier(), linear_model.LogisticRegression(max_iter=500)
        trees = ensemble.HistGradientBoostingClassifier(max_iter=20, max_leaf_nodes=8)
    models = constant, make_pipeline(StandardScaler(), linear), trees
    constant_score, *scores = (
        m.fit(table.X[0], table.y[0]).score(table.X[2], table.y[2]) for m in models
    )
    return constant_score, max(scores)


def compute_test_score(fit: Fit, table: Table) -> float:
    return cases.compute_score(fit.model, fit.X[2], fit.y[2], table.is_regression)


def diagnose_fit(setup: Setup, fit: Fit, table: Table, force_repair: bool) -> dict[str, Any]:
    validation = (fit.X[1], fit.y[1]) if setup.has_validation else ()
    arguments, start = (fit.model, fit.X[0], fit.y[0], *validation), time.process_time()
    codes = [finding.code for finding in rv.diagnose(*arguments).findings]
    record = {"codes": codes, "seconds": time.process_time() - start, "setup": asdict(setup)}
    if force_repair or codes:
        record["repaired"] = compute_test_score(fit._replace(model=rv.repair(*arguments)), table)
    return record | {"table": table.name, "score": compute_test_score(fit, table)}


def generate_records(table: Table, count: int) -> Iterator[dict[str, Any]]:
    """Yield each healthy fit's record, then a copy's with the first fault that lowers the score."""
    rng = np.random.default_rng(zlib.crc32(table.name.encode()))
    constant, reference = compute_reference_scores(table)
    faults, healthy_count = list(cases.EXPECTED_CAUSES), 0
    rng.shuffle(faults)
    for _ in range(MAX_ATTEMPTS * count):
        setup = cases.draw_setup(rng)
        fit = cases.fit_model(setup, table)
        healthy_score = compute_test_score(fit, table) if fit else -np.inf
        threshold = min(constant + MIN_GAIN_FRACTION * (reference - constant), reference - 0.02)
        if not fit or healthy_score < threshold:
            continue
        yield diagnose_fit(setup, fit, table, force_repair=False) | {"fault": None}
        for fault in faults:
            faulty_setup = cases.inject_fault(fault, setup, table, rng)
            if not (faulty_setup and (broken_fit := cases.fit_model(faulty_setup, table))):
                continue
            # No repair undoes label noise, so the goal is a regularized fit to the same labels.
            regularized = faulty_setup.label_noise and cases.fit_model(
                replace(faulty_setup, alpha=3.0), table
            )
            goal = compute_test_score(regularized, table) if regularized else healthy_score
            min_drop = max(MIN_SCORE_DROP, MIN_DROP_FRACTION * (goal - constant))
            if goal - compute_test_score(broken_fit, table) >= min_drop:
                yield diagnose_fit(faulty_setup, broken_fit, table, force_repair=True) | {
                    "fault": fault,
                    "goal": goal,
                }
                faults.append(faults.pop(faults.index(fault)))
                break
        if (healthy_count := healthy_count + 1) == count:
            return


def is_correct(record: dict[str, Any]) -> bool:
    return bool(record["codes"]) and record["codes"][0] in cases.EXPECTED_CAUSES[record["fault"]]


def is_recovered(record: dict[str, Any]) -> bool:
    """R² is clipped at 0; otherwise almost any repair of a diverged fit would count."""
    floor = max(record["score"], 0)
    return record["repaired"] - floor >= 0.9 * (record["goal"] - floor)


def format_report(results: list[dict[str, Any]]) -> str:
    def format_rate(predicate: Any, group: list[dict[str, Any]]) -> str:
        return f"{sum(map(predicate, group))} ({np.mean([*map(predicate, group)]):.1%})"

    results = [row for row in results if "fault" in row]  # A table may give no healthy fit.
    healthy = [row for row in results if not row["fault"]]
    broken = [row for row in results if row["fault"]]
    groups = {name: [x for x in broken if x["fault"] == name] for name in cases.EXPECTED_CAUSES}
    rows = [
        {
            "Fault": name,
            "Fits": str(len(group)),
            "Correct cause first": format_rate(is_correct, group),
            "90% recovered": format_rate(is_recovered, group),
        }
        for name, group in (groups | {"all": broken}).items()
        if group
    ]
    seconds = [np.median([row["seconds"] for row in group]) for group in (healthy, broken)]
    false_positives = format_rate(
        lambda x: bool(x["codes"]) and x["repaired"] - x["score"] < MIN_SCORE_DROP, healthy
    )
    return (
        f"{format_markdown_table(rows)}\n\nOf {len(healthy)} healthy fits on"
        f" {len({row['table'] for row in results})} tables,"
        f" {format_rate(lambda row: bool(row['codes']), healthy)} got a finding, and"
        f" {false_positives} one whose repair gained less than {MIN_SCORE_DROP}."
        " The median diagnosis"
        f" took {seconds[0]:.2f} s of a healthy fit, and {seconds[1]:.2f} s of a broken one."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+")
    parser.add_argument("--results", type=Path, default=Path("diagnosis.jsonl"))
    parser.add_argument("--fits", type=int, default=6, help="healthy fits per table")
    parser.add_argument("--tables", type=int, help="stop after this many new tables")
    arguments = parser.parse_args()
    arguments.results.touch()
    results = [json.loads(line) for line in arguments.results.read_text().splitlines()]
    completed = {row["table"] for row in results}
    pending = [
        x for source in arguments.sources for x in load_tables(source) if x.name not in completed
    ]
    for table in pending[: arguments.tables]:
        with threadpool_limits(1):
            new_records = list(generate_records(table, arguments.fits)) or [{"table": table.name}]
        with arguments.results.open("a") as file:
            file.writelines(f"{json.dumps(record)}\n" for record in new_records)
        results += new_records
    print(format_report(results), describe_machine(["ranvier", "scikit-learn"]), sep="\n\n")


if __name__ == "__main__":
    main()
