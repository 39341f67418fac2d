"""Approximate neighbours: points lie in small k-means cells, and a query scans only its nearest few.

The cells' centres are searched through an index of the same kind, as far as a sample shows that it finds them.
"""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from osdsc.features.rounding import Points, as_floats, dimensions, in_form_of
from osdsc.neighbors import Neighbors, exact
from osdsc.neighbors.recall import CHECKED_ROWS, WANTED_RECALL
from osdsc.neighbors.scan import PackedCells
from osdsc.runtime.grouping import group_by, group_means, inverse, take
from osdsc.runtime.progress import counting
from osdsc.runtime.simd import LANES

FEWEST_PROBES = 3
_CELL_ROWS = 40  # In one dimension.
_TRAINING_ROWS = 12  # For each cell in each round.
_ROUTING_CELL = 4 * LANES


def cell_size(dims: int) -> int:
    """Few dimensions need few candidates; many need enough work per cell to pay for routing."""
    return int(_CELL_ROWS * dims ** (1 / 3))


class CellIndex:
    """An index over points. The same points and seed give the same answers."""

    def __init__(self, points: Points, seed: int, *, routing: bool = False) -> None:
        self.points, self._seed = points, seed
        size, rng = _ROUTING_CELL if routing else cell_size(dimensions(points)), np.random.default_rng(seed)
        self.n_cells = max(len(points) // size, 1)

        def draw() -> Points:
            count = min(self.n_cells * _TRAINING_ROWS, len(points))
            stride = len(points) / count  # One row from each stretch costs less than shuffling them all.
            return take(points, ((rng.permutation(count) + rng.random(count)) * stride).astype(np.intp))

        # Each round draws new rows, since in many dimensions a row stays with any centre that it has moved. Together
        # they come to half the points. A centre weighs as much as its fair share, so one that draws few barely moves.
        centers = as_floats(draw()[: self.n_cells])

        def train(rounds_left: int) -> None:
            nonlocal centers
            batch = draw()
            centers = self._place(centers, batch)
            homes = self.route(batch, 1)[:, 0]
            means, sizes = group_means(as_floats(batch), homes, self.n_cells, np.ones(len(batch)))
            centers = centers + (sizes / (sizes + _TRAINING_ROWS)).astype(np.float32)[:, None] * (means - centers)
            if rounds_left > 1:
                _split_crowded(centers, sizes, batch, homes)

        rounds = round(size / _TRAINING_ROWS / 2)
        with counting("placing the cells", train, rounds) as counted:
            for rounds_left in range(rounds, 0, -1):
                counted(rounds_left)
        self._place(centers, draw())

    def _place(self, centers: NDArray[np.float32], sample: Points) -> NDArray[np.float32]:
        """Take these centres, and return them in the order of their cells.

        A router is kept only if it saves work: a probe costs twice its cell, and centres may not cluster at all.
        """
        self._centers, self._router, self._effort = in_form_of(self.points, centers), None, 0
        break_even = len(centers) // (2 * _ROUTING_CELL)
        if break_even > FEWEST_PROBES:
            router, sample = CellIndex(self._centers, self._seed, routing=True), sample[:CHECKED_ROWS]
            nearest = exact.nearest(self._centers, sample, FEWEST_PROBES).ids
            self._effort = router.probes_for(sample, nearest, WANTED_RECALL, min(break_even, _ROUTING_CELL))
            centers, self._centers = (some[router._packed.cells.order] for some in (centers, self._centers))
            self._router = router if self._effort < break_even else None
        return centers

    def probes_for(self, queries: Points, ids: NDArray[np.int32], recall: float, most: int) -> int:
        """One more probe than these queries need to find that share of their points `ids`, but at most `most`."""
        homes = self.route(self.points[ids.ravel()], 1).reshape(*ids.shape, 1)
        recalls = np.cumsum((homes == self.route(queries, most)[:, None, :]).mean(axis=(0, 1)))
        return int(np.clip(np.searchsorted(recalls, recall) + 2, FEWEST_PROBES, most))

    def route(self, queries: Points, probes: int) -> NDArray[np.int32]:
        """Each query's nearest cells. Where there are many, cells near in number tend to be near in space."""
        probes = min(probes, self.n_cells)
        if self._router is None:
            return exact.nearest(self._centers, queries, probes).ids
        return self._router._search_positions(queries, probes, self._effort + probes // 4).ids

    @cached_property
    def _packed(self) -> PackedCells:
        return self._pack(self.route(self.points, 1))

    def _pack(self, routes: NDArray[np.int32]) -> PackedCells:
        return PackedCells(self.points, group_by(routes[:, 0], self.n_cells))

    def _search_positions(self, queries: Points, k: int, probes: int) -> Neighbors:
        routes = self.route(queries, probes)
        ids, distances = self._packed.scan(queries, group_by(routes[:, 0], self.n_cells).order, routes, k)
        if len(lost := np.flatnonzero(ids[:, 0] < 0)) and probes < self.n_cells:  # Every probed cell was empty.
            ids[lost], distances[lost] = self._search_positions(queries[lost], k, 4 * probes)
        return Neighbors(ids, distances)

    def search(self, queries: Points, k: int, probes: int) -> Neighbors:
        """About the k nearest points to each query, whatever other queries come with it."""
        positions, distances = self._search_positions(queries, k, probes)
        return Neighbors(np.where(positions < 0, -1, self._packed.cells.order[positions]), distances)

    def search_own(self, k: int, probes: int, n_asking: int) -> tuple[NDArray[np.int32], Neighbors]:
        """Neighbours of the first `n_asking` points, listed and named by position in the order that comes with them.

        That order has those points first, cell by cell. Every later stage gains from the locality.
        """
        routes = self.route(self.points[:n_asking], probes)
        if n_asking == len(self.points):
            packed = self._pack(routes)
            return packed.cells.order, packed.scan_own(np.arange(n_asking, dtype=np.int32), routes, k)
        packed = self._pack(np.concatenate([routes[:, :1], self.route(self.points[n_asking:], 1)]))
        positions = group_by((packed.cells.order >= n_asking).astype(np.int32), 2).order
        order = packed.cells.order[positions]
        ids, distances = packed.scan_own(positions[:n_asking], routes, k)
        ids = np.where(ids < 0, -1, inverse(positions)[ids])
        return order, Neighbors(ids, distances)


def _split_crowded(
    centers: NDArray[np.float32], sizes: NDArray[np.float64], points: Points, homes: NDArray[np.int32]
) -> None:
    """Spend the emptiest cells on halving those that could fill two. A centre near the mean draws a crowd."""
    by_size = np.argsort(sizes, kind="stable")
    full = by_size[::-1][: np.count_nonzero(sizes > 2 * sizes.mean())]
    member = np.empty(len(centers), np.int64)
    member[homes] = np.arange(len(homes))
    nudges = (as_floats(points[member[full]]) - centers[full]) / _TRAINING_ROWS
    centers[by_size[: len(full)]] = centers[full] + nudges
    centers[full] -= nudges
