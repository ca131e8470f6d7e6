"""The data that all members share: the encoded rows, their folds and the fitted transforms."""

from dataclasses import dataclass, replace

import numpy as np

from ranvier.data.baselines import compute_constant_logits
from ranvier.data.dataset import Dataset
from ranvier.data.splits import NO_FOLD, assign_folds, draw_held_out_mask
from ranvier.losses import Loss
from ranvier.recipe.binning import Binning
from ranvier.recipe.config import TaskSpec
from ranvier.recipe.generated_inputs import GeneratedInput
from ranvier.recipe.network_builder import EmbeddingSpec
from ranvier.recipe.target_transform import TargetTransform
from ranvier.recipe.time_effects import Drift
from ranvier.typing import Array

MAX_CV_ROWS = 40_000
"""A larger table uses a single held-out set instead of cross-validation."""
_KNOT_ROWS = 200_000
"""The size of the sample from which quantiles are estimated."""


@dataclass(frozen=True, eq=False)
class PreparedData:
    binning: Binning
    embedding_spec: EmbeddingSpec
    target_transform: TargetTransform
    rows: Dataset
    """Embedding positions and encoded targets."""
    folds: Array
    """For each row, the fold that holds it out. If there is only one, its rows come last."""
    fold_count: int
    row_count: int
    """Excludes a separate validation set."""
    constant_logits: Array
    """The best prediction that ignores the inputs."""
    explained_fraction: float = 1.0
    """The fraction of that prediction's loss that a quick model removes, if one was trained."""
    fold_input_weights: Array | None = None
    """If the inputs were ranked by the targets, each fold's `EmbeddingSpec.input_weights`."""
    drifts: tuple[Drift, ...] = ()
    row_indices: Array | None = None
    """Each row's index among the training rows given to `prepare`, or -1 for a validation row."""

    @classmethod
    def prepare(
        cls,
        task: TaskSpec,
        rows: Dataset,
        validation: Dataset | None,
        fold_count: int,
        seed: int,
        is_linear: bool = False,
        generated: tuple[GeneratedInput, ...] = (),
    ) -> PreparedData:
        """``fold_count`` becomes 1 above `MAX_CV_ROWS` rows, or if ``validation`` is given."""
        indices = np.flatnonzero(
            np.ones(len(rows.targets)) if rows.weights is None else rows.weights
        )
        rows, rng = rows.drop_zero_weight_rows(), np.random.default_rng(seed)
        count = len(rows.targets)
        sample = rng.integers(count, size=_KNOT_ROWS) if count > _KNOT_ROWS else slice(None)
        knot_values = rows.inputs[sample]
        if is_linear:  # The networks must see no value clamped to the outermost knots.
            parts = [part.inputs for part in (rows, validation) if part is not None]
            limits = [limit.reduce(part) for part in parts for limit in (np.fmin, np.fmax)]
            limits = [np.where(np.isnan(row), knot_values[0], row) for row in limits]
            knot_values = np.vstack([knot_values, *limits])
        binning = Binning.fit(knot_values, task.categories, generated)
        transform = TargetTransform.fit(task, rows)

        def encode(part: Dataset) -> Dataset:
            return Dataset(
                binning(part.inputs), transform.encode(part.targets, part.inputs), part.weights
            )

        encoded = encode(rows)
        categories = task.categories + tuple(item.category_count for item in generated)
        spec = EmbeddingSpec(binning, categories, encoded.inputs, is_linear, task.directions)
        constant_logits = compute_constant_logits(
            encoded.targets, transform.loss, len(transform.offset), encoded.weights
        )
        if validation is not None:
            encoded = encoded.concatenate(encode(validation.drop_zero_weight_rows()))
            folds, fold_count = np.where(np.arange(len(encoded.targets)) < count, NO_FOLD, 0), 1
            indices = np.pad(indices, (0, len(folds) - count), constant_values=-1)
        elif fold_count == 1 or count > MAX_CV_ROWS:
            is_held_out = draw_held_out_mask(rows, rng)
            order = np.argsort(is_held_out, kind="stable")
            encoded, indices = encoded.take(order), indices[order]
            folds, fold_count = np.where(is_held_out[order], 0, NO_FOLD), 1
        else:
            folds = assign_folds(rows, fold_count, rng)
        data = cls(binning, spec, transform, encoded, folds, fold_count, count, constant_logits)
        return replace(data, row_indices=indices)

    def with_loss(self, loss: Loss) -> PreparedData:
        """Return the same encoded rows, to be learned with ``loss``."""
        rows, output_count = self.rows, len(self.constant_logits)
        constant_logits = compute_constant_logits(rows.targets, loss, output_count, rows.weights)
        transform = replace(self.target_transform, loss=loss)
        return replace(self, target_transform=transform, constant_logits=constant_logits)

    def select_inputs(self, indices: Array, input_weights: Array) -> PreparedData:
        """Keep the inputs at ``indices``. ``input_weights`` has a row per fold, and one more."""
        binning = self.binning.select_inputs(indices)
        positions = np.ascontiguousarray(self.rows.inputs[:, indices])
        is_category = tuple((~self.embedding_spec.is_numeric[indices]).tolist())
        spec = EmbeddingSpec(binning, is_category, positions[: self.row_count])
        return replace(
            self,
            binning=binning,
            embedding_spec=spec.with_input_weights(input_weights[-1]),
            rows=self.rows._replace(inputs=positions),
            fold_input_weights=input_weights[:-1],
            drifts=(),
        )

    def for_fold(self, fold: int | None) -> PreparedData:
        """Return the data with input weights that do not depend on the targets of ``fold``."""
        if fold is None or self.fold_input_weights is None:
            return self
        spec = self.embedding_spec.with_input_weights(self.fold_input_weights[fold])
        return replace(self, embedding_spec=spec)

    def split(self, fold: int | None) -> tuple[Dataset, Dataset]:
        """Return the training and the held-out rows. With ``fold=None``, none are held out."""
        is_held_out = self.folds == fold if fold is not None else np.zeros(0, bool)
        if fold is not None and self.fold_count > 1:
            return self.rows.take(~is_held_out), self.rows.take(is_held_out)
        boundary = len(self.folds) - int(is_held_out.sum())
        return self.rows.take(slice(boundary)), self.rows.take(slice(boundary, None))
