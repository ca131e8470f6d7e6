"""A per-network cache of trainers, because planning can take longer than a short run."""

import weakref
from collections.abc import Sequence

from ranvier.engine.dataset import TrainingData
from ranvier.engine.layers import Layer
from ranvier.engine.trainer import Trainer, TrainerConfig

_MAX_CACHED_TRAINERS = 2
"""One for the regular batch size, and one for the remainder at the end of a stream."""
_MIN_CACHING_BENEFIT = 0.03
"""A trainer is cached if planning took more than this fraction of the run's time."""

_cache: weakref.WeakKeyDictionary[object, list[Trainer]] = weakref.WeakKeyDictionary()


def acquire_trainer(
    net: object, layers: Sequence[Layer], config: TrainerConfig, data: TrainingData
) -> Trainer:
    """Take a compatible trainer out of ``net``'s cache and restart it, or create one."""
    cached = _cache.pop(net, [])
    trainer = next(
        (candidate for candidate in cached if candidate.is_compatible(layers, config)), None
    )
    _cache[net] = [candidate for candidate in cached if candidate is not trainer]
    if trainer is None:
        return Trainer(layers, config, data)
    trainer.restart(data)
    return trainer


def release_trainer(net: object, trainer: Trainer, seconds: float) -> bool:
    """Cache ``trainer`` if that is profitable for a run of ``seconds``; return whether it was.

    The run must have ended between two steps.
    """
    if is_cached := trainer.planning_seconds > _MIN_CACHING_BENEFIT * seconds:
        trainer.release()
        _cache[net] = [trainer, *_cache.get(net, [])][:_MAX_CACHED_TRAINERS]
    return is_cached
