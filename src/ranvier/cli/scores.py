"""Print metrics with their confidence intervals, as text or as JSON."""

from collections.abc import Mapping
from typing import Any

from ranvier.cli.terminal import Printer, to_json_value
from ranvier.evaluation.metrics import Estimate, EvaluationResult
from ranvier.reporting.formatting import MODEL_LABELS, format_estimate


def show_evaluation(printer: Printer, task: str, scores: Mapping[str, EvaluationResult]) -> None:
    """Print each target's scores. In JSON, those of a single target are at the top level."""
    records: list[dict[str, Any]] = []
    for target, result in scores.items():
        if records:
            printer.print_line()
        printer.print_field("Target", f"{target} ({task})")
        printer.print_field("Rows", f"{result.row_count:,}")
        show_scores(printer, "Score", result)
        records.append(
            {"target": target, "task": task, "rows": result.row_count, **serialize_scores(result)}
        )
    printer.record(**records[0] if len(records) == 1 else {"targets": records})


def show_scores(printer: Printer, heading: str, scores: EvaluationResult) -> None:
    rows = [[heading, *(MODEL_LABELS[model] for model in scores.metrics[0].estimates)]]
    for metric in scores.metrics:
        estimates = metric.estimates.values()
        cells = (format_estimate(estimate, metric.higher_is_better) for estimate in estimates)
        rows.append([metric.name, *cells])
    printer.print_line()
    printer.print_table(rows, align_right=True, gap=4)
    printer.print_line("Each ± is a 95% confidence interval.")
    decisions = scores.decisions
    for message in decisions.notes if decisions else ():
        printer.print_line(message)
    printer.print_line()
    for message in scores.summary:
        printer.print_line(message)


def serialize_scores(scores: EvaluationResult) -> dict[str, Any]:
    def serialize(estimates: Mapping[str, Estimate]) -> Any:
        return {_to_json_key(name): to_json_value(estimates[name]._asdict()) for name in estimates}

    metrics = {_to_json_key(metric.name): serialize(metric.estimates) for metric in scores.metrics}
    comparisons = {
        result.baseline: {"outcome": result.outcome, "gains": serialize(result.gains)}
        for result in scores.comparisons
    }
    record: dict[str, Any] = {"scores": metrics, "against": comparisons}
    if decisions := scores.decisions:
        classes, index = decisions.rule.classes, decisions.positive_index
        record["decision"] = {
            "threshold": decisions.rule.threshold,
            "pos_label": None if index is None else to_json_value(classes[index]),
            "rarely_predicted": [
                to_json_value(classes[item.class_index]) for item in decisions.rarely_predicted
            ],
        }
    return record


def _to_json_key(name: str) -> str:
    return name.lower().replace(" ", "_").replace("²", "2")
