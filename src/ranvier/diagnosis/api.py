"""`diagnose` and `repair`."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ranvier.diagnosis import explanations
from ranvier.diagnosis.indicators import FaultIndicators
from ranvier.diagnosis.layer_status import diagnose_layers, measure_update_ratios
from ranvier.diagnosis.results import Diagnosis
from ranvier.diagnosis.retrainers import FitArguments, Retrainer, create_retrainer
from ranvier.diagnosis.scoring import SampleErrors
from ranvier.diagnosis.search import AblationSearch
from ranvier.diagnosis.trials import MIN_ROWS, TrialRunner, sample_rows
from ranvier.estimators.tabular.targets import encode_groups
from ranvier.exceptions import warn_caller
from ranvier.simd.compiler import report_compilation
from ranvier.validation import validate_integer

DEFAULT_BUDGET = 300_000
_MAX_MEASURED_ROWS = 2000
_MIN_SKILL = 0.01


@report_compilation()
def diagnose(
    model: Any,
    X: Any,
    y: Any,
    X_val: Any = None,
    y_val: Any = None,
    *,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    training: Mapping[str, Any] | None = None,
    budget: int = DEFAULT_BUDGET,
    seed: int = 0,
) -> Diagnosis:
    """Explain why a fitted model trained badly, and verify each fix by a short retraining.

    Args:
        model: A `Network`, a ``torch.nn.Sequential``, or a Ranvier estimator or scikit-learn's
            MLP, alone or in a Pipeline. It is not modified.
        X, y, sample_weight: The training data.
        groups: A label for each row of ``X``. The trials split no group.
        X_val, y_val: A validation set. Without one, trials hold out rows of ``X``.
        training: The arguments of `train` for a `Network` that this process did not train.
            Without them, faults are inferred from the weights.
        budget: The maximum number of steps over all trials. 0 only measures the layers.
        seed: Seeds the splits and the trials.

    >>> from sklearn.datasets import make_circles
    >>> from ranvier import MLPClassifier
    >>> X, y = make_circles(100, factor=0.3, noise=0.1, random_state=0)
    >>> model = MLPClassifier(16, "identity", solver="lbfgs", random_state=0).fit(X, y)
    >>> [finding] = diagnose(model, X, y).findings
    >>> finding.code, finding.fix
    ('no_nonlinearity', "Set activation='relu'.")
    """
    data = _validate_data(X, y, X_val, y_val, sample_weight, groups)
    retrainer, _ = create_retrainer(model, data, training)
    search = _create_search(retrainer, groups, budget, seed)
    ablation, trials, rows = search.run(), search.trials, search.indicators.rows
    ratios = measure_update_ratios(retrainer, rows)
    findings = explanations.create_findings(search, ablation, ratios) if ablation else []
    baseline = SampleErrors.concatenate([trials.scorer(split.held_out) for split in trials.splits])
    return Diagnosis(
        findings,
        diagnose_layers(retrainer.net, rows, retrainer.loss, ratios, findings),
        trials.scorer.metric,
        score=search.before.display_metric,
        training_score=trials.original_result.training.display_metric,
        constant_score=baseline.display_metric,
        beats_constant=search.before.skill > _MIN_SKILL or search.before.display_metric == 1,
        repaired_score=ablation and trials(ablation.best).held_out.display_metric,
        changes=retrainer.get_changed_arguments(ablation.best) if ablation else {},
        steps=trials.steps,
    )


@report_compilation()
def repair(
    model: Any,
    X: Any,
    y: Any,
    X_val: Any = None,
    y_val: Any = None,
    *,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    training: Mapping[str, Any] | None = None,
    budget: int = DEFAULT_BUDGET,
    seed: int = 0,
) -> Any:
    """Return a new model, trained on all of ``X`` with the changes that `diagnose` finds.

    The arguments are those of `diagnose`. The result has the type and the inputs of ``model``, but
    an estimator is wrapped with a scaler if that is the fix. Without a finding, it is a copy.
    """
    data = _validate_data(X, y, X_val, y_val, sample_weight, groups)
    retrainer, wrap = create_retrainer(model, data, training)
    search = _create_search(retrainer, groups, budget, seed)
    if not (ablation := search.run()):
        return copy.deepcopy(model)
    # A full fit can fail with the model's seed where the trial succeeded, so retry with others.
    trials, repaired = search.trials, None
    best_skill, trial_skill = search.before.skill, trials(ablation.best).skill
    for refit_seed in (None, seed, seed + 1):
        candidate, predict = retrainer.refit(ablation.best, refit_seed)
        skill = trials.score_models([predict] * len(trials.splits)).skill if predict else -np.inf
        if skill > best_skill:
            repaired, best_skill = candidate, skill
        if repaired is not None and best_skill > trial_skill - 0.05:
            break
    if repaired is None:
        warn_caller("the fixes did not improve a full fit; returning a copy of model", UserWarning)
        return copy.deepcopy(model)
    return wrap(repaired)


def _validate_data(*arguments: Any) -> FitArguments:
    data = FitArguments(*arguments)
    if (data.X_val is None) != (data.y_val is None):
        raise ValueError("a validation set requires both X_val and y_val; got only one")
    return data


def _create_search(
    retrainer: Retrainer, groups: ArrayLike | None, budget: int, seed: int
) -> AblationSearch:
    budget = validate_integer(budget, "budget", minimum=0)
    seed = validate_integer(seed, "seed", minimum=0)
    if groups is not None:
        group_ids = encode_groups(groups, len(retrainer.rows.targets))
        retrainer.rows = retrainer.rows._replace(groups=group_ids)
    retrainer.rows = retrainer.rows.drop_zero_weight_rows()
    if len(retrainer.rows.targets) < MIN_ROWS and retrainer.validation is None:
        retrainer.validation = retrainer.rows
    rows = sample_rows(retrainer.rows, _MAX_MEASURED_ROWS, np.random.default_rng(seed))
    trials = TrialRunner(retrainer, retrainer.validation, budget, seed)
    return AblationSearch(trials, FaultIndicators(retrainer, rows))
