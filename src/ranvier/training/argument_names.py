"""Other frameworks' names for the arguments of `train`, used to suggest the right one."""

import difflib
import functools
import inspect
from collections.abc import Callable

from ranvier.validation import normalize_name

_SYNONYMS = {
    "net": "model network",
    "X": "inputs X_train",
    "y": "targets labels y_train",
    "loss": "criterion objective loss_fn loss_func loss_function",
    "optimizer": "solver opt optim optimiser momentum nesterov betas beta_1 beta_2 eps epsilon",
    "learning_rate": "lr eta eta0 rate step_size learning_rate_init max_lr",
    "epochs": "n_epochs num_epochs nb_epoch max_epochs max_iter n_iter iterations",
    "batch_size": "bs batch minibatch_size",
    "threads": "n_jobs nthread n_threads num_threads workers num_workers",
    "seed": "random_state random_seed rng",
    "schedule": "scheduler lr_scheduler lr_schedule",
    "sample_weight": "weight weights",
    "dropout": "dropout_rate drop_rate",
    "l2": "reg_lambda lambda_l2 l2_reg",
    "weight_decay": "wd",
    "clip_norm": "clip grad_clip max_norm max_grad_norm global_clipnorm gradient_clip_val",
    "average": "ema ema_decay ema_momentum use_ema",
    "X_val": "validation_data validation_split validation_fraction eval_set valid_sets X_test",
    "y_val": "y_test",
    "metric": "eval_metric scoring monitor",
    "patience": "early_stopping early_stopping_rounds n_iter_no_change",
    "time_limit": "timeout max_time",
    "progress": "verbose verbosity progress_bar show_progress",
}


def suggest_argument_names[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Make an unknown keyword raise a `TypeError` that suggests a parameter by its meaning.

    Python's own suggestion uses edit distance alone, by which ``lr`` is nearest to ``l2``.
    """
    parameters = inspect.signature(function).parameters

    @functools.wraps(function)
    def call_function(*args: P.args, **kwargs: P.kwargs) -> R:
        for keyword in kwargs:
            if keyword not in parameters:
                raise TypeError(_format_error(function.__name__, keyword, list(parameters)))
        return function(*args, **kwargs)

    return call_function


def _format_error(function_name: str, keyword: str, parameters: list[str]) -> str:
    parameter_by_alias = {
        normalize_name(alias): parameter
        for parameter in parameters
        for alias in (parameter, *_SYNONYMS.get(parameter, "").split())
    }
    matches = difflib.get_close_matches(
        normalize_name(keyword), parameter_by_alias, n=1, cutoff=0.8
    )
    hint = (
        f"Did you mean {parameter_by_alias[matches[0]]!r}?"
        if matches
        else f"Its parameters are {', '.join(parameters)}."
    )
    return f"{function_name}() got an unexpected keyword argument {keyword!r}. {hint}"
