"""`ranvier train`: train a model to predict one column of a table from the others."""

import shlex
import time
from dataclasses import replace
from functools import partial
from typing import Annotated

from typer import Context, Option

from ranvier.cli import execution_options, options
from ranvier.cli.report_files import (
    REPORT_TIME_SECONDS,
    ShowRows,
    format_fixes_as_flags,
    get_report_path,
)
from ranvier.cli.terminal import Printer
from ranvier.console import show_progress
from ranvier.files import STANDARD_STREAM, validate_output_path

_RESULT_NEUTRAL_OPTIONS = (
    "file",
    "output",
    "report",
    "show_rows",
    "threads",
    "cluster",
    "checkpoint",
    "resume",
    "as_json",
)


@options.add_read_options
def train(
    context: Context,
    file: options.TableFile,
    target: options.Target,
    output: Annotated[
        str | None,
        Option("--output", "-o", help="Refit on all rows, and save the model.", metavar="MODEL"),
    ] = None,
    report: Annotated[bool, Option(help="With -o, also write an HTML report.")] = True,
    show_rows: ShowRows = False,
    task: options.Task = None,
    drop: options.Drop = None,
    categorical: options.Categorical = None,
    text: options.Text = None,
    weight: options.Weight = None,
    test: Annotated[
        str | None, Option(help="A test set, instead of held-out rows.", metavar="FILE")
    ] = None,
    group: options.Group = None,
    time_column: options.Time = None,
    loss: options.Loss = None,
    quantile: options.Quantile = None,
    power: options.Power = None,
    target_transform: options.TargetTransform = None,
    scoring: options.Scoring = None,
    threshold: options.Threshold = None,
    pos_label: options.PosLabel = None,
    class_weight: options.ClassWeight = None,
    monotonic: options.Monotonic = None,
    effort: options.Effort = "default",
    distill: Annotated[
        bool, Option(help="Distil the ensemble into one network, which predicts faster.")
    ] = True,
    time_limit: options.TimeLimit = None,
    seed: options.Seed = 0,
    threads: options.Threads = None,
    stream: execution_options.Stream = None,
    cluster: execution_options.ClusterAddress = None,
    checkpoint: execution_options.Checkpoint = None,
    resume: execution_options.Resume = False,
    as_json: options.Json = False,
    hidden: options.Hidden = None,
    activation: options.Activation = None,
    learning_rate: options.LearningRate = None,
    epochs: options.Epochs = None,
    batch_size: options.BatchSize = None,
    *,
    read_options: options.ReadOptions,
) -> None:
    """Train on a table, score on held-out rows, and save the model."""
    start_time, report_path = time.monotonic(), None
    inputs = [file] if test is None else [file, test]
    if output is not None:
        _validate_model_path(output, inputs)
        report_path = get_report_path(output, inputs) if report else None
    execution_options.validate_checkpoint(
        checkpoint, resume, time_limit, [*inputs, *filter(None, [output, report_path])]
    )
    if report_path and time_limit:
        start_time -= min(REPORT_TIME_SECONDS, time_limit / 4)

    from ranvier.cli import summary
    from ranvier.cli.experiment.runner import fit_final_model, run_experiment
    from ranvier.cli.labeled_frames import NonFeatureColumns
    from ranvier.cli.training_file import TrainingFile
    from ranvier.tables.io.input_files import materialize_input
    from ranvier.tables.io.table_file import is_large_file

    printer = Printer(as_json)
    single_network = options.create_single_network_config(
        hidden, activation, learning_rate, epochs, batch_size
    )
    regression_parameters = options.create_regression_parameters(
        loss, quantile, power, target_transform
    )
    classification_parameters = options.create_classification_parameters(
        scoring, threshold, pos_label, class_weight
    )
    if single_network and effort != "default":
        printer.print_note("--effort has no effect on a single network.")
    client = context.with_resource(execution_options.connect_client(cluster, printer.print_note))
    # Standard input and a gzipped file are copied once, however often they are read.
    path, checkpoint_store = context.with_resource(materialize_input(file)), None
    if stream is None and (stream := is_large_file(path)):
        printer.print_note("The table is large, so it is streamed. --no-stream loads it.")
    if checkpoint is not None:
        result_options = _get_result_options(context) | {"--stream": stream, "--test": test is None}
        checkpoint_store = execution_options.open_checkpoint_store(
            checkpoint, path, result_options, printer.print_note
        )
    with show_progress("Reading"):
        table = TrainingFile(
            str(path.absolute()),
            read_options,
            NonFeatureColumns(target, weight, group, time_column),
            task,
            drop or [],
            categorical or [],
            text or [],
            printer.print_note,
            sample_seed=seed if stream else None,
        )
    parameters = {
        "effort": effort,
        "distill": distill,
        "time_limit": time_limit,
        "columns": table.roles,
        "monotonic_cst": options.parse_monotonic_constraints(monotonic),
        "plain": single_network,
        "n_jobs": threads,
        "random_state": seed,
        **read_options.parse_options,
        **regression_parameters,
        **classification_parameters,
    }
    read_test = None if test is None else partial(table.read_test_data, test)
    plan = table.plan(parameters, read_test, start_time)
    executor = execution_options.create_executor(client, checkpoint_store)
    plan = replace(plan, executor=executor, time_column=table.columns.time)
    printer.record(streamed=stream)
    summary.show_plan(printer, plan, table)

    with show_progress("Training") as progress:
        result = run_experiment(
            plan,
            will_refit=output is not None,
            command=shlex.join(["ranvier", *context.obj]),
            progress=progress,
            on_message=printer.print_note,
        )
    summary.show_result(printer, result)

    if output is None:
        summary.show_save_hint(printer)
    else:
        from ranvier.formats import save

        with show_progress("Training on all rows") as progress:
            model = fit_final_model(result, progress)
        model.encoder_ = model.encoder_.with_formats(table.formats)
        # `ranvier diagnose` reuses these columns for its weights and its split.
        save(model, output, notes={"columns": table.columns._asdict()})
        summary.show_saved(printer, result, model, output)
        if checkpoint is not None:
            execution_options.remove_checkpoint(checkpoint)
    if report_path:
        from ranvier.cli.experiment.report import build_experiment_report

        with show_progress("Writing the report"):
            html_report = build_experiment_report(result, show_rows)
            html_report = format_fixes_as_flags(html_report, result.model)
            html_report.save(report_path)
        summary.show_findings(printer, html_report.diagnosis)
    summary.show_report_path(printer, report_path)
    printer.finish()


def _get_result_options(context: Context) -> dict[str, object]:
    """Return the options that determine the result, by flag. A resumed run must repeat them."""
    return {
        parameter.opts[0]: context.params[parameter.name]
        for parameter in context.command.params
        if parameter.name in context.params and parameter.name not in _RESULT_NEUTRAL_OPTIONS
    }


def _validate_model_path(output: str, inputs: list[str]) -> None:
    if output == STANDARD_STREAM:
        raise ValueError("A model cannot go to standard output. Pass a file name to -o.")
    if output.lower().endswith(".onnx"):
        raise ValueError("Save the model as .safetensors; `ranvier export` converts it to ONNX.")
    validate_output_path(output, inputs)
