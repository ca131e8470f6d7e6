"""The `ranvier` command. Subcommands import the library lazily, so `--help` is fast."""

import atexit
import gc
import io
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

import typer

from ranvier.cli.activations import activations
from ranvier.cli.compare import compare
from ranvier.cli.demo import demo
from ranvier.cli.diagnose import diagnose
from ranvier.cli.evaluate import evaluate
from ranvier.cli.export import export
from ranvier.cli.options import format_flag
from ranvier.cli.predict import predict
from ranvier.cli.terminal import print_error, print_stderr
from ranvier.cli.train import train
from ranvier.option_names import use_option_formatter

_GC_THRESHOLD = 300_000

app = typer.Typer(
    help="Train feedforward neural networks on tables.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (train, predict, evaluate, diagnose, compare, export, activations, demo):
    app.command()(command)


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run ``arguments`` (default: `sys.argv`) and exit. A user error is one line on stderr."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A character outside the terminal's encoding must not abort the run.
        sys.stdout.reconfigure(errors="backslashreplace")
    if arguments is None:
        arguments = sys.argv[1:]
        # Exiting through an exception removes temporary files.
        signal.signal(signal.SIGTERM, lambda signum, _: sys.exit(128 + signum))
        # Each garbage collection, including the one at exit, traverses all imported modules.
        gc.set_threshold(_GC_THRESHOLD)
        atexit.register(gc.freeze)
    with warnings.catch_warnings(), use_option_formatter(format_flag):
        warnings.showwarning = lambda message, *_, **__: print_stderr(f"Warning: {message}")
        sys.exit(_run_command(list(arguments) or ["--help"]))


def _run_command(arguments: list[str]) -> int:
    try:
        # `context.obj` gives a command its raw arguments.
        return app(arguments, prog_name="ranvier", standalone_mode=False, obj=arguments) or 0
    except typer.TyperException as error:
        print_error(error.format_message())
        return error.exit_code
    except OSError as error:
        reason = f"{error.strerror}." if error.strerror else str(error)
        print_error(f"{error.filename}: {reason}" if error.filename else reason)
    except (ValueError, MemoryError, ImportError) as error:
        print_error(str(error) or "There is not enough memory.")
    return 1
