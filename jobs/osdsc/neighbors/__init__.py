"""Nearest neighbours: the first stage, and most of the work on wide data."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Neighbors(NamedTuple):
    """For each query, (n, k) row numbers and squared distances, nearest first. An id of -1 is an empty place."""

    ids: NDArray[np.int32]
    squared_distances: NDArray[np.float32]

    def first(self, count: int) -> "Neighbors":
        return Neighbors(self.ids[:, :count], self.squared_distances[:, :count])

    def without(self, rows: NDArray[np.integer]) -> "Neighbors":
        """Shorten each list by one: by its query's own row, wherever ties have put that, or else by its last."""
        others = np.argsort(self.ids == rows[:, None], axis=1, kind="stable")[:, :-1]
        return Neighbors(np.take_along_axis(self.ids, others, 1), np.take_along_axis(self.squared_distances, others, 1))
