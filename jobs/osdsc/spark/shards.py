"""The affinity graph, spread over regions. A shard holds every edge of one region's nodes.

The far end of an edge that leaves the region is a ghost. Ghosts are numbered after the region's own nodes, in order of
(home, row). A region's exports to another are that region's ghosts from it, in the same order, so a value for each
ghost can be sent with no names attached.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from osdsc.graph import Graph
from osdsc.graph.affinity import (
    KernelScale,
    check_kernel,
    count_factors,
    edge_weights,
    node_volumes,
    row_scales,
    typical_scale,
)
from osdsc.runtime.grouping import group_by
from osdsc.settings import Clustering
from osdsc.spark.exchange import Shuffle
from osdsc.spark.parcels import DRIVER, Addressed
from osdsc.spark.search import Check, Lists, Nodes, recall

if TYPE_CHECKING:
    from pyspark import RDD

_SAMPLED_LISTS = 2**14


class Shard(NamedTuple):
    """`graph` covers the region's nodes and then the ghosts, which have no edges or volume of their own."""

    region: int
    nodes: Nodes
    n_ghosts: int
    ghost_rows: NDArray[np.int32]  # Left behind once the nodes have been merged.
    export_regions: np.ndarray  # These two are of the narrowest type that will do.
    export_nodes: np.ndarray
    graph: Graph
    squared_distances: NDArray[np.float32]  # Of the edges, until `weigh` turns them into the graph's weights.
    values: np.ndarray  # One for each own node: what it last shared.

    @property
    def n_own(self) -> int:
        return len(self.nodes.rows)

    def share(self, values: np.ndarray) -> Iterator[Addressed]:
        """Send own nodes' values to the regions that have them as ghosts, and keep the shard for the next step."""
        graph, own = self.graph, slice(self.n_own)  # The ghosts' empty entries stay behind.
        graph = graph._replace(
            indptr=graph.indptr[: self.n_own + 1], volumes=graph.volumes[own], sizes=graph.sizes[own]
        )
        yield self.region, self._replace(graph=graph, values=values)
        yield self.export_regions, Shared(values[self.export_nodes])


class Shared(NamedTuple):
    values: np.ndarray


def receive(messages: list[Any]) -> tuple[Shard, np.ndarray]:
    """The shard, and what was shared: a value for each own node and each ghost."""
    shard, *shared = messages
    graph, zeros = shard.graph, np.zeros(shard.n_ghosts)
    indptr = np.concatenate([graph.indptr, graph.indptr[-1:].repeat(len(zeros))])
    volumes, sizes = np.concatenate([graph.volumes, zeros]), np.concatenate([graph.sizes, zeros])
    shard = shard._replace(graph=graph._replace(indptr=indptr, volumes=volumes, sizes=sizes))
    return shard, np.concatenate([shard.values, *(part.values for part in shared)])


class Incoming(NamedTuple):
    """Entries in the lists of other regions, their `homes`, that name rows of this one."""

    homes: NDArray[np.int32]
    sources: NDArray[np.int32]
    targets: NDArray[np.int32]
    squared_distances: NDArray[np.float32]


class Survey(NamedTuple):
    n_nodes: int
    check: Check
    squared_distances: NDArray[np.float32]  # A sample of the lists.


class Sharded(NamedTuple):
    """A graph whose neighbour search has run. `weigh` makes a shard at each address of `shuffle`."""

    shuffle: Shuffle
    typical_scale: KernelScale
    region_sizes: list[int]
    recall: float


