"""A tiny fitted model of each type. Run this file to add the format version's missing fixtures."""

import copy
import dataclasses
import functools
import json
import warnings
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ranvier as rv
from ranvier import activations as act
from ranvier import formats
from ranvier.engine.embedding import Embedding, HierarchicalBasis
from ranvier.recipe import Plain

X = np.sin(np.arange(120.0).reshape(40, 3) ** 2).round(2) * [1, 2, 3]
CONTINUOUS_TARGETS = np.column_stack([X.sum(axis=1) * 1000 + 200_000, X[:, 0] * X[:, 1]])
LABELS = np.array(["ash", "élm", "oak"])[X.argmax(axis=1)]
TABLE = pl.DataFrame(
    {
        "Id": range(40),
        "size": np.where(np.arange(40) % 9, X[:, 0], np.nan),
        "town": ["Oslo", "New York", "São Paulo", None] * 9 + ["a", "b", "c", "d"],
        "sold": [datetime(2020, 1, 1) + timedelta(hours=337 * row) for row in range(40)],
    }
)
NEW_ROWS = pl.DataFrame(
    {
        "size": [0.3, None, 1e9, -0.7],
        "town": ["Oslo", " new york", "Lima", None],
        "cost": [0.2, 1.0, None, -0.9],
        "remark": ["very good, 12", "a poor one", None, "Good"],
        "sold": [datetime(2020, 2, 29, 13), None, datetime(1950, 1, 1), datetime(2021, 3, 7)],
    }
)


class GoldenModel(NamedTuple):
    name: str
    model: Any
    state: Any


def define_snake():
    @act.define
    def snake(x, frequency=1.0):
        return x + np.sin(frequency * x) ** 2 / frequency

    return snake


def fit_model(model, *data, **options):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Training had not converged|A column-vector y")
        return model.fit(*data, **options)


def train_network(net, state=None):
    """Use momentum: Adam amplifies the rounding error in a bias before batch normalization."""
    options = {"epochs": 2, "batch_size": 16, "shuffle": False, "seed": 0, "average": 0.5}
    return rv.train(net, X, X[:, :2], None, "momentum", 0.01, state=state, **options)


def compute_predictions(name, model):
    """Return the result of every prediction method on four rows."""
    rows = NEW_ROWS if name.startswith("tabular") else X[:4]
    if isinstance(model, rv.Network):
        return {"outputs": model(rows)}
    predictions = {"predict": model.predict(rows)}
    if hasattr(model, "predict_proba"):
        predictions["predict_proba"] = model.predict_proba(rows)
    if hasattr(model, "predict_interval"):
        predictions["predict_interval"] = np.array(model.predict_interval(rows))
    if name == "tabular_distilled_regressor":
        predictions["predict_quantiles"] = model.predict_quantiles(rows)
    return predictions


def resume_training(name, model, state):
    """Continue training if the model has a training state."""
    if isinstance(model, rv.Network):
        train_network(model, state)
    elif name == "mlp_classifier":
        model.partial_fit(X, LABELS[::-1])
    elif name == "mlp_regressor":
        fit_model(model, X, X[:, :2])


def _make_network():
    hidden = [act.leaky_relu.using(slope=0.2), "tanh"]
    return rv.Network([3, 4, 3, 2], hidden, seed=0, normalization="batch")


def _make_custom_network():
    snake = define_snake().using(frequency=2)
    return rv.Network([3, 4, 2], snake, dtype="float64", seed=0, normalization="layer")


def _make_embedding_network():
    table = np.random.default_rng(0).normal(size=(7, 2))
    parent_indices = np.array([[0] * 3, [2] * 3, [1, 0, 2], *([row] * 3 for row in range(3, 7))])
    factors = np.array([[1, 0, 0]] * 2 + [[0.5] * 3] + [[1, 0, 0]] * 4, np.float32)
    basis = HierarchicalBasis(
        table[::-1] / 2, parent_indices, factors, np.array([0, 1e-9, 0]), np.ones((1, 3)), 2.0
    )
    embedding = Embedding(table, np.array([3, 2, 2]), np.array([2, 1, 2]), basis)
    return rv.Network([5, 4, 2], seed=0, embedding=embedding)


def _make_regressor(**options):
    return rv.MLPRegressor(hidden_layer_sizes=(4,), max_iter=3, random_state=0, **options)


