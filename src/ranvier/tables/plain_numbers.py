"""Parse the plain numeric columns of a wide table at once, since each Polars call has a fixed cost.

The results and formats equal those of `infer_column`, which reads every other column.
"""

import itertools
from collections.abc import Sequence

import numpy as np
import polars as pl

from ranvier.tables.numbers import MAX_EXACT_INTEGER
from ranvier.tables.text_parser import CERTAIN_POINT, TextParser, replace_with_null
from ranvier.tables.type_inference import MAX_CODE_COUNT
from ranvier.tables.value_formats import DecimalMark, ValueFormat

_MIN_COLUMNS, _MAX_ROWS, _BLOCK_CELLS = 50, 5000, 500_000
_PLAIN_NUMBER = r"^-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?(?:[eE][-+]?[0-9]{1,2})?$"


def parse_plain_columns(
    columns: Sequence[pl.Series], separator: str | None, parser: TextParser
) -> dict[str, pl.Series]:
    """Return those of the text ``columns`` that need no inference, and record their formats."""
    options, row_count = parser.options, len(columns[0]) if columns else 0
    if len(columns) < _MIN_COLUMNS or not 0 < row_count <= _MAX_ROWS:
        return {}
    if options.decimal == "comma" or options.missing_markers:
        return {}
    blocks = list(itertools.batched(columns, _BLOCK_CELLS // row_count, strict=False))
    stacked = [pl.concat([column.alias("cell") for column in block]).rechunk() for block in blocks]
    # Without a comma in any cell, nothing suggests that the point in 1.234 separates thousands.
    is_point_certain = options.decimal == "point" or (
        separator == "," and not any(x.str.contains(",", literal=True).any() for x in stacked)
    )
    parsed = {}
    for block, cells in zip(blocks, stacked, strict=True):
        cells = replace_with_null(cells, parser.value_markers)
        numbers = cells.cast(pl.Float64, strict=False)
        integers = numbers.cast(pl.Int64, strict=False)
        summary = _summarize_columns(cells, numbers, row_count, is_point_certain).iter_rows()
        for column, (index, is_plain, has_float, has_point, is_integer) in zip(
            block, summary, strict=True
        ):
            if is_plain and (not has_float or has_point):
                values = (integers if is_integer else numbers).slice(index * row_count, row_count)
                parsed[column.name] = values.alias(column.name)
                decimal: DecimalMark | None = "point" if has_float else None
                parser.formats[column.name] = ValueFormat("number", unit="", decimal=decimal)
    return parsed


def _summarize_columns(
    cells: pl.Series, numbers: pl.Series, row_count: int, is_point_certain: bool
) -> pl.DataFrame:
    """Return a row for each run of ``row_count`` cells."""
    cell, number = pl.col("cell"), pl.col("number")
    frame = pl.DataFrame(
        {"index": np.arange(len(cells)) // row_count, "cell": cells, "number": numbers}
    ).with_columns(
        is_plain=cell.str.contains(_PLAIN_NUMBER) & (number.abs() < MAX_EXACT_INTEGER),
        is_float=cell.cast(pl.Int64, strict=False).is_null() & cell.is_not_null(),
        has_point=pl.lit(True) if is_point_certain else cell.str.contains(CERTAIN_POINT),
        is_integer=number == number.round(),
    )
    # A column with few values and two spellings of one, as 1.1 and 1.10, may hold versions.
    has_no_versions = (number.n_unique() > MAX_CODE_COUNT) | (number.n_unique() == cell.n_unique())
    return frame.group_by("index", maintain_order=True).agg(
        pl.col("is_plain").all() & (cell.count() > 0) & has_no_versions,
        pl.col("is_float", "has_point").any(),
        pl.col("is_integer").all(),
    )
