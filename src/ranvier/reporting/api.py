"""Build a `Report` for a fitted model."""

import textwrap
from collections.abc import Mapping
from typing import Any

from numpy.typing import ArrayLike

from ranvier.adapters import TorchAdapter, get_adapter
from ranvier.diagnosis import diagnose
from ranvier.diagnosis.api import DEFAULT_BUDGET
from ranvier.diagnosis.retrainers import FitArguments
from ranvier.diagnosis.retrainers.torch_models import convert_torch_model
from ranvier.reporting.curves import get_learning_curves
from ranvier.reporting.effects import compute_effects
from ranvier.reporting.holdout_evaluation import RowMetadata, evaluate_model
from ranvier.reporting.html_report import Report
from ranvier.reporting.model_summary import (
    describe_model,
    generate_reproduction_code,
    summarize_schema,
)
from ranvier.reporting.models import as_indexable
from ranvier.reporting.target_results import build_target_results
from ranvier.simd.compiler import report_compilation
from ranvier.training import History


@report_compilation()
def report(
    model: Any,
    X: Any,
    y: Any,
    X_val: Any = None,
    y_val: Any = None,
    *,
    sample_weight: ArrayLike | None = None,
    training: Mapping[str, Any] | None = None,
    history: History | None = None,
    budget: int = DEFAULT_BUDGET,
    seed: int = 0,
    show_rows: bool = False,
) -> Report:
    """Build an HTML report on a fitted model's scores, errors and training.

    Args:
        model: Any model that `diagnose` accepts. It is not modified.
        X, y: The training data.
        X_val, y_val: Held-out rows to score the model on. Without them, a clone of the model is
            fitted on 80% of ``X`` and scored on the rest.
        sample_weight, training, budget, seed: As for `diagnose`.
        history: The result of `train`, for the learning curves of a copied or loaded `Network`.
        show_rows: Whether the page includes the cells of the rows with the largest errors, and
            each category column's mode.
    """
    arguments = ["X_val", "y_val"] * (X_val is not None)
    arguments += ["sample_weight=weights"] * (sample_weight is not None)
    arguments += [f"budget={budget}"] * (budget != DEFAULT_BUDGET) + [f"seed={seed}"] * (seed != 0)
    arguments += ["show_rows=True"] if show_rows else []
    data, command = FitArguments(X, y, X_val, y_val, sample_weight), ""
    if isinstance(get_adapter(model), TorchAdapter):
        arguments += [f"training={dict(training)!r}"] if training else []
        call = f"rv.report({', '.join(['model', 'X', 'y', *arguments])})"
        command = textwrap.indent(f"PyTorch model: {model!r}", "# ") + f"\n{call}"
        model, data = convert_torch_model(model, data, training)
    return build_report(
        model,
        data,
        budget,
        seed,
        training=training,
        history=history,
        arguments=arguments,
        command=command,
        show_rows=show_rows,
    )


def build_report(
    model: Any,
    data: FitArguments,
    budget: int,
    seed: int,
    *,
    training: Mapping[str, Any] | None = None,
    history: History | None = None,
    arguments: list[str] | None = None,
    row_metadata: RowMetadata | None = None,
    command: str = "",
    show_rows: bool = False,
) -> Report:
    """Implement `report`. A shell ``command`` replaces the Python code shown on the page."""
    options = {"training": training, "budget": budget, "seed": seed, "groups": data.groups}
    diagnosis = diagnose(model, *data[:4], sample_weight=data.sample_weight, **options)
    data = FitArguments._make(None if part is None else as_indexable(part) for part in data)
    evaluation_set, predictions, method = evaluate_model(model, data, training, seed, row_metadata)
    return Report(
        describe_model(model),
        len(get_adapter(model).layer_sizes),
        method,
        build_target_results(evaluation_set, predictions, seed, show_rows),
        diagnosis,
        "" if budget else "The budget is 0, so the layers were measured and no fix was tried.",
        summarize_schema(model, data.X, show_rows),
        get_learning_curves(model, history),
        command or generate_reproduction_code(model, training, arguments or [], show_rows),
        show_rows,
        compute_effects(evaluation_set, [item.target for item in predictions], seed, show_rows),
    )
