"""For a graph that no node can hold: shrink it in its regions, cut the small graph, and carry the labels back down."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from osdsc.errors import OsdscError
from osdsc.graph import Graph
from osdsc.graph.affinity import KernelScale
from osdsc.graph.coarsen import coarsen, contract, subgraph
from osdsc.graph.components import find_components
from osdsc.labels.polish import polish
from osdsc.settings import Clustering
from osdsc.spark.exchange import Shuffle, gather
from osdsc.spark.parcels import DRIVER, Addressed
from osdsc.spark.rows import table_labels
from osdsc.spark.shards import Sharded, receive, weigh
from osdsc.spark.sizing import SOLVE_BYTES_PER_COARSE_EDGE, coarse_node_count

if TYPE_CHECKING:
    from pyspark import RDD

_FEWEST_GROUPS = 8  # In a region.


class Coarse(NamedTuple):
    """The small graph on the driver. Region r's groups are its nodes from `offsets[r]` on."""

    graph: Graph
    rows: NDArray[np.int32]  # One row of each node.
    offsets: NDArray[np.int64]
    grouped: Shuffle
    settings: Clustering


class CoarseRows(NamedTuple):
    """One region's part of the small graph. Its edges name their far ends as the whole graph does."""

    graph: Graph
    rows: NDArray[np.int32]


def coarsen_on_spark(sharded: Sharded, memory: int, settings: Clustering) -> Coarse:
    """Merge nodes until the driver can solve the graph in `memory` bytes. Each further try keeps a quarter as many."""
    most_clusters = settings.most_clusters
    n_nodes = sum(sharded.region_sizes)
    share, edges_before = coarse_node_count(n_nodes, most_clusters) / n_nodes, np.inf
    while True:
        grouped = sharded.shuffle.then(partial(group_region, share, sharded.typical_scale, settings))
        offsets = np.cumsum([0, *grouped.collect()])
        contracted = grouped.then(partial(contract_region, offsets))
        n_edges = sum(contracted.collect())
        if n_edges * SOLVE_BYTES_PER_COARSE_EDGE <= memory:
            parts = gather(contracted.map(lambda region, messages: messages), 8 * n_edges)
            return Coarse(*assemble(parts, int(offsets[-1]), n_edges), offsets, grouped, settings)
        if n_edges > 0.9 * edges_before or offsets[-1] < 8 * most_clusters:
            raise OsdscError(
                f"the graph shrinks no further than {n_edges:,} edges, which need "
                f"{n_edges * SOLVE_BYTES_PER_COARSE_EDGE / 1e9:.2g} GB on the driver; it has {memory / 1e9:.2g} GB"
            )
        share, edges_before = share / 4, n_edges


def group_region(
    share: float, typical: KernelScale, settings: Clustering, region: int, messages: list[Any]
) -> Iterator[Any]:
    """Merge the region's nodes into about this share as many groups. A group is named by (region, number)."""
    shard = weigh(messages, typical, settings)
    inner = subgraph(shard.graph, np.arange(shard.graph.n_nodes) < shard.n_own)
    # Pieces that touch only across the border cannot merge here, and must not push the others to merge too far.
    most = max(int(share * shard.n_own), _FEWEST_GROUPS) + int(find_components(inner).max())
    groups = coarsen(inner, most, np.random.default_rng([settings.seed, region]), whole=False).ancestors()
    yield DRIVER, int(groups.max()) + 1
    yield from shard._replace(ghost_rows=shard.ghost_rows[:0]).share(
        np.column_stack([np.full_like(groups, region), groups])
    )


def _coarse_nodes(offsets: NDArray[np.int64], names: NDArray[np.int32]) -> NDArray[np.int32]:
    return (offsets[names[:, 0]] + names[:, 1]).astype(np.int32)


def contract_region(offsets: NDArray[np.int64], region: int, messages: list[Any]) -> Iterator[Addressed]:
    shard, names = receive(messages)
    nodes, groups = np.unique(_coarse_nodes(offsets, names), return_inverse=True)
    whole = contract(shard.graph, groups.astype(np.int32))
    start, stop = np.searchsorted(nodes, offsets[region : region + 2])
    own = Graph(
        whole.indptr[start : stop + 1],
        nodes[whole.indices],
        whole.weights,
        whole.volumes[start:stop],
        whole.sizes[start:stop],
    )
    yield DRIVER, len(own.indices)
    yield region, CoarseRows(own, shard.nodes.rows[np.unique(groups[: shard.n_own], return_index=True)[1]])


def assemble(parts: Iterator[CoarseRows], n_nodes: int, n_edges: int) -> tuple[Graph, NDArray[np.int32]]:
    edges = np.zeros(n_nodes + 1, np.int64), np.empty(n_edges, np.int32), np.empty(n_edges, np.float32)
    graph, rows, node = Graph(*edges, np.empty(n_nodes), np.empty(n_nodes)), np.empty(n_nodes, np.int32), 0
    for part, part_rows in parts:
        first, nodes = graph.indptr[node], slice(node, node + part.n_nodes)
        graph.indptr[1:][nodes] = first + part.indptr[1:]
        graph.indices[first : first + len(part.indices)] = part.indices
        graph.weights[first : first + len(part.indices)] = part.weights
        graph.volumes[nodes], graph.sizes[nodes], rows[nodes] = part.volumes, part.sizes, part_rows
        node = nodes.stop
    return graph, rows


