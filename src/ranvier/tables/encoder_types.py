"""The union of the column encoders."""

from ranvier.tables.categories import CategoricalEncoder
from ranvier.tables.column_encoders import NumericEncoder
from ranvier.tables.text.encoder import TextEncoder

ColumnEncoder = NumericEncoder | CategoricalEncoder | TextEncoder


def get_category_encoder(encoding: ColumnEncoder) -> CategoricalEncoder | None:
    """Return the encoder of the column's first input, if that is a category."""
    if isinstance(encoding, TextEncoder):
        return encoding.category
    return encoding if isinstance(encoding, CategoricalEncoder) else None
