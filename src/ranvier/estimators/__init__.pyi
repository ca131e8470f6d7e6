from .mlp.classifier import MLPClassifier as MLPClassifier
from .mlp.regressor import MLPRegressor as MLPRegressor
from .tabular import TabularClassifier as TabularClassifier
from .tabular import TabularRegressor as TabularRegressor
