"""scikit-learn's MLPClassifier, with no penalty and no early stop.

It draws its weights inside `fit`, and gives two classes a single logistic output.
"""

import warnings
from collections.abc import Sequence

import sklearn
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from threadpoolctl import threadpool_limits

from benchmarks.training.workloads import LEARNING_RATE, Workload


class ScikitLearnTrainer:
    def __init__(self, workload: Workload, threads: int) -> None:
        threadpool_limits(threads)
        sklearn.set_config(assume_finite=True, skip_parameter_validation=True)
        warnings.simplefilter("ignore", ConvergenceWarning)
        self.workload = workload
        self.features, self.labels = workload.make_data()

    def reset(self) -> None:
        self.classifier = MLPClassifier(
            self.workload.widths[1:-1],
            self.workload.activation,
            alpha=0.0,
            batch_size=self.workload.batch_size,
            learning_rate_init=LEARNING_RATE,
            random_state=self.workload.seed,
        )

    def train(self, epochs: int) -> Sequence[float]:
        self.classifier.set_params(max_iter=epochs, n_iter_no_change=epochs)
        return self.classifier.fit(self.features, self.labels).loss_curve_
