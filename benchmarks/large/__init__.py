"""Streamed training, and training on a cluster."""
