"""`ranvier diagnose`: find the training faults of a saved model, and write its report."""

import shlex
from typing import Annotated, Any

from typer import BadParameter, Context, Option

from ranvier.cli import options
from ranvier.cli.report_files import ShowRows, format_fixes_as_flags, get_report_path
from ranvier.cli.terminal import Printer, to_json_value
from ranvier.console import show_progress
from ranvier.files import STANDARD_STREAM, validate_output_path


@options.add_read_options
def diagnose(
    context: Context,
    model_file: options.ModelFile,
    file: options.TableFile,
    output: Annotated[
        str | None,
        Option("--output", "-o", help="The report. Default: next to MODEL.", metavar="FILE"),
    ] = None,
    test: Annotated[
        str | None, Option(help="A test set to score the model on.", metavar="FILE")
    ] = None,
    show_rows: ShowRows = False,
    target: options.Targets = None,
    weight: options.Weight = None,
    group: options.Group = None,
    time_column: options.Time = None,
    budget: Annotated[
        int | None, Option(help="Maximum training steps for trials.", min=0, metavar="STEPS")
    ] = None,
    seed: options.Seed = 0,
    threads: options.Threads = None,
    as_json: options.Json = False,
    *,
    read_options: options.ReadOptions,
) -> None:
    """Find the faults of a saved model, given its training table."""
    inputs = [model_file, file, *filter(None, [test])]
    if output == STANDARD_STREAM:
        raise BadParameter("name a file, such as report.html.", param_hint="'-o'")
    if output is not None:
        validate_output_path(output, inputs)

    from ranvier.adapters import get_adapter
    from ranvier.cli import summary
    from ranvier.cli.labeled_files import read_labeled_data
    from ranvier.cli.labeled_frames import NonFeatureColumns
    from ranvier.cli.model_files import load_with_notes
    from ranvier.diagnosis.api import DEFAULT_BUDGET
    from ranvier.diagnosis.retrainers import FitArguments
    from ranvier.evaluation.labeled_data import remap_error_rows
    from ranvier.reporting.api import build_report
    from ranvier.reporting.holdout_evaluation import RowMetadata

    printer, (model, notes) = Printer(as_json), load_with_notes(model_file, threads)
    report_path = output or get_report_path(model_file, inputs)
    if not (targets := target or get_adapter(model).target_names):
        raise ValueError("The model stores no target name. Pass it with --target.")
    names = {"weight": weight, "group": group, "time": time_column}
    names = {option: name or _get_saved_column(notes, option) for option, name in names.items()}
    columns = NonFeatureColumns(targets[0], **names)
    read_options = read_options.with_model_defaults(model)

    def read_data(path: str, columns: NonFeatureColumns) -> tuple[Any, Any, Any]:
        reader = read_options.create_batch_reader(path, printer.print_note)
        return read_labeled_data(model, reader, targets, columns, printer.print_note)

    training, X, y = read_data(file, columns)
    scored, data = (
        training,
        FitArguments(X, y, sample_weight=training.weights, groups=training.get_group_ids()),
    )
    if test is not None:
        try:
            scored, X_val, y_val = read_data(test, NonFeatureColumns(targets[0]))
        except ValueError as error:
            raise ValueError(f"--test: {error}") from None
        data = data._replace(X_val=X_val, y_val=y_val)
    with show_progress("Diagnosing"), remap_error_rows(training.row_indices):
        report = build_report(
            model,
            data,
            DEFAULT_BUDGET if budget is None else budget,
            seed,
            row_metadata=RowMetadata(scored.row_indices + 1, scored.dataset.groups, scored.times),
            command=shlex.join(["ranvier", *context.obj]),
            show_rows=show_rows,
        )

    report = format_fixes_as_flags(report, model)
    summary.show_report(printer, report)
    printer.record(layers=[to_json_value(_serialize_layer(layer)) for layer in report.layers])
    if report_path:
        report.save(report_path)
    summary.show_report_path(printer, report_path)
    printer.finish()


def _get_saved_column(notes: dict[str, Any], option: str) -> str | None:
    """Return the column that `ranvier train` stored for ``option``. ``notes`` is arbitrary JSON."""
    columns = notes.get("columns")
    name = columns.get(option) if isinstance(columns, dict) else None
    return name if isinstance(name, str) else None


def _serialize_layer(layer: Any) -> dict[str, Any]:
    keys = "number", "role", "activation", "status", "note"
    return {key: getattr(layer, key) for key in keys} | dict(layer.measurement._asdict())
