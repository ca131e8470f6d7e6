"""The arguments and options that several commands share, and their parsing."""

import inspect
import math
import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial, wraps
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, BadParameter, Option

if TYPE_CHECKING:
    import polars as pl

    from ranvier.cli.batch_prediction import BatchReader
    from ranvier.recipe import Plain


def _validate_positive(number: float | None) -> float | None:
    if number is not None and not 0 < number < math.inf:
        raise BadParameter(f"it must be a positive finite number, not {number:g}.")
    return number


def _make_column_option(description: str) -> Any:
    return Option(help=description, metavar="COLUMN")


def _make_count_option(description: str, minimum: int = 1) -> Any:
    return Option(help=description, min=minimum, metavar="N")


# Paths are `str`, because `Path` normalizes "./-" to "-".
TableFile = Annotated[
    str,
    Argument(help="CSV, TSV, JSON Lines, Parquet or xlsx; - is standard input.", metavar="FILE"),
]
ModelFile = Annotated[str, Argument(help="A saved model file.", metavar="MODEL")]
Json = Annotated[bool, Option("--json", help="Print one JSON object instead of text.")]

Target = Annotated[str, _make_column_option("The column to predict.")]
Targets = Annotated[
    list[str] | None, _make_column_option("The target column. Default: as in training.")
]
Task = Annotated[
    Literal["classification", "regression"] | None,
    Option(help="Default: inferred from the target."),
]
Drop = Annotated[list[str] | None, _make_column_option("A column to exclude. Repeatable.")]
Categorical = Annotated[list[str] | None, _make_column_option("A categorical column. Repeatable.")]
Text = Annotated[list[str] | None, _make_column_option("A text column. Repeatable.")]
Monotonic = Annotated[
    list[str] | None,
    Option(
        help="Predictions only rise (+1) or only fall (-1) with a number. Repeatable.",
        metavar="COLUMN=+1",
    ),
]
Weight = Annotated[str | None, _make_column_option("The column of sample weights.")]
Group = Annotated[str | None, _make_column_option("The column of group IDs. No group is split.")]
Time = Annotated[
    str | None, Option("--time", help="Hold out the latest rows by this column.", metavar="COLUMN")
]

Loss = Annotated[
    str | None,
    Option(
        help="Regression: squared_error, absolute_error, huber, quantile, poisson, gamma, tweedie"
        " or binary_cross_entropy.",
        metavar="NAME",
    ),
]
Quantile = Annotated[
    float | None, Option(help="The level of --loss quantile. Default: 0.5.", metavar="LEVEL")
]
Power = Annotated[
    float | None, Option(help="The power of --loss tweedie. Default: 1.5.", metavar="P")
]
TargetTransform = Annotated[
    Literal["log"] | None, Option(help="Regression: learn the logarithm of the target.")
]

Scoring = Annotated[
    str | None,
    Option(help="Two classes: tune the threshold for a scorer, such as f1.", metavar="NAME"),
]
Threshold = Annotated[
    float | None,
    Option(help="Two classes: the decision threshold.", metavar="P"),
]
PosLabel = Annotated[str | None, Option(help="Two classes: the positive class.", metavar="LABEL")]
ClassWeight = Annotated[
    list[str] | None,
    Option(help="'balanced', or LABEL=WEIGHT, which is repeatable.", metavar="WEIGHT"),
]

Header = Annotated[bool | None, Option(help="Whether there is a header. Default: detected.")]
Decimal = Annotated[
    Literal["point", "comma"] | None, Option(help="The decimal mark, if it is ambiguous.")
]
Dates = Annotated[
    Literal["day-first", "month-first", "year-first"] | None,
    Option(help="The date order, if it is ambiguous, as in 01/02/2024."),
]
LatestYear = Annotated[
    int | None, Option(help="The latest year that a two-digit year can mean.", metavar="YEAR")
]
NaValues = Annotated[
    list[str] | None, Option(help="A missing-value marker. Repeatable.", metavar="TEXT")
]
HeaderRows = Annotated[
    int | None, _make_count_option("Rows in the header. The first holds the names.")
]
FooterRows = Annotated[
    int | None, _make_count_option("Rows to drop from the end of the table.", minimum=0)
]
KeepAllRows = Annotated[
    bool, Option("--keep-all-rows", help="Keep empty records and summary rows.")
]
Encoding = Annotated[str | None, Option(help="The text encoding, such as cp1250.", metavar="NAME")]
Sheet = Annotated[str | None, Option(help="The sheet of a workbook.", metavar="NAME")]

