"""The speed of the activation functions on arrays, against NumPy, SciPy, PyTorch and JAX."""
