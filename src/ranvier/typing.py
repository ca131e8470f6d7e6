"""Type aliases that several packages share."""

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
FilePath = str | os.PathLike[str]
Seed = int | np.random.Generator | None
