"""Distillation: training the smallest network that reproduces the teacher's predictions."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ranvier import losses
from ranvier.data.dataset import Dataset
from ranvier.data.splits import NO_FOLD
from ranvier.engine.predictor import compute_sample_losses
from ranvier.recipe.ensemble import Ensemble
from ranvier.recipe.ensemble_builder import Candidate, SelectionResult, build_ensemble
from ranvier.recipe.jobs import Job, run_job
from ranvier.recipe.members import MemberResult
from ranvier.recipe.prepared_data import PreparedData
from ranvier.recipe.pruning import prune_network
from ranvier.recipe.repeated_rows import RepeatedRows
from ranvier.recipe.selection import select_ensemble
from ranvier.recipe.teacher import Teacher
from ranvier.recipe.transfer_set import RowSampler
from ranvier.typing import Array

_SOFTMAX_TEMPERATURE = 2.0
"""Softer labels show the student how the teacher ranks confident rows."""
_MIN_CHECK_ROWS = 1500
_GAP_FRACTION, _GAP_ROWS = 0.004, 3
"""A student matches if its divergence from the teacher is below this fraction of the teacher's
loss, plus the loss of this many rows, since a small table's teacher is itself noisy.
So is that of a table with as many categories as rows, where the fraction is doubled."""
_MAX_LOSS_INCREASE, _STANDARD_ERRORS = 0.01, 2
_MAX_IGNORED_REPEATS = 0.2
"""With a larger fraction of repeated rows, the ensemble loses more, as it cannot recall them."""
_MAX_ESTIMATED_INCREASE, _MIN_EXCESS_LOG_LIKELIHOOD = 0.25, 10
"""The gap overstates the loss, since part of it is the teacher's noise, so its limit is higher."""


