"""`ReportContents`: the data that the HTML page and the plots show."""

import textwrap
from dataclasses import dataclass

from ranvier.diagnosis import Diagnosis, Finding, LayerDiagnostics
from ranvier.evaluation.metrics import NETWORK
from ranvier.reporting.curves import LearningCurves
from ranvier.reporting.effects import Effects
from ranvier.reporting.formatting import escape_control_characters, format_estimate
from ranvier.reporting.model_summary import SchemaSummary
from ranvier.reporting.target_results import TargetResult


@dataclass(frozen=True, eq=False, repr=False)
class ReportContents:
    description: str
    network_count: int
    basis: str
    """The evaluation method: which model was scored, and on which rows."""
    target_results: list[TargetResult]
    diagnosis: Diagnosis
    skip_reason: str
    """Why no fix was tried; empty if the search for fixes ran."""
    schema_summary: SchemaSummary
    curves: LearningCurves
    command: str
    show_rows: bool
    """Whether the page contains cells of the data."""
    effects: list[Effects]
    """One item per target, or none."""

    @property
    def findings(self) -> list[Finding]:
        return self.diagnosis.findings

    @property
    def layers(self) -> list[LayerDiagnostics]:
        return self.diagnosis.layers

    @property
    def verdict(self) -> str:
        """Plain text: each target's scores and baseline comparisons, then the findings."""
        paragraphs = [f"{self.description}. {self.basis}"]
        for result in self.target_results:
            scores = ", ".join(
                f"{x.name} {format_estimate(x.estimates[NETWORK], x.higher_is_better)}"
                for x in result.scores.metrics
            )
            name = escape_control_characters(str(result.name))
            paragraphs += [f"{name}: {scores}.", *result.scores.summary]
        if not self.findings:
            paragraphs += [self.no_findings_message, self.diagnosis.symptom_explanation]
        lines = [textwrap.fill(text, 100) for text in paragraphs if text]
        return "\n".join([*lines, str(self.diagnosis)] if self.findings else lines)

    @property
    def has_rarely_predicted_class(self) -> bool:
        summaries = (result.scores.decisions for result in self.target_results)
        return any(summary and summary.rarely_predicted for summary in summaries)

    @property
    def no_findings_message(self) -> str:
        """The text shown when `findings` is empty."""
        suffix = " A class is still almost never predicted: see the scores for what to do."
        return self._describe_search() + suffix * self.has_rarely_predicted_class

    def _describe_search(self) -> str:
        if self.skip_reason:
            return self.skip_reason
        if not self.diagnosis.beats_constant:
            return (
                "No fault was found. The features may carry no information about the target, or"
                " the network may be too narrow."
            )
        detail = ": no trial fix was significantly better" if self.diagnosis.steps else ""
        return f"No fault was found{detail}."
