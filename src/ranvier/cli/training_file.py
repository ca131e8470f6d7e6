"""Read a training file, and resolve the options that name its columns."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ranvier.cli.experiment.runner import ExperimentPlan, plan_experiment
from ranvier.cli.experiment.streaming import StreamingTable
from ranvier.cli.labeled_files import read_test_data
from ranvier.cli.labeled_frames import MessageCallback, NonFeatureColumns, create_labeled_data
from ranvier.cli.options import ReadOptions
from ranvier.data.targets import TaskType
from ranvier.estimators.tabular.time_columns import assign_time_role
from ranvier.evaluation.labeled_data import LabeledData
from ranvier.tables import Encoder, as_table
from ranvier.tables.column_names import find_column, normalize_name, quote
from ranvier.tables.value_formats import ValueFormat


class TrainingFile:
    """A file's labelled rows, and the column roles that the options assign.

    With ``sample_seed``, the file is streamed and only a sample is held in memory.
    """

    def __init__(
        self,
        file: str,
        read_options: ReadOptions,
        columns: NonFeatureColumns,
        task: TaskType | None,
        drop: Sequence[str],
        categorical: Sequence[str],
        text: Sequence[str],
        on_message: MessageCallback,
        sample_seed: int | None = None,
    ) -> None:
        # A dropped column is read as text, so that a malformed number in it is no error.
        text_columns = [*categorical, *text, *drop, *filter(None, [columns.group])]
        parsed_columns = [name for name in (columns.weight, columns.time) if name]
        text_columns = [name for name in text_columns if not _is_listed(name, parsed_columns)]

        self.formats: dict[str, ValueFormat] = {}
        """The value format of each column that the reader parsed."""
        arguments: dict[str, Any] = {"categorical": text_columns, "on_formats": self.formats.update}
        if sample_seed is None:
            frame = read_options.read_table(file, note=on_message, **arguments)
        else:
            frame = next(read_options.create_batch_reader(file, lambda _: None)(**arguments))
        self._read_options, self._on_message = read_options, on_message
        self.columns = columns.resolve_names(frame.columns)
        self.excluded = {find_column(frame.columns, name): "--drop" for name in drop}
        """The flag that excludes each of these columns from the features."""
        if self.columns.target in self.excluded:
            raise ValueError(f"The target {quote(self.columns.target)} cannot also be in --drop.")
        for option, name in (("--weight", self.columns.weight), ("--group", self.columns.group)):
            if name is not None:
                self.excluded[name] = option
        categories = {find_column(frame.columns, name) for name in categorical}
        self.roles = dict.fromkeys(sorted(categories - {self.columns.target}), "category")
        """The estimator's `columns`."""
        for name in sorted({find_column(frame.columns, name) for name in text}):
            if name == self.columns.target:
                raise ValueError(f"The target {quote(name)} cannot also be in --text.")
            self.roles[name] = "category_and_text" if name in categories else "text"
        self.roles |= dict.fromkeys(self.excluded, "drop")
        if self.columns.time is not None:
            self.roles = dict(
                assign_time_role(as_table(frame), self.roles, self.columns.time) or {}
            )
        if sample_seed is None:
            self.data = create_labeled_data(frame, self.columns, task, on_message)
            self.plan: Callable[..., ExperimentPlan] = partial(plan_experiment, self.data)
        else:
            arguments |= vars(read_options)
            table = StreamingTable.from_file(
                Path(file), frame, self.columns, task, sample_seed, on_message, **arguments
            )
            self.data, self.plan = table.data, table.plan_experiment

    def read_test_data(self, file: str, encoder: Encoder) -> LabeledData:
        """Read the test set ``file``, which has the columns that ``encoder`` was fitted on."""

        def on_message(message: str) -> None:
            self._on_message(f"--test: {message}")

        try:
            reader = self._read_options.create_batch_reader(file, on_message)
            return read_test_data(
                reader, encoder.with_formats(self.formats), self.data, self.columns, on_message
            )
        except ValueError as error:
            raise ValueError(f"--test: {error}") from None


def _is_listed(name: str, names: Sequence[str]) -> bool:
    return normalize_name(name) in map(normalize_name, names)
