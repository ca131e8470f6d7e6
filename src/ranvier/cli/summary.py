"""Print an experiment's plan, scores and findings, as text or as JSON."""

import textwrap
from typing import TYPE_CHECKING

from ranvier.cli.experiment.leakage import find_leaking_columns
from ranvier.cli.experiment.runner import ExperimentPlan, ExperimentResult
from ranvier.cli.scores import serialize_scores, show_evaluation, show_scores
from ranvier.cli.terminal import LINE_WIDTH, Printer, to_json_value
from ranvier.cli.training_file import TrainingFile
from ranvier.estimators.tabular.base import BaseTabular
from ranvier.option_names import format_option
from ranvier.recipe.fitting import MAX_REFIT_ROWS
from ranvier.reporting.model_summary import get_trend_column
from ranvier.tables import Role, Schema
from ranvier.tables.column_names import MAX_LISTED_NAMES, format_names, quote

if TYPE_CHECKING:
    from ranvier.diagnosis import Diagnosis
    from ranvier.reporting import Report

STOP_MESSAGES = {
    "early_stopping": "stopped early",
    "epochs": "reached the limit of --epochs",
    "time_limit": "reached its part of --time-limit",
}
ROLE_HEADINGS = {
    Role.NUMBER: "Numeric",
    Role.CATEGORY: "Categorical",
    Role.DATE: "Datetime",
    Role.TEXT: "Text",
}


def show_plan(printer: Printer, plan: ExperimentPlan, table: TrainingFile) -> None:
    """Print the task, the column roles and the split."""
    data, schema, classes = plan.data, plan.encoder.schema, plan.data.get_classes()
    printer.print_field("Target", f"{data.target.name} ({data.task})")
    printer.print_names("Classes", list(map(str, classes)))
    for role in Role:
        names = _list_columns(schema, role)
        if role not in (Role.DROPPED, Role.CATEGORY_AND_TEXT):
            suffix = "" if role.is_used else f" ({role})"
            printer.print_names(ROLE_HEADINGS.get(role, "Excluded"), names, suffix)
    for option in dict.fromkeys(table.excluded.values()):
        names = [name for name, flag in table.excluded.items() if flag == option]
        printer.print_names("Excluded", names, f" ({option})")

    group, time = table.columns.group, table.columns.time
    split_text = {
        "random": "held out at random",
        "group": f"held out in groups by {group}",
        "time": f"held out as the latest by {time}",
        "group and time": f"held out as the groups of {group} that start latest by {time}",
        "file": "held out in the --test file",
    }[plan.split]
    total, training, held_out = (
        plan.count_rows(data),
        plan.count_rows(plan.training),
        len(plan.held_out),
    )
    printer.print_field("Rows", f"{training:,} to train on, {held_out:,} {split_text}")
    if plan.split != "file" and (unused := total - training - held_out):
        printer.print_field("", f"{unused:,} more are neither trained on nor scored")
    printer.record(
        target=data.target.name,
        task=data.task,
        classes=classes,
        columns={name: vars(info) for name, info in schema.items()},
        split=plan.split,
        rows={"all": total, "training": training, "held_out": held_out},
    )
    _show_duplicates(printer, plan)
    _show_leakage(printer, plan)


def _list_columns(schema: Schema, role: Role) -> list[str]:
    """A column that is both a category and text is listed under each."""
    roles = {role, Role.CATEGORY_AND_TEXT} if role in (Role.CATEGORY, Role.TEXT) else {role}
    return [name for name, info in schema.items() if info.role in roles]


def _show_duplicates(printer: Printer, plan: ExperimentPlan) -> None:
    """For a streamed table, the count is that of the sample."""
    row_count = len(plan.data)
    copy_count = row_count - len(plan.data.get_distinct_rows())
    printer.record(duplicates={"rows": copy_count, "rows_checked": row_count})
    if copy_count:
        noun = "rows" if row_count == plan.count_rows(plan.data) else "sampled rows"
        printer.print_field(
            "Duplicates",
            f"{copy_count:,} of {row_count:,} {noun} duplicate an earlier row, "
            "and are never split from it",
        )


def _show_leakage(printer: Printer, plan: ExperimentPlan) -> None:
    names = find_leaking_columns(plan.encoder, plan.data)
    printer.record(leaking_columns=names)
    for name in names[:MAX_LISTED_NAMES]:
        printer.print_note(
            f"{quote(name)} alone predicts the target. If it is unknown at prediction time, "
            "this is target leakage: exclude it with --drop."
        )


def show_result(printer: Printer, result: ExperimentResult) -> None:
    """Print the scored model, its scores and those of the baselines."""
    _show_model(printer, result.model)
    show_scores(printer, "Held-out score", result.scores)
    printer.record(**serialize_scores(result.scores), command=result.command)
    printer.record(latest_rows=None)
    if latest := result.latest_rows:
        show_scores(printer, "Latest rows", latest.scores)
        printer.print_line(latest.describe())
        option = format_option("time", latest.column)
        printer.print_line(f"If the model will predict later dates, score it with {option}.")
        rows = {"training": latest.training_row_count, "held_out": latest.scores.row_count}
        record = {"column": latest.column, "rows": rows, **serialize_scores(latest.scores)}
        printer.record(latest_rows=record)


