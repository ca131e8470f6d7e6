"""Class labels in a file.

Labels in a file that differ only in letter case or spacing are one class, under the most frequent
spelling. That holds on the command line and for ``fit(path, ...)``, in memory or streamed. Labels
passed as Python values, in an array or a frame, are never merged.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ranvier.tables.column_names import quote
from ranvier.tables.io.table_file import is_parquet_table
from ranvier.tables.limits import MAX_CLASSES
from ranvier.tables.reading import read_batches
from ranvier.tables.scalars import normalize_text
from ranvier.tables.text_parser import TextColumn, TextParser
from ranvier.tables.type_inference import infer_column
from ranvier.tables.value_formats import ParseOptions

TEXT_DTYPES = pl.String, pl.Categorical, pl.Enum
_MAX_SPELLINGS = 10 * MAX_CLASSES
_INFERENCE_ROWS = 100_000


def merge_spellings(labels: pl.Series, counts: pl.Series | None = None) -> pl.Series:
    """Give text labels their most frequent spelling. ``counts`` are rows per entry, by default 1.

    >>> merge_spellings(pl.Series(["B ", "b", "a", "b", ""])).to_list()
    ['b', 'b', 'a', 'b', None]
    """
    if labels.dtype not in TEXT_DTYPES:
        return labels
    labels = labels.cast(pl.String).str.strip_chars().replace("", None)
    frame = labels.to_frame("label").with_columns(rows=1 if counts is None else counts)
    totals = frame.drop_nulls().group_by("label", maintain_order=True).sum()
    ranked = totals.sort("rows", descending=True, maintain_order=True)["label"]
    canonical: dict[str, str] = {}
    return labels.replace(
        {text: canonical.setdefault(normalize_text(text), text) for text in ranked}
    )


def create_label_parser(
    path: Path, name: str, on_message: Callable[[str], None], is_text: bool, **read_options: Any
) -> Callable[[pl.Series], pl.Series] | None:
    """Scan column ``name``, and return a function from its text in any batch to its labels.

    The labels are those of `read_table` and `merge_spellings`, although a sorted file shows some
    types late. Return None if the column is not stored as text, or cannot hold classes.
    With ``is_text``, the labels stay text even if they look like numbers.
    """
    is_parquet, counter = is_parquet_table(path), Counter[str]()
    as_text = [] if is_parquet else [name]
    for frame in read_batches(path, {}, categorical=as_text, note=lambda _: None, **read_options):
        column = frame[name].drop_nulls().alias("label")
        if column.dtype not in TEXT_DTYPES or len(counter) > _MAX_SPELLINGS:
            return None
        spellings = column.unique(maintain_order=True)
        counter.update(dict(zip(spellings, column.unique_counts(), strict=True)))
    if not counter:
        return None
    labels = spellings = pl.Series(name, list(counter))
    counts = pl.Series(list(counter.values()))
    if not (is_parquet or is_text):
        # Type inference depends on frequencies, so it gets the column in its true proportions.
        scaled = counts.to_numpy() * min(_INFERENCE_ROWS / counter.total(), 1)
        repeats = np.maximum(scaled.astype(np.intp), counts.clip(1, 2).to_numpy())
        cells = spellings[np.repeat(np.arange(len(repeats)), repeats)]
        options = {field.name: read_options.get(field.name) for field in fields(ParseOptions)}
        parser = TextParser(ParseOptions(**options), lambda: [{name: cells}])
        text = TextColumn(
            cells, format_location=lambda _, row: f"In {quote(name)}, {quote(cells[row])}"
        )
        labels = infer_column(text, parser, on_message)[np.cumsum(repeats) - 1]
    labels = merge_spellings(labels, counts)
    return lambda column: column.replace_strict(spellings, labels, default=None)
