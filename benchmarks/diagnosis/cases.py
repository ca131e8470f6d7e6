"""Randomly sampled training setups, and the faults to inject into them."""

import math
import warnings
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from sklearn import neural_network
from sklearn.metrics import accuracy_score, r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import ranvier as rv
from benchmarks.diagnosis.tables import Table

MODEL_TYPES = ("ranvier", "pipeline", "scikit-learn", "network", "unknown network")
HIDDEN_SIZES = ((32,), (100,), (32, 32), (64, 32), (32, 32, 32), (24,) * 4, (24,) * 6)
LEARNING_RATES = {
    "adam": (0.001, 0.003, 0.01),
    "rmsprop": (0.001, 0.003),
    "sgd": (0.01, 0.03),
    "lbfgs": (1,),
}
BATCH_SIZE = 100

_TOO_HIGH = {"learning_rate_too_high", "dead_units"}
EXPECTED_CAUSES = {
    "deep sigmoid": {"vanishing_gradient"},
    "huge rate": _TOO_HIGH,
    "tiny rate": {"learning_rate_too_low"},
    "raw inputs": {"unscaled_inputs"},
    "shifted inputs": {"not_zero_centered"},
    "raw target": {"unscaled_inputs"},
    "linear": {"no_nonlinearity"},
    "huge penalty": {"over_regularized"},
    "noisy labels": {"overfitting"},
    "slow sigmoid": {"not_zero_centered", "learning_rate_too_low"},
    "wrong output": {"wrong_output_activation"},
    "large weights, tanh": {"saturation"},
    "large weights, relu": {"exploding_activations", "dead_units"},
    "negative biases": {"dead_units"},
}


@dataclass(frozen=True)
class Setup:
    model_type: str
    hidden: tuple[int, ...]
    activation: str
    optimizer: str
    rate: float
    epochs: int
    alpha: float
    has_validation: bool
    seed: int
    inputs: str = "standard"
    target_scale: float = 1.0
    label_noise: float = 0.0
    output: str = "linear"
    weight_scale: float = 1.0
    bias_offset: float = 0.0


class Fit(NamedTuple):
    model: Any
    X: list[Any]
    y: list[Any]


def draw_setup(rng: np.random.Generator) -> Setup:
    def choice(options):
        return options[rng.integers(len(options))]

    model_type = choice(MODEL_TYPES)
    optimizer = choice(["adam", "adam", "sgd", "rmsprop" if "network" in model_type else "lbfgs"])
    activation = choice(
        ["relu", "relu", "tanh", "relu" if model_type == "scikit-learn" else "gelu"]
    )
    return Setup(
        model_type,
        choice(HIDDEN_SIZES),
        activation,
        optimizer,
        rate=choice(LEARNING_RATES[optimizer]),
        epochs=choice([40, 100]),
        alpha=choice([1e-4, 0.03, 0.3]),
        has_validation=choice([True, False]),
        seed=int(rng.integers(1000)),
    )


def inject_fault(
    fault: str, healthy: Setup, table: Table, rng: np.random.Generator
) -> Setup | None:
    """Return None if the fault does not apply to this setup."""
    uses_rate, is_network = healthy.optimizer != "lbfgs", "network" in healthy.model_type

    def log_uniform(low: float, high: float) -> float:
        return math.exp(rng.uniform(math.log(low), math.log(high)))

    applies, changes = {
        "deep sigmoid": (
            True,
            {"activation": "logistic", "hidden": (16,) * int(log_uniform(5, 13))},
        ),
        "huge rate": (
            uses_rate,
            {"rate": log_uniform(0.2, 5) * (3 if healthy.optimizer == "sgd" else 1)},
        ),
        "tiny rate": (uses_rate, {"rate": healthy.rate / log_uniform(50, 10_000)}),
        "raw inputs": (True, {"inputs": "raw" if rng.random() < 0.6 else "magnified"}),
        "shifted inputs": (True, {"inputs": "shifted"}),
        "raw target": (table.is_regression, {"target_scale": log_uniform(100, 100_000)}),
        "linear": (True, {"activation": "identity"}),
        "huge penalty": (True, {"alpha": log_uniform(20, 2000)}),
        "noisy labels": (
            healthy.optimizer != "sgd",
            {"label_noise": 0.3, "hidden": (96, 96), "alpha": 0.0, "epochs": 150, "rate": 0.003},
        ),
        "slow sigmoid": (
            healthy.optimizer == "sgd",
            {"activation": "logistic", "hidden": (32, 32), "rate": 0.01},
        ),
        "wrong output": (
            is_network and table.is_regression,
            {"output": ["sigmoid", "relu", "tanh"][rng.integers(3)]},
        ),
        "large weights, tanh": (
            is_network,
            {"activation": "tanh", "weight_scale": log_uniform(8, 50)},
        ),
        "large weights, relu": (
            is_network,
            {"activation": "relu", "hidden": (24,) * 6, "weight_scale": log_uniform(3, 10)},
        ),
        "negative biases": (is_network, {"activation": "relu", "bias_offset": -log_uniform(4, 20)}),
    }[fault]
    return replace(healthy, **changes) if applies else None


