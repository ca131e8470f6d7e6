"""The time of a training step in Ranvier, scikit-learn, PyTorch and JAX."""
