"""JAX, with a whole epoch as one compiled scan over donated buffers."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from benchmarks.training.trainers.adam import apply_adam
from benchmarks.training.workloads import Workload

Layers = list[tuple[Array, Array]]


class State(NamedTuple):
    layers: Layers
    first_moments: Layers
    second_moments: Layers
    steps: Array


# `jnp.maximum` is faster than `jax.nn.relu`.
_ACTIVATIONS = {"relu": lambda x: jnp.maximum(x, 0), "tanh": jnp.tanh}


def compute_batch_loss(
    layers: Layers, features: Array, labels: Array, activation: str, use_bfloat16: bool
) -> Array:
    def apply_linear(inputs: Array, weights: Array, biases: Array) -> Array:
        if use_bfloat16:
            inputs, weights = inputs.astype(jnp.bfloat16), weights.astype(jnp.bfloat16)
        return inputs @ weights + biases

    outputs = features
    for layer in layers[:-1]:
        outputs = _ACTIVATIONS[activation](apply_linear(outputs, *layer))
    log_probabilities = jax.nn.log_softmax(apply_linear(outputs, *layers[-1]))
    return -(log_probabilities * jax.nn.one_hot(labels, len(layers[-1][1]))).sum() / len(labels)


class Method(NamedTuple):
    loss: Callable[[Layers, Array, Array], Array]
    update: Callable[..., tuple[Array, Array, Array]] = apply_adam


@partial(jax.jit, static_argnames=("batch_size", "method"), donate_argnames="state")
def run_epoch(
    state: State, features: Array, labels: Array, order: Array, batch_size: int, method: Method
) -> tuple[State, Array]:
    def run_step(state: State, indices: Array) -> tuple[State, Array]:
        batch = [array.at[indices].get(mode="promise_in_bounds") for array in (features, labels)]
        loss, gradients = jax.value_and_grad(method.loss)(state.layers, *batch)
        steps = state.steps + 1
        triples = jax.tree.map(partial(method.update, steps=steps), *state[:3], gradients)
        return State(*jax.tree.transpose(jax.tree.structure(gradients), None, triples), steps), loss

    batch_count, remainder = divmod(len(order), batch_size)
    batches = order[: batch_count * batch_size].reshape(batch_count, batch_size)
    state, losses = jax.lax.scan(run_step, state, batches, unroll=2)
    if remainder:
        state, last_loss = run_step(state, order[-remainder:])
        losses = jnp.append(losses, last_loss)
    return state, losses.mean()


class JaxTrainer:
    run_epoch = staticmethod(run_epoch)
    use_bfloat16 = False

    def __init__(self, workload: Workload, threads: int) -> None:
        os.environ["PJRT_NPROC"] = str(threads)  # XLA sizes its pools from this on first use.
        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_enable_x64", workload.dtype == "float64")
        self.workload = workload
        options = {"activation": workload.activation, "use_bfloat16": self.use_bfloat16}
        self.method = Method(partial(compute_batch_loss, **options))
        self.features, self.labels = map(jnp.asarray, workload.make_data())
        # NumPy draws the order of the rows: `jax.random.permutation` sorts, which is far slower.
        self.rng = np.random.default_rng(workload.seed)

    def reset(self, layers: Layers | None = None) -> None:
        layers = layers or self.workload.make_initial_layers()
        zeros = jax.tree.map(np.zeros_like, layers)
        state = State(layers, zeros, zeros, np.zeros((), self.workload.dtype))
        self.state = jax.block_until_ready(jax.tree.map(jnp.array, state))

    def train(self, epochs: int) -> Sequence[float]:
        losses = []
        for _ in range(epochs):
            order = self.rng.permutation(self.workload.row_count)
            self.state, loss = self.run_epoch(
                self.state, self.features, self.labels, order, self.workload.batch_size, self.method
            )
            losses.append(loss)
        jax.block_until_ready(self.state)
        return jax.device_get(losses)


class UnfusedTrainer(JaxTrainer):
    """Without XLA's YNNPACK fusions, which are slower on some shapes."""

    def __init__(self, workload: Workload, threads: int) -> None:
        os.environ["XLA_FLAGS"] = "--xla_cpu_experimental_ynn_fusion_type="
        super().__init__(workload, threads)


class BFloat16Trainer(JaxTrainer):
    """Matrix products in bfloat16, and weights in float32."""

    use_bfloat16 = True
