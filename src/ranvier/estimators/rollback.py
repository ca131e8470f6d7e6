"""Restore an estimator's attributes when its ``fit`` raises."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def restore_on_error(estimator: Any, *, mutates_in_place: bool = False) -> Iterator[None]:
    """Undo the block's changes to ``estimator`` on any exception, `KeyboardInterrupt` included.

    With ``mutates_in_place``, as under ``warm_start``, the fitted attributes are deep-copied first.
    """
    attributes = vars(estimator)
    snapshot = dict(attributes)
    if mutates_in_place:
        parameters = estimator.get_params(deep=False)
        fitted = {name: value for name, value in snapshot.items() if name not in parameters}
        # The memo keeps references to parameters, such as a `RandomState`, shared.
        snapshot |= copy.deepcopy(fitted, {id(value): value for value in parameters.values()})
    try:
        yield
    except BaseException:
        attributes.clear()
        attributes.update(snapshot)
        raise
