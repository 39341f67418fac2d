"""Choose a search and how hard it tries, and measure what it found."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from osdsc.features import Matrix
from osdsc.neighbors import Neighbors, exact
from osdsc.neighbors.cells import CellIndex, cell_size
from osdsc.neighbors.recall import ExactNeighbors, exact_sample
from osdsc.runtime.grouping import inverse
from osdsc.settings import Clustering

_EXACT_WORK = 4e9  # Multiply-adds: about a tenth of a second.
_PROBE_WORK = 1.2e10
_PROBE_RANGE = (6, 64)
_WANTED_RECALL = (0.97, 0.88)  # Many points average out a missed neighbour.
_MANY_POINTS = 100_000


class SearchResult(NamedTuple):
    """Position p holds row `order[p]`; neighbours are listed and named by position."""

    order: NDArray[np.int32]
    neighbors: Neighbors
    recall: float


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


def find_neighbors(points: Matrix, settings: Clustering, n_asking: int | None = None) -> SearchResult:
    """Each distinct point's nearest others, by the search that the settings name.

    With `n_asking`, only that many first points get a list. They take the first positions, and the rest follow.
    """
    n = points.shape[0]
    k, order, n_asking = settings.neighbor_count(n), np.arange(n, dtype=np.int32), n_asking or n
    if not isinstance(points, np.ndarray):
        from osdsc.neighbors.sparse_search import search_sparse

        return SearchResult(order, *search_sparse(points, settings))
    if is_exact(n, n_asking, points.shape[1], settings):
        return SearchResult(order, exact.nearest_others(points, k, n_asking), 1.0)
    answers = exact_sample(points, k, settings.seed, n_asking)
    if settings.search in ("auto", "cells"):
        index = CellIndex(points, settings.seed)
        probes = choose_probes(index, answers) if settings.probes == "auto" else settings.probes
        order, neighbors = index.search_own(k, probes, n_asking)
    else:
        from osdsc.neighbors import classic

        neighbors = classic.search_classic(points, settings)
    positions = inverse(order)
    _refill_short_lists(points, order, positions, neighbors)
    return SearchResult(order, neighbors, answers.recall(neighbors.squared_distances[positions[answers.rows]]))


def _refill_short_lists(
    points: NDArray[np.float32], order: NDArray[np.int32], positions: NDArray[np.int32], neighbors: Neighbors
) -> None:
    short = np.flatnonzero(neighbors.ids[:, -1] < 0)
    if len(short):
        rows = order[short]
        ids, distances = exact.nearest(points, points[rows], neighbors.ids.shape[1] + 1).without(rows)
        neighbors.ids[short], neighbors.squared_distances[short] = positions[ids], distances
