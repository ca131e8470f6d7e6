"""The tabular estimators on a Dask cluster. All communication goes through Dask."""

try:
    import distributed  # noqa: F401
except ModuleNotFoundError as error:
    raise ImportError(
        f"Training on a cluster needs {error.name}, which is not installed. Install Ranvier's dask"
        " extra, or run: pip install 'dask[dataframe,distributed]'"
    ) from None

from ranvier.cluster.connection import ClusterError
from ranvier.cluster.estimators import DaskTabularClassifier, DaskTabularRegressor

__all__ = ["ClusterError", "DaskTabularClassifier", "DaskTabularRegressor"]