def shard_lists(lists: RDD[Lists], n_regions: int, n_rows: int, settings: Clustering) -> Sharded:
    sent = Shuffle(lists.flatMap(partial(send_lists, 1 + n_rows // _SAMPLED_LISTS)), n_regions)
    surveys: list[Survey] = sent.collect()
    distances = np.concatenate([survey.squared_distances for survey in surveys])
    scales = row_scales(distances)
    typical = typical_scale(distances)
    check_kernel(edge_weights(distances, scales[:, None], scales[:, None], typical, settings), typical, settings)
    return Sharded(
        sent.then(partial(symmetrize, settings)),
        typical,
        [survey.n_nodes for survey in surveys],
        recall([survey.check for survey in surveys]),
    )


def send_lists(stride: int, lists: Lists) -> Iterator[Addressed]:
    """Tell other regions which of their rows this one lists."""
    ids, distances = lists.neighbors
    yield lists.region, lists
    yield DRIVER, Survey(len(ids), lists.check, distances[::stride])
    nodes, places = foreign = np.nonzero(lists.homes != lists.region)
    homes = np.full(len(places), lists.region, np.int32)
    yield lists.homes[foreign], Incoming(homes, lists.nodes.rows[nodes], ids[foreign], distances[foreign])


def symmetrize(settings: Clustering, region: int, messages: list[Any]) -> Iterator[Addressed]:
    """Make the shard, which has no weights yet, and share what weighing it takes."""
    lists, *incoming = messages
    nodes, (n_own, k) = lists.nodes, lists.homes.shape

    # The far ends: of this region's entries, and then of the other regions' entries.
    homes = np.concatenate([lists.homes.ravel(), *(part.homes for part in incoming)])
    rows = np.concatenate([lists.neighbors.ids.ravel(), *(part.sources for part in incoming)])
    distances = np.concatenate(
        [lists.neighbors.squared_distances.ravel(), *(part.squared_distances for part in incoming)]
    )
    near = np.concatenate([np.arange(n_own, dtype=np.int32).repeat(k), *(nodes.of(part.targets) for part in incoming)])
    far, foreign = np.empty_like(near), homes != region
    far[~foreign] = nodes.of(rows[~foreign])
    ghosts, places = np.unique(homes[foreign].astype(np.int64) << 32 | rows[foreign], return_inverse=True)
    far[foreign] = n_own + places

    # Entries that name an own node give it an edge back, unless its own list already has one.
    inner, listed = np.flatnonzero(~foreign), n_own * k
    sources, targets = np.r_[far[inner], near[listed:]], np.r_[near[inner], far[listed:]]
    lengths = np.r_[distances[inner], distances[listed:]]
    mutual = (far[:listed].reshape(n_own, k)[sources] == targets[:, None]).any(axis=1)
    if settings.symmetrize == "mutual":
        sources, targets, lengths = sources[mutual], targets[mutual], lengths[mutual]
    else:
        sources, targets = np.r_[near[:listed], sources[~mutual]], np.r_[far[:listed], targets[~mutual]]
        lengths = np.r_[distances[:listed], lengths[~mutual]]

    order, indptr = group_by(sources, n_own + len(ghosts))
    sizes = np.pad(nodes.counts, (0, len(ghosts)))
    graph = Graph(indptr, targets[order], lengths[:0], sizes, sizes)
    exports = np.sort(homes[foreign].astype(np.int64) << 32 | nodes.rows[near[foreign]])
    exports = exports[np.diff(exports, prepend=-1) != 0]
    exported = _narrow(exports >> 32), _narrow(nodes.of(exports.astype(np.int32)))
    values = np.column_stack([row_scales(lists.neighbors.squared_distances), nodes.counts]).astype(np.float32)
    shard = Shard(region, nodes, len(ghosts), ghosts.astype(np.int32), *exported, graph, lengths[order], values)
    return shard.share(values)


def _narrow(numbers: np.ndarray) -> np.ndarray:
    return numbers.astype(np.min_scalar_type(numbers.max(initial=0)))


def weigh(messages: list[Any], typical: KernelScale, settings: Clustering) -> Shard:
    shard, values = receive(messages)
    scales, counts = np.ascontiguousarray(values.T)
    graph, sources = shard.graph, shard.graph.sources()
    weights = edge_weights(shard.squared_distances, scales[sources], scales[graph.indices], typical, settings)
    if counts.max() > 1:
        weights *= count_factors(counts[sources], counts[graph.indices])
    graph = graph._replace(weights=weights)
    volumes, own = graph.degrees(), slice(shard.n_own)
    volumes[own] = node_volumes(volumes[own], graph.sizes[own])
    return shard._replace(graph=graph._replace(volumes=volumes), squared_distances=weights[:0].copy())
