"""Cut space into regions that one task can search alone, using only a sample.

A region is a set of neighbouring k-means cells. A row lives in the region of its nearest cell, and is copied into the
halo of any other with a cell almost as near, so that rows across a border still find it. Nothing here depends on how
the input was split or on the size of the Spark cluster, so neither do the labels.
"""

import heapq
import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from osdsc.graph.coarsen import contract, from_edges
from osdsc.labels import renumber
from osdsc.neighbors import Neighbors, exact
from osdsc.neighbors.cells import CellIndex
from osdsc.runtime.grouping import group_by, group_means
from osdsc.settings import Clustering
from osdsc.spark.codes import CellRows, Codebook, fit_codebook
from osdsc.spark.sizing import FEWEST_SAMPLED_PER_REGION, LARGEST_HALO, cell_count, region_count

_CHUNK_VALUES = 2**24
_TRAINING_ROUNDS = 4
_NEAR_CELLS = 12
_LINKED_CELLS = 4
_CENTER_PROBES = 6
_CHECKED_ROWS = 1000
_SMALLEST_HALO = 0.15  # Of all rows. In few dimensions the edges across a border are rare, but all lie in one seam.


class Routes(NamedTuple):
    """Each point's nearest cell and home region, and the (point, region) pairs of the halos, by point."""

    cells: NDArray[np.int32]
    homes: NDArray[np.int32]
    halo_points: NDArray[np.int64]
    halo_regions: NDArray[np.int32]
    distance_ratios: NDArray[np.floating]  # Squared distance to that region's nearest cell, over that to the home cell.


class RegionMap(NamedTuple):
    centers: CellIndex
    cell_regions: NDArray[np.int32]
    halo_limits: NDArray[np.float32]  # That each region admits to its halo.
    codebook: Codebook

    @property
    def n_regions(self) -> int:
        return len(self.halo_limits)

    def route(self, points: NDArray[np.float32]) -> Routes:
        """Equal points get equal routes, whichever other points come with them."""
        cells, distances = self.centers.search(points, _NEAR_CELLS, _CENTER_PROBES)
        regions = self.cell_regions[cells]
        with np.errstate(over="ignore", invalid="ignore"):
            distance_ratios = distances / np.maximum(distances[:, :1], np.float32(1e-30))
        admitted = (cells >= 0) & (regions != regions[:, :1]) & (distance_ratios <= self.halo_limits[regions])
        halo_points, places = np.nonzero(admitted)
        nearest = np.unique(halo_points * self.n_regions + regions[halo_points, places], return_index=True)[1]
        pairs = halo_points[nearest], places[nearest]
        return Routes(cells[:, 0], regions[:, 0], pairs[0], regions[pairs], distance_ratios[pairs])


class _Sample(NamedTuple):
    """Some rows of an array that may be on disk, and far larger than memory. They are visited a chunk at a time."""

    points: NDArray[np.float32]
    rows: np.ndarray

    @property
    def chunk_rows(self) -> int:
        return _CHUNK_VALUES // self.points.shape[1] + 1

    def chunks(self) -> Iterator[tuple[int, NDArray[np.float32]]]:
        for start in range(0, len(self.rows), self.chunk_rows):
            yield start, self.points[self.rows[start : start + self.chunk_rows]]

    def near(self, centers: CellIndex, count: int) -> NDArray[np.int32]:
        found = (centers.search(points, count, _CENTER_PROBES).ids for _, points in self.chunks())
        return np.concatenate([np.empty((0, count), np.int32), *found])

    def by_cell(self, homes: NDArray[np.int32], n_cells: int) -> Iterator[CellRows]:
        order, starts = group_by(homes, n_cells)
        cuts = np.searchsorted(starts, np.arange(self.chunk_rows, len(homes), self.chunk_rows))
        for first, stop in pairwise(np.unique([0, *cuts, n_cells]).tolist()):
            if len(some := order[starts[first] : starts[stop]]):
                yield CellRows(slice(first, stop), self.points[self.rows[some]], homes[some] - np.int32(first))


