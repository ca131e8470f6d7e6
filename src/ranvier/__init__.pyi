from . import activations as activations
from . import losses as losses
from . import optimizers as optimizers
from . import schedules as schedules
from .diagnosis import compare as compare
from .diagnosis import diagnose as diagnose
from .diagnosis import repair as repair
from .estimators import MLPClassifier as MLPClassifier
from .estimators import MLPRegressor as MLPRegressor
from .estimators import TabularClassifier as TabularClassifier
from .estimators import TabularRegressor as TabularRegressor
from .exceptions import DataWarning as DataWarning
from .exceptions import ExcludedColumnWarning as ExcludedColumnWarning
from .exceptions import TableReadWarning as TableReadWarning
from .exceptions import UnfamiliarValueWarning as UnfamiliarValueWarning
from .formats import load as load
from .formats import save as save
from .network import Network as Network
from .onnx_export import to_onnx as to_onnx
from .reporting import report as report
from .tables import read_table as read_table
from .training import DivergenceWarning as DivergenceWarning
from .training import History as History
from .training import NoLearningWarning as NoLearningWarning
from .training import train as train

__version__: str
