"""How long a new process takes to import the activations and make a first call."""

import subprocess
import sys

PROGRAM = """
import time
start = time.perf_counter()
from ranvier import activations
activations.{name}([[0.5, 1.0]])
print(time.perf_counter() - start)
"""


def measure_startup_seconds(name: str, rounds: int) -> float:
    """Return the minimum over ``rounds`` processes, and one more that fills the cache."""
    command = [sys.executable, "-c", PROGRAM.format(name=name)]
    return min(float(subprocess.check_output(command)) for _ in range(rounds + 1))
