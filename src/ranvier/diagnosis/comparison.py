"""`compare`: one network under several activations, each at its best learning rate."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ranvier import optimizers
from ranvier.activations import Activation, linear, step
from ranvier.activations import get as get_activation
from ranvier.data.baselines import compute_constant_loss
from ranvier.data.targets import TaskType
from ranvier.diagnosis.comparison_data import DataSplits, prepare_splits
from ranvier.diagnosis.layer_status import diagnose_layers
from ranvier.diagnosis.results import ActivationComparison, ActivationResult
from ranvier.diagnosis.retrainers.base import get_default_learning_rate
from ranvier.diagnosis.scoring import Scorer
from ranvier.diagnosis.training_config import get_log_grid_value
from ranvier.engine.layers import NormalizationType
from ranvier.network import Network
from ranvier.optimizers import Optimizer, OptimizerName
from ranvier.simd.compiler import report_compilation
from ranvier.training import History, SessionConfig, TrainingSession, mean_loss
from ranvier.validation import validate_float, validate_integer

_INITIAL_OFFSETS, _MAX_OFFSET = range(-1, 3), 5
_TARGET_FRACTION = 0.9
"""The default ``target_loss`` is this far from the baseline's loss to the best held-out loss."""
_MAX_MEASURED_ROWS = 2000


class _Fit(NamedTuple):
    net: Network
    history: History
    held_out_loss: float


@dataclass(frozen=True)
class _ActivationSweep:
    """The data, architecture and options that are common to all activations."""

    splits: DataSplits
    sizes: tuple[int, ...]
    normalization: NormalizationType | None
    seeds: range
    config: SessionConfig

    def create_network(self, activation: Activation, seed: int) -> Network:
        output = self.splits.loss.link or linear
        return Network(self.sizes, activation, output, "float32", seed, self.normalization)

    def fit_seeds(self, activation: Activation, rate: float) -> list[_Fit]:
        """Return a fit for each seed, with the weights of its best epoch."""
        fits, (X, y, *_) = list[_Fit](), self.splits.validation
        for seed in self.seeds:
            net = self.create_network(activation, seed)
            config = replace(self.config, learning_rate=rate, seed=seed, measure=not fits)
            config = replace(config, patience=config.epochs)
            session = TrainingSession(net, *self.splits.training[:2], config, X_val=X, y_val=y)
            history, loss = session.run_epochs(), mean_loss(net, X, y)
            fits.append(_Fit(net, history, loss if math.isfinite(loss) else math.inf))
        return fits

    def tune_rate(
        self, activation: Activation, rates: list[float] | None
    ) -> tuple[float, list[_Fit]]:
        """Return the best rate and its fits. A default grid grows while its best is at an end."""
        default = get_default_learning_rate(optimizers.get(self.config.optimizer)) or 1
        grid = [get_log_grid_value(default, i) for i in range(-_MAX_OFFSET, _MAX_OFFSET + 1)]
        pending = rates or [grid[_MAX_OFFSET + i] for i in _INITIAL_OFFSETS]
        losses: dict[float, float] = {}
        best: tuple[float, list[_Fit]] | None = None
        while pending:
            for rate in pending:
                fits = self.fit_seeds(activation, rate)
                losses[rate] = statistics.fmean(fit.held_out_loss for fit in fits)
                best = best if best and losses[best[0]] <= losses[rate] else (rate, fits)
            assert best
            index = 0 if rates else grid.index(best[0])
            neighbors = [] if rates else grid[max(index - 1, 0) : index + 2]
            pending = [rate for rate in neighbors if rate not in losses]
        assert best
        return best

    def evaluate(
        self, activation: Activation, rate: float, fits: list[_Fit], target: float, scorer: Scorer
    ) -> ActivationResult:
        # Repeat the runs up to the target loss, timed without the cost of validation.
        training, runs = self.splits.training, list[History]()
        for seed in self.seeds:
            config = replace(self.config, learning_rate=rate, seed=seed, target_loss=target)
            session = TrainingSession(self.create_network(activation, seed), *training[:2], config)
            runs.append(session.run_epochs())
        reached = [run for run in runs if run.stop_reason == "target_loss"]
        missing = [math.inf] * (len(runs) - len(reached))
        epochs = statistics.median([run.epochs for run in reached] + missing)
        seconds = statistics.median([run.seconds for run in reached] + missing)
        test, (net, history, _) = self.splits.test, fits[0]
        scores = tuple(scorer(test, fit.net(test.inputs)).display_metric for fit in fits)
        best_layers = history.layers[(history.best_epoch or 0) - 1] if history.layers else ()
        ratios = [layer.update_ratio for layer in best_layers] or [math.nan] * len(net.weights)
        rows = training.take(np.arange(min(len(training.targets), _MAX_MEASURED_ROWS)))
        return ActivationResult(
            repr(activation),
            rate,
            statistics.fmean(scores),
            scores,
            epochs if math.isfinite(epochs) else None,
            seconds if math.isfinite(seconds) else None,
            len(reached),
            tuple(tuple(fit.history.loss) for fit in fits),
            diagnose_layers(net, rows, self.splits.loss, ratios),
        )


