"""Exception and warning classes that callers can catch or filter by type."""

import warnings
from pathlib import Path

_PACKAGE_PREFIXES = (str(Path(__file__).parent / "_")[:-1],)


class DivergedError(ValueError):
    """Training produced non-finite weights, and no earlier ones can be kept."""


class TrainingInterruptedWarning(UserWarning):
    """Ctrl-C ended the fit of an MLP estimator, which keeps what it had learned."""


class DataWarning(UserWarning):
    """The base class of the warnings about a table's content."""


class TableReadWarning(DataWarning):
    """The table reader applied a heuristic that may be wrong, such as skipping a line."""


class ExcludedColumnWarning(DataWarning):
    """A column varies, but the model does not use it."""


class UnfamiliarValueWarning(DataWarning):
    """Rows to predict have unseen categories, or values far outside the training range."""


def warn_caller(message: str, category: type[Warning]) -> None:
    """Issue a warning that points at the first caller outside this package."""
    warnings.warn(message, category, skip_file_prefixes=_PACKAGE_PREFIXES)
