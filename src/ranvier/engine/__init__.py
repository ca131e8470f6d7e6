"""Compiled forward pass, backward pass and optimiser step. Callers validate the arguments."""