Effort = Annotated[
    Literal["fast", "default", "best"], Option(help="Trades training time for accuracy.")
]
TimeLimit = Annotated[
    float | None,
    Option(help="Time limit of the command.", metavar="SECONDS", callback=_validate_positive),
]
Seed = Annotated[
    int, Option(help="Seeds the split and the weights.", min=0, max=2**32 - 1, metavar="N")
]
Threads = Annotated[
    int | None, _make_count_option("Maximum number of threads. Default: automatic.")
]

Hidden = Annotated[
    str | None,
    Option(help="Single network: hidden widths such as 128,64, or 'none'.", metavar="WIDTHS"),
]
Activation = Annotated[
    str | None, Option(help="Single network: hidden activation.", metavar="NAME")
]
LearningRate = Annotated[
    float | None,
    Option(
        help="Single network: Adam's learning rate.", metavar="RATE", callback=_validate_positive
    ),
]
Epochs = Annotated[int | None, _make_count_option("Single network: maximum number of epochs.")]
BatchSize = Annotated[int | None, _make_count_option("Single network: rows per step.")]


@dataclass(frozen=True)
class ReadOptions:
    """The options that describe a table file's format."""

    header: Header = None
    header_rows: HeaderRows = None
    footer_rows: FooterRows = None
    keep_all_rows: KeepAllRows = False
    decimal: Decimal = None
    dates: Dates = None
    latest_year: LatestYear = None
    na_values: NaValues = None
    encoding: Encoding = None
    sheet: Sheet = None

    @property
    def parse_options(self) -> dict[str, Any]:
        """The options that the tabular estimators also take."""
        return {
            name: getattr(self, name) for name in ("decimal", "dates", "latest_year", "na_values")
        }

    def with_model_defaults(self, model: Any) -> ReadOptions:
        """Return these options with ``na_values`` defaulting to that of ``model``."""
        from ranvier.adapters import get_adapter

        if self.na_values or (encoder := get_adapter(model).encoder) is None:
            return self
        markers = encoder.options.missing_markers
        return self if markers is None else replace(self, na_values=list(markers))

    def read_table(self, file: str, **arguments: Any) -> pl.DataFrame:
        from ranvier.tables.reading import read_table

        return read_table(file, **arguments, **vars(self))

    def create_batch_reader(self, file: str, on_message: Callable[[str], None]) -> BatchReader:
        from ranvier.tables.reading import read_batches

        return partial(read_batches, file, note=on_message, **vars(self))


