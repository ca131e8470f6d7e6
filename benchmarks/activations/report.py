"""The results as Markdown."""

from collections.abc import Sequence
from statistics import geometric_mean

from benchmarks.activations.runner import BASELINES, COPY, RANVIER, Result
from benchmarks.common import describe_machine, format_markdown_table


def format_report(results: Sequence[Result]) -> str:
    sections = []
    for size in sorted({result.case.size for result in results}):
        rows: dict[str, dict[str, str]] = {}
        for result in results:
            if result.case.size == size:
                label = result.case.label
                rows.setdefault(label, {"function": label}).update(_format_row(result))
        sections += [f"### {size:,} elements", format_markdown_table(list(rows.values()))]
    caption = "Microseconds per call, and the fastest baseline's time divided by Ranvier's."
    machine = describe_machine(["llvmlite", *BASELINES])
    return "\n\n".join([caption, *sections, "### Summary", _format_summary(results), machine])


def _format_row(result: Result) -> dict[str, str]:
    bits, baseline = result.case.dtype.removeprefix("float"), result.fastest_baseline
    return {
        f"copy {bits}": _format_microseconds(result.seconds[COPY]),
        f"ranvier {bits}": _format_microseconds(result.seconds[RANVIER]),
        f"baseline {bits}": f"{baseline} {_format_microseconds(result.seconds[baseline])}",
        f"ratio {bits}": f"{result.speedup:.2f}×",
    }


def _format_summary(results: Sequence[Result]) -> str:
    groups: dict[str, list[Result]] = {}
    for result in sorted(results, key=lambda item: (item.case.length > 0, item.case.size)):
        category = "along an axis" if result.case.length else "element-wise"
        key = f"{category}, {result.case.size:,}, {result.case.dtype}"
        groups.setdefault(key, []).append(result)
    rows = []
    for name, group in (groups | {"all": results}).items():
        worst = min(group, key=lambda result: result.speedup)
        rows.append(
            {
                "cases": name,
                "count": str(len(group)),
                "geometric mean": f"{geometric_mean(item.speedup for item in group):.2f}×",
                "worst": f"{worst.speedup:.2f}×",
                "worst case": worst.case.label,
            }
        )
    return format_markdown_table(rows)


def _format_microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:,.{2 if seconds < 1e-5 else 1 if seconds < 1e-3 else 0}f}"