def fit_model(setup: Setup, table: Table) -> Fit | None:
    """Return None if the estimator raises ValueError."""
    X, y = _prepare_inputs(setup, table), _prepare_targets(setup, table)
    with warnings.catch_warnings(action="ignore"):
        if "network" in setup.model_type:
            return Fit(_train_network(setup, table, X[0], y[0]), X, y)
        library = neural_network if setup.model_type == "scikit-learn" else rv
        model = getattr(library, "MLPRegressor" if table.is_regression else "MLPClassifier")(
            hidden_layer_sizes=setup.hidden,
            activation=setup.activation,
            solver=setup.optimizer,
            learning_rate_init=setup.rate,
            max_iter=setup.epochs,
            alpha=setup.alpha,
            batch_size=min(BATCH_SIZE, len(y[0])),
            random_state=setup.seed,
        )
        if setup.model_type == "pipeline":
            is_standard = setup.inputs == "standard"
            model = make_pipeline(StandardScaler() if is_standard else FunctionTransformer(), model)
            X = table.X if is_standard else X
        try:
            return Fit(model.fit(X[0], y[0]), X, y)
        except ValueError:
            return None


def compute_score(model: Any, X: Any, y: Any, is_regression: bool) -> float:
    """Return accuracy or R²."""
    if isinstance(model, rv.Network):
        y_pred = model(X)[:, 0] if is_regression else model(X).argmax(axis=1)
    else:
        y_pred = model.predict(X)
    y_pred = np.nan_to_num(y_pred.astype(float), nan=1e100).clip(-1e100, 1e100)
    return float((r2_score if is_regression else accuracy_score)(y, y_pred))


def _prepare_inputs(setup: Setup, table: Table) -> list[Any]:
    if setup.inputs == "raw":
        return table.X
    scaler, rng = StandardScaler().fit(table.X[0]), np.random.default_rng(setup.seed)
    column_count = table.X[0].shape[1]
    factors = 10 ** rng.uniform(0, 3, column_count) if setup.inputs == "magnified" else 1
    return [scaler.transform(X) * factors + 50 * (setup.inputs == "shifted") for X in table.X]


def _prepare_targets(setup: Setup, table: Table) -> list[Any]:
    """Return the targets of each split. Label noise is not applied to the test split."""
    rng, y = np.random.default_rng(setup.seed), [split.copy() for split in table.y]
    if table.is_regression:
        y = [(split - y[0].mean()) / y[0].std() for split in y]
    for split in y[:2] if setup.label_noise else ():
        if table.is_regression:
            split += rng.normal(0, 3 * setup.label_noise, len(split))
        else:
            is_noisy = rng.random(len(split)) < setup.label_noise
            split[is_noisy] = rng.integers(table.y[0].max() + 1, size=is_noisy.sum())
    return y if setup.target_scale == 1 else [(split + 3) * setup.target_scale for split in y]


def _train_network(setup: Setup, table: Table, X: Any, y: Any) -> rv.Network:
    output_count, output = (1, setup.output) if table.is_regression else (y.max() + 1, "softmax")
    net = rv.Network(
        [X.shape[1], *setup.hidden, output_count], setup.activation, output, seed=setup.seed
    )
    net.weights = [weights * setup.weight_scale for weights in net.weights]
    net.biases[0] += setup.bias_offset
    rv.train(
        net,
        X,
        y,
        "squared_error" if table.is_regression else None,
        "momentum" if setup.optimizer == "sgd" else setup.optimizer,
        setup.rate,
        setup.epochs,
        BATCH_SIZE,
        seed=setup.seed,
        alpha=setup.alpha,
    )
    return net.copy() if setup.model_type == "unknown network" else net
