"""A uniform interface to the supported model types. `get_adapter` wraps a model in its adapter.

Importing this module imports neither scikit-learn nor Polars.
"""

import sys
import threading
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import singledispatch
from typing import TYPE_CHECKING, Any

import numpy as np

from ranvier.data.decisions import DecisionRule
from ranvier.exceptions import UnfamiliarValueWarning
from ranvier.typing import Array

if TYPE_CHECKING:
    from ranvier.tables import Encoder


@dataclass
class ModelAdapter:
    """A view of a fitted model. The defaults follow scikit-learn's conventions."""

    model: Any

    @property
    def inner(self) -> ModelAdapter:
        """The adapter of the network or estimator inside any pipeline or target transformer."""
        return self

    @property
    def preprocessors(self) -> Sequence[Any]:
        """The pipeline steps that transform the inputs."""
        return ()

    @property
    def classes(self) -> list[Any]:
        """The labels of a classifier's probability columns; empty for any other model."""
        return list(np.asarray(getattr(self.model, "classes_", [])).tolist())

    @property
    def decision_rule(self) -> DecisionRule:
        """How a classifier derives its labels from its probabilities."""
        return DecisionRule(self.classes)

    @property
    def is_classifier(self) -> bool:
        return hasattr(self.model, "predict_proba")

    @property
    def is_multilabel(self) -> bool:
        return False

    @property
    def supports_intervals(self) -> bool:
        """Whether the model has ``predict_interval``."""
        return hasattr(self.model, "predict_interval")

    @property
    def feature_names(self) -> list[str] | None:
        """scikit-learn's ``feature_names_in_``, or None if training had no string column names."""
        names = getattr(self.model, "feature_names_in_", None)
        return None if names is None else list(names)

    @property
    def target_names(self) -> Sequence[str]:
        """The names of the target columns; empty if the model does not store them."""
        return ()

    @property
    def input_count(self) -> int:
        return int(self.model.n_features_in_)

    @property
    def encoder(self) -> Encoder | None:
        """The encoder of a model that takes a raw table. Its ``schema`` is the model's."""
        return None

    @property
    def layer_sizes(self) -> Sequence[tuple[int, ...]]:
        """The layer sizes, including the input layer, of each network in the model."""
        return ()

    def predict_outputs(self, X: Any) -> Array:
        """Return probabilities, regression predictions or network outputs for the rows ``X``.

        The shape is the model's own, and `UnfamiliarValueWarning` is suppressed.
        """
        predict = self.model.predict_proba if self.is_classifier else self.model.predict
        with warnings.catch_warnings(action="ignore", category=UnfamiliarValueWarning):
            outputs: Array = predict(X)
        return outputs

    def to_local(self) -> ModelAdapter:
        """Return the adapter of an equivalent model that needs no cluster."""
        return self

    def get_type_name(self) -> str:
        """Return the type name for model files. A subclass is rejected: its code is not saved."""
        cls = type(self.model)
        if _dispatch.registry.get(cls) in _SERIALIZABLE_ADAPTERS:
            return cls.__name__
        hint = " Convert it with Network.from_sklearn." if isinstance(self, MLPAdapter) else ""
        hint = " Convert it with Network.from_torch." if isinstance(self, TorchAdapter) else hint
        hint = " Pass its best_estimator_." if hasattr(self.model, "best_estimator_") else hint
        raise TypeError(
            f"the model must be Ranvier's {', '.join(MODEL_TYPES[:-2])}, or an MLP with a"
            f" StandardScaler on its inputs or targets, not a {cls.__module__}.{cls.__qualname__}."
            f"{hint}"
        )


class NetworkAdapter(ModelAdapter):
    @property
    def input_count(self) -> int:
        return int(self.model.input_count)

    @property
    def layer_sizes(self) -> Sequence[tuple[int, ...]]:
        return [self.model.sizes]

    def predict_outputs(self, X: Any) -> Array:
        return np.asarray(self.model(X))


class TorchAdapter(ModelAdapter):
    """A PyTorch module, which is converted to a `Network` for a diagnosis or a report."""


class MLPAdapter(ModelAdapter):
    """Ranvier's MLP estimators, whose fitted attributes include scikit-learn's."""

    @property
    def is_multilabel(self) -> bool:
        return bool(self.model.out_activation_ == "logistic" and self.model.n_outputs_ > 1)

    @property
    def layer_sizes(self) -> Sequence[tuple[int, ...]]:
        return [(len(self.model.coefs_[0]), *map(len, self.model.intercepts_))]


class SklearnMLPAdapter(MLPAdapter):
    """scikit-learn's MLP estimators, which can be diagnosed but not saved."""


