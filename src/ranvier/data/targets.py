"""The task that a target implies, and class labels as indices.

Labels passed as Python values are compared exactly and are returned as given. Only labels read from
a file are merged by spelling: see `ranvier.tables.labels`.
"""

from collections.abc import Callable
from itertools import chain, repeat
from typing import Literal

import numpy as np

from ranvier.option_names import format_option
from ranvier.typing import Array

TaskType = Literal["classification", "regression"]

MAX_AMBIGUOUS_INTEGERS = 20
"""With up to this many distinct integers, either task is plausible."""
_MAX_NUMBERED_CLASSES = 10
_CHUNK_SIZE = 1 << 14


def infer_task(y: Array, on_message: Callable[[str], None] = lambda _: None) -> TaskType:
    """Return the task for the targets ``y``, and report an ambiguous choice to ``on_message``.

    Text, booleans, two distinct numbers, and 3 to 10 consecutive integers from 0 or 1 are classes.
    Other numbers, and several columns, are regression targets.

    >>> infer_task(np.array([1, 2, 3])), infer_task(np.array([2, 4, 6]))
    ('classification', 'regression')
    """
    if y.shape[1:] not in ((), (1,)):
        return "regression"
    if y.dtype.kind not in "iuf" or len(distinct := np.unique(y)) <= 2:
        return "classification"
    if len(distinct) > MAX_AMBIGUOUS_INTEGERS or (distinct != np.rint(distinct)).any():
        return "regression"
    # Labels are numbered from 0 or 1 without gaps, which scores and counts seldom are.
    is_consecutive = distinct[0] in (0, 1) and distinct[-1] - distinct[0] == len(distinct) - 1
    prefix = f"The target's {len(distinct)} distinct integers are taken as"
    if is_consecutive and len(distinct) <= _MAX_NUMBERED_CLASSES:
        on_message(
            f"{prefix} class labels. For regression, add {format_option('task', 'regression')}."
        )
        return "classification"
    on_message(
        f"{prefix} regression targets. For classes, add {format_option('task', 'classification')}."
    )
    return "regression"


def encode_labels(y: Array, classes: Array, name: str = "y", allow_unknown: bool = False) -> Array:
    """Return each label's index in ``classes``. With ``allow_unknown``, any other label is -1.

    >>> encode_labels(np.array(["dog", "cat", "dog"]), np.array(["cat", "dog"]))
    array([1, 0, 1])
    """
    index_by_label = {label: index for index, label in enumerate(classes.tolist())}
    # Chunks bound the memory that the labels take as Python objects.
    chunks = (y[start : start + _CHUNK_SIZE].tolist() for start in range(0, len(y), _CHUNK_SIZE))
    labels = chain.from_iterable(chunks)
    indices = np.fromiter(map(index_by_label.get, labels, repeat(-1)), np.intp, len(y))
    if not allow_unknown and indices.min(initial=0) < 0:
        label = y[indices < 0].tolist()[0]
        raise ValueError(
            f"{name} holds the label {label!r}, which is not among the classes {classes}"
        )
    return indices
