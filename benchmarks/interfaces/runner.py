"""Timing the cases of a group."""

import argparse
import importlib
import re
import sys
import tempfile
import warnings
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.common import measure_min_times
from benchmarks.interfaces.cases import RANVIER, SIZES, BenchmarkCase, ShapeSampler
from benchmarks.prediction import measure_call_seconds

TIMING_SECONDS = 0.03
MAX_ERROR_RATIO = 1.05
"""A model whose test error is at most this multiple of Ranvier's does the same work."""


class Result(NamedTuple):
    interface: str
    input: str
    seconds: float
    baseline: str = ""
    baseline_seconds: float = np.nan
    error_ratio: float | None = None
    """The baseline's test error over Ranvier's, if their models differ."""

    @property
    def ratio(self) -> float:
        return self.baseline_seconds / self.seconds

    def format_cells(self) -> dict[str, str]:
        baseline_time = self.baseline and _format_duration(self.baseline_seconds)
        return {
            "interface": self.interface,
            "input": self.input,
            "Ranvier": _format_duration(self.seconds),
            "baseline": self.baseline and f"{self.baseline}: {baseline_time}",
            "speed-up": self.baseline and f"{self.ratio:.2f}×",
            "its error / Ranvier's": "" if self.error_ratio is None else f"{self.error_ratio:.2f}",
        }


def run_group(group: str, options: argparse.Namespace) -> list[Result]:
    """Run in a new process, which isolates the libraries and settings of ``group``."""
    warnings.simplefilter("ignore")
    generate_cases, results = importlib.import_module(f"{__package__}.{group}").generate_cases, []
    for is_large in map(SIZES.index, options.sizes):
        with tempfile.TemporaryDirectory() as directory:
            rng = np.random.default_rng([options.seed, is_large])
            for case in generate_cases(ShapeSampler(rng, bool(is_large), Path(directory))):
                if not re.search(options.only, case.interface):
                    continue
                if options.list:
                    print(case.interface, case.input, *case.baseline_jobs, sep=" | ", flush=True)
                    continue
                results.append(
                    run_case(case, options.slow_rounds if case.is_slow else options.rounds)
                )
                print(
                    *filter(None, results[-1].format_cells().values()), sep=" | ", file=sys.stderr
                )
    return results


def run_case(case: BenchmarkCase, rounds: int) -> Result:
    jobs = {RANVIER: case.ranvier_job, **case.baseline_jobs}
    if case.prepare:
        case.prepare()
    if not case.is_slow:
        for job in jobs.values():
            job()  # This compiles.
    timers = {key: partial(measure_call_seconds, job, TIMING_SECONDS) for key, job in jobs.items()}
    seconds = measure_min_times(timers, rounds)
    result = Result(case.interface, case.input, seconds.pop(RANVIER))
    if not seconds:
        return result
    errors = case.measure_errors() if case.measure_errors else {}
    error_ratios = {name: errors[name] / errors[RANVIER] for name in seconds if errors}
    name = choose_baseline(seconds, error_ratios)
    return Result(*result[:3], name, seconds[name], error_ratios.get(name))


def choose_baseline(seconds: Mapping[str, float], error_ratios: Mapping[str, float]) -> str:
    """Return the fastest baseline that is as accurate as Ranvier, or else the most accurate."""
    return min(
        seconds, key=lambda name: (max(error_ratios.get(name, 1), MAX_ERROR_RATIO), seconds[name])
    )


def _format_duration(seconds: float) -> str:
    unit, factor = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    value = seconds * factor
    return f"{value:.3g} {unit}" if value < 100 else f"{value:.0f} {unit}"