def _make_tabular(cls, y, **options):
    """Return a model with two members, independent of the recipe's selection."""
    model = cls(plain=Plain((3,), "tanh", 0.03, epochs=9), columns={"town": "category"}, **options)
    first = model.fit(TABLE, y).ensemble_.members[0]
    second = first.network.copy()
    second.weights[0] *= -1.5
    members = (
        dataclasses.replace(first, weight=0.75),
        dataclasses.replace(first, network=second, weight=0.25),
    )
    model.ensemble_ = dataclasses.replace(model.ensemble_, members=members, temperature=1.25)
    return model


def _make_recipe_model(is_classifier):
    """Return a model with a text column and generated inputs; a trend or a tuned threshold."""
    rng, days = np.random.default_rng(0), np.arange(400)
    size, margin, is_good = rng.uniform(-300, 300, 400), rng.random(400), rng.random(400) < 0.5
    words = np.where(is_good, "good", "poor")
    table = pl.DataFrame(
        {
            "size": size,
            "cost": size - margin,
            "remark": [
                f"a rather {word} one, {day}" for word, day in zip(words, days, strict=True)
            ],
            "sold": [datetime(2019, 6, 1) + timedelta(days=day) for day in days.tolist()],
        }
    )
    y = 3 * margin + is_good + rng.normal(0, 0.1, 400)
    options = {"width": 16, "columns": {"remark": "text"}}
    if is_classifier:
        return rv.TabularClassifier(scoring="f1", **options).fit(table, y > 2.8)
    return rv.TabularRegressor(target_transform="log", **options).fit(table, np.exp(y + days / 50))


_FACTORIES = {
    "network": _make_network,
    "custom_network": _make_custom_network,
    "embedding_network": _make_embedding_network,
    "mlp_classifier": lambda: fit_model(
        rv.MLPClassifier([4], max_iter=3, batch_size=16, random_state=0), X, LABELS
    ),
    "mlp_regressor": lambda: fit_model(
        _make_regressor(solver="sgd", batch_size=16, early_stopping=True, warm_start=True),
        X,
        X[:, :2],
    ),
    "pipeline": lambda: fit_model(
        make_pipeline(StandardScaler(), rv.MLPClassifier(4, max_iter=3, random_state=0)),
        X * 100 + 7,
        X[:, 0] > 0,
    ),
    "scaled_targets": lambda: fit_model(
        TransformedTargetRegressor(
            make_pipeline(StandardScaler(), _make_regressor()), transformer=StandardScaler()
        ),
        X,
        CONTINUOUS_TARGETS[:, 0],
    ),
    "tabular_classifier": lambda: _make_tabular(
        rv.TabularClassifier, LABELS, class_weight={"oak": 2}
    ),
    "tabular_regressor": lambda: _make_tabular(
        rv.TabularRegressor, CONTINUOUS_TARGETS, loss="huber"
    ),
}
NAMES = list(_FACTORIES)
"""The models that are quick enough to fit in tests. The others are only fixtures."""
_FACTORIES |= {
    "tabular_distilled_classifier": lambda: _make_recipe_model(is_classifier=True),
    "tabular_distilled_regressor": lambda: _make_recipe_model(is_classifier=False),
}
FIXTURE_NAMES = list(_FACTORIES)


@functools.cache
def _get_cached_estimator(name):
    return _FACTORIES[name]()


def make_golden_model(name):
    if not name.endswith("network"):
        return GoldenModel(name, copy.deepcopy(_get_cached_estimator(name)), True)
    net = _FACTORIES[name]()
    return GoldenModel(name, net, train_network(net).state)


def _add_fixture(name, path):
    _, model, state = make_golden_model(name)
    rv.save(model, path, state=state, notes={"name": name})
    before = compute_predictions(name, model)
    resume_training(name, model, state)
    predictions = {"loaded": before, "trained_on": compute_predictions(name, model)}
    path.with_suffix(".json").write_text(json.dumps(predictions, default=np.ndarray.tolist) + "\n")


if __name__ == "__main__":
    directory = Path(__file__).with_name(f"version{formats.VERSION}")
    directory.mkdir(exist_ok=True)
    for model_name in FIXTURE_NAMES:
        if not (directory / f"{model_name}.safetensors").exists():
            _add_fixture(model_name, directory / f"{model_name}.safetensors")
