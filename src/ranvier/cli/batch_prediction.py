"""Stream a file through a saved model, and build the columns of the output."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import polars as pl

from ranvier.adapters import ModelAdapter, get_adapter
from ranvier.cli.labeled_frames import MessageCallback
from ranvier.evaluation.labeled_data import remap_error_rows
from ranvier.exceptions import UnfamiliarValueWarning
from ranvier.tables import Encoder, OutOfDistributionCounts, Role, as_table
from ranvier.tables.column_names import find_column, is_identifier_name, normalize_name, quote
from ranvier.tables.reading import ColumnType
from ranvier.tabular_model import TabularModel
from ranvier.typing import Array

BatchReader = Callable[..., Iterator[pl.DataFrame]]
"""`read_batches`, with the file and its read options bound."""

BATCH_ELEMENTS = 1 << 21
"""The maximum number of outputs per batch, which bounds memory for a model with many classes."""
# No parsed column name starts with NUL, so the name of a raw copy cannot collide with one.
RAW_COPY_PREFIX = "\0"


@dataclass(frozen=True)
class InputSchema:
    """The columns that a model reads from a file."""

    column_types: Mapping[str, ColumnType] | None
    """None if the model has no column names, and takes columns by position."""
    targets: Sequence[str] = ()
    excluded: Sequence[str] = ()
    """Columns of the training table that are not features."""

    @classmethod
    def from_adapter(cls, adapter: ModelAdapter, targets: Sequence[str] = ()) -> Self:
        """``targets`` replaces the model's target names."""
        targets, names = targets or adapter.target_names, adapter.feature_names
        if adapter.encoder is not None:
            return cls.from_encoder(adapter.encoder, targets)
        return cls(None if names is None else dict.fromkeys(names, "number"), targets)

    @classmethod
    def from_encoder(cls, encoder: Encoder, targets: Sequence[str]) -> Self:
        if not encoder.has_names:
            return cls(None, targets)
        return cls(encoder.column_types, targets, encoder.schema.left_out)

    def select_features(self, batch: pl.DataFrame) -> pl.DataFrame:
        return batch if self.column_types is None else batch[list(self.column_types)]


