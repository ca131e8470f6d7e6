"""Accuracy and time of the tabular estimators, against their baselines."""
