"""`train`: a `TrainingSession` that reports divergence and Ctrl-C as warnings."""

from collections.abc import Mapping, Sequence

from numpy.typing import ArrayLike

from ranvier import schedules
from ranvier.exceptions import warn_caller
from ranvier.losses import Loss
from ranvier.network import Network
from ranvier.optimizers import LBFGS, Optimizer, OptimizerName
from ranvier.training.argument_names import suggest_argument_names
from ranvier.training.baseline import check_against_baseline
from ranvier.training.history import DivergenceWarning, History, NoLearningWarning
from ranvier.training.minibatch import Shuffle
from ranvier.training.precision import Precision
from ranvier.training.run import Callback
from ranvier.training.sample_weights import ClassWeight
from ranvier.training.session import SessionConfig, TrainingSession
from ranvier.training.training_record import get_training_record
from ranvier.training.validation import Metric, MetricName
from ranvier.typing import Seed


@suggest_argument_names
def train(
    net: Network,
    X: ArrayLike,
    y: ArrayLike,
    loss: str | Loss | None = None,
    optimizer: OptimizerName | Optimizer | LBFGS = "adam",
    learning_rate: float = 1e-3,
    epochs: int = 20,
    batch_size: int | None = 128,
    target_loss: float | None = None,
    threads: int | None = None,
    seed: Seed = None,
    *,
    schedule: schedules.ScheduleName | schedules.Schedule = "constant",
    shuffle: Shuffle = True,
    sample_weight: ArrayLike | None = None,
    class_weight: ClassWeight = None,
    dropout: float | Sequence[float] = 0.0,
    l2: float = 0.0,
    alpha: float = 0.0,
    weight_decay: float | None = None,
    clip_norm: float | None = None,
    average: float | None = None,
    X_val: ArrayLike | None = None,
    y_val: ArrayLike | None = None,
    metric: MetricName | Metric = "loss",
    patience: int | None = None,
    time_limit: float | None = None,
    callbacks: Sequence[Callback] = (),
    state: Mapping[str, ArrayLike] | None = None,
    precision: Precision | None = None,
    measure: bool = False,
    progress: bool = True,
    warn: bool = True,
) -> History:
    """Train a network in place by backpropagation, from its current weights.

    Args:
        net: The network to train.
        X: Inputs of shape (rows, inputs), dense or sparse.
        y: Targets of shape (rows, outputs) or, for ``cross_entropy``, class labels (rows,).
        loss: A name or a `Loss`; by default, the output activation's. See `ranvier.losses`.
        optimizer: A name, or an instance from `ranvier.optimizers` with other hyperparameters.
        learning_rate: The base learning rate, which ``schedule`` multiplies.
        epochs: The maximum number of passes over the rows or, for L-BFGS, of iterations.
        batch_size: Rows per step; ``None`` is full-batch training.
        target_loss: Stop after an epoch whose training loss is below this.
        threads: Maximum thread count; by default, all cores. It does not affect the result.
        seed: Seeds shuffling and dropout.
        schedule: A learning rate schedule or its name. See `ranvier.schedules`.
        shuffle: A boolean, or a function from the epoch index to row indices of shape (rows,).
        sample_weight: Non-negative weights of shape (rows,).
        class_weight: ``"balanced"``, or a mapping from labels to weights.
        dropout: The fraction of hidden outputs to drop, or a list with one per hidden layer.
        l2: Adds ``l2 / 2`` times the weights' sum of squares to the loss.
        alpha: Like ``l2``, but divided by each batch's size or total weight, as in scikit-learn.
        weight_decay: Decoupled weight decay; by default 0.01 for AdamW, and otherwise 0.
        clip_norm: The maximum global L2 norm of the gradient.
        average: Per-step decay of an exponential moving average, which becomes the final weights.
        X_val: Validation inputs of shape (validation rows, inputs), scored after each epoch.
        y_val: Validation targets, in the format of ``y``.
        metric: ``"loss"``, ``"accuracy"``, ``"r2"``, or ``metric(y_val, outputs)`` to maximize.
        patience: Stop after this many epochs without a better metric; restores the best weights.
        time_limit: Maximum duration in seconds. Training may stop in mid-epoch.
        callbacks: Called with a `TrainingRun` after each epoch. Returning True stops training.
        state: An earlier ``history.state``, to resume from for ``epochs`` more epochs.
        precision: ``"bfloat16"`` rounds the operands of large matrix products, for speed. Without
            AVX-512 BF16, training warns and uses float32. By default, ``net.dtype``.
        measure: Whether to record per-epoch layer statistics in ``history.layers``.
        progress: Whether to show a progress bar in a terminal, after one second.
        warn: Whether to warn of divergence, of Ctrl-C, and of a fit no better than a constant.

    Returns:
        The `History` of this call. After Ctrl-C, its ``stop_reason`` is ``"interrupted"``.

    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> net = Network([2, 8, 1], activation="tanh", output="sigmoid", seed=0)
    >>> train(net, X, y, learning_rate=0.05, epochs=2000, target_loss=0.01).stop_reason
    'target_loss'
    >>> net(X).round().ravel()
    array([0., 1., 1., 0.], dtype=float32)
    """
    config = SessionConfig(
        loss=loss,
        optimizer=optimizer,
        learning_rate=learning_rate,
        epochs=epochs,
        batch_size=batch_size,
        target_loss=target_loss,
        threads=threads,
        seed=seed,
        schedule=schedule,
        shuffle=shuffle,
        class_weight=class_weight,
        dropout=dropout,
        l2=l2,
        alpha=alpha,
        weight_decay=weight_decay,
        clip_norm=clip_norm,
        average=average,
        metric=metric,
        patience=patience,
        time_limit=time_limit,
        callbacks=callbacks,
        precision=precision,
        measure=measure,
        progress=progress,
    )
    session = TrainingSession(
        net, X, y, config, sample_weight=sample_weight, X_val=X_val, y_val=y_val, state=state
    )
    try:
        history = session.run_epochs()
    except KeyboardInterrupt:
        if session.history is None or session.history.stop_reason != "interrupted":
            raise  # It arrived before or after the optimizer ran.
        history = session.history
    if warn:
        _warn_on_failure(session, history)
    return history


def _warn_on_failure(session: TrainingSession, history: History) -> None:
    net, config = session.net, session.config
    if history.stop_reason == "diverged":
        warn_caller(
            f"training diverged in epoch {history.epochs + 1}: the loss or a weight overflowed"
            f" {net.dtype}. The network has its last finite weights. Lower learning_rate (now"
            f" {float(config.learning_rate):g}), or scale X and y, and start from a new network.",
            DivergenceWarning,
        )
    elif history.stop_reason == "interrupted":
        warn_caller(f"training was interrupted in epoch {history.epochs + 1}", UserWarning)
    elif (record := get_training_record(net)) and not record.has_warned:
        message = check_against_baseline(net, session.data, history, history.epochs, config.threads)
        if message:
            warn_caller(message, NoLearningWarning)
            record.has_warned = True
