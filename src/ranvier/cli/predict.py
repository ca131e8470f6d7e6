"""`ranvier predict`: write a saved model's prediction for each row of a table."""

from contextlib import suppress
from typing import Annotated

from typer import BadParameter, Option

from ranvier.cli import options
from ranvier.cli.terminal import print_stderr
from ranvier.files import STANDARD_STREAM, validate_output_path
from ranvier.reporting.formatting import format_count


def _validate_coverage(number: float | None) -> float | None:
    if number is not None and not 0 < number < 1:
        raise BadParameter(f"it must lie between 0 and 1, such as 0.9; not {number:g}.")
    return number


def _parse_quantiles(text: str) -> list[float]:
    with suppress(ValueError):
        levels = list(dict.fromkeys(map(float, text.split(","))))
        if all(0 < level < 1 for level in levels):
            return levels
    raise BadParameter(
        f"it takes levels between 0 and 1, such as 0.1,0.5,0.9; not {text!r}.",
        param_hint="'--quantiles'",
    )


@options.add_read_options
def predict(
    model_file: options.ModelFile,
    file: options.TableFile,
    output: Annotated[
        str,
        Option(
            "--output",
            "-o",
            help="A .csv, .csv.gz or .parquet file. Default: CSV on standard output.",
            metavar="FILE",
            show_default=False,
        ),
    ] = STANDARD_STREAM,
    interval: Annotated[
        float | None,
        Option(
            help="Add conformal prediction intervals with this coverage.",
            metavar="0.9",
            callback=_validate_coverage,
        ),
    ] = None,
    quantiles: Annotated[
        str | None, Option(help="Add these quantiles of the target.", metavar="0.1,0.5,0.9")
    ] = None,
    explain: Annotated[
        int | None,
        Option(help="Add each row's N main reasons, by Shapley value.", metavar="N", min=1),
    ] = None,
    keep: Annotated[
        list[str] | None,
        Option(help="Also copy this column to the output. Repeatable.", metavar="COLUMN"),
    ] = None,
    threads: options.Threads = None,
    *,
    read_options: options.ReadOptions,
) -> None:
    """Write a saved model's prediction for each row of a table."""
    validate_output_path(output, [model_file, file])
    levels = [] if quantiles is None else _parse_quantiles(quantiles)

    from ranvier.cli.batch_prediction import generate_output_batches
    from ranvier.cli.model_files import load_prediction_model
    from ranvier.tables.writing import check_output_suffix, write_batches

    check_output_suffix(output)
    model = load_prediction_model(model_file, threads)
    reader = read_options.with_model_defaults(model).create_batch_reader(file, print_stderr)
    batches = generate_output_batches(
        model,
        reader,
        interval=interval,
        quantiles=levels,
        reason_count=explain,
        keep=keep or [],
        on_message=print_stderr,
    )
    result = write_batches(batches, output)
    if result.escaped:
        print_stderr(
            "Cells escaped with a leading apostrophe, so that no spreadsheet runs them: "
            f"{result.escaped:,}. Parquet output is not escaped."
        )
    if output != STANDARD_STREAM:
        print_stderr(f"Wrote {format_count(result.rows, 'row')} to {output}.")
