"""Fit the models of the text columns, once for each fold.

A training row gets its inputs from the models that did not see its fold, so the ensemble learns how
far to trust them on new texts. Any other row gets the mean of the folds' models.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ranvier.data.dataset import Dataset
from ranvier.data.duplicates import merge_groups
from ranvier.data.splits import NO_FOLD
from ranvier.estimators.tabular.deduplication import EncodedTable
from ranvier.estimators.tabular.text.ridge import FOLD_COUNT
from ranvier.estimators.tabular.text.samples import TextSample, draw_folds, draw_rows
from ranvier.recipe import EnsembleConfig
from ranvier.tables import Encoder, Table
from ranvier.tables.text.encoder import TextEncoder, TextModel, count_leading_numbers
from ranvier.tables.text.vocabulary import Vocabulary
from ranvier.typing import Array

MAX_CHARACTERS = 20_000_000
"""A column with more is fitted on a sample."""
_CHARACTERS_PER_SECOND, _MIN_CHARACTERS = 200_000, 200_000
"""The sample size for each second of a time limit, of which text then takes about a quarter."""
_MAX_DIRECT_OUTPUTS, _MAX_RESIDUAL_OUTPUTS = 64, 4
_MAX_FEATURES, _MAX_WEIGHTS = 200_000, 3_000_000
_PENALTIES = np.array([0.5, 2.5, 10.0])
_TUNING_NONZEROS, _TUNING_ROWS = 1_000_000, 10_000


class CrossFit(NamedTuple):
    encoder: Encoder
    """For new rows."""
    fold_encoders: list[Encoder]
    folds: Array

    def encode_training_rows(self, table: Table) -> Array:
        """Encode the table that the models were fitted on."""
        values = np.empty((table.height, len(self.encoder.categories)))
        for encoder, rows in self.iterate_folds():
            values[rows] = encoder.encode(table.take(rows))
        return values

    def iterate_folds(self) -> Iterator[tuple[Encoder, Array]]:
        """Yield each encoder that has rows, with their indices."""
        for fold, encoder in [(NO_FOLD, self.encoder), *enumerate(self.fold_encoders)]:
            if len(rows := np.flatnonzero(self.folds == fold)):
                yield encoder, rows


def add_text_models(
    table: Table, encoded: EncodedTable, dataset: Dataset, class_count: int, config: EnsembleConfig
) -> EncodedTable:
    """Return the encoder with text models, and out-of-fold inputs. See `fit_text_models`."""
    if not encoded.encoder.text_encodings:
        return encoded
    result = fit_text_models(table, encoded, dataset, class_count, config)
    return EncodedTable(result.encoder, result.encode_training_rows(table), encoded.duplicates)


def fit_text_models(
    table: Table, encoded: EncodedTable, dataset: Dataset, class_count: int, config: EnsembleConfig
) -> CrossFit:
    """Fit a model for each text column. A group, or a row and its copies, stays in one fold.

    Args:
        dataset: The targets, weights and groups of the rows of ``table``.
        class_count: 0 for regression.
        config: Gives the seed, the thread count and the time limit.
    """
    encoder, values, duplicates = encoded
    targets = dataset.targets.reshape((table.height,) if class_count else (table.height, -1))
    dataset = dataset._replace(inputs=values, targets=targets)
    rows = np.arange(table.height) if dataset.weights is None else np.flatnonzero(dataset.weights)
    groups = None if dataset.groups is None else dataset.groups[rows]
    folds = np.full(table.height, NO_FOLD)
    if duplicates is None:
        folds[rows] = draw_folds(targets[rows], groups, config.seed)
    else:
        _, first_rows, copies, _ = np.unique_all(duplicates[rows])
        row_folds = draw_folds(targets[rows], merge_groups(groups, copies)[0], config.seed)
        folds[rows], rows = row_folds[first_rows[copies]], rows[first_rows]

    max_characters = _CHARACTERS_PER_SECOND * (config.time_limit or np.inf)
    max_characters = max(max_characters / len(encoder.text_encodings), _MIN_CHARACTERS)
    encodings = [dict(encoder.encodings) for _ in range(FOLD_COUNT + 1)]
    for name, encoding in encoder.text_encodings.items():
        texts, codes = encoding.read_texts(encoder.get_column(table, name))
        drawn = draw_rows(texts, codes, rows, min(max_characters, MAX_CHARACTERS))
        drawn = drawn if len(drawn) else rows[:1]  # Every text is missing, so all weights are 0.
        sample = TextSample.from_dataset(
            name, encoder, dataset.take(drawn), class_count, folds[drawn], config.threads
        )
        models = _fit_column(encoding, [texts[code] for code in codes[drawn]], sample)
        for by_name, model in zip(encodings, models, strict=True):
            by_name[name] = replace(encoding, model=model)
    mean_encoder, *fold_encoders = (replace(encoder, encodings=by_name) for by_name in encodings)
    return CrossFit(mean_encoder, fold_encoders, folds)


def _fit_column(encoding: TextEncoder, texts: list[str], sample: TextSample) -> list[TextModel]:
    """Return the mean model, and then the model of each fold."""
    blocks = [sample.compute_direct_targets(_MAX_DIRECT_OUTPUTS)]
    if len(sample.is_category):
        blocks.append(sample.compute_residuals(_MAX_RESIDUAL_OUTPUTS))
    sizes = [block.shape[2] for block in blocks]
    vocabulary, matrix = Vocabulary.fit(texts, min(_MAX_FEATURES, _MAX_WEIGHTS // sum(sizes)))
    blocks = [np.broadcast_to(x, (len(texts), FOLD_COUNT, x.shape[2])) for x in blocks]
    penalties = np.repeat(_select_penalties(matrix, blocks, sample), sizes)
    coefficients = sample.create_ridge(matrix).fit(np.concatenate(blocks, axis=2), penalties)[0]
    fold_weights = np.ascontiguousarray(coefficients.transpose(1, 2, 0))
    # A model that is refitted, as in a diagnosis, keeps its inputs.
    number_count = encoding.model.number_count if encoding.model else count_leading_numbers(texts)
    return [
        TextModel(vocabulary, weights, number_count)
        for weights in (fold_weights.mean(axis=0), *fold_weights)
    ]


def _select_penalties(matrix: Any, blocks: list[Array], sample: TextSample) -> Array:
    """Return for each block the penalty with the least held-out error on its first output.

    A penalty is a ratio of noise to signal, so the first rows suffice to estimate it.
    """
    count = min(int(np.searchsorted(matrix.indptr, _TUNING_NONZEROS)), _TUNING_ROWS)
    sample = replace(sample, folds=sample.folds[:count], weights=sample.weights[:count])
    matrix = matrix[:count]
    matrix = matrix[:, np.flatnonzero(np.bincount(matrix.indices) > 1)]
    targets = np.stack([block[:count, :, 0] for block in blocks], axis=2).repeat(len(_PENALTIES), 2)
    predictions = sample.create_ridge(matrix).fit(targets, np.tile(_PENALTIES, len(blocks)))[1]
    errors = np.average(sample.select_held_out(targets - predictions) ** 2, 0, sample.weights)
    penalties: Array = _PENALTIES[errors.reshape(len(blocks), -1).argmin(axis=1)]
    return penalties