class Distiller:
    """``is_held_out_unseen`` says that no part of ``teacher`` trained on its held-out rows."""

    def __init__(
        self,
        data: PreparedData,
        teacher: Teacher,
        sampler: RowSampler,
        is_held_out_unseen: bool,
        thread_count: int,
    ) -> None:
        self._data, self._teacher, self._thread_count = data, teacher, thread_count
        self._is_held_out_unseen, transform = is_held_out_unseen, data.target_transform
        self._held_out = data.rows.take(teacher.held_out_indices)
        self._temperature = _SOFTMAX_TEMPERATURE if transform.loss.is_multiclass else 1.0
        # A loss with a link is minimal where the outputs equal soft targets. Others need not be.
        loss = transform.loss if transform.loss.link else losses.squared_error
        self._transform = replace(transform, loss=loss)
        self._teacher_loss = self._transform.compute_mean_loss(
            teacher.held_out_logits, self._held_out
        )
        self._sampler, self._repeats = sampler, None
        if not is_held_out_unseen and transform.is_likelihood:
            self._repeats = RepeatedRows.fit(
                data, teacher.held_out_indices, teacher.held_out_logits
            )
        if is_held_out_unseen:
            self._check_inputs = self._held_out.inputs
        else:
            count = max(len(teacher.held_out_indices), _MIN_CHECK_ROWS)
            indices = np.resize(teacher.held_out_indices, count)
            self._check_inputs = self._sampler.perturb(indices)
        labelling = self._compute_labels(self._check_inputs, True, [len(self._check_inputs)])
        self._check_logits = run_job(labelling, thread_count)

    def create_student_data(
        self, row_count: int, previous: PreparedData | None
    ) -> Job[PreparedData]:
        """Extend the synthetic rows of ``previous`` to ``row_count``. Fold 0 checks the student."""
        rows = (
            previous.rows if previous else self._create_rows(self._check_inputs, self._check_logits)
        )
        check_count = len(self._check_inputs)
        if (missing_count := row_count + check_count - len(rows.targets)) > 0:
            inputs, ready_counts = self._sampler.draw(
                missing_count, self._repeats.fraction if self._repeats else 0
            )
            logits = yield from self._compute_labels(inputs, False, ready_counts)
            rows = self._create_rows(inputs, logits).concatenate(rows)
        row_count = len(rows.targets) - check_count
        return replace(
            self._data,
            target_transform=self._transform,
            rows=rows,
            folds=np.repeat([NO_FOLD, 0], [row_count, check_count]),
            fold_count=1,
            fold_input_weights=None,
            row_count=row_count,
            constant_logits=self._data.constant_logits / self._temperature,
        )

    def compute_gap(self, student: MemberResult) -> float:
        """Return the student's divergence from the teacher on the check rows."""
        soft_rows = Dataset(None, self._transform.activation(self._check_logits))
        compute_loss = self._transform.bind_mean_loss(soft_rows)
        return compute_loss(student.logits * self._temperature) - compute_loss(self._check_logits)

    def is_close(self, gap: float) -> bool:
        """Whether a student's ``gap`` is so small that a larger student would not be better."""
        if self._repeats:  # The check rows cannot show whether those are learned.
            return False
        spec, row_count = self._data.embedding_spec, self._data.row_count
        density = min(spec.distinct_counts[~spec.is_numeric].sum() / row_count, 1)
        return gap < self._teacher_loss * (_GAP_FRACTION * (1 + density) + _GAP_ROWS / row_count)

    def is_worse(self, student: MemberResult, gap: float, ensemble_logits: Array) -> bool:
        """Whether ``student`` has a clearly higher loss on the held-out rows than those logits.

        If the teacher trained on those rows, that favours the student, which is then surely worse.
        """
        needs_student = self._repeats and self._repeats.fraction > _MAX_IGNORED_REPEATS
        if not (self._is_held_out_unseen or needs_student):
            # Those rows cannot show how it does between them, but its gap to the teacher can.
            ensemble_loss = self._transform.compute_mean_loss(ensemble_logits, self._held_out)
            excess = gap + self._teacher_loss - ensemble_loss
            unit = 1 if self._transform.loss.is_multiclass else 2 * ensemble_loss
            min_excess = _MIN_EXCESS_LOG_LIKELIHOOD * unit / self._data.row_count
            if excess > max(_MAX_ESTIMATED_INCREASE * ensemble_loss, min_excess):
                return True
        logits = student.network.scores(self._held_out.inputs, self._thread_count)
        targets, weights = self._held_out.targets, self._held_out.compute_relative_weights()
        student_losses, ensemble_losses = (
            compute_sample_losses(values, targets, self._data.target_transform.loss) * weights
            for values in (logits * self._temperature, ensemble_logits)
        )
        increases = student_losses - ensemble_losses
        noise = _STANDARD_ERRORS * increases.std() / math.sqrt(len(increases))
        return not increases.mean() <= max(_MAX_LOSS_INCREASE * ensemble_losses.mean(), noise)

    def build_model(self, student: MemberResult, positions: Array, keep_width: bool) -> Ensemble:
        """Prune ``student`` on ``positions``, and fit its calibration and intervals.

        Where the teacher trained on every row, the student's held-out logits are the teacher's
        out-of-fold ones plus the student's deviation from the teacher on a synthetic row.
        """
        data, count = self._data, len(self._held_out.targets)
        network = prune_network(
            student.network, data.embedding_spec, positions, keep_width, self._thread_count
        )
        network.weights[-1] *= self._temperature
        network.biases[-1] *= self._temperature
        logits = network.scores(self._check_inputs[:count], self._thread_count)
        if not self._is_held_out_unseen:
            # A row's deviation reflects its target, which the teacher memorized. So each row gets
            # the deviation of the row with the next most similar prediction.
            deviations, logits = logits - self._check_logits[:count], self._teacher.held_out_logits
            order = np.lexsort((logits.max(axis=1), logits.argmax(axis=1)))
            logits = logits + deviations[np.roll(order, 1)[np.argsort(order)]]
        transform = data.target_transform
        selection = select_ensemble([logits], self._held_out, transform, data.constant_logits)
        is_scored = np.isin(np.arange(len(data.folds)), self._teacher.held_out_indices)
        candidate = Candidate([student._replace(network=network)], logits, is_scored)
        result = SelectionResult([candidate], selection, self._held_out)
        return replace(build_ensemble(data, result), is_distilled=True)

    def _compute_labels(
        self, inputs: Array, is_exact: bool, ready_counts: Iterable[int]
    ) -> Job[Array]:
        logits = yield from self._teacher.compute_logits(inputs, is_exact, ready_counts)
        if self._repeats:
            self._repeats.adjust_logits(self._data, inputs, logits)
        return logits

    def _create_rows(self, inputs: Array, logits: Array) -> Dataset:
        return Dataset(inputs, self._transform.activation(logits / np.float32(self._temperature)))
