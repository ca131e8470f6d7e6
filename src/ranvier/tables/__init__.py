"""Read table files, infer column types and roles, and encode rows as matrices."""

from ranvier.tables.column_names import find_column
from ranvier.tables.encoding import Encoder
from ranvier.tables.frames import Table, as_table
from ranvier.tables.out_of_distribution import OutOfDistributionCounts
from ranvier.tables.reading import read_table
from ranvier.tables.scalars import CellError
from ranvier.tables.schema import ColumnInfo, Role, Schema

__all__ = [
    "CellError",
    "ColumnInfo",
    "Encoder",
    "OutOfDistributionCounts",
    "Role",
    "Schema",
    "Table",
    "as_table",
    "find_column",
    "read_table",
]
