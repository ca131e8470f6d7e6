"""The results as Markdown."""

from collections.abc import Sequence
from statistics import geometric_mean

from benchmarks.common import describe_machine, format_markdown_table
from benchmarks.training.runner import Result
from benchmarks.training.trainers import BFLOAT16, IMPLEMENTATIONS, RANVIER

_SPEEDUPS = {
    "fastest baseline / ranvier": (RANVIER, False),
    "fastest baseline / ranvier-bfloat16": (RANVIER + BFLOAT16, False),
    "fastest bfloat16 baseline / ranvier-bfloat16": (RANVIER + BFLOAT16, True),
}


def format_report(results: Sequence[Result], rounds: int) -> str:
    workload, timings = results[0].workload, results[0].timings
    caption = (
        f"Microseconds per step in {workload.dtype} with {workload.activation}, "
        f"best of {rounds} alternating rounds, "
        f"with the best thread count in brackets. Seed {workload.seed}."
    )
    rows = [_format_row(result) for result in results]
    means = {
        heading: f"{geometric_mean(result.compute_speedup(*pair) for result in results):.2f}×"
        for heading, pair in _SPEEDUPS.items()
        if heading in rows[0]
    }
    if means:
        rows.append({"net": "geometric mean", **means})
    libraries = ["numpy", "numba", *(IMPLEMENTATIONS[name].distribution for name in timings)]
    return "\n\n".join([caption, format_markdown_table(rows), describe_machine(libraries)])


def _format_row(result: Result) -> dict[str, str]:
    workload = result.workload
    row = {
        "net": workload.name,
        "widths": "-".join(map(str, workload.widths)),
        "batch": str(workload.batch_size),
        "rows": f"{workload.row_count:,}",
    }
    for implementation, (seconds, threads) in result.timings.items():
        row[implementation] = f"{seconds * 1e6:,.1f} ({threads})"
    for heading, pair in _SPEEDUPS.items():
        if speedup := result.compute_speedup(*pair):
            row[heading] = f"{speedup:.2f}×"
    if result.peak_flops:
        row["peak, GFLOP/s"] = f"{result.peak_flops / 1e9:,.0f}"
        row["fraction of peak"] = f"{result.peak_flops_fraction:.0%}"
    return row
