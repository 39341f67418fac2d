"""Neighbour search in one shuffle: rows travel to their regions, and each region's task searches alone."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from osdsc.features import Matrix
from osdsc.features.duplicates import collapse
from osdsc.features.feature_map import FeatureMap
from osdsc.graph.components import Features
from osdsc.io.table import Table
from osdsc.neighbors import Neighbors, exact
from osdsc.neighbors.recall import ExactNeighbors
from osdsc.neighbors.search import find_neighbors
from osdsc.runtime.grouping import inverse
from osdsc.settings import Clustering
from osdsc.spark.codes import Codebook, blocks, fingerprints
from osdsc.spark.exchange import Shuffle, gather
from osdsc.spark.parcels import Addressed, of_type, task_count
from osdsc.spark.regions import RegionMap
from osdsc.spark.rows import Rows, mapped_rows
from osdsc.spark.sizing import LARGEST_HALO

if TYPE_CHECKING:
    from pyspark import RDD

_FEW_NODES = 2**17
_KEPT_VALUES = 2**25
_ROUTED_VALUES = 2**21
_TASK_LIST_BYTES = 2**25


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
    points: Matrix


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


class Floats(NamedTuple):
    """Distinct points on their way to regions, each with its nearest cell."""

    rows: NDArray[np.int32]
    cells: NDArray[np.int32]
    points: NDArray[np.float32]


class Coded(NamedTuple):
    """The same, for points that can do with a byte for each value."""

    rows: NDArray[np.int32]
    cells: NDArray[np.int32]
    fingerprints: NDArray[np.uint32]
    steps: NDArray[np.float32]
    codes: NDArray[np.int8]


class Copies(NamedTuple):
    """Rows that equal an earlier one that was routed with them. They go home without their values."""

    rows: NDArray[np.int32]
    firsts: NDArray[np.int32]


class Searched(NamedTuple):
    """`fetch` gives the rows and features of some nodes, in any order. `settle` may move the rows of text."""

    lists: RDD[Lists]
    n_regions: int
    fetch: Callable[[NDArray[np.int64]], tuple[np.ndarray, ...]]
    settle: Callable[[NDArray[np.int32], Clustering], NDArray[np.int32]] | None = None

    def features(self, rows: NDArray[np.int32], width: int) -> Features:
        """Where node i is row `rows[i]`. A look-up is a Spark job, so if the nodes are few, the first takes all."""

        def fetch(wanted: NDArray[np.int32]) -> np.ndarray:
            found, points = self.fetch(np.unique(wanted).astype(np.int64))
            found, firsts = np.unique(found, return_index=True)
            return points[firsts[np.searchsorted(found, wanted)]]

        if len(rows) > _FEW_NODES or len(rows) * width > _KEPT_VALUES:
            return Features(lambda nodes: fetch(rows[nodes]), width)
        every = cache(partial(fetch, rows))
        return Features(lambda nodes: every()[nodes], width)


def search_regions(
    rows: Rows, feature_map: FeatureMap, region_map: RegionMap, probes: Probes, settings: Clustering
) -> Searched:
    """The lists of each region in turn. The shuffle carries each mapped row to about 1 to 4 regions."""
    shared, probes = rows.tables.context.broadcast((feature_map, region_map)), as_received(probes, region_map)
    routed = rows.tables.mapPartitions(lambda tables: route_tables(tables, *shared.value))
    # A task's lists may go to the driver, whose heap must hold them whole.
    n_regions, small = region_map.n_regions, list_bytes(rows.n_rows, settings) // _TASK_LIST_BYTES
    n_tasks = max(task_count(n_regions, routed.context.defaultParallelism), min(small, n_regions))
    sent = Shuffle(routed, n_regions, n_tasks)
    lists = sent.map(lambda region, messages: search_region(shared.value[1], probes, settings, region, messages))

    def fetch(wanted: NDArray[np.int64]) -> tuple[np.ndarray, ...]:
        """From the shuffle, which is at hand and already mapped, where the input would take another pass."""
        picked = sent.scan(lambda records: pick_rows(shared.value[1].codebook, wanted, records))
        n_bytes = (1 + LARGEST_HALO) * len(wanted) * probes.points[0].nbytes
        return tuple(map(np.concatenate, zip(*gather(picked, n_bytes), strict=True)))

    return Searched(lists, n_regions, fetch)


def pick_rows(codebook: Codebook, wanted: NDArray[np.int64], records: Any) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The wanted rows, which ascend, among some that were sent. One may be found again, in a halo."""
    some = np.flatnonzero(is_among(records.rows, wanted))
    if isinstance(records, Floats):
        yield records.rows[some], records.points[some]
    elif isinstance(records, Coded):
        yield records.rows[some], codebook.decode(records.cells[some], records.steps[some], records.codes[some])


def list_bytes(n_rows: int, settings: Clustering) -> int:
    return n_rows * (8 * settings.neighbor_count(n_rows) + 12)


