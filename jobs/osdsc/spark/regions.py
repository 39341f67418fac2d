"""Cut space into regions that one task can search alone, using only a sample.

A region is a set of neighbouring k-means cells. A row lives in the region of its nearest cell, and is copied into the
halo of any other with a cell almost as near, so that rows across a border still find it. Nothing here depends on how
the input was split or on the size of the Spark cluster, so neither do the labels.
"""

import heapq
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from osdsc.graph.coarsen import contract, from_edges
from osdsc.labels import renumber
from osdsc.neighbors import exact
from osdsc.neighbors.cells import CellIndex
from osdsc.runtime.grouping import group_by, group_means
from osdsc.settings import Clustering
from osdsc.spark.codes import Codebook, fit_codebook
from osdsc.spark.sizing import FEWEST_SAMPLED_PER_REGION, LARGEST_HALO, region_count

_CELLS_PER_REGION = 24
_SAMPLE_PER_CELL = 24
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


def plan_regions(sample: NDArray[np.float32], n_rows: int, settings: Clustering) -> RegionMap:
    """Regions of about equal numbers of rows, from the distinct points of a uniform sample."""
    fewest = max(FEWEST_SAMPLED_PER_REGION, 4 * settings.neighbor_count(n_rows))
    n_regions = max(1, min(region_count(n_rows, sample.shape[1]), len(sample) // fewest))
    n_cells = max(1, min(_CELLS_PER_REGION * n_regions, len(sample) // _SAMPLE_PER_CELL))
    # A centre sits unduly close to the rows that it was trained on, so other rows judge the sizes and the halos.
    training, sample = (
        sample[half] for half in np.array_split(np.random.default_rng(settings.seed).permutation(len(sample)), 2)
    )
    centers = _train_centers(training, n_cells, settings.seed)
    near = centers.search(sample, _LINKED_CELLS, _CENTER_PROBES).ids
    weights = np.bincount(near[:, 0], minlength=n_cells)
    groups = _join_cells(near, weights, 1.1 * len(sample) / n_regions)
    cell_regions = _pack_groups(np.bincount(groups, weights), n_regions, fewest // 3)[groups]
    codebook = fit_codebook(centers.points, sample, near[:, 0])
    region_map = RegionMap(centers, cell_regions, np.full(cell_regions.max() + 1, np.inf, np.float32), codebook)
    return _limit_halos(region_map, sample, n_rows) if region_map.n_regions > 1 else region_map


def _train_centers(sample: NDArray[np.float32], count: int, seed: int) -> CellIndex:
    """Started from random rows, not by k-means++, so that a tight clump gets its share and is split like the rest."""
    centers = sample[:count]
    for _ in range(_TRAINING_ROUNDS):
        homes = CellIndex(centers, seed, routing=True).search(sample, 1, _CENTER_PROBES).ids[:, 0]
        means, sizes = group_means(sample, homes, count, np.ones(len(sample)))
        centers = np.where(sizes[:, None] > 0, means, centers)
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


def _limit_halos(region_map: RegionMap, sample: NDArray[np.float32], n_rows: int) -> RegionMap:
    """Halos as deep as the neighbours found in them repay, and none so large that its task runs out of memory."""
    routes = region_map.route(sample)
    if not len(routes.halo_regions):
        return region_map
    queries = np.arange(0, len(sample), math.ceil(len(sample) / _CHECKED_ROWS))
    neighbors = exact.nearest(sample, sample[queries], 11).ids[:, 1:].astype(np.int64)
    pairs = routes.halo_points * region_map.n_regions + routes.halo_regions
    wanted = neighbors * region_map.n_regions + routes.homes[queries, None]
    needed = routes.distance_ratios[np.searchsorted(pairs, wanted[np.isin(wanted, pairs)])]
    # The gain in recall that makes one more copy of the data worth shuffling. A thin sample overstates gains: its
    # neighbours lie further apart than true ones, and so cross more borders.
    price = min(0.003 * math.sqrt(n_rows / len(sample)), 0.08)
    distance_ratios = np.sort(routes.distance_ratios)
    at_home = np.count_nonzero(routes.homes[neighbors] == routes.homes[queries, None])
    found = at_home + np.searchsorted(np.sort(needed), distance_ratios, "right")
    profits = np.log1p(found) - price * np.arange(len(distance_ratios)) / len(sample)
    longest = distance_ratios[: max(profits.argmax() + 1, int(_SMALLEST_HALO * len(sample)))][-1]
    order, starts = group_by(routes.halo_regions, region_map.n_regions)
    room = LARGEST_HALO * len(sample) // region_map.n_regions
    limits = [
        min(longest, np.sort(halo)[room]) if len(halo) > room else longest
        for halo in np.split(routes.distance_ratios[order], starts[1:-1])
    ]
    return region_map._replace(halo_limits=np.array(limits, np.float32))