def predict_batches(
    adapter: ModelAdapter,
    batches: Iterator[pl.DataFrame],
    on_message: MessageCallback,
    non_features: Sequence[str] = (),
) -> Iterator[tuple[pl.DataFrame, Array]]:
    """Yield each batch with its predictions, then report out-of-distribution values.

    ``non_features`` names the columns to drop for a model that takes columns by position.
    """
    schema, encoder = InputSchema.from_adapter(adapter), adapter.encoder
    batch_counts, start = list[OutOfDistributionCounts](), 0
    predict_outputs = adapter.predict_outputs
    if isinstance(adapter.model, TabularModel):
        predictor = adapter.model.predictor._replace(on_out_of_distribution=batch_counts.append)
        predict_outputs = get_adapter(replace(adapter.model, predictor=predictor)).predict_outputs
    for frame in batches:
        for batch in frame.iter_slices(max(1, BATCH_ELEMENTS // (len(adapter.classes) or 1))):
            features = schema.select_features(batch)
            if by_position := schema.column_types is None:
                features = batch.drop({find_column(batch.columns, name) for name in non_features})
                if features.width != adapter.input_count:
                    raise ValueError(
                        f"The model has no column names, and takes {adapter.input_count:,} "
                        f"columns by position, but the file has {features.width:,}."
                    )
            with remap_error_rows(range(start, start + len(batch))):
                rows = features.to_numpy() if by_position else features
                y_pred = predict_outputs(rows)
            start += len(batch)
            yield batch, y_pred
    if not start:
        raise ValueError("The file has no rows of data.")
    if encoder is not None and batch_counts:
        counts = replace(sum(batch_counts, OutOfDistributionCounts()), rows=start)
        for message in encoder.format_warnings(counts):
            on_message(message)


def generate_output_batches(
    model: Any,
    reader: BatchReader,
    *,
    interval: float | None = None,
    quantiles: Sequence[float] = (),
    reason_count: int | None = None,
    keep: Sequence[str] = (),
    on_message: MessageCallback = lambda _: None,
) -> Iterator[pl.DataFrame]:
    """Yield each batch's identifier columns, verbatim, followed by its predictions.

    Args:
        model: The result of `load_prediction_model`.
        interval: The coverage of the prediction intervals to add.
        quantiles: The levels of the quantiles to add.
        reason_count: The number of reasons to add for each prediction.
        keep: Further columns to copy.
    """
    adapter = get_adapter(model)
    if (interval is not None or quantiles) and not adapter.supports_intervals:
        hint = " A classifier's probabilities give its uncertainty." if adapter.classes else ""
        flag = "--quantiles" if interval is None else "--interval"
        raise ValueError(f"{flag} needs a tabular regression model.{hint}")
    if reason_count and adapter.encoder is None:
        raise ValueError("--explain needs a tabular model.")
    schema, requested = InputSchema.from_adapter(adapter), set(map(normalize_name, keep))
    copies = {
        RAW_COPY_PREFIX + name: name
        for name in schema.column_types or ()
        if is_identifier_name(name) or normalize_name(name) in requested
    }
    batches = reader(
        schema.column_types,
        optional=[*schema.targets, *schema.excluded],
        raw_copies=copies,
        keep_all_rows=True,
    )
    sources: dict[str, str] | None = None
    names: list[str] = []
    for batch, y_pred in predict_batches(adapter, batches, on_message):
        columns = _create_output_columns(adapter, y_pred)
        features, by_suffix = schema.select_features(batch), dict[str, Array]()
        if interval is not None:
            bounds = model.predictor.predict_interval(as_table(features), interval)
            by_suffix["lower"], by_suffix["upper"] = bounds
        if quantiles:
            values = model.predictor.predict_quantiles(as_table(features), quantiles)
            by_suffix |= {f"q{level}": values[..., i] for i, level in enumerate(quantiles)}
        for suffix, values in by_suffix.items():
            outputs = _create_output_columns(adapter, values)
            columns += [column.alias(f"{column.name}_{suffix}") for column in outputs]
        if reason_count:
            from ranvier.cli.reasons import create_reason_columns  # It imports SciPy.

            rows = features.to_numpy() if schema.column_types is None else features
            with warnings.catch_warnings(action="ignore", category=UnfamiliarValueWarning):
                columns += create_reason_columns(model, rows, reason_count)
        if sources is None:
            sources = _select_copied_columns(schema, adapter.encoder, batch.columns, copies, keep)
            names = _make_unique_names([column.name for column in columns], sources, on_message)
        copied = {name: batch[source] for name, source in sources.items()}
        yield pl.DataFrame(copied | dict(zip(names, columns, strict=True)))


def _create_output_columns(adapter: ModelAdapter, y_pred: Array) -> list[pl.Series]:
    if classes := adapter.classes:
        probabilities = [
            pl.Series(f"probability_{_format_label(label)}", column)
            for label, column in zip(classes, y_pred.T, strict=True)
        ]
        if adapter.is_multilabel:
            return probabilities
        labels = pl.Series("prediction", classes, strict=False)
        return [labels.gather(adapter.decision_rule.predict_indices(y_pred)), *probabilities]
    outputs = y_pred.reshape(len(y_pred), -1).T
    if len(outputs) == 1:
        return [pl.Series("prediction", outputs[0])]
    names = adapter.target_names or range(1, len(outputs) + 1)
    return [pl.Series(f"prediction_{name}", outputs[index]) for index, name in enumerate(names)]


def _format_label(label: Any) -> str:
    """Format ``label`` as the CSV writer does."""
    return str(label).lower() if isinstance(label, bool) else str(label)


def _select_copied_columns(
    schema: InputSchema,
    encoder: Encoder | None,
    columns: Sequence[str],
    copies: Mapping[str, str],
    keep: Sequence[str],
) -> dict[str, str]:
    """Map each column to copy to the batch column that holds its original text."""
    names = [name for name in columns if name not in copies]
    sources = {name: copy for copy, name in copies.items()}
    selected = {find_column(names, name) for name in keep} | set(sources)
    if schema.column_types is not None:
        omitted = set(map(normalize_name, schema.targets))
        for name, info in () if encoder is None else encoder.schema.items():
            is_constant = info.role in (Role.CONSTANT, Role.EMPTY)
            if info.role is Role.DROPPED or (is_constant and not is_identifier_name(name)):
                omitted.add(normalize_name(name))
        unused = (name for name in names if name not in schema.column_types)
        selected |= {name for name in unused if normalize_name(name) not in omitted}
    return {name: sources.get(name, name) for name in names if name in selected}


def _make_unique_names(
    requested: Sequence[str], copied: Iterable[str], on_message: MessageCallback
) -> list[str]:
    """Append one counter to all ``requested`` names, if any collides with one in ``copied``."""
    taken, names, counter = {name.casefold() for name in copied}, list(requested), 1
    collisions = [name for name in requested if name.casefold() in taken]
    while any(name.casefold() in taken for name in names):
        counter += 1
        names = [f"{name}_{counter}" for name in requested]
    if collisions:
        on_message(
            f"The file already has a column {quote(collisions[0])}, "
            f"so the predictions are in {quote(names[0])}."
        )
    return names
