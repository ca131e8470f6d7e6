"""Run a graph in ONNX Runtime, and compare its outputs with the model's predictions."""

import copy
import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import onnxruntime  # type: ignore[import-untyped]

from ranvier.data.decisions import DecisionRule
from ranvier.network import Network
from ranvier.typing import Array

TOLERANCE = 1e-4
_PERTURBATION_ULPS, _PERTURBATION_COUNT = 16, 3
"""Weights are perturbed by up to this many ULPs, in this many random directions."""


class VerificationCase(NamedTuple):
    feed: Mapping[str, Array]
    predict: Callable[[Any], Array]
    """Maps a model to the expected value of the graph's last output."""
    get_scale: Callable[[Array], Any]
    """Maps that value to the scale that differences are divided by."""
    get_networks: Callable[[Any], Iterable[Network]]
    labels: Array | None = None
    """For a classifier, the expected value of the first output."""
    rule: DecisionRule = DecisionRule()


def verify_graph(content: bytes, model: Any, case: VerificationCase) -> tuple[int, float]:
    """Return the number of matching rows and their maximum difference, or raise a ValueError.

    A mismatch is ignored if rounding errors change the model's own prediction comparably: at a
    discontinuity, for example, or in sin(1e6).
    """
    outputs, expected = _run_graph(content, case.feed), case.predict(model)
    if outputs[-1].shape != expected.shape:
        raise _make_error(f"gives shape {outputs[-1].shape}, and the model {expected.shape}")
    scale = case.get_scale(expected)
    differences = _compute_differences(outputs[-1], expected, scale)
    is_match = differences <= TOLERANCE
    if not is_match.all():
        perturbed = (case.predict(clone) for clone in _perturb_weights(model, case.get_networks))
        sensitivity = np.max(
            [_compute_differences(other, expected, scale) for other in perturbed], axis=0
        )
        is_wrong = ~(differences <= TOLERANCE + 2 * sensitivity)
        if is_wrong.any() or is_match.mean() < 0.25:
            raise _make_error(
                f"differs from the model on {np.count_nonzero(~is_match)} of {len(is_match)}"
                f" verification rows, by up to {differences.max():.2g} of the output's scale"
            )
    if case.labels is not None:
        _check_labels(outputs[0], case.labels, is_match, expected, case.rule)
    return int(is_match.sum()), float(differences[is_match].max())


def _run_graph(content: bytes, feed: Mapping[str, Array]) -> list[Array]:
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        return list(session.run(None, feed))
    except Exception as error:  # ONNX Runtime's exceptions have no common base class.
        raise _make_error(f"cannot run the graph ({' '.join(str(error).split())})") from error


def _compute_differences(actual: Array, expected: Array, scale: Any) -> Array:
    """Return each row's maximum difference in excess of one ULP, relative to ``scale``."""
    with np.errstate(all="ignore"):
        errors = abs(actual - expected) - np.spacing(abs(expected))
        relative = np.where((actual == expected) | (errors <= 0), 0, errors / scale)
    maxima: Array = (
        np.where(np.isnan(relative), np.inf, relative).reshape(len(actual), -1).max(axis=1)
    )
    return maxima


def _perturb_weights(model: Any, get_networks: Callable[[Any], Iterable[Network]]) -> Iterable[Any]:
    for seed, sign in itertools.product(range(_PERTURBATION_COUNT), (-1, 1)):
        rng, clone = np.random.default_rng(seed), copy.deepcopy(model)
        for net in get_networks(clone):
            size = _PERTURBATION_ULPS * np.finfo(net.dtype).eps
            for array in (*net.weights, *net.biases):
                array += array * rng.uniform(-size, size, array.shape) * sign
        yield clone


def _check_labels(
    actual: Array, expected: Array, is_match: Array, probabilities: Array, rule: DecisionRule
) -> None:
    """Compare the labels, except where the probabilities are nearly tied or at the threshold."""
    if expected.ndim == 2:
        margins = abs(probabilities - 0.5).min(axis=1)
    elif rule.threshold is not None:
        margins = abs(probabilities[:, rule.positive_index] - rule.threshold)
    else:
        margins = np.diff(np.sort(probabilities, axis=1)[:, -2:])[:, 0]
    is_decisive = is_match & (margins > 2 * TOLERANCE)
    if actual.shape != expected.shape or (actual != expected)[is_decisive].any():
        raise _make_error("predicts different labels from the model")


def _make_error(reason: str) -> ValueError:
    return ValueError(
        f"The export failed verification, so nothing was written: ONNX Runtime"
        f" {onnxruntime.__version__} {reason}."
    )