def as_received(probes: Probes, region_map: RegionMap) -> Probes:
    """Recall compares distances, so a probe must be rounded just as its row is."""
    cells = region_map.route(probes.points).cells
    is_coded, steps, codes = region_map.codebook.encode(probes.points, cells)
    rounded = region_map.codebook.decode(cells, steps, codes)
    return probes._replace(points=np.where(is_coded[:, None], rounded, probes.points))


def route_tables(tables: Iterable[Table], feature_map: FeatureMap, region_map: RegionMap) -> Iterator[Addressed]:
    """A task's tables, on their way to the regions. Small ones are routed together."""
    waiting, n_values = [], 0
    for table in tables:
        waiting.append(mapped_rows(feature_map, table))
        n_values += waiting[-1][1].size
        if n_values >= _ROUTED_VALUES:
            yield from _route(waiting, region_map)
            waiting, n_values = [], 0
    if n_values:
        yield from _route(waiting, region_map)


def _route(mapped: list[tuple[NDArray[np.int32], NDArray[np.float32]]], region_map: RegionMap) -> Iterator[Addressed]:
    rows, points = mapped[0] if len(mapped) == 1 else map(np.concatenate, zip(*mapped, strict=True))
    # Equal rows are merged before they travel: no split could spread a million copies of one row over tasks.
    firsts, nodes, _ = collapse(points)
    points = points if len(firsts) == len(points) else points[firsts]
    cells, homes, halo_points, halo_regions, _ = region_map.route(points)
    copies = np.flatnonzero(rows != rows[firsts[nodes]])
    yield homes[nodes[copies]], Copies(rows[copies], rows[firsts[nodes[copies]]])

    rows, (is_coded, steps, codes) = rows[firsts], region_map.codebook.encode(points, cells)
    sent, regions = np.concatenate([np.arange(len(rows)), halo_points]), np.concatenate([homes, halo_regions])
    coded, plain = sent[is_coded[sent]], sent[~is_coded[sent]]
    yield regions[~is_coded[sent]], Floats(rows[plain], cells[plain], points[plain])
    if len(coded):
        marks = fingerprints(points)[coded]
        yield regions[is_coded[sent]], Coded(rows[coded], cells[coded], marks, steps[coded], codes[coded])


def _received(
    region_map: RegionMap, region: int, parts: list[Any]
) -> tuple[NDArray[np.int32], NDArray[np.int32], NDArray[np.float32], NDArray[np.uint32]]:
    """Rows, homes, points and fingerprints: first the region's own and then its halo, each ascending."""
    rows = np.concatenate([part.rows for part in parts])
    homes = region_map.cell_regions[np.concatenate([part.cells for part in parts])]
    order = np.argsort((homes != region).astype(np.int64) << 32 | rows).astype(np.int32)
    dims = region_map.codebook.centers.shape[1]
    points, marks = np.empty((len(rows), dims), np.float32), np.zeros(len(rows), np.uint32)
    for part, places in zip(parts, np.split(inverse(order), [len(parts[0].rows)]), strict=False):
        if isinstance(part, Floats):
            points[places] = part.points
            continue
        marks[places] = part.fingerprints
        for some in blocks(len(places), dims):
            points[places[some]] = region_map.codebook.decode(part.cells[some], part.steps[some], part.codes[some])
    return rows[order], homes[order], points, marks


def is_among(rows: np.ndarray, ascending: np.ndarray) -> NDArray[np.bool_]:
    """`np.isin` would hash or sort both."""
    return ascending.take(np.searchsorted(ascending, rows), mode="clip") == rows


def with_copies(own: NDArray[np.int32], copies: list[Copies]) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    """Every row, ascending, and the place in `own`, which ascends, of the row that brought its values."""
    members = np.concatenate([own, *(part.rows for part in copies)])
    places = np.searchsorted(own, np.concatenate([own, *(part.firsts for part in copies)]))
    ascending = np.argsort(members, kind="stable")
    return members[ascending], places[ascending]


def search_region(
    region_map: RegionMap, probes: Probes, settings: Clustering, region: int, messages: list[Any]
) -> Iterator[Lists]:
    """Find the neighbours of the region's own rows, among those and the halo. `messages` is emptied to save memory."""
    rows, homes, points, marks = _received(region_map, region, of_type(Floats, messages) + of_type(Coded, messages))
    members, places = with_copies(rows[homes == region], of_type(Copies, messages))
    messages.clear()

    firsts, distinct, _ = collapse(points)
    if len(firsts) < len(points):
        # Different rows may have one code. They stay apart, since only equal rows are sure to share their halos.
        _, earliest, groups = np.unique(distinct.astype(np.int64) << 32 | marks, True, True)
        firsts, distinct = (found.astype(np.int32) for found in np.unique(earliest[groups], return_inverse=True))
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
    owned = is_among(probes.rows, nodes.members)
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