def show_save_hint(printer: Printer) -> None:
    printer.print_line()
    printer.print_line("Nothing was written. To save the model, add -o model.safetensors")
    printer.record(saved=None)


def show_saved(printer: Printer, result: ExperimentResult, model: BaseTabular, path: str) -> None:
    """Print how the saved ``model`` differs from the scored one."""
    plan = result.plan
    printer.print_line()
    total_count, training_count = plan.count_rows(plan.data), plan.count_rows(plan.training)
    row_count = total_count if plan.needs_refit else training_count
    subset = "all" if row_count == total_count else f"{row_count:,} of the"
    unseen = "--test file" if plan.split == "file" else "held-out rows"
    printer.print_line(f"Saved {path}, trained on {subset} {total_count:,} rows.")
    if model.time_limit or row_count > MAX_REFIT_ROWS:
        printer.print_line("Some of them may have been used only for validation.")
    printer.print_line(
        f"The scores are those of a model with the same settings and {training_count:,} rows."
        if plan.needs_refit
        else f"The scores are those of this model. It was not trained on the {unseen}."
    )
    if (threshold := getattr(model, "best_threshold_", None)) is not None and plan.needs_refit:
        printer.print_line(f"The saved model's threshold was tuned again, and is {threshold:.3g}.")
    categorical = _list_columns(model.schema_, Role.CATEGORY)
    if categorical:
        printer.print_line(
            f"The file holds the category names of {format_names(categorical, len(categorical))}."
        )
    for name, info in model.schema_.items():
        if info.role is not plan.encoder.schema[name].role:
            article = "" if info.role is Role.TEXT else "a "
            role = f"{article}{info.role}" if info.role.is_used else f"excluded ({info.role})"
            printer.print_note(f"In the saved model, {quote(name)} is {role}. {info.reason}")
    saved = {"path": path, "rows": row_count, "was_scored": not plan.needs_refit}
    printer.record(saved=saved | {"category_columns": categorical, "best_threshold": threshold})


def show_report(printer: Printer, report: Report) -> None:
    """Print the scores and findings of ``report``."""
    task = "classification" if report.target_results[0].classes else "regression"
    show_evaluation(printer, task, {item.name: item.scores for item in report.target_results})
    for line in textwrap.wrap(report.basis, LINE_WIDTH):
        printer.print_line(line)
    printer.record(basis=report.basis)
    show_findings(printer, report.diagnosis)
    if not report.findings:
        printer.print_line()
        printer.print_line(report.no_findings_message)
        for line in textwrap.wrap(report.diagnosis.symptom_explanation, LINE_WIDTH):
            printer.print_line(line)


def show_findings(printer: Printer, diagnosis: Diagnosis) -> None:
    """Print each finding with its fix."""
    for finding in diagnosis.findings:
        printer.print_line()
        printer.print_field("Finding", f"{finding.code}, layer {finding.layer}")
        printer.print_field("Evidence", finding.evidence)
        printer.print_field("Cause", finding.cause)
        printer.print_field("Fix", finding.fix)
        printer.print_field(
            "Retrained", f"{diagnosis.metric} {finding.before:.3g} -> {finding.after:.3g}"
        )
    if diagnosis.findings:
        printer.print_line()
    printer.record(findings=[to_json_value(vars(finding)) for finding in diagnosis.findings])


def show_report_path(printer: Printer, path: str | None) -> None:
    if path:
        printer.print_line(f"Wrote the report {path}.")
    printer.record(report=path)


def _show_model(printer: Printer, model: BaseTabular) -> None:
    members = model.ensemble_.members
    printer.record(networks=len(members), trend=(trend_column := get_trend_column(model)))
    if trend_column is not None:
        printer.print_field("Trend", f"continued outside the training range of {trend_column}")
    if not model.plain:
        text = "1 network" if len(members) == 1 else f"an ensemble of {len(members)} networks"
        if model.ensemble_.is_distilled:
            text += f", {'-'.join(map(str, members[0].network.sizes))}, distilled from an ensemble"
        printer.print_field("Model", f"{text} (--effort {model.effort})")
        return
    network, config, history = members[0].network, members[0].config, members[0].history
    printer.print_field(
        "Network",
        f"{'-'.join(map(str, network.sizes))}, {config.activation}; Adam, learning rate "
        f"{config.learning_rate:g}, batch size {config.batch_size}",
    )
    reason = STOP_MESSAGES.get(history.stop_reason, history.stop_reason)
    restored = f"; restored epoch {history.best_epoch}" if history.best_epoch else ""
    printer.print_field("Training", f"{reason} at epoch {history.epochs}{restored}")
