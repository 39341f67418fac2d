"""Choose a search and how hard it tries, and measure what it found."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from osdsc.features import Matrix
from osdsc.features.rounding import Points, dimensions, errors, is_rounded
from osdsc.neighbors import Neighbors, exact
from osdsc.neighbors.cells import FEWEST_PROBES, CellIndex, cell_size
from osdsc.neighbors.recall import EXACT_WORK, WANTED_RECALL, ExactNeighbors, exact_sample
from osdsc.neighbors.tiles import tile_lines
from osdsc.runtime.grouping import inverse
from osdsc.runtime.simd import LANES
from osdsc.runtime.threads import in_blocks
from osdsc.settings import Clustering

_FEW_ROWS = 30_000  # These may scan every point.
_LEAST_RECALL = 0.78
_BLURRED = 0.3  # A row that rounding moved by this share of its list's reach may have the wrong neighbours.


class SearchResult(NamedTuple):
    """Position p holds row `order[p]`; neighbours are listed and named by position."""

    order: NDArray[np.int32]
    neighbors: Neighbors
    recall: float


def _pair_work(dims: int) -> int:
    """The lines of a tile that are read to score a pair, and as much as it costs to look at the score."""
    return tile_lines(dims) + LANES


def is_exact(n_points: int, n_queries: int, dims: int, settings: Clustering) -> bool:
    if settings.search != "auto":
        return settings.search == "exact"
    return n_points * n_queries * _pair_work(dims) <= EXACT_WORK


def choose_probes(index: CellIndex, answers: ExactNeighbors, cluster_rows: float = math.inf) -> int:
    """The fewest probes that reach the wanted recall, within a budget. Both ease as rows grow many.

    Among many rows a near miss is as good a neighbour as the true one, but only while it lies in the same cluster. So
    the size of the clusters limits the easing.
    """
    n, dims = len(index.points), dimensions(index.points)
    surplus = max(min(n / _FEW_ROWS, cluster_rows ** (1 / 3)), 1)
    most = FEWEST_PROBES + max(int(_FEW_ROWS / surplus / cell_size(dims)), FEWEST_PROBES)
    recall = max(WANTED_RECALL**surplus, _LEAST_RECALL)
    return index.probes_for(index.points[answers.rows], answers.neighbors.ids, recall, most)


def find_neighbors(points: Matrix, settings: Clustering, n_asking: int | None = None) -> SearchResult:
    """Each distinct point's nearest others, by the search that the settings name.

    With `n_asking`, only that many first points get a list. They take the first positions, and the rest follow.
    """
    n = points.shape[0]
    k, order, n_asking = settings.neighbor_count(n), np.arange(n, dtype=np.int32), n_asking or n
    if not isinstance(points, np.ndarray):
        from osdsc.neighbors.sparse_search import search_sparse

        return SearchResult(order, *search_sparse(points, settings))
    if is_exact(n, n_asking, dimensions(points), settings):
        return SearchResult(order, exact.nearest_others(points, k, n_asking), 1.0)
    answers = exact_sample(points, k, settings.seed, n_asking)
    if settings.search in ("auto", "cells"):
        index = CellIndex(points, settings.seed)
        probes = (
            choose_probes(index, answers, n / settings.most_clusters) if settings.probes == "auto" else settings.probes
        )
        order, neighbors = index.search_own(k, probes, n_asking)
    else:
        from osdsc.neighbors import classic

        neighbors = classic.search_classic(points, settings)
    positions = inverse(order)
    _refill_short_lists(points, order, positions, neighbors)
    return SearchResult(order, neighbors, answers.recall(neighbors.squared_distances[positions[answers.rows]]))


def unblurred(
    found: SearchResult, points: Matrix, locate: Callable[[np.ndarray], NDArray[np.float32]], settings: Clustering
) -> SearchResult:
    """Search again, on the floats that `locate` gives, wherever rounding has blurred a neighbourhood."""
    order, (ids, distances), _ = found
    if not (isinstance(points, np.ndarray) and is_rounded(points)):
        return found

    def blurred_in(start: int, stop: int) -> NDArray[np.int64]:
        moves = errors(points)[order[start:stop]]
        return start + np.flatnonzero(moves > _BLURRED * np.sqrt(np.maximum(distances[start:stop, -1], 0)))

    if len(blurred := np.concatenate(in_blocks(blurred_in, len(order), 2**16))):
        near = np.r_[blurred, np.setdiff1d(ids[blurred], blurred)]
        places, again, _ = find_neighbors(locate(order[near]), settings, len(blurred))
        near, asking = near[places], near[places[: len(blurred)]]
        ids[asking], distances[asking] = near[again.ids], again.squared_distances
    return found


def _refill_short_lists(
    points: Points, order: NDArray[np.int32], positions: NDArray[np.int32], neighbors: Neighbors
) -> None:
    short = np.flatnonzero(neighbors.ids[:, -1] < 0)
    if len(short):
        rows = order[short]
        ids, distances = exact.nearest(points, points[rows], neighbors.ids.shape[1] + 1).without(rows)
        neighbors.ids[short], neighbors.squared_distances[short] = positions[ids], distances
