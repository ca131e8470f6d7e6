"""JAX under `jit`, on its own arrays. Derivatives come from its automatic differentiation."""

import functools

import jax
import jax.numpy as jnp

from benchmarks.activations.cases import ActivationCase, Call

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_platforms", "cpu")
# Each call blocks on its result, so asynchronous dispatch would only add time.
jax.config.update("jax_cpu_enable_async_dispatch", False)

# The others have the same name in jax.nn.
FUNCTIONS = {
    "linear": jnp.copy,
    "step": lambda x: (x >= 0).astype(x.dtype),
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
    "gelu_tanh": jax.nn.gelu,
    "softsign": jax.nn.soft_sign,
    "sine": jnp.sin,
    "exp": jnp.exp,
}


def make_call(case: ActivationCase) -> Call:
    function = FUNCTIONS.get(case.name) or getattr(jax.nn, case.name)
    if case.length:
        function = functools.partial(function, axis=case.axis)

    def compute_derivative(x, gradient=None):
        return jax.vjp(function, x)[1](jnp.ones_like(x) if gradient is None else gradient)[0]

    compiled = jax.jit(compute_derivative if case.is_derivative else function)
    arrays = tuple(map(jax.device_put, case.make_arrays()))
    compiled.lower(*arrays).compile()  # Keeps compilation out of the first timing.
    return lambda *arrays: compiled(*arrays).block_until_ready(), arrays
