"""JAX with optax's Adam, under a plain scan over the shuffled table."""

from functools import partial

import jax
import jax.numpy as jnp
import optax
from jax import Array

from benchmarks.training.trainers import with_jax
from benchmarks.training.trainers.with_jax import Layers, Method
from benchmarks.training.workloads import LEARNING_RATE

_ADAM = optax.adam(LEARNING_RATE)
State = tuple[Layers, optax.OptState]


@partial(jax.jit, static_argnames=("batch_size", "method"), donate_argnames="state")
def run_epoch(
    state: State, features: Array, labels: Array, order: Array, batch_size: int, method: Method
) -> tuple[State, Array]:
    def run_step(state: State, batch: tuple[Array, Array]) -> tuple[State, Array]:
        loss, gradients = jax.value_and_grad(method.loss)(state[0], *batch)
        updates, adam_state = _ADAM.update(gradients, state[1])
        return (optax.apply_updates(state[0], updates), adam_state), loss

    batches, last_batch = jnp.split(order, [len(order) // batch_size * batch_size])
    batches = batches.reshape(-1, batch_size)
    state, losses = jax.lax.scan(run_step, state, (features[batches], labels[batches]))
    if len(last_batch):
        state, last_loss = run_step(state, (features[last_batch], labels[last_batch]))
        losses = jnp.append(losses, last_loss)
    return state, losses.mean()


class OptaxTrainer(with_jax.JaxTrainer):
    run_epoch = staticmethod(run_epoch)

    def reset(self) -> None:
        layers = jax.tree.map(jnp.array, self.workload.make_initial_layers())
        self.state = jax.block_until_ready((layers, _ADAM.init(layers)))


class UnfusedTrainer(OptaxTrainer, with_jax.UnfusedTrainer):
    pass