@report_compilation()
def compare(
    X: Any,
    y: Any,
    activations: Sequence[str | Activation] = ("relu", "tanh", "sigmoid"),
    *,
    hidden: Sequence[int] = (64, 64),
    task: TaskType | None = None,
    columns: Mapping[Any, str] | None = None,
    seeds: int = 3,
    optimizer: OptimizerName | Optimizer = "adam",
    learning_rates: Sequence[float] | None = None,
    epochs: int = 50,
    batch_size: int = 64,
    target_loss: float | None = None,
    normalization: NormalizationType | None = None,
    threads: int | None = None,
    seed: int = 0,
    progress: Callable[[float], None] | None = None,
) -> ActivationComparison:
    """Train the same network under each activation, over several seeds, at its best rate.

    60% of the rows train, 20% select the learning rate and the epoch, and 20% give the score.

    Args:
        X: An array or a raw table. Numbers are standardised, and categories are one-hot encoded.
        y: Class labels or regression targets.
        activations: The hidden activations to compare, as names or `Activation` objects.
        hidden, normalization: The hidden layer sizes and the normalization of the `Network`.
        task: By default, it is inferred from ``y``.
        columns: Column roles that override the inferred ones, as in the tabular estimators.
        seeds: The number of runs for each activation and learning rate.
        optimizer, epochs, batch_size, threads: As in `train`. L-BFGS is not supported.
        learning_rates: The candidates; by default, a logarithmic grid with two values a decade.
        target_loss: The training loss to time. A regression target is standardised.
        seed: The first seed, which also fixes the split.
        progress: A callback, called with the completed fraction from 0 to 1.

    >>> from sklearn.datasets import make_circles
    >>> X, y = make_circles(300, factor=0.3, noise=0.1, random_state=0)
    >>> [row.activation for row in compare(X, y, ["linear", "relu"], hidden=[16], epochs=20).rows]
    ['relu', 'linear']
    """
    requested = [activations] if isinstance(activations, str | Activation) else activations
    selected = list(dict.fromkeys(map(get_activation, requested)))
    rates = None
    if learning_rates is not None:
        rates = [validate_float(rate, "each of learning_rates", above=0) for rate in learning_rates]
    if not selected or rates == [] or not len(hidden):
        raise ValueError("activations, hidden and learning_rates must each have at least one entry")
    if step in selected:
        raise ValueError("activations includes step, which has no gradient and cannot be trained")
    if not get_default_learning_rate(solver := optimizers.get(optimizer)):
        raise ValueError("optimizer lbfgs has no learning rate to tune; pass another optimizer")
    if target_loss is not None:
        validate_float(target_loss, "target_loss")
    first_seed = validate_integer(seed, "seed", minimum=0)
    seed_range = range(first_seed, first_seed + validate_integer(seeds, "seeds"))
    splits = prepare_splits(X, y, task, columns, first_seed)
    training, loss, output_count = splits.training, splits.loss, splits.output_count
    config = SessionConfig(optimizer=solver, epochs=epochs, batch_size=batch_size, threads=threads)
    sizes = (training.inputs.shape[1], *hidden, output_count)
    sweep = _ActivationSweep(splits, sizes, normalization, seed_range, config)

    tuned = []
    for activation in selected:
        tuned.append((activation, *sweep.tune_rate(activation, rates)))
        if progress:
            progress(len(tuned) / len(selected))
    if target_loss is None:
        constant = compute_constant_loss(training.targets, loss, output_count)
        best = min(statistics.fmean(fit.held_out_loss for fit in fits) for *_, fits in tuned)
        target_loss = constant - _TARGET_FRACTION * max(constant - best, 0)
    scorer = Scorer(training, loss, output_count)
    rows = [sweep.evaluate(*result, target_loss, scorer) for result in tuned]
    rows.sort(key=lambda row: -row.score)
    return ActivationComparison(
        rows, scorer.metric, scorer(splits.test).display_metric, target_loss, sizes
    )
