"""Approximate neighbours: points lie in small k-means cells, and a query scans only its nearest few.

The cells' centres are searched through an index of the same kind, so routing stays cheap at any size.
"""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from osdsc.grouping import group_by, group_means, inverse
from osdsc.neighbors import Neighbors, exact
from osdsc.neighbors.scan import PackedCells

_FLAT_CENTERS = 768  # Up to this many centres, scanning them all beats another level.
_TRAINING_ROWS_PER_CELL = 12
_TRAINING_ROUNDS = 2
_TRAINING_PROBES = 2
_MIN_ROUTING_PROBES = 3


def cell_size(dims: int) -> int:
    """Few dimensions need few candidates; many need enough work per cell to pay for routing."""
    return 48 if dims <= 3 else 96 if dims <= 12 else 160


class CellIndex:
    """An index over (n, dims) float32 points. The same points and seed give the same answers."""

    def __init__(self, points: NDArray[np.float32], seed: int, *, leaf: int | None = None) -> None:
        self.points = points
        self.n_cells = max(len(points) // (leaf or cell_size(points.shape[1])), 1)
        self._seed = seed
        rng = np.random.default_rng(seed)
        training = points[rng.choice(len(points), min(self.n_cells * _TRAINING_ROWS_PER_CELL, len(points)), False)]
        self._place(training[: self.n_cells])
        for _ in range(_TRAINING_ROUNDS):
            homes = self.route(training, 1, _TRAINING_PROBES)[:, 0]
            means, sizes = group_means(training, homes, self.n_cells, np.ones(len(training)))
            self._place(np.where(sizes[:, None] > 0, means, self._centers))

    def _place(self, centers: NDArray[np.float32]) -> None:
        self._centers = centers
        self._router = CellIndex(centers, self._seed, leaf=64) if len(centers) > _FLAT_CENTERS else None

    def route(self, queries: NDArray[np.float32], probes: int, effort: int | None = None) -> NDArray[np.int32]:
        """Each query's nearest cells. They are numbered so that cells near in number tend to be near in space."""
        probes = min(probes, self.n_cells)
        if self._router is None:
            return exact.nearest(self._centers, queries, probes).ids
        return self._router._search_positions(queries, probes, effort or _MIN_ROUTING_PROBES + probes // 4).ids

    @cached_property
    def _packed(self) -> PackedCells:
        return self._pack(self.route(self.points, 1))

    def _pack(self, routes: NDArray[np.int32]) -> PackedCells:
        return PackedCells(self.points, group_by(routes[:, 0], self.n_cells))

    def _search_positions(self, queries: NDArray[np.float32], k: int, probes: int) -> Neighbors:
        routes = self.route(queries, probes)
        if self._router is None and k == 1:
            return self._packed.scan(queries, np.arange(len(queries), dtype=np.int32), routes, k)
        rows = group_by(routes[:, 0], self.n_cells).order
        found, places = self._packed.scan(queries, rows, routes, k), inverse(rows)
        return Neighbors(found.ids.take(places, axis=0), found.distances.take(places, axis=0))

    def search(self, queries: NDArray[np.float32], k: int, probes: int) -> Neighbors:
        """About the k nearest points to each query, whatever other queries come with it."""
        positions, distances = self._search_positions(queries, k, probes)
        return Neighbors(np.where(positions < 0, -1, self._packed.cells.order[positions]), distances)

    def search_own(self, k: int, probes: int, n_asking: int) -> tuple[NDArray[np.int32], Neighbors]:
        """Neighbours of the first `n_asking` points, listed and named by position in the order that comes with them.

        That order has those points first, cell by cell. Every later stage gains from the locality.
        """
        routes = self.route(self.points[:n_asking], probes)
        packed = self._pack(np.concatenate([routes[:, :1], self.route(self.points[n_asking:], 1)]))
        order = packed.cells.order
        asking = np.flatnonzero(order < n_asking).astype(np.int32)
        ids, distances = packed.scan(self.points, order[asking], routes, k, skipped=asking)
        if n_asking < len(order):
            asking_first = group_by((order >= n_asking).astype(np.int32), 2).order
            order, ids = order[asking_first], np.where(ids < 0, -1, inverse(asking_first)[ids])
        return order, Neighbors(ids, distances)
