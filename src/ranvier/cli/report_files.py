"""Choose the path of a model's HTML report, and format its fixes as flags."""

import itertools
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from ranvier.cli.options import format_flag
from ranvier.files import expand_user, validate_output_path

if TYPE_CHECKING:
    from ranvier.reporting import Report

ShowRows = Annotated[
    bool, Option("--show-rows", help="Include the worst rows' cells in the report.")
]

REPORT_TIME_SECONDS = 1.5
"""The part of a time limit that is reserved for the report."""
_REPORT_PREFIX = b'<!DOCTYPE html>\n<html lang="en" data-generator="ranvier">'


def get_report_path(model: str, inputs: Sequence[str]) -> str | None:
    """Return the first path next to ``model`` that is unused, or is a report and not in ``inputs``.

    The user did not choose it, so no other file is overwritten. None is for a device or a pipe.
    """
    path, stem = expand_user(model), model.removesuffix(".safetensors")
    if path.exists() and not path.is_file():
        return None
    for counter in itertools.count(1):
        candidate = f"{stem}-{counter}.html" if counter > 1 else f"{stem}.html"
        if not os.path.lexists(expanded := expand_user(candidate)):
            validate_output_path(candidate)
            break
        with suppress(ValueError, OSError):
            validate_output_path(candidate, [model, *inputs])
            if _is_report(expanded):
                break
    return candidate


def format_fixes_as_flags(report: Report, model: Any) -> Report:
    """Return ``report`` with its fixes as `ranvier train` flags, if ``model`` is one network."""
    from ranvier.adapters import TabularAdapter, get_adapter

    if not (isinstance(get_adapter(model), TabularAdapter) and model.plain):
        return report
    findings = []
    for finding in report.findings:
        flags = " ".join(format_flag(name, value) for name, value in finding.changes.items())
        findings.append(replace(finding, fix=f"Train with {flags}") if flags else finding)
    return replace(report, diagnosis=replace(report.diagnosis, findings=findings))


def _is_report(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_REPORT_PREFIX)) == _REPORT_PREFIX
