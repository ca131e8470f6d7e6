"""Build the complete graph and the verification case for each model type."""

import warnings
from collections.abc import Callable
from functools import singledispatch
from typing import Any

import numpy as np

from ranvier.adapters import ModelAdapter, NetworkAdapter, TabularAdapter
from ranvier.data.decisions import DecisionRule
from ranvier.exceptions import UnfamiliarValueWarning
from ranvier.network import Network
from ranvier.onnx_export import tables, verification_inputs
from ranvier.onnx_export.graph import Graph, Tensor
from ranvier.onnx_export.networks import emit_logits
from ranvier.onnx_export.operators import emit_activation
from ranvier.onnx_export.verification import VerificationCase, verify_graph
from ranvier.typing import Array


def build_verified_graph(adapter: ModelAdapter, model_type: str) -> tuple[bytes, Graph, int, float]:
    """Return the serialized graph, its builder, and the results of `verify_graph`."""
    graph, metadata = Graph(), dict[str, Any]()
    with warnings.catch_warnings():
        # The verification rows are an array without feature names, in training column order.
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        warnings.simplefilter("ignore", UnfamiliarValueWarning)
        case = _build_graph(adapter, graph, metadata)
        if adapter.is_classifier:
            metadata["classes"] = _convert_labels(adapter.model.classes_).tolist()
        content = graph.serialize(model_type, metadata)
        return content, graph, *verify_graph(content, adapter.model, case)


@singledispatch
def _build_graph(adapter: ModelAdapter, graph: Graph, metadata: dict[str, Any]) -> VerificationCase:
    """Emit an MLP with its scalers. The other model types are registered below."""
    from ranvier.formats.pipelines import unwrap_pipeline

    model = adapter.model
    mlp, input_scaler, target_scaler = unwrap_pipeline(model)
    net = mlp.network_
    x = graph.add_input("X", net.dtype, net.input_count)
    rows, magnitudes = verification_inputs.generate_network_inputs(net)
    if input_scaler:
        mean, std = _get_mean_and_std(input_scaler)
        x, rows = (x - mean) / std, rows * std + mean
    if adapter.feature_names:
        metadata["columns"] = adapter.feature_names
    outputs, rows = _emit_outputs(x, net), rows.astype(net.dtype)

    def get_networks(estimator: Any) -> list[Network]:
        return [unwrap_pipeline(estimator).mlp.network_]

    # The rows are copied because a scaler with copy=False modifies its input.
    if adapter.is_classifier:
        _add_classifier_outputs(outputs, net.sizes[-1], model.classes_, mlp._is_multiclass)
        labels = model.predict(rows.copy())
        labels = _convert_labels(labels.toarray() if hasattr(labels, "toarray") else labels)
        return VerificationCase(
            {"X": rows},
            lambda m: m.predict_proba(rows.copy()),
            _get_unit_scale,
            get_networks,
            labels,
        )
    if target_scaler:
        mean, std = _get_mean_and_std(target_scaler)
        outputs = outputs * std + mean
    _add_regressor_output(
        outputs, net.sizes[-1], keeps_column=getattr(model, "_training_dim", 1) > 1
    )
    return VerificationCase(
        {"X": rows},
        lambda m: m.predict(rows.copy()),
        _make_scale_function(magnitudes),
        get_networks,
    )


@_build_graph.register
def _build_network(adapter: NetworkAdapter, graph: Graph, _: object) -> VerificationCase:
    net = adapter.model
    x = graph.add_input("X", net.dtype, net.input_count)
    graph.add_output("outputs", _emit_outputs(x, net), net.sizes[-1])
    rows, magnitudes = verification_inputs.generate_network_inputs(net)
    rows = rows.astype(net.dtype)
    return VerificationCase(
        {"X": rows}, lambda m: m(rows), _make_scale_function(magnitudes), lambda m: [m]
    )


