"""Shared by the benchmarks: interleaved timing, Markdown tables and the machine description."""

import os
import platform
import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path


def measure_min_times[Key](
    timers: Mapping[Key, Callable[[], float]], rounds: int
) -> dict[Key, float]:
    """Call every timer once per round, and return each timer's minimum.

    Interleaving exposes all timers to the same background load. Noise only adds time, so the
    minimum is the best estimate.
    """
    times = [{key: timer() for key, timer in timers.items()} for _ in range(rounds)]
    return {key: min(round_times[key] for round_times in times) for key in timers}


def format_markdown_table(rows: Sequence[Mapping[str, str]]) -> str:
    """Format rows keyed by heading. Every column except the first is right-aligned."""
    headings = list(dict.fromkeys(name for row in rows for name in row))
    widths = [max(4, len(name), *(len(row.get(name, "")) for row in rows)) for name in headings]

    def format_row(cells: Sequence[str]) -> str:
        numbers = map(str.rjust, cells[1:], widths[1:], strict=True)
        return f"| {' | '.join([cells[0].ljust(widths[0]), *numbers])} |"

    rule = ["-" * widths[0], *(":".rjust(width, "-") for width in widths[1:])]
    body = [[row.get(name, "") for name in headings] for row in rows]
    return "\n".join(map(format_row, [headings, rule, *body]))


def draw_seed() -> int:
    """Return a random seed, so that the library cannot be tuned to a fixed set of shapes."""
    return secrets.randbelow(10_000)


def count_available_cores() -> int:
    """Return the number of cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def describe_machine(distributions: Iterable[str]) -> str:
    """Name the processor, the operating system and the versions of ``distributions``."""
    versions = ", ".join(f"{name} {version(name)}" for name in dict.fromkeys(distributions))
    return (
        f"{_get_processor_name()}, {count_available_cores()} cores, {platform.system()}. "
        f"Python {platform.python_version()}, {versions}."
    )


def _get_processor_name() -> str:
    cpu_info = Path("/proc/cpuinfo")
    lines = cpu_info.read_text().splitlines() if cpu_info.exists() else []
    fields = {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}
    if "model name" not in fields:
        return platform.processor() or platform.machine()
    # A virtual machine's name may be just "AMD EPYC"; these fields identify the generation.
    details = [f"{key} {fields[key]}" for key in ("cpu family", "model") if key in fields]
    return ", ".join([fields["model name"], *details])
