"""Estimators with scikit-learn's interface."""

import lazy_loader

# The tabular estimators import Polars, and the MLPs sklearn.metrics; neither needs the other's.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
