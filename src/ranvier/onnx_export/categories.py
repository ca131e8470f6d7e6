"""Emit `CategoricalEncoder.read` as ONNX nodes, for all categorical columns at once."""

from collections.abc import Sequence

import numpy as np

from ranvier.onnx_export.graph import Tensor
from ranvier.onnx_export.string_normalization import (
    add_trailing_dot,
    emit_case_fold,
    emit_collapse_whitespace,
    emit_string_concat,
)
from ranvier.tables.categories import UNSEEN, CategoricalEncoder
from ranvier.tables.scalars import BOOLEAN_VALUES, normalize_category, normalize_text

_NO_MATCH = -2.0
"""The default of a lookup table: the value must be looked up in the next table."""


def emit_category_codes(
    columns: Sequence[Tensor], encodings: Sequence[CategoricalEncoder]
) -> Tensor:
    """Return the concatenated codes of ``columns``. An exact match needs only one lookup."""
    graph = columns[0].graph
    exact_codes = [
        graph.emit_lookup(column, _build_exact_table(encoding), _NO_MATCH)
        for column, encoding in zip(columns, encodings, strict=True)
    ]
    codes = graph.add_node("Concat", *exact_codes, axis=0)
    indices = (codes == _NO_MATCH).apply_operator("NonZero", dtype=np.int64).reshape(-1)

    def retry() -> Tensor:
        texts = graph.add_node("Concat", *columns, axis=0).take(indices)
        column_indices = indices / columns[0].apply_operator("Size", dtype=np.int64)
        updates = _emit_normalized_lookup(texts, column_indices, encodings)
        return codes.apply_operator("ScatterElements", indices, updates)

    return graph.emit_if(indices.apply_operator("Size") > 0, codes, retry).astype(np.float64)


def _list_missing_markers(encoding: CategoricalEncoder) -> list[str]:
    """Sort the markers, so that the graph is deterministic."""
    return sorted(encoding.missing_markers)


def _build_exact_table(encoding: CategoricalEncoder) -> dict[str, float]:
    texts = (*encoding.categories, *_list_missing_markers(encoding))
    return {text: encoding.read(text) for text in texts}


def _emit_normalized_lookup(
    texts: Tensor, column_indices: Tensor, encodings: Sequence[CategoricalEncoder]
) -> Tensor:
    """Look up normalized strings in two tables whose keys are prefixed with the column index."""
    by_text, by_key, keys, graph = {}, {}, set[str](), texts.graph
    for column, encoding in enumerate(encodings):
        normalized = [normalize_category(text) for text in encoding.categories]
        codes = {key: int(index) for key, index in encoding.indices_by_key.items()}
        keys.update(codes)
        # Case-sensitive entries: variants that are separate categories, and markers like "NA".
        cased = [text for i, text in enumerate(encoding.categories) if codes[normalized[i]] != i]
        for text in (*reversed(cased), *_list_missing_markers(encoding)):
            by_text[f"{column} {' '.join(text.split())}"] = encoding.read(f" {text}")
        # The graph does not normalize very long numbers, so their training form is listed too.
        pairs = zip(map(normalize_text, encoding.categories), normalized, strict=True)
        booleans = ((word, str(key)) for word, key in BOOLEAN_VALUES.items() if str(key) in codes)
        for text, key in (*pairs, *booleans, *zip(codes, codes, strict=True)):
            for variant in (text, key):
                by_key[f"{column} {add_trailing_dot(variant)}"] = codes[key]

    unique, _, inverse = graph.add_multi_output_node(
        "Unique", [texts], [object, np.int64, np.int64], sorted=0
    )
    collapsed = emit_collapse_whitespace(unique)
    categories = (text for encoding in encodings for text in encoding.categories)
    folded = emit_case_fold(collapsed, keys, categories)
    prefixes = column_indices.astype(object)
    first, second = (
        graph.emit_lookup(emit_string_concat(prefixes, " ", strings.take(inverse)), table, default)
        for strings, table, default in ((collapsed, by_text, _NO_MATCH), (folded, by_key, UNSEEN))
    )
    is_unmatched: Tensor = first == _NO_MATCH
    return is_unmatched.select(second, first)
