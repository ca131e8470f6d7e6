"""Parameter constraints in scikit-learn's notation. Only this module imports its private names."""

from numbers import Integral, Real

import joblib
from sklearn.utils._param_validation import Interval, Options, StrOptions

__all__ = ["Interval", "Options", "StrOptions"]

COUNT = Interval(Integral, 1, None, closed="left")
POSITIVE = Interval(Real, 0, None, closed="neither")
N_JOBS = [COUNT, Interval(Integral, None, -1, closed="right"), None]


def get_thread_limit(n_jobs: int | None) -> int | None:
    """Return the maximum thread count. ``n_jobs=-1`` is every core, and -2 all but one."""
    return n_jobs if n_jobs is None or n_jobs > 0 else int(joblib.effective_n_jobs(n_jobs))
