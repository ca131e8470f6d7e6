"""The experiment that `ranvier train` runs: split, train, score, refit and report."""
