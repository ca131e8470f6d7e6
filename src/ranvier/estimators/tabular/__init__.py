"""Estimators for raw tables: `ranvier.tables` encodes the rows, and `ranvier.recipe` trains."""

from ranvier.estimators.tabular.classifier import TabularClassifier
from ranvier.estimators.tabular.regressor import TabularRegressor

__all__ = ["TabularClassifier", "TabularRegressor"]
