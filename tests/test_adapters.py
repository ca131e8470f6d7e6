"""`get_adapter` describes every model type through one interface."""

import importlib

import numpy as np
import pandas as pd
import pytest
from sklearn import neural_network
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ranvier as rv
from ranvier import adapters
from ranvier.adapters import get_adapter
from ranvier.recipe import Plain

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 3)), columns=["a", "b", "c"])


@pytest.mark.parametrize(("module_name", "class_name", "expected"), adapters._ADAPTERS)
def test_registered_class_and_subclass_dispatch_to_adapter(module_name, class_name, expected):
    if expected is adapters.TorchAdapter:
        pytest.importorskip("torch")
    cls = getattr(importlib.import_module(module_name), class_name)
    subclass = type(class_name, (cls,), {})
    assert type(get_adapter(object.__new__(cls))) is expected
    assert type(get_adapter(object.__new__(subclass))) is expected
    with pytest.raises(TypeError, match="the model must be Ranvier's"):
        get_adapter(object.__new__(subclass)).to_local().get_type_name()


def test_network_adapter_returns_network_outputs():
    net = rv.Network([3, 4, 2], seed=0)
    adapter = get_adapter(net)
    assert (adapter.get_type_name(), adapter.input_count) == ("Network", 3)
    assert (adapter.layer_sizes, adapter.classes, adapter.encoder) == ([(3, 4, 2)], [], None)
    np.testing.assert_array_equal(adapter.predict_outputs(X.to_numpy()), net(X.to_numpy()))


@pytest.mark.parametrize("cls", [rv.MLPClassifier, neural_network.MLPClassifier])
def test_pipeline_adapter_describes_multilabel_classifier(cls):
    model = make_pipeline(StandardScaler(), cls((4,), max_iter=2, random_state=0))
    adapter = get_adapter(model.fit(X, (X > 0).to_numpy()[:, :2]))
    assert adapter.is_classifier
    assert adapter.is_multilabel
    assert (adapter.classes, adapter.feature_names) == ([0, 1], ["a", "b", "c"])
    assert adapter.layer_sizes == [(3, 4, 2)]
    np.testing.assert_array_equal(adapter.predict_outputs(X), model.predict_proba(X))


def test_inner_unwraps_nested_wrappers():
    pipeline = make_pipeline(
        StandardScaler(), rv.MLPRegressor(hidden_layer_sizes=4, max_iter=2, random_state=0)
    )
    model = TransformedTargetRegressor(pipeline, transformer=StandardScaler()).fit(X, X["a"])
    adapter = get_adapter(model)
    assert adapter.inner.model is model.regressor_[-1]
    assert adapter.preprocessors == [model.regressor_[0]]
    assert not adapter.is_classifier
    assert not adapter.supports_intervals


def test_tabular_adapter_exposes_encoder_targets_and_intervals():
    model = rv.TabularRegressor(plain=Plain(hidden=(4,), epochs=1), random_state=0)
    adapter = get_adapter(model.fit(X[["a", "b"]], X["c"]))
    assert adapter.encoder is model.encoder_
    assert (adapter.target_names, adapter.input_count) == (["c"], 2)
    assert adapter.supports_intervals


def test_unknown_estimator_gets_default_adapter():
    model = LinearRegression().fit(X, X["a"])
    adapter = get_adapter(model)
    assert type(adapter) is adapters.ModelAdapter
    np.testing.assert_array_equal(adapter.predict_outputs(X), model.predict(X))
