"""Removing the parts of a trained network that do nothing."""

import numpy as np

from ranvier.activations import Elementwise
from ranvier.engine.predictor import Predictor
from ranvier.network import Network
from ranvier.recipe.network_builder import EmbeddingSpec
from ranvier.typing import Array

_SAMPLE_ROWS = 16_384
_MIN_RELATIVE_EFFECT = 2e-3
"""A unit is dead if it varies the next layer by less than this fraction of the strongest unit."""


def prune_network(
    net: Network, spec: EmbeddingSpec, positions: Array, keep_width: bool, thread_count: int = 1
) -> Network:
    """Return ``net`` without the hidden units that are constant on ``positions``.

    A category that no training row has, such as an unseen pair, gets the unknown category's vector.
    """
    assert net.embedding is not None
    table, starts = net.embedding.table.copy(), net.embedding.starts[spec.row_inputs]
    is_unseen = (spec.frequencies == 0) & ~spec.is_numeric[spec.row_inputs]
    table[is_unseen] = table[starts[is_unseen]]
    weights, biases = list(net.weights), list(net.biases)
    *hidden_activations, output_activation = net.activations
    layer_outputs = [positions[:_SAMPLE_ROWS]]
    for layer in [] if keep_width else net.get_layers()[:-1]:
        predict = Predictor([[layer]], check_finite=False)
        layer_outputs.append(predict(layer_outputs[-1], thread_count))
    for index, outputs in enumerate(layer_outputs[1:]):
        if not isinstance(hidden_activations[index], Elementwise):
            continue
        means, outgoing = outputs.mean(axis=0), weights[index + 1]
        outputs -= means
        effects = np.sqrt(np.einsum("ru,ru->u", outputs, outputs) * (outgoing**2).sum(axis=1))
        is_live = effects >= _MIN_RELATIVE_EFFECT * effects.max()
        constants = means[~is_live, np.newaxis] * outgoing[~is_live]
        biases[index + 1] = biases[index + 1] + constants.sum(axis=0)
        weights[index], biases[index] = weights[index][:, is_live], biases[index][is_live]
        weights[index + 1] = outgoing[is_live]
    sizes, embedding = [net.sizes[0], *map(len, biases)], net.embedding._replace(table=table)
    pruned = Network.create_zeros(sizes, hidden_activations, output_activation, embedding=embedding)
    pruned.weights, pruned.biases = weights, biases
    return pruned
