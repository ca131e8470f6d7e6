"""Size limits for tables. Each exceeds realistic use and fails before memory runs out."""

MAX_COLUMNS = 50_000
MAX_CLASSES = 5_000
# Rows times network inputs: 16 GB in float32.
MAX_ENCODED_NUMBERS = 4_000_000_000
# Rows times columns of a table that is read into memory.
MAX_CELLS = 2_000_000_000
MAX_CELL_CHARACTERS = 1_000_000
MAX_TEXT_CHARACTERS = 100_000
MAX_LINE_BYTES = 50_000_000
# Tables shrink 3 to 50 times under gzip, and one repeated byte 1,000 times.
MAX_GZIP_RATIO = 500
GZIP_RATIO_EXEMPT_BYTES = 250_000_000
MAX_WORKBOOK_BYTES = 1_000_000_000
MAX_SHEET_CELLS = 50_000_000
# Rows that leave out their empty cells can make a small file a huge table.
MAX_CELLS_PER_BLOCK = 100_000_000


def check_column_count(count: int) -> None:
    """Raise a `ValueError` if ``count`` exceeds `MAX_COLUMNS`."""
    if count > MAX_COLUMNS:
        raise ValueError(
            f"The table has {count:,} columns; the limit is {MAX_COLUMNS:,}. "
            "Each example should be a row, and each feature a column."
        )


def check_cell_count(count: int) -> None:
    """Raise a `ValueError` if ``count`` exceeds `MAX_CELLS`."""
    if count > MAX_CELLS:
        raise ValueError(f"The table exceeds the in-memory limit of {MAX_CELLS:,} cells.")
