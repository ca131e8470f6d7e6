"""Emit a tabular estimator's encoding, binning and ensemble as ONNX nodes."""

from typing import Any

import numpy as np

from ranvier.onnx_export.categories import emit_category_codes
from ranvier.onnx_export.graph import Graph, Tensor
from ranvier.onnx_export.networks import emit_logits
from ranvier.onnx_export.operators import emit_activation
from ranvier.onnx_export.text import emit_text_inputs
from ranvier.recipe import Ensemble
from ranvier.recipe.binning import Binning
from ranvier.tables import Encoder, Role
from ranvier.tables.column_encoders import NumericEncoder
from ranvier.tables.encoder_types import get_category_encoder
from ranvier.tables.text.encoder import TextEncoder
from ranvier.typing import Array


def add_column_inputs(graph: Graph, encoder: Encoder) -> dict[str, Tensor]:
    """Add an input for every used column, named after the column if ONNX allows the name."""
    columns = {}
    for index, (name, info) in enumerate(encoder.schema.items()):
        if info.role.is_used:
            input_name = name.encode(errors="replace").decode().replace("\0", "?") or f"x{index}"
            while input_name != name and input_name in encoder.schema:
                input_name += "_"
            dtype = object if info.role is Role.CATEGORY or info.role.is_text else np.float64
            columns[name] = graph.add_input(input_name, dtype)
    return columns


def emit_encoding(columns: dict[str, Tensor], encoder: Encoder) -> Tensor:
    """Emit `Encoder.encode`, transposed: the result has shape (inputs, rows)."""
    numbers: list[Tensor] = []
    texts, categories, is_category = [], [], []
    for name, encoding in encoder.encodings.items():
        if category := get_category_encoder(encoding):
            texts.append(columns[name])
            categories.append(category)
        if isinstance(encoding, TextEncoder):
            numbers += emit_text_inputs(columns[name], encoding)
        elif isinstance(encoding, NumericEncoder):
            numbers += encoding.expand(columns[name])
        is_category += [bool(category)] + [False] * (len(encoding.sizes) - 1)
    first, *others = [*numbers, emit_category_codes(texts, categories)] if texts else numbers
    stacked = first.apply_operator("Concat", *others, axis=0).reshape(len(is_category), -1)
    return stacked.take(np.argsort(np.argsort(is_category, kind="stable")))


def emit_predictions(values: Tensor, ensemble: Ensemble) -> Any:
    """Emit `Ensemble.predict` on ``values`` from `emit_encoding`."""
    if generated := [
        item.compute(values.take([item.left]), values.take([item.right]))
        for item in ensemble.binning.generated
    ]:
        values = values.apply_operator("Concat", *generated, axis=0)
    positions = (
        _emit_binning(values, ensemble.binning).astype(np.float32).apply_operator("Transpose")
    )
    first, *others = (
        emit_logits(positions.astype(member.network.dtype), member.network).astype(np.float64)
        * (member.weight / ensemble.temperature)
        for member in ensemble.members
    )
    if ensemble.slopes is not None:
        logits = _emit_extrapolation(values, ensemble.binning, ensemble.slopes)
        others.append(logits / ensemble.temperature)
    output = ensemble.target_transform
    outputs = emit_activation(sum(others, first), output.activation) * output.scale + output.offset
    trend = output.trend
    return output.restore(
        outputs, trend and trend.compute(values.take([trend.input_index]).reshape(-1, 1))
    )


def _emit_extrapolation(values: Any, binning: Binning, slopes: Array) -> Any:
    """Emit `extrapolate_logits` on ``values`` of shape (inputs, rows)."""
    minimum, maximum = (limit[:, np.newaxis] for limit in binning.limits)
    limits = binning.excess_limits[:, np.newaxis]
    excess: Any = np.clip(values - np.clip(values, minimum, maximum), -limits, limits)
    excess = np.where(values.is_nan(), 0.0, excess)
    return excess.apply_operator("Transpose").apply_operator("MatMul", slopes)


def _emit_binning(values: Any, binning: Binning) -> Any:
    """Binary-search the knots of all inputs at once, then interpolate linearly."""
    graph, counts = values.graph, np.diff(binning.starts)[:, np.newaxis]
    steps = int(counts.max() - 1).bit_length()
    knots, positions = (
        graph.add_constant(_pad_rows(array, counts, 2**steps))
        for array in (binning.knots, binning.positions)
    )

    def gather(table: Tensor, indices: Tensor) -> Tensor:
        return table.apply_operator("GatherElements", indices, axis=1)

    low = graph.add_constant(0, np.int32).expand_like(values)
    for step in 2 ** np.arange(steps)[::-1]:
        low = low + (values >= gather(knots, low + step)).astype(np.int32) * step
    low = np.minimum(low, counts - 2)
    # Halving keeps the difference of two finite numbers from overflowing.
    left, right = (gather(knots, index) * 0.5 for index in (low, low + 1))
    fraction = (values * 0.5 - left) / (right - left)
    fraction = np.where(fraction.is_nan(), 0.0, np.clip(fraction, 0.0, 1.0))
    start, stop = (gather(positions, index) for index in (low, low + 1))
    interpolated = fraction * (stop - start) + start
    return np.where(values.is_nan(), binning.missing[:, np.newaxis], interpolated)


def _pad_rows(numbers: Array, counts: Array, width: int) -> Array:
    table = np.full((len(counts), width), np.inf)
    table[np.arange(width) < counts] = numbers
    return table
