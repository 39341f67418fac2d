"""Choose a search and how hard it tries, and measure what it found."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from osdsc.neighbors import Neighbors, exact
from osdsc.neighbors.cells import CellIndex, cell_size
from osdsc.runtime.grouping import inverse
from osdsc.settings import Clustering

_EXACT_WORK = 4e9  # Multiply-adds: about a tenth of a second.
_PROBE_WORK = 1.2e10
_PROBE_RANGE = (6, 64)
_WANTED_RECALL = (0.97, 0.88)  # Many points average out a missed neighbour.
_MANY_POINTS = 100_000
_CHECKED_ROWS = 64


class SearchResult(NamedTuple):
    """Position p holds row `order[p]`; neighbours are listed and named by position."""

    order: NDArray[np.int32]
    neighbors: Neighbors
    recall: float


class ExactNeighbors(NamedTuple):
    """Exact neighbours of a few rows, to judge an approximate search by."""

    rows: NDArray[np.int64]
    neighbors: Neighbors

    def recall(self, distances: NDArray[np.float32]) -> float:
        """The share of the true neighbours among those found for `rows`, counting a tie as found."""
        return float(np.mean(distances <= self.neighbors.distances[:, -1:] * (1 + 1e-4)))


def exact_sample(points: NDArray[np.float32], k: int, seed: int, n_asking: int | None = None) -> ExactNeighbors:
    count = n_asking or len(points)
    rows = np.random.default_rng(seed).choice(count, min(_CHECKED_ROWS, count), replace=False)
    return ExactNeighbors(rows, exact.nearest(points, points[rows], k + 1).without(rows))


def is_exact(n_points: int, n_queries: int, dims: int, settings: Clustering) -> bool:
    if settings.search != "auto":
        return settings.search == "exact"
    return n_points * n_queries * (dims + 8) <= _EXACT_WORK


def choose_probes(index: CellIndex, answers: ExactNeighbors) -> int:
    """The fewest probes that reach the wanted recall, within a budget.

    Noisy, wide data never reaches it, and need not: there a near miss is as good a neighbour as the true one.
    """
    points, true_ids = index.points, answers.neighbors.ids
    most = int(np.clip(_PROBE_WORK / (points.size * cell_size(points.shape[1])), *_PROBE_RANGE))
    homes = index.route(points[true_ids.ravel()], most)[:, 0].reshape(true_ids.shape)
    hits = homes[:, :, None] == index.route(points[answers.rows], most)[:, None, :]
    recalls = np.cumsum(hits.mean(axis=(0, 1)))
    wanted = _WANTED_RECALL[len(points) > _MANY_POINTS]
    return int(np.clip(np.searchsorted(recalls, wanted) + 2, 3, most))


def find_neighbors(points: NDArray[np.float32], settings: Clustering, n_asking: int | None = None) -> SearchResult:
    """Each distinct point's nearest others, by the search that the settings name.

    With `n_asking`, only that many first points get a list. They take the first positions, and the rest follow.
    """
    n, k = len(points), settings.neighbor_count(len(points))
    order, n_asking = np.arange(n, dtype=np.int32), n_asking or n
    if is_exact(n, n_asking, points.shape[1], settings):
        return SearchResult(order, exact.nearest_others(points, k, n_asking), 1.0)
    answers = exact_sample(points, k, settings.seed, n_asking)
    if settings.search in ("auto", "cells"):
        index = CellIndex(points, settings.seed)
        probes = choose_probes(index, answers) if settings.probes == "auto" else settings.probes
        order, neighbors = index.search_own(k, probes, n_asking)
    else:
        from osdsc.neighbors import classic

        neighbors = classic.find_neighbors(points, settings)
    positions = inverse(order)
    _refill_short_lists(points, order, positions, neighbors)
    return SearchResult(order, neighbors, answers.recall(neighbors.distances[positions[answers.rows]]))


def _refill_short_lists(
    points: NDArray[np.float32], order: NDArray[np.int32], positions: NDArray[np.int32], neighbors: Neighbors
) -> None:
    short = np.flatnonzero(neighbors.ids[:, -1] < 0)
    if len(short):
        rows = order[short]
        ids, distances = exact.nearest(points, points[rows], neighbors.ids.shape[1] + 1).without(rows)
        neighbors.ids[short], neighbors.distances[short] = positions[ids], distances