def add_read_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the parameter ``read_options`` of ``command`` with the fields of `ReadOptions`."""
    options = inspect.signature(ReadOptions).parameters

    @wraps(command)
    def run_command(*arguments: Any, **keywords: Any) -> None:
        read_options = ReadOptions(
            **{name: keywords.pop(name) for name in options if name in keywords}
        )
        command(*arguments, read_options=read_options, **keywords)

    parameters = dict(inspect.signature(command).parameters)
    del parameters["read_options"]
    run_command.__signature__ = inspect.Signature([*parameters.values(), *options.values()])  # type: ignore[attr-defined]
    run_command.__annotations__ = {
        name: item.annotation for name, item in (parameters | options).items()
    }
    return run_command


def format_flag(name: str, value: object) -> str:
    """Return the command-line form of the Python argument ``name=value``.

    >>> format_flag("na_values", ["n. a."]), format_flag("header", False), format_flag("sheet", ...)
    ("--na-values 'n. a.'", '--no-header', '--sheet')
    >>> format_flag("hidden", (64, 32))
    '--hidden 64,32'
    """
    if name == "columns" and isinstance(value, dict):
        name, value = "categorical", list(value)
    flag = "monotonic" if name == "monotonic_cst" else name.replace("_", "-")
    if value is ... or isinstance(value, bool):
        return f"--{flag}" if value else f"--no-{flag}"
    if isinstance(value, tuple):
        value = ",".join(map(str, value))
    values = value if isinstance(value, list) else [value]
    return " ".join(f"--{flag} {shlex.quote(str(item))}" for item in values)


def parse_monotonic_constraints(constraints: Monotonic) -> dict[str, int] | None:
    """Return the ``monotonic_cst`` parameter for the values of ``--monotonic``.

    >>> parse_monotonic_constraints(["area=+1", "age=-1"])
    {'area': 1, 'age': -1}
    """
    directions = {}
    for constraint in constraints or ():
        if not (match := re.fullmatch(r"(.+)=([+-]?1)", constraint, re.DOTALL)):
            raise ValueError(f"--monotonic must be COLUMN=+1 or COLUMN=-1; got {constraint!r}.")
        directions[match[1]] = int(match[2])
    return directions or None


def create_single_network_config(
    hidden: Hidden,
    activation: Activation,
    learning_rate: LearningRate,
    epochs: Epochs,
    batch_size: BatchSize,
) -> Plain | None:
    """Return a single network's configuration, or None if every argument is None."""
    from ranvier.recipe import Plain

    settings: dict[str, Any] = {
        "hidden": hidden if hidden is None else parse_widths(hidden),
        "activation": activation and activation.strip().lower(),
        "learning_rate": learning_rate,
        "epochs": epochs,
        "batch_size": batch_size,
    }
    overrides = {name: value for name, value in settings.items() if value is not None}
    return Plain(**overrides) if overrides else None


def create_regression_parameters(
    loss: Loss, quantile: Quantile, power: Power, target_transform: TargetTransform
) -> dict[str, Any]:
    """Return the regressor's parameters whose options are set."""
    from ranvier import losses

    resolved = losses.get(loss or "squared_error")
    if resolved.is_multiclass:
        raise ValueError(f"--loss takes a regression loss, not {loss!r}.")
    parameters: dict[str, Any] = {
        "loss": loss and resolved.name,
        "target_transform": target_transform,
    }
    for name, value, owner in (("quantile", quantile, "quantile"), ("power", power, "tweedie")):
        if value is not None:
            if resolved.name != owner:
                raise ValueError(f"--{name} needs --loss {owner}.")
            parameters |= resolved.using(**{name: value}).parameters
    return {name: value for name, value in parameters.items() if value}


def create_classification_parameters(
    scoring: Scoring, threshold: Threshold, pos_label: PosLabel, class_weight: ClassWeight
) -> dict[str, Any]:
    """Return the classifier's parameters whose options are set. Labels are still text."""
    if threshold is not None and not 0 < threshold < 1:
        raise ValueError(f"--threshold must be between 0 and 1, not {threshold:g}.")
    if scoring is not None and threshold is not None:
        raise ValueError(
            "--scoring tunes the threshold, so it cannot be combined with --threshold."
        )
    parameters: dict[str, Any] = {
        "scoring": scoring,
        "threshold": threshold,
        "pos_label": pos_label,
    }
    if class_weight == ["balanced"]:
        parameters["class_weight"] = "balanced"
    elif class_weight:
        parameters["class_weight"] = dict(map(_parse_class_weight, class_weight))
    return {name: value for name, value in parameters.items() if value is not None}


def _parse_class_weight(text: str) -> tuple[str, float]:
    label, _, weight = text.rpartition("=")
    with suppress(ValueError):
        if label and 0 <= float(weight) < math.inf:
            return label, float(weight)
    raise ValueError(
        f"--class-weight takes 'balanced' alone, or LABEL=WEIGHT such as yes=5; not {text!r}."
    )


def parse_widths(text: str) -> tuple[int, ...]:
    """Parse the value of ``--hidden``.

    >>> parse_widths("64,32"), parse_widths("[64, 32]"), parse_widths("none")
    ((64, 32), (64, 32), ())
    """
    if text.strip().lower() in ("", "0", "none"):
        return ()
    widths = re.split(r"\s*[,-]\s*|\s+", text.strip(" ()[],"))
    if not all(width.isdecimal() and int(width) > 0 for width in widths):
        raise ValueError(f"--hidden takes widths such as 128,64, or none; not {text!r}.")
    return tuple(map(int, widths))
