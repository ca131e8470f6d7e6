"""Load a saved model, and replace its saved thread limit with that of ``--threads``."""

from dataclasses import replace
from typing import Any

from ranvier.adapters import NetworkAdapter, get_adapter
from ranvier.formats.saving import load_for_prediction, read
from ranvier.tabular_model import TabularModel


def load_prediction_model(file: str, threads: int | None) -> Any:
    """A tabular model is returned as a `TabularModel`, which needs no scikit-learn."""
    if isinstance(model := load_for_prediction(file), TabularModel):
        return replace(model, predictor=model.predictor._replace(max_threads=threads))
    return _set_thread_limit(model, threads)


def load_with_notes(file: str, threads: int | None = None) -> tuple[Any, dict[str, Any]]:
    model, notes, _ = read(file)
    return _set_thread_limit(model, threads), notes


def _set_thread_limit(model: Any, threads: int | None) -> Any:
    if not isinstance(inner := get_adapter(model).inner, NetworkAdapter):
        inner.model.n_jobs = threads
    return model