class TabularAdapter(ModelAdapter):
    @property
    def decision_rule(self) -> DecisionRule:
        return self.model._get_decision_rule() if self.is_classifier else DecisionRule()

    @property
    def target_names(self) -> Sequence[str]:
        return getattr(self.model, "target_names_", ())  # A classifier's file may omit them.

    @property
    def encoder(self) -> Encoder:
        encoder: Encoder = self.model._get_fitted_encoder()
        return encoder

    @property
    def layer_sizes(self) -> Sequence[tuple[int, ...]]:
        return [member.network.sizes for member in self.model.ensemble_.members]


class DaskAdapter(TabularAdapter):
    def to_local(self) -> ModelAdapter:
        is_subclass = type(self.model) not in _dispatch.registry  # It would lose its overrides.
        return self if is_subclass else get_adapter(self.model.to_local())


class TabularModelAdapter(ModelAdapter):
    """A `TabularModel`, which only predicts. ``X`` is a table in memory."""

    @property
    def classes(self) -> list[Any]:
        return list(self.decision_rule.classes)

    @property
    def decision_rule(self) -> DecisionRule:
        classes = self.model.classes
        return classes.create_decision_rule(self.model.threshold) if classes else DecisionRule()

    @property
    def is_classifier(self) -> bool:
        return self.model.classes is not None

    @property
    def supports_intervals(self) -> bool:
        return not self.is_classifier

    @property
    def target_names(self) -> Sequence[str]:
        return self.model.target_names or ()

    @property
    def input_count(self) -> int:
        return len(self.encoder.schema)

    @property
    def encoder(self) -> Encoder:
        encoder: Encoder = self.model.predictor.encoder
        return encoder

    def predict_outputs(self, X: Any) -> Array:
        from ranvier.tables import as_table

        return np.asarray(self.model.predictor.predict_outputs(as_table(X)))


class _WrapperAdapter(ModelAdapter):
    @property
    def decision_rule(self) -> DecisionRule:
        return self.inner.decision_rule

    @property
    def is_multilabel(self) -> bool:
        return self.inner.is_multilabel

    @property
    def layer_sizes(self) -> Sequence[tuple[int, ...]]:
        return self.inner.layer_sizes


class PipelineAdapter(_WrapperAdapter):
    @property
    def inner(self) -> ModelAdapter:
        return get_adapter(self.model[-1]).inner

    @property
    def preprocessors(self) -> Sequence[Any]:
        return [step for _, step in self.model.steps[:-1]]


class TransformedTargetAdapter(_WrapperAdapter):
    @property
    def inner(self) -> ModelAdapter:
        return get_adapter(self.model.regressor_).inner

    @property
    def preprocessors(self) -> Sequence[Any]:
        return get_adapter(self.model.regressor_).preprocessors


_ADAPTERS = (
    ("ranvier.network", "Network", NetworkAdapter),
    ("ranvier.estimators.mlp.classifier", "MLPClassifier", MLPAdapter),
    ("ranvier.estimators.mlp.regressor", "MLPRegressor", MLPAdapter),
    ("ranvier.estimators.tabular", "TabularClassifier", TabularAdapter),
    ("ranvier.estimators.tabular", "TabularRegressor", TabularAdapter),
    ("ranvier.tabular_model", "TabularModel", TabularModelAdapter),
    ("sklearn.pipeline", "Pipeline", PipelineAdapter),
    ("sklearn.compose", "TransformedTargetRegressor", TransformedTargetAdapter),
    ("sklearn.neural_network", "MLPClassifier", SklearnMLPAdapter),
    ("sklearn.neural_network", "MLPRegressor", SklearnMLPAdapter),
    ("ranvier.cluster", "DaskTabularClassifier", DaskAdapter),
    ("ranvier.cluster", "DaskTabularRegressor", DaskAdapter),
    ("torch.nn", "Module", TorchAdapter),
)
_SERIALIZABLE_ADAPTERS = {adapter for *_, adapter in _ADAPTERS} - {
    SklearnMLPAdapter,
    TabularModelAdapter,
    DaskAdapter,
    TorchAdapter,
}
MODEL_TYPES = tuple(name for _, name, adapter in _ADAPTERS if adapter in _SERIALIZABLE_ADAPTERS)
"""The type names that a model file can hold."""

_REGISTRY_LOCK = threading.Lock()


@singledispatch
def _dispatch(model: Any) -> ModelAdapter:
    return ModelAdapter(model)


def get_adapter(model: Any) -> ModelAdapter:
    """Return the adapter for the type of ``model``, or a plain `ModelAdapter` if it is unknown."""
    with _REGISTRY_LOCK:
        # Register only the classes in `_ADAPTERS` that are imported: the others have no instances.
        for module_name, class_name, adapter_type in _ADAPTERS:
            cls = getattr(sys.modules.get(module_name), class_name, None)
            if cls is not None and cls not in _dispatch.registry:
                _dispatch.register(cls, adapter_type)
        return _dispatch(model)
