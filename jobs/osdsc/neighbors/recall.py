"""Exact neighbours of a few rows, to judge an approximate search by."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from osdsc.features.rounding import Points
from osdsc.neighbors import Neighbors, exact

WANTED_RECALL = 0.97
CHECKED_ROWS = 128
EXACT_WORK = 6e9  # Multiply-adds: about a tenth of a second.


class ExactNeighbors(NamedTuple):
    rows: NDArray[np.int64]
    neighbors: Neighbors

    def recall(self, squared_distances: NDArray[np.float32]) -> float:
        """The share of the true neighbours among those found for `rows`, counting a tie as found."""
        return float(np.mean(squared_distances <= self.neighbors.squared_distances[:, -1:] * (1 + 1e-4)))


def exact_sample(points: Points, k: int, seed: int, n_asking: int | None = None) -> ExactNeighbors:
    count = n_asking or len(points)
    rows = np.random.default_rng(seed).choice(count, min(CHECKED_ROWS, count), replace=False)
    return ExactNeighbors(rows, exact.nearest(points, points[rows], k + 1).without(rows))
