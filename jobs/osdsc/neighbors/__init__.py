"""Nearest neighbours: the first stage, and most of the work on wide data."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Neighbors(NamedTuple):
    """For each query, (n, k) row numbers and squared distances, nearest first. An id of -1 is an empty place."""

    ids: NDArray[np.int32]
    distances: NDArray[np.float32]