@_build_graph.register
def _build_tabular(
    adapter: TabularAdapter, graph: Graph, metadata: dict[str, Any]
) -> VerificationCase:
    model = adapter.model
    encoder, output = adapter.encoder, model.ensemble_.target_transform
    columns = tables.add_column_inputs(graph, encoder)
    metadata["columns"] = [
        {"name": name, "input": tensor.name, "role": encoder.schema[name].role.value}
        for name, tensor in columns.items()
    ]
    metadata["targets"] = model.target_names_
    outputs = tables.emit_predictions(tables.emit_encoding(columns, encoder), model.ensemble_)
    rows, arrays = verification_inputs.generate_table_inputs(encoder)
    feed = {tensor.name: arrays[name] for name, tensor in columns.items()}

    def get_networks(estimator: Any) -> list[Network]:
        return [member.network for member in estimator.ensemble_.members]

    if adapter.is_classifier:
        if (rule := adapter.decision_rule).threshold is None:
            _add_classifier_outputs(
                outputs, len(model.classes_), model.classes_, is_multiclass=True
            )
        else:
            _add_threshold_outputs(outputs, model.classes_, rule)
            metadata |= {"threshold": rule.threshold, "positive_index": rule.positive_index}
        labels = _convert_labels(model.predict(rows))
        return VerificationCase(
            feed, lambda m: m.predict_proba(rows), _get_unit_scale, get_networks, labels, rule
        )
    _add_regressor_output(outputs, model.n_outputs_)

    def get_scale(expected: Array) -> Any:
        if output.log_shift is not None:  # An error in a logarithm is a relative one.
            return ((expected + output.log_shift) * output.scale.clip(1)).reshape(expected.shape)
        return np.maximum(abs(expected - output.offset), output.scale).reshape(expected.shape)

    return VerificationCase(feed, lambda m: m.predict(rows), get_scale, get_networks)


def _emit_outputs(x: Tensor, net: Network) -> Any:
    """Give NaN for a non-finite row, which the model rejects and a Relu could mask."""
    zero_or_nan = (x - x).apply_operator("ReduceSum", np.array([1], np.int64))
    return emit_activation(emit_logits(x, net), net.activations[-1]) + zero_or_nan


def _add_classifier_outputs(outputs: Any, count: int, classes: Array, is_multiclass: bool) -> None:
    graph = outputs.graph
    if count > 1 and not is_multiclass:
        graph.add_output("label", (outputs > 0.5).astype(np.int64), count)
    else:
        if count == 1:
            outputs, count = (1 - outputs).apply_operator("Concat", outputs, axis=1), 2
        # With a single training class, both indices map to it.
        labels = graph.add_constant(_convert_labels(classes).take(range(count), mode="clip"))
        indices = outputs.apply_operator("ArgMax", dtype=np.int64, axis=1, keepdims=0)
        graph.add_output("label", labels.take(indices))
    graph.add_output("probabilities", outputs, count)


def _add_threshold_outputs(outputs: Any, classes: Array, rule: DecisionRule) -> None:
    graph, index = outputs.graph, rule.positive_index
    labels = graph.add_constant(_convert_labels(classes)[[1 - index, index]])
    is_positive = outputs.take([index], axis=1).reshape(-1) >= rule.threshold
    graph.add_output("label", labels.take(is_positive.astype(np.int64)))
    graph.add_output("probabilities", outputs, 2)


def _add_regressor_output(outputs: Tensor, count: int, keeps_column: bool = False) -> None:
    if count > 1 or keeps_column:
        outputs.graph.add_output("prediction", outputs, count)
    else:
        outputs.graph.add_output("prediction", outputs.reshape(-1))


def _convert_labels(labels: Array) -> Array:
    """Keep numeric and boolean labels, and convert the others to strings."""
    if labels.dtype.kind in "biuf":
        return labels
    texts = (item.decode(errors="replace") if isinstance(item, bytes) else item for item in labels)
    return np.array([str(text) for text in texts], object)


def _get_mean_and_std(scaler: Any) -> tuple[Any, Any]:
    return scaler.mean_ if scaler.with_mean else 0.0, scaler.scale_ if scaler.with_std else 1.0


def _get_unit_scale(probabilities: Array) -> float:
    return 1.0


def _make_scale_function(magnitudes: Array) -> Callable[[Array], Array]:
    """A row's scale is the largest output among rows of magnitude up to its own, or up to 1."""

    def get_scale(expected: Array) -> Array:
        largest = abs(expected).reshape(len(expected), -1).max(axis=1)
        is_included = magnitudes <= np.maximum(magnitudes, 1)[:, np.newaxis]
        scales: Array = np.where(is_included, largest, 0).max(axis=1)
        return scales.reshape(-1, *[1] * (expected.ndim - 1))

    return get_scale