def plan_regions(
    points: NDArray[np.float32], n_rows: int, settings: Clustering, distinct: NDArray[np.int32] | None = None
) -> RegionMap:
    """Regions of about equal numbers of rows, from a uniform sample whose points, or `distinct` ones, all differ."""
    rows = np.arange(len(points)) if distinct is None else distinct
    fewest = max(FEWEST_SAMPLED_PER_REGION, 4 * settings.neighbor_count(n_rows))
    n_regions = max(1, min(region_count(n_rows, points.shape[1]), len(rows) // fewest))
    n_cells = cell_count(n_regions, len(rows), points.shape[1])
    # A centre sits unduly close to the rows that it was trained on, so other rows judge the sizes and the halos.
    halves = np.array_split(rows[np.random.default_rng(settings.seed).permutation(len(rows))], 2)
    training, sample = (_Sample(points, half) for half in halves)
    centers = _train_centers(training, n_cells, settings.seed)
    near = sample.near(centers, _LINKED_CELLS)
    weights = np.bincount(near[:, 0], minlength=n_cells)
    groups = _join_cells(near, weights, 1.1 * len(near) / n_regions)
    cell_regions = _pack_groups(np.bincount(groups, weights), n_regions, fewest // 3)[groups]
    codebook = fit_codebook(centers.points, sample.by_cell(near[:, 0], n_cells))
    region_map = RegionMap(centers, cell_regions, np.full(cell_regions.max() + 1, np.inf, np.float32), codebook)
    return _limit_halos(region_map, sample, n_rows) if region_map.n_regions > 1 else region_map


def _train_centers(sample: _Sample, count: int, seed: int) -> CellIndex:
    """Started from random rows, not by k-means++, so that a tight clump gets its share and is split like the rest."""
    centers = sample.points[sample.rows[:count]]
    for _ in range(_TRAINING_ROUNDS):
        homes = sample.near(CellIndex(centers, seed, routing=True), 1)[:, 0]
        for cells, points, own in sample.by_cell(homes, count):
            means, sizes = group_means(points, own, cells.stop - cells.start, np.ones(len(own)))
            centers[cells][sizes > 0] = means[sizes > 0]
    return CellIndex(centers, seed, routing=True)


def _join_cells(near: NDArray[np.int32], weights: NDArray[np.int64], capacity: float) -> NDArray[np.int32]:
    """Each cell's group, by average linkage on how often two cells share a row, up to a capacity.

    Borders then follow sparse space. In each round, every two groups merge that are each other's best offer.
    """
    rows, places = np.nonzero(near[:, 1:] >= 0)
    ends, sizes = (near[rows, 0], near[rows, places + 1]), (weights + 1).astype(np.float64)
    graph = from_edges(np.r_[ends], np.r_[ends[::-1]], np.ones(2 * len(rows), np.float32), sizes, sizes)
    groups = np.arange(len(weights), dtype=np.int32)
    while True:
        ones, others = graph.sources(), graph.indices
        fit = np.flatnonzero((ones < others) & (graph.sizes[ones] + graph.sizes[others] <= capacity))
        if not len(fit):
            return groups
        fit = fit[np.argsort(graph.sizes[ones[fit]] * graph.sizes[others[fit]] / graph.weights[fit], kind="stable")]
        ones, others, ranks, best = ones[fit], others[fit], np.arange(len(fit)), np.full(graph.n_nodes, len(fit))
        np.minimum.at(best, ones, ranks)
        np.minimum.at(best, others, ranks)
        mutual, parents = (best[ones] == ranks) & (best[others] == ranks), np.arange(graph.n_nodes, dtype=np.int32)
        parents[others[mutual]] = ones[mutual]
        parents = renumber(parents)
        graph, groups = contract(graph, parents), parents[groups]


def _pack_groups(weights: np.ndarray, count: int, fewest: int) -> NDArray[np.int32]:
    """Deal the groups out, heaviest first, each to the lightest region. No region keeps under `fewest` rows."""
    regions, lightest = np.empty(len(weights), np.int32), [(0.0, region) for region in range(count)]
    for group in np.argsort(-weights, kind="stable").tolist():
        load, regions[group] = lightest[0]
        heapq.heapreplace(lightest, (load + float(weights[group]), lightest[0][1]))
    loads = np.bincount(regions, weights, count)
    regions[loads[regions] < fewest] = loads.argmax()
    return renumber(regions)


def _limit_halos(region_map: RegionMap, sample: _Sample, n_rows: int) -> RegionMap:
    """Halos as deep as the neighbours found in them repay, and none so large that its task runs out of memory."""
    queries = np.arange(0, n_sampled := len(sample.rows), math.ceil(n_sampled / _CHECKED_ROWS))
    parts, nearest = [], []
    for start, points in sample.chunks():
        some = region_map.route(points)
        parts.append(some._replace(halo_points=some.halo_points + start))
        ids, distances = exact.nearest(points, sample.points[sample.rows[queries]], 11)
        nearest.append(Neighbors(ids + np.int32(start), distances))
    routes = Routes(*map(np.concatenate, zip(*parts, strict=True)))
    if not len(routes.halo_regions):
        return region_map
    neighbors = exact.merge(nearest, 11).ids[:, 1:].astype(np.int64)
    pairs = routes.halo_points * region_map.n_regions + routes.halo_regions
    wanted = neighbors * region_map.n_regions + routes.homes[queries, None]
    needed = routes.distance_ratios[np.searchsorted(pairs, wanted[np.isin(wanted, pairs)])]
    # The gain in recall that makes one more copy of the data worth shuffling. A thin sample overstates gains: its
    # neighbours lie further apart than true ones, and so cross more borders.
    price = min(0.003 * math.sqrt(n_rows / n_sampled), 0.08)
    distance_ratios = np.sort(routes.distance_ratios)
    at_home = np.count_nonzero(routes.homes[neighbors] == routes.homes[queries, None])
    found = at_home + np.searchsorted(np.sort(needed), distance_ratios, "right")
    profits = np.log1p(found) - price * np.arange(len(distance_ratios)) / n_sampled
    longest = distance_ratios[: max(profits.argmax() + 1, int(_SMALLEST_HALO * n_sampled))][-1]
    order, starts = group_by(routes.halo_regions, region_map.n_regions)
    room = LARGEST_HALO * n_sampled // region_map.n_regions
    limits = [
        min(longest, np.sort(halo)[room]) if len(halo) > room else longest
        for halo in np.split(routes.distance_ratios[order], starts[1:-1])
    ]
    return region_map._replace(halo_limits=np.array(limits, np.float32))
