"""`ranvier compare`: train one network with several activations."""

from typing import Annotated

from typer import Option

from ranvier.cli import options
from ranvier.cli.terminal import Printer, to_json_value
from ranvier.console import show_progress

DEFAULT_ACTIVATIONS = ["relu", "tanh", "sigmoid"]


@options.add_read_options
def compare(
    file: options.TableFile,
    target: options.Target,
    activation: Annotated[
        list[str] | None,
        Option(
            "--activation",
            "--activations",
            help="Comma-separated or repeated. Default: relu,tanh,sigmoid.",
            metavar="NAMES",
        ),
    ] = None,
    hidden: Annotated[str, Option(help="Hidden layer widths.", metavar="WIDTHS")] = "64,64",
    optimizer: Annotated[str, Option(help="Such as adam or sgd.", metavar="NAME")] = "adam",
    learning_rate: Annotated[
        list[float] | None,
        Option(help="A learning rate to try. Repeatable. Default: a log grid.", metavar="RATE"),
    ] = None,
    epochs: Annotated[int, Option(help="Epochs per run.", min=1, metavar="N")] = 50,
    batch_size: Annotated[int, Option(help="Rows per step.", min=1, metavar="N")] = 64,
    seeds: Annotated[int, Option(help="Runs per learning rate.", min=1, metavar="N")] = 3,
    target_loss: Annotated[
        float | None, Option(help="Time the runs to this training loss.", metavar="LOSS")
    ] = None,
    task: options.Task = None,
    drop: options.Drop = None,
    categorical: options.Categorical = None,
    text: options.Text = None,
    seed: options.Seed = 0,
    threads: options.Threads = None,
    as_json: options.Json = False,
    *,
    read_options: options.ReadOptions,
) -> None:
    """Compare activations on a table, each at its best learning rate."""
    from ranvier import activations, diagnosis
    from ranvier.cli.labeled_frames import NonFeatureColumns
    from ranvier.cli.training_file import TrainingFile
    from ranvier.evaluation.labeled_data import remap_error_rows

    names = ",".join(activation or DEFAULT_ACTIVATIONS).replace(",", " ").lower().split()
    selected, widths = [activations.get(name) for name in names], options.parse_widths(hidden)
    if not widths:
        raise ValueError(f"--hidden needs at least one hidden layer, not {hidden!r}.")
    printer = Printer(as_json)
    columns, on_message = NonFeatureColumns(target), printer.print_note
    table = TrainingFile(
        file, read_options, columns, task, drop or [], categorical or [], text or [], on_message
    )
    data = table.data
    with show_progress("Comparing") as progress, remap_error_rows(data.row_indices):
        result = diagnosis.compare(
            data.features,
            data.target,
            selected,
            hidden=widths,
            task=data.task,
            columns=table.roles,
            seeds=seeds,
            optimizer=optimizer,  # type: ignore[arg-type]  # `compare` validates the name.
            learning_rates=learning_rate or None,
            epochs=epochs,
            batch_size=batch_size,
            target_loss=target_loss,
            threads=threads,
            seed=seed,
            progress=progress,
        )

    printer.print_field("Target", f"{data.target.name} ({data.task})")
    printer.print_field("Network", f"{'-'.join(map(str, result.sizes))}, trained by {optimizer}")
    printer.print_field("Baseline", f"{result.metric} {result.constant_score:z.3f} (constant)")
    printer.print_line()
    for line in str(result).splitlines():
        printer.print_line(line)
    printer.print_line("Each ± is half the range over the seeds.")
    rows = [
        {key: value for key, value in vars(row).items() if key not in ("losses", "layers")}
        | {"health": row.health}
        for row in result.rows
    ]
    summary = {key: value for key, value in vars(result).items() if key != "rows"}
    printer.record(target=data.target.name, task=data.task)
    printer.record(**to_json_value(summary), activations=to_json_value(rows))
    printer.finish()
