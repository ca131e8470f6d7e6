"""Extend a fitted encoder to the categories and ranges of new rows."""

from dataclasses import replace

import numpy as np

from ranvier.tables.categories import MAX_CATEGORIES, UNSEEN, CategoricalEncoder, count_texts
from ranvier.tables.column_encoders import NumericEncoder, compute_familiar_range
from ranvier.tables.encoder_types import ColumnEncoder
from ranvier.tables.encoding import Encoder
from ranvier.tables.frames import Table
from ranvier.tables.series import Column, Floats


def extend_encoder(encoder: Encoder, table: Table, values: Floats) -> Encoder:
    """Return a copy that knows the rows of ``table``, which ``encoder`` encodes as ``values``.

    Roles, calendar features, text models and the codes of the old categories are unchanged.
    """
    encodings, index = dict[str, ColumnEncoder](), 0
    for name, encoding in encoder.encodings.items():
        if isinstance(encoding, NumericEncoder):
            encoding = _extend_range(encoding, values[:, index])
        elif isinstance(encoding, CategoricalEncoder):
            encoding = _extend_categories(encoding, encoder.get_column(table, name))
        elif encoding.category:
            category = _extend_categories(encoding.category, encoder.get_column(table, name))
            encoding = replace(encoding, category=category)
        encodings[name], index = encoding, index + len(encoding.sizes)
    return replace(encoder, encodings=encodings)


def _extend_categories(encoding: CategoricalEncoder, column: Column) -> CategoricalEncoder:
    counts = count_texts(column)
    unseen = {text: count for text, count in counts.items() if encoding.read(text) == UNSEEN}
    added = CategoricalEncoder.from_counts(unseen, encoding.na_values)
    categories = (encoding.categories + added.categories)[:MAX_CATEGORIES]
    unseen_fraction = added.unseen_fraction * sum(unseen.values()) / counts.total()
    unseen_fraction = max(unseen_fraction, encoding.unseen_fraction)
    return replace(encoding, categories=categories, unseen_fraction=unseen_fraction)


def _extend_range(encoding: NumericEncoder, numbers: Floats) -> NumericEncoder:
    distinct = np.unique(
        np.append(numbers[~np.isnan(numbers)], [encoding.minimum, encoding.maximum])
    )
    minimum, maximum = distinct[[0, -1]].tolist()
    if (minimum, maximum) == (encoding.minimum, encoding.maximum):
        return encoding
    bounds = *encoding.familiar_ranges[0], *compute_familiar_range(distinct)
    familiar_range = min(bounds), max(bounds)
    return replace(encoding, minimum=minimum, maximum=maximum, familiar_range=familiar_range)
