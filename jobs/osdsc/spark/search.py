"""Neighbour search in one shuffle: rows travel to their regions, and each region's task searches alone."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from osdsc.features.duplicates import collapse
from osdsc.features.feature_map import FeatureMap
from osdsc.io.table import Table
from osdsc.neighbors import Neighbors, exact
from osdsc.neighbors.recall import ExactNeighbors
from osdsc.neighbors.search import find_neighbors
from osdsc.runtime.grouping import group_by, inverse
from osdsc.settings import Clustering
from osdsc.spark.exchange import Shuffle
from osdsc.spark.regions import RegionMap
from osdsc.spark.rows import Rows, mapped_rows

if TYPE_CHECKING:
    from pyspark import RDD


class Nodes(NamedTuple):
    """A region's distinct points. Node i is known everywhere as `rows[i]`, the first of its equal rows."""

    rows: NDArray[np.int32]
    members: NDArray[np.int32]  # Every row of the region, ascending...
    member_nodes: NDArray[np.int32]  # ...and the node that it is part of.

    @property
    def counts(self) -> NDArray[np.float64]:
        return np.bincount(self.member_nodes).astype(np.float64)

    def of(self, rows: np.ndarray) -> NDArray[np.int32]:
        """The nodes of some of the region's rows."""
        return self.member_nodes[np.searchsorted(self.members, rows)]


class Probes(NamedTuple):
    """A few rows whose true neighbours every region helps to find, so that recall counts the losses at borders too."""

    rows: NDArray[np.int64]
    points: NDArray[np.float32]


class Check(NamedTuple):
    """A region's nearest points to each probe, and the distances that the search found for the probes that it owns."""

    nearest: Neighbors
    owned: NDArray[np.bool_]
    found: NDArray[np.float32]


class Lists(NamedTuple):
    """A region's neighbour lists. A neighbour is named by its row, and `homes` gives its region."""

    region: int
    nodes: Nodes
    neighbors: Neighbors
    homes: NDArray[np.int32]
    check: Check


class Block(NamedTuple):
    """Distinct points on their way to one region. Only rows that are going home carry `nodes.members`."""

    points: NDArray[np.float32]
    homes: NDArray[np.int32]
    nodes: Nodes


def search_regions(
    rows: Rows, feature_map: FeatureMap, region_map: RegionMap, probes: Probes, settings: Clustering
) -> RDD[Lists]:
    """Partition r holds the lists of region r. The shuffle carries each mapped row to about 1 to 4 regions."""
    shared = rows.tables.context.broadcast((feature_map, region_map))
    blocks = rows.tables.flatMap(lambda table: route_table(table, *shared.value))
    return Shuffle(blocks, region_map.n_regions).map(partial(search_region, probes, settings))


def route_table(table: Table, feature_map: FeatureMap, region_map: RegionMap) -> Iterator[tuple[int, Block]]:
    rows, points = mapped_rows(feature_map, table)
    if not len(rows):
        return
    # Equal rows are merged before they travel: no split could spread a million copies of one row over tasks.
    firsts, nodes, _ = collapse(points)
    points = points if len(firsts) == len(points) else points[firsts]
    homes, halo_points, halo_regions, _ = region_map.route(points)
    members = by_region(homes[nodes])
    for region, own in by_region(homes).items():
        places = np.searchsorted(own, nodes[members[region]]).astype(np.int32)
        yield region, Block(points[own], homes[own], Nodes(rows[firsts[own]], rows[members[region]], places))
    for region, copies in by_region(halo_regions).items():
        halo = halo_points[copies]
        yield region, Block(points[halo], homes[halo], Nodes(rows[firsts[halo]], rows[:0], rows[:0]))


def by_region(regions: NDArray[np.int32]) -> dict[int, NDArray[np.int32]]:
    """The ascending places at which each region occurs."""
    order, starts = group_by(regions, int(regions.max(initial=0)) + 1)
    return {region: order[starts[region] : starts[region + 1]] for region in np.flatnonzero(np.diff(starts)).tolist()}


def search_region(probes: Probes, settings: Clustering, region: int, blocks: list[Block]) -> Iterator[Lists]:
    """Find the neighbours of the region's own rows, among those and the halo. `blocks` is emptied to save memory."""
    blocks.sort(key=lambda block: block.homes[0] != region)
    starts = np.cumsum([0, *(len(block.points) for block in blocks)])
    rows = np.concatenate([block.nodes.rows for block in blocks])
    homes = np.concatenate([block.homes for block in blocks])
    members = np.concatenate([block.nodes.members for block in blocks])
    places = np.concatenate([block.nodes.member_nodes + start for block, start in zip(blocks, starts, strict=False)])
    points = np.empty((len(rows), blocks[0].points.shape[1]), np.float32)
    while blocks:
        points[starts[len(blocks) - 1] : starts[len(blocks)]] = blocks[-1].points
        blocks.pop()

    firsts, distinct, _ = collapse(points)
    if len(firsts) < len(points):
        points, rows, homes = points[firsts], rows[firsts], homes[firsts]
    n_own = int(np.count_nonzero(homes == region))
    if len(points) > 1:
        order, (ids, distances), _ = find_neighbors(points, settings, n_own)
    else:
        order, ids, distances = firsts, np.empty((1, 0), np.int32), np.empty((1, 0), np.float32)
    rows, homes = rows[order], homes[order]
    nodes = Nodes(rows[:n_own], members, inverse(order)[distinct[places]])
    checked = check(probes, points[:n_own], nodes, distances)
    yield Lists(region, nodes, Neighbors(rows[ids], distances), homes[ids], checked)


def check(probes: Probes, points: NDArray[np.float32], nodes: Nodes, distances: NDArray[np.float32]) -> Check:
    owned = np.isin(probes.rows, nodes.members)
    nearest = exact.nearest(points, probes.points, distances.shape[1] + 1)
    return Check(nearest, owned, distances[nodes.of(probes.rows[owned])])


def recall(checks: list[Check]) -> float:
    """The share of the probes' true neighbours that the search found."""
    k = checks[0].found.shape[1]
    if not k:
        return 1.0
    ids, distances = exact.merge([check.nearest for check in checks], k + 1)
    probes = np.concatenate([np.flatnonzero(check.owned) for check in checks])
    answers = ExactNeighbors(probes, Neighbors(ids[probes, 1:], distances[probes, 1:]))
    return answers.recall(np.concatenate([check.found for check in checks]))
