"""Approximate neighbours: points lie in small k-means cells, and a query scans only its nearest few.

The cells' centres are searched through an index of the same kind, so routing stays cheap at any size.
"""

from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from osdsc.neighbors import Neighbors, exact
from osdsc.neighbors.scan import PackedCells
from osdsc.runtime.grouping import group_by, group_means, inverse, take
from osdsc.runtime.threads import each

_FLAT_CENTERS = 768  # Up to this many centres, scanning them all beats another level.
_TRAINING_ROWS = 12  # For each cell.
_TRAINING_ROUNDS = 2
_TRAINING_PROBES = 2
_MIDDLING = 12  # Dimensions.
_CROWDED = 2.2
_ROUTING_CELL = 64
_ROUTING_ROUNDS = 5
_MIN_ROUTING_PROBES = 3


def cell_size(dims: int) -> int:
    """Few dimensions need few candidates; many need enough work per cell to pay for routing."""
    return 48 if dims <= 3 else 96 if dims <= _MIDDLING else 160


class CellIndex:
    """An index over (n, dims) float32 points. The same points and seed give the same answers."""

    def __init__(self, points: NDArray[np.float32], seed: int, *, routing: bool = False) -> None:
        self.points = points
        self.n_cells = max(len(points) // (_ROUTING_CELL if routing else cell_size(points.shape[1])), 1)
        self._seed = seed
        # Centres are few, so an index over them can afford to train on them all.
        count, rounds = (len(points), _ROUTING_ROUNDS) if routing else (self.n_cells * _TRAINING_ROWS, _TRAINING_ROUNDS)
        rng, count = np.random.default_rng(seed), min(count, len(points))
        stride = len(points) / count  # One row from each stretch costs less than shuffling them all.
        training = take(
            points, (rng.permutation(count) * stride + rng.integers(int(stride), size=count)).astype(np.intp)
        )
        self._place(training[: self.n_cells] if points.shape[1] <= _MIDDLING else _even_centers(training, self.n_cells))
        for rounds_left in range(rounds, 0, -1):
            homes = self.route(training, 1, _TRAINING_PROBES)[:, 0]
            means, sizes = group_means(training, homes, self.n_cells, np.ones(len(training)))
            centers = np.where(sizes[:, None] > 0, means, self._centers)
            self._place(_split_crowded(centers, sizes, training, homes) if rounds_left > 1 else centers)

    def _place(self, centers: NDArray[np.float32]) -> None:
        self._centers = centers
        self._router = CellIndex(centers, self._seed, routing=True) if len(centers) > _FLAT_CENTERS else None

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
        ids, distances = self._packed.scan(queries, group_by(routes[:, 0], self.n_cells).order, routes, k)
        if len(lost := np.flatnonzero(ids[:, 0] < 0)) and probes < self.n_cells:  # Every probed cell was empty.
            ids[lost], distances[lost] = self._search_positions(queries[lost], k, 4 * probes)
        return Neighbors(ids, distances)

    def search(self, queries: NDArray[np.float32], k: int, probes: int) -> Neighbors:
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


def _even_centers(points: NDArray[np.float32], count: int) -> NDArray[np.float32]:
    """Means of equal parts of shuffled points. Single points would not do: the few nearest the mean would win all."""

    def cut(share: tuple[NDArray[np.intp], int]) -> list[tuple[NDArray[np.intp], int]]:
        rows, parts = share
        part, ways = points[rows], min(parts, 4)
        with np.errstate(over="ignore", invalid="ignore"):
            order = np.argsort(part @ (part[0] - part[-1]))
        return [
            (rows[np.sort(order[len(rows) * start // parts : len(rows) * stop // parts])], stop - start)
            for start, stop in pairwise(parts * way // ways for way in range(ways + 1))
        ]

    def leaves(share: tuple[NDArray[np.intp], int]) -> list[NDArray[np.intp]]:
        return [share[0]] if share[1] == 1 else [leaf for some in each(leaves, cut(share)) for leaf in some]

    pieces = leaves((np.arange(len(points)), count))
    homes = np.empty(len(points), np.int32)
    homes[np.concatenate(pieces)] = np.repeat(np.arange(count), [len(piece) for piece in pieces])
    return group_means(points, homes, count, np.ones(len(points)))[0]


def _split_crowded(
    centers: NDArray[np.float32], sizes: NDArray[np.float64], points: NDArray[np.float32], homes: NDArray[np.int32]
) -> NDArray[np.float32]:
    """Spend the emptiest cells on halving the fullest. In many dimensions, a centre near the mean draws a crowd."""
    by_size = np.argsort(sizes, kind="stable")
    full = by_size[::-1][: np.count_nonzero(sizes > _CROWDED * sizes.mean())]
    member = np.empty(len(centers), np.int64)
    member[homes] = np.arange(len(homes))
    nudges = (points[member[full]] - centers[full]) / 8
    centers[by_size[: len(full)]] = centers[full] + nudges
    centers[full] -= nudges
    return centers