class RowLabels(NamedTuple):
    rows: NDArray[np.int32]
    labels: NDArray[np.int32]


class Moves(NamedTuple):
    """The rules for boundary moves. The arrays count from label -1, that of a node with no edge."""

    totals: np.ndarray  # The clusters' volumes.
    is_closed: NDArray[np.bool_]  # No node may leave such a cluster.
    is_full: NDArray[np.bool_]  # No node may enter one.
    size_limits: np.ndarray  # The fewest rows that each may be left with, and the most.
    resolution: float = 0  # With one, the moves raise the modularity.
    kept_share: float = 0.5  # Of its volume, which a cluster keeps.

    @classmethod
    def of(cls, labels: NDArray[np.int32], volumes: np.ndarray, sizes: np.ndarray, settings: Clustering) -> Moves:
        totals, before = np.bincount(labels + 1, volumes), np.bincount(labels + 1, sizes)
        limits = np.minimum(before, settings.min_cluster_size), np.maximum(before, settings.max_cluster_size or np.inf)
        return cls(totals, np.zeros(len(totals), bool), np.zeros(len(totals), bool), np.array(limits))

    def polish(self, graph: Graph, n_own: int, labels: NDArray[np.int32]) -> NDArray[np.int32]:
        """Of the first `n_own` nodes, which alone may move."""
        rules: dict[str, Any] = {"resolution": self.resolution, "kept_share": self.kept_share, "totals": self.totals}
        moved = polish(graph, labels + 1, n_movable=n_own, **rules) - 1
        return self.allowed(labels, moved)[:n_own]

    def allowed(self, labels: NDArray[np.int32], moved: NDArray[np.int32]) -> NDArray[np.int32]:
        return np.where(self.is_closed[labels + 1] | self.is_full[moved + 1], labels, moved)

    def tightened(self, sizes: np.ndarray) -> Moves | None:
        """Stricter rules, if the moves have left the clusters with sizes that break a limit."""
        too_small, too_large = sizes < self.size_limits[0], sizes > self.size_limits[1]
        if not (too_small.any() or too_large.any()):
            return None
        return self._replace(is_closed=self.is_closed | too_small, is_full=self.is_full | too_large)


def label_tables(
    coarse: Coarse, labels: NDArray[np.int32], bounds: NDArray[np.int64], *, keep_numbers: bool = False
) -> tuple[RDD[NDArray[np.int32]], NDArray[np.int64]]:
    """Every table's labels, from those of the small graph, and the clusters' sizes.

    Boundary nodes move where that lowers the cut. Between two such rounds, the regions learn each other's moves. If
    that leaves a cluster too small or too large, the rounds are repeated with no move out of it, or into it.
    """
    n_tables = len(bounds) - 1
    moves: Moves | None = Moves.of(labels, coarse.graph.volumes, coarse.graph.sizes, coarse.settings)
    while moves:
        moved = coarse.grouped.then(partial(label_region, coarse.offsets, labels, moves))
        sent = Shuffle(moved.map(partial(finish_region, moves, bounds)), n_tables)
        clusters, counts = np.concatenate(sent.collect(), axis=1)
        sizes = np.bincount(clusters + 1, counts, len(moves.totals)).astype(np.int64)
        moves, sizes = moves.tightened(sizes), sizes[1:]
    by_size = np.arange(len(sizes)) if keep_numbers else np.argsort(-sizes, kind="stable")
    numbers = np.append(np.argsort(by_size), -1).astype(np.int32)
    tables = sent.map(lambda table, messages: [(table, numbers[table_labels(bounds, table, messages)])])
    if sent.n_tasks == n_tables:
        return tables.values(), sizes[by_size]
    return Shuffle(tables, n_tables, n_tasks=n_tables).map(lambda table, messages: messages), sizes[by_size]


def label_region(
    offsets: NDArray[np.int64], labels: NDArray[np.int32], moves: Moves, region: int, messages: list[Any]
) -> Iterator[Addressed]:
    shard, names = receive(messages)
    return shard.share(moves.polish(shard.graph, shard.n_own, labels[_coarse_nodes(offsets, names)]))


def finish_region(moves: Moves, bounds: NDArray[np.int64], region: int, messages: list[Any]) -> Iterator[Addressed]:
    shard, labels = receive(messages)
    rows, labels = shard.nodes.members, moves.polish(shard.graph, shard.n_own, labels)[shard.nodes.member_nodes]
    yield DRIVER, np.stack(np.unique(labels, return_counts=True))
    yield np.searchsorted(bounds, rows, "right") - 1, RowLabels(rows, labels)
