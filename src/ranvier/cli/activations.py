"""`ranvier activations`: list and plot the activation functions."""

from pathlib import Path
from typing import Annotated

import typer

from ranvier.cli.terminal import Printer, print_stdout

DEFAULT_PLOT_PATH = Path("activations.png")


def activations(
    file: Annotated[
        Path | None,
        typer.Argument(metavar="FILE", help=f"Output of --plot. Default: {DEFAULT_PLOT_PATH}."),
    ] = None,
    plot: Annotated[
        bool, typer.Option("--plot", help="Plot each function and its derivative.")
    ] = False,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Show this one, with uses and problems. Repeatable."),
    ] = None,
) -> None:
    """List the activation functions and their properties, and plot them."""
    from ranvier.activations import get, names
    from ranvier.reporting.activations import get_comparison_row, get_notes, plot_curves

    if file and not plot:
        raise typer.BadParameter(
            f"use --plot {file} for an output file, or --only {file} for a name"
        )
    selected = list(dict.fromkeys(map(get, only or names())))
    printer, rows = Printer(), list(map(get_comparison_row, selected))
    printer.print_table([list(rows[0]), *(list(row.values()) for row in rows)])
    for activation in selected if only else ():
        print_stdout()
        print_stdout(activation.name)
        printer.print_table([row for row in get_notes(activation).items() if row[1]], indent="  ")
    if plot:
        path = file or DEFAULT_PLOT_PATH
        path = path if path.suffix else path.with_suffix(DEFAULT_PLOT_PATH.suffix)
        plot_curves(selected).savefig(path)
        print_stdout()
        print_stdout(f"Wrote {path}")
