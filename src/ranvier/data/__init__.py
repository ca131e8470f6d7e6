"""Datasets, targets, splits, metrics and the constant baseline, shared by every interface."""
