"""`ranvier export`: write a saved model as an ONNX graph."""

from typing import Annotated

from typer import BadParameter, Option

from ranvier.cli import options
from ranvier.cli.terminal import Printer, print_stdout

MAX_LISTED_TENSORS = 30


def export(
    model_file: options.ModelFile,
    output: Annotated[str, Option("--output", "-o", help="The ONNX file.", metavar="FILE")],
) -> None:
    """Write a saved model as one ONNX file, and verify it in ONNX Runtime."""
    from ranvier.adapters import get_adapter
    from ranvier.cli.model_files import load_with_notes
    from ranvier.files import STANDARD_STREAM, validate_output_path
    from ranvier.onnx_export import to_onnx

    if output == STANDARD_STREAM:
        raise BadParameter("name a file, such as model.onnx.", param_hint="'-o'")
    validate_output_path(output, [model_file])
    model, _ = load_with_notes(model_file)
    result = to_onnx(model, output)

    print_stdout(f"Wrote {output}.")
    _print_tensors("Inputs", result.inputs)
    _print_tensors("Outputs", result.outputs)
    print_stdout(
        f"ONNX Runtime agrees with the model on {result.rows} verification rows, within"
        f" {result.difference:.0e} of the output's scale."
    )
    if get_adapter(model).encoder is not None:
        print_stdout(
            "Pass a date as seconds since 1970 (UTC), and a missing value as NaN or empty text."
        )


def _print_tensors(heading: str, types: dict[str, str]) -> None:
    print_stdout(f"{heading}:")
    rows = [(dtype, name) for name, dtype in types.items()]
    Printer().print_table(rows[:MAX_LISTED_TENSORS], indent="  ")
    if len(types) > MAX_LISTED_TENSORS:
        print_stdout(f"  and {len(types) - MAX_LISTED_TENSORS:,} more")
