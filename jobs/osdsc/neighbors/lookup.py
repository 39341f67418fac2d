"""The nearest of a fixed set of rows, dense or sparse, to any others."""

from osdsc.features import Matrix
from osdsc.neighbors import Neighbors, exact
from osdsc.neighbors.cells import CellIndex
from osdsc.neighbors.recall import exact_sample
from osdsc.neighbors.search import choose_probes

_EXACT_ROWS = 2000
_MORE_PROBES = 3  # Times what a graph needs, where a near miss matters less than it does in a vote of a few.


class Lookup:
    """How hard it tries is fitted to finding `k` of the points' own neighbours, and never depends on the queries."""

    def __init__(self, points: Matrix, k: int, seed: int) -> None:
        self._n_points = points.shape[0]
        k = min(k, self._n_points)
        if hasattr(points, "nnz"):
            from osdsc.neighbors.sparse_search import SparseIndex

            lists = SparseIndex(points)
            depth, _ = lists.choose_depth(k, seed)
            self._search = lambda queries, count: lists.search(queries, count, depth)
        elif self._n_points <= _EXACT_ROWS:
            self._search = lambda queries, count: exact.nearest(points, queries, count)
        else:
            cells = CellIndex(points, seed)
            probes = _MORE_PROBES * choose_probes(cells, exact_sample(points, k, seed))
            self._search = lambda queries, count: cells.search(queries, count, probes)
        self._search(points[:1], 1)  # What an index builds on first use is built now, and not by several threads.

    def nearest(self, queries: Matrix, count: int) -> Neighbors:
        return self._search(queries, min(count, self._n_points))
