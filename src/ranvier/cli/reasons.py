"""The output columns of `ranvier predict --explain`."""

from typing import Any

import numpy as np
import polars as pl

from ranvier.adapters import get_adapter
from ranvier.explanation import Explainer
from ranvier.tables import as_table
from ranvier.tabular_model import TabularModel
from ranvier.typing import Array

_BLOCK_ELEMENTS = 1 << 21
"""The maximum number of Shapley values in memory, for a model with many columns or classes."""


def create_reason_columns(
    model: TabularModel, features: pl.DataFrame | Array, count: int
) -> list[pl.Series]:
    """Return the base value, and each row's ``count`` columns of largest absolute Shapley value.

    A classifier's values are those of the predicted class's probability.
    """
    adapter = get_adapter(model)
    output_count = len(adapter.classes or adapter.target_names)
    size = max(1, _BLOCK_ELEMENTS // (output_count * adapter.input_count))
    blocks = (features[start : start + size] for start in range(0, len(features), size))
    return pl.concat(_tabulate_reasons(model, block, count) for block in blocks).get_columns()


def _tabulate_reasons(
    model: TabularModel, features: pl.DataFrame | Array, count: int
) -> pl.DataFrame:
    adapter, predictor, table = get_adapter(model), model.predictor, as_table(features)
    explainer = Explainer(predictor.encoder, predictor.ensemble, predictor.max_threads)
    explanation = explainer.explain(table, None, None, adapter.classes or adapter.target_names)
    rows = np.arange(len(features))
    is_used = np.isin(explanation.feature_names, predictor.encoder.schema.used)
    names = pl.Series(explanation.feature_names).filter(is_used)
    cells, values = explanation.display_data[:, is_used], explanation.values[:, is_used]
    values, base_values = np.atleast_3d(values), explanation.base_values.reshape(len(rows), -1)
    outputs: dict[str, Any] = {"": 0}
    if adapter.is_classifier:
        outputs = {"": predictor.predict_class_indices(table, adapter.decision_rule)}
    elif len(explanation.output_names) > 1:
        outputs = {f"_{name}": index for index, name in enumerate(explanation.output_names)}
    columns: dict[str, Any] = {}
    for suffix, output in outputs.items():
        columns[f"base_value{suffix}"], effects = base_values[rows, output], values[rows, :, output]
        order = np.argsort(-abs(effects), axis=1, kind="stable")[:, :count]
        for rank, selected in enumerate(order.T, 1):
            texts = [None if cell is None else str(cell) for cell in cells[rows, selected]]
            columns[f"reason_{rank}{suffix}"] = names.gather(selected)
            columns[f"value_{rank}{suffix}"] = pl.Series(texts, dtype=pl.String)
            columns[f"effect_{rank}{suffix}"] = effects[rows, selected]
    return pl.DataFrame(columns)
