"""Benchmarks against other libraries. Run each as `python -m benchmarks.NAME`."""

import warnings

from ranvier import DataWarning

# Set on import, so that it also applies in spawned worker processes.
warnings.simplefilter("ignore", DataWarning)
