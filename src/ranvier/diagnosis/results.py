"""The results of `diagnose` and `compare`. They are plain data, and their text has no markup."""

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from ranvier.console import format_table
from ranvier.training import LayerStatistics
from ranvier.typing import Array

Code = Literal[
    "wrong_output_activation",
    "no_nonlinearity",
    "unscaled_inputs",
    "over_regularized",
    "vanishing_gradient",
    "dead_units",
    "learning_rate_too_high",
    "learning_rate_too_low",
    "exploding_activations",
    "saturation",
    "not_zero_centered",
    "overfitting",
]
"""Fault codes. Of two faults with similar effect, the earlier is taken as the root cause."""

Status = Literal["healthy", "notable", "faulty"]

_MIN_EXPLAINED_DEAD_FRACTION = 0.5


@dataclass(frozen=True)
class Finding:
    """A fault, with a fix that a short retraining has verified."""

    code: Code
    layer: int
    """The layer index: 0 is the inputs, 1 the first hidden layer, and the last the output."""
    figure: float
    """The measurement that ``evidence`` describes."""
    evidence: str
    cause: str
    fix: str
    changes: Mapping[str, Any]
    """The fix as the model's parameters, or as arguments of `Network` and `train`.
    ``scale_inputs`` and ``scale_targets`` denote a scaler."""
    before: float
    after: float
    """The held-out score of a short retraining with the fixes of all findings."""

    def __str__(self) -> str:
        return f"{self.code}, layer {self.layer}: {self.evidence} {self.cause} Fix: {self.fix}"


@dataclass(frozen=True)
class LayerDiagnostics:
    number: int
    role: Literal["input", "hidden", "output"]
    activation: str
    """Empty for the inputs."""
    measurement: LayerStatistics
    """A statistic that does not apply, such as the inputs' gradient, is NaN."""
    status: Status
    """Only a finding makes a layer ``faulty``. A ``notable`` one has only a symptom."""
    note: str
    """The fault or symptom of a layer that is not ``healthy``."""
    outputs: Array = field(repr=False, compare=False)
    """A sample of the finite outputs, for a histogram."""
    gradients: Array = field(repr=False, compare=False)
    """A sample of the weight gradient. Empty for the inputs."""


@dataclass(frozen=True)
class Diagnosis:
    findings: list[Finding]
    """The root cause comes first."""
    layers: list[LayerDiagnostics]
    """The inputs, the hidden layers and the output. For an ensemble, its top-weighted member's."""
    metric: str
    """``"accuracy"``, ``"R²"`` or, for a quantile loss, ``"D²"``."""
    score: float
    """On held-out rows. Without ``X_val``, it is an estimate."""
    training_score: float
    constant_score: float
    beats_constant: bool
    repaired_score: float | None
    """The held-out score of a trial with ``changes``."""
    changes: Mapping[str, Any]
    """What `repair` changes: the findings' fixes, and any tuning that improved on them."""
    steps: int
    """The training steps spent on trials."""

    @property
    def verdict(self) -> str:
        scores = (
            f"{self.metric} {self.score:.3g}, where a constant scores {self.constant_score:.3g}"
        )
        if self.findings:
            count = f"{len(self.findings)} fault{'s' * (len(self.findings) > 1)}"
            return f"{count} found: {scores}. Repaired, it scores {self.repaired_score:.3g}."
        if self.beats_constant:
            return f"No fault found: {scores}."
        tried = "No fix that was tried did better" if self.steps else "No fix was tried"
        return (
            f"The model is no better than a constant: {scores}. {tried}. The inputs may be"
            " uninformative, or the network may be too narrow."
        )

    @property
    def symptom_explanation(self) -> str:
        """Why a layer's dead units or other symptom are not a finding; empty if there is none."""
        hidden = [layer for layer in self.layers if layer.role == "hidden"]
        if self.findings or not hidden:
            return ""
        layer = max(hidden, key=lambda x: x.measurement.dead_units / x.measurement.units)
        dead_count, unit_count = layer.measurement.dead_units, layer.measurement.units
        if dead_count >= _MIN_EXPLAINED_DEAD_FRACTION * unit_count:
            symptom = (
                f"In hidden layer {layer.number}, {dead_count:,} of {unit_count:,} units"
                f" ({dead_count / unit_count:.0%}) are dead: inactive on every measured row."
            )
            if self.beats_constant and dead_count < unit_count:
                symptom += (
                    f" That only narrows the layer to the other {unit_count - dead_count:,}, and"
                    " the model still beats the constant baseline."
                )
        elif notable := [layer for layer in hidden if layer.status == "notable"]:
            symptom = f"Hidden layer {notable[0].number} has a symptom: {notable[0].note}."
        else:
            return ""
        outcome = "none did" if self.steps else "none was run"
        return (
            f"{symptom} A symptom counts as a fault only if a retraining with a fix scores clearly"
            f" better, and {outcome}."
        )

    def __str__(self) -> str:
        lines = [textwrap.fill(x, 100) for x in (self.verdict, self.symptom_explanation) if x]
        for finding in self.findings:
            result = f"Retrained: {self.metric} {finding.before:.3g} -> {finding.after:.3g}"
            lines += ["", f"{finding.code} (layer {finding.layer})"]
            for text in (finding.evidence, finding.cause, f"Fix: {finding.fix}", result):
                lines.append(textwrap.fill(text, 100, initial_indent="  ", subsequent_indent="  "))
        return "\n".join(lines)


@dataclass(frozen=True)
class ActivationResult:
    """One activation at its best learning rate. Tuples have an entry for each seed."""

    activation: str
    learning_rate: float
    score: float
    """The mean of ``scores``."""
    scores: tuple[float, ...]
    """On test rows, which selected neither the learning rate nor the epoch."""
    epochs_to_target: float | None
    """The median over the seeds, or None if at least half missed the target."""
    seconds_to_target: float | None
    seeds_reaching_target: int
    losses: tuple[tuple[float, ...], ...] = field(repr=False)
    """The training loss of each epoch."""
    layers: list[LayerDiagnostics] = field(repr=False)
    """The layers of the first seed's network."""

    @property
    def spread(self) -> float:
        """Half the range of ``scores``."""
        return (max(self.scores) - min(self.scores)) / 2

    @property
    def health(self) -> str:
        """The symptoms of the first two layers that have any, or ``"healthy"``."""
        notes = [f"layer {x.number}: {x.note}" for x in self.layers[1:] if x.status != "healthy"]
        return "; ".join(notes[:2] + ["..."] * (len(notes) > 2)) or "healthy"


@dataclass(frozen=True)
class ActivationComparison:
    rows: list[ActivationResult]
    """The best score comes first."""
    metric: str
    constant_score: float
    target_loss: float
    sizes: tuple[int, ...]

    def table(self) -> list[list[str]]:
        """Return the header, followed by the cells of each row."""
        cells = [["activation", "rate", self.metric, "epochs", "seconds", "reached", "layers"]]
        for row in self.rows:
            epochs, seconds = row.epochs_to_target, row.seconds_to_target
            cells.append(
                [
                    row.activation,
                    f"{row.learning_rate:g}",
                    f"{row.score:.3f} ± {row.spread:.3f}",
                    "-" if epochs is None else f"{epochs:g}",
                    "-" if seconds is None else f"{seconds:.2g}",
                    f"{row.seeds_reaching_target} of {len(row.scores)}",
                    row.health,
                ]
            )
        return cells

    def __str__(self) -> str:
        footer = f"Epochs and seconds are the time to a training loss of {self.target_loss:.3g}."
        return f"{format_table(self.table())}\n{footer}"
