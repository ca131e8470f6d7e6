"""Adam's equations, for the baselines whose compilers fuse them into the step."""

from benchmarks.training.workloads import LEARNING_RATE

# The defaults of Adam in every library.
FIRST_MOMENT_DECAY = 0.9
SECOND_MOMENT_DECAY = 0.999
EPSILON = 1e-8


def apply_adam[Array](
    parameter: Array, first_moment: Array, second_moment: Array, gradient: Array, steps: Array
) -> tuple[Array, Array, Array]:
    """Return the parameter and its two moments after step number `steps`, counted from 1."""
    first_moment = FIRST_MOMENT_DECAY * first_moment + (1 - FIRST_MOMENT_DECAY) * gradient
    second_moment = SECOND_MOMENT_DECAY * second_moment + (1 - SECOND_MOMENT_DECAY) * gradient**2
    # Both bias corrections go into one scalar, which saves two divisions for each weight.
    rate = LEARNING_RATE * (1 - SECOND_MOMENT_DECAY**steps) ** 0.5 / (1 - FIRST_MOMENT_DECAY**steps)
    parameter = parameter - rate * first_moment / (second_moment**0.5 + EPSILON)
    return parameter, first_moment, second_moment
