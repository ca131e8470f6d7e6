"""Read the column that orders a table's rows in time."""

from typing import NamedTuple

import numpy as np

from ranvier.tables.frame_parser import FrameParser, read_numbers
from ranvier.tables.frames import Table
from ranvier.tables.scalars import parse_timestamp, validate_cells
from ranvier.tables.series import StorageType
from ranvier.tables.value_formats import ParseOptions
from ranvier.typing import Array


class Times(NamedTuple):
    values: Array
    """Numbers, or dates as seconds since 1970."""
    is_date: bool


def read_times(table: Table, name: str, options: ParseOptions | None = None) -> Times:
    """Parse the column ``name``, which may have no missing value."""
    parser = FrameParser(table, options or ParseOptions())
    parsed = parser.infer(table.get_column(table.names.index(name)), allow_codes=False)
    if parsed.storage is StorageType.DATETIME:
        times = parsed.to_floats()
    elif parsed.storage is StorageType.NUMERIC:
        times = read_numbers(parsed)
    else:
        times = parsed.apply(parse_timestamp)
    validate_cells(np.isnan(times), name, "the time is missing")
    return Times(times, parsed.storage is not StorageType.NUMERIC)
