"""A per-network record of the training options, from which a diagnosis can retrain."""

import weakref
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ranvier.network import Network
from ranvier.training.history import History

_RMS_SAMPLE_SIZE = 4096


@dataclass
class TrainingRecord:
    initial_weight_rms: tuple[float, ...]
    """Each layer's `compute_weight_rms` before any training."""
    options: dict[str, Any] = field(default_factory=dict)
    """The loss, optimizer and regularization arguments of the last call of `train`."""
    epochs: int = 0
    """Completed epochs, summed over all calls."""
    history: History | None = None
    """The history of the last call, without its state."""
    has_warned: bool = False


_records: weakref.WeakKeyDictionary[Network, TrainingRecord] = weakref.WeakKeyDictionary()


def get_training_record(net: Network) -> TrainingRecord | None:
    """None for a network that this process has not trained, such as a copy or a loaded one."""
    return _records.get(net)


def record_training(net: Network, **options: Any) -> TrainingRecord:
    if (record := _records.get(net)) is None:
        record = _records[net] = TrainingRecord(compute_weight_rms(net))
    record.options = options
    return record


def compute_weight_rms(net: Network) -> tuple[float, ...]:
    """The root mean square of each layer's weights, from a strided sample of a large layer."""
    samples = (weights.ravel()[:: weights.size // _RMS_SAMPLE_SIZE | 1] for weights in net.weights)
    return tuple(
        float(np.linalg.norm(sample.astype(np.float64)) / np.sqrt(len(sample)))
        for sample in samples
    )
