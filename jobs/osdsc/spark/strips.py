"""A graph whose nodes are numbered in no useful order. Tasks hold its edges, in strips; the driver holds its nodes.

Hardly any edge lies within one strip, so no task could merge nodes alone. Instead each node sends the driver its few
strongest edges, the driver merges along those, and the tasks contract all edges to match.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from osdsc.errors import InputError
from osdsc.graph import Graph
from osdsc.graph.affinity import node_volumes
from osdsc.graph.coarsen import coarsen, from_edges
from osdsc.graph.components import find_components
from osdsc.labels.communities import likeliest_resolution
from osdsc.result import Fit
from osdsc.settings import Clustering
from osdsc.spark.coarsening import Moves
from osdsc.spark.exchange import Keep, Shuffle, gather
from osdsc.spark.memory import MEMORY_CONF
from osdsc.spark.parcels import Addressed
from osdsc.spark.shards import Shard, Sharded, weigh
from osdsc.spark.sizing import DRIVER_BYTES_PER_NODE, SOLVE_BYTES_PER_COARSE_EDGE, TASKS_PER_CORE
from osdsc.spectrum.solve import NODES_PER_CLUSTER

if TYPE_CHECKING:
    from pyspark import RDD, Broadcast

STRIP_EDGES = 2**22
_BYTES_PER_SENT_EDGE = 100  # On the driver, which lists it in both directions and then merges along it.
_SHRINK = 8  # In each round, for each doubling of the edges that a node may send.
_LEAST_SHRINK = 0.9
_CUT_NODES = 50_000
_FEWEST_CUT_EDGES = 32  # Of a node, in the graph that is cut.
_GROUPING_SWEEPS = 3
_MOST_SWEEPS = 16
_SETTLED = 1e-3  # The share of the nodes that may still be moving.


class Edges(NamedTuple):
    """Each is listed from both ends. Repeats add up, but a negative weight, that of the way back, adds up apart."""

    near: NDArray[np.int32]
    far: NDArray[np.int32]
    weights: NDArray[np.float32]


class Strip(NamedTuple):
    """The edges of the nodes from `first` on, as rows of the graph's matrix."""

    first: int
    rows: sparse.csr_array

    @property
    def nodes(self) -> slice:
        return slice(self.first, self.first + self.rows.shape[0])

    @property
    def edges(self) -> Edges:
        near = np.arange(self.nodes.start, self.nodes.stop, dtype=np.int32).repeat(np.diff(self.rows.indptr))
        return Edges(near, self.rows.indices.astype(np.int32, copy=False), self.rows.data)


@dataclass(frozen=True, eq=False)
class Level:
    """A graph in strips. `lengths` count each node's edges; the other arrays are those of a `Graph`."""

    strips: RDD[Strip]
    lengths: NDArray[np.int32]
    volumes: NDArray[np.float64]
    sizes: NDArray[np.float64]

    @property
    def n_edges(self) -> int:
        return int(self.lengths.sum(dtype=np.int64))

    @cached_property
    def shared_volumes(self) -> Broadcast[NDArray[np.float64]]:
        return self.strips.context.broadcast(self.volumes)

    def each(self, work: Callable[[Any, Strip], Any], shared: Any, n_bytes: float) -> Iterator[Any]:
        """`work(shared, strip)` of each strip in order. The results come to about `n_bytes`."""
        sent = self.strips.context.broadcast(shared)
        yield from gather(self.strips.map(lambda strip: work(sent.value, strip)), n_bytes)
        sent.destroy()

    def edges(self, pick: Callable[[Any, Strip], Edges], shared: Any, n_edges: int) -> Edges:
        return Edges(*map(np.concatenate, zip(*self.each(pick, shared, 12 * n_edges), strict=True)))


def in_strips(
    edges: RDD[Edges], keep: Keep, lengths: np.ndarray, sizes: np.ndarray, volumes: np.ndarray | None = None
) -> Level:
    """Node i has at most `lengths[i]` of the edges. Unless given, volumes follow from the edges."""
    totals = np.cumsum(lengths, dtype=np.int64)
    count = max(TASKS_PER_CORE, int(totals[-1]) // STRIP_EDGES + 1)
    bounds = np.unique([0, *np.searchsorted(totals, np.arange(1, count) * totals[-1] // count), len(totals)])
    sent = Shuffle(edges.map(partial(address_edges, bounds)), len(bounds) - 1)
    strips = keep(sent.map(partial(build_strip, bounds)))
    sums = strips.map(lambda strip: (np.diff(strip.rows.indptr), strip.rows.astype(np.float64).sum(axis=1)))
    lengths, degrees = map(np.concatenate, zip(*gather(sums, 12 * len(sizes)), strict=True))
    return Level(strips, lengths, node_volumes(degrees, sizes) if volumes is None else volumes, sizes)


def from_shards(
    sharded: Sharded, n_rows: int, settings: Clustering, keep: Keep
) -> tuple[Level, NDArray[np.int32], NDArray[np.int32]]:
    """The graph of a search, with each node's row and each row's node."""
    typical = sharded.typical_scale
    shards = sharded.shuffle.map(lambda region, messages: [weigh(messages, typical, settings)])
    surveyed = shards.map(lambda shard: (shard.nodes, np.diff(shard.graph.indptr)[: shard.n_own]))
    row_nodes, found, first = np.full(n_rows, -1, np.int32), [], 0
    for nodes, lengths in gather(surveyed, 20 * n_rows):
        row_nodes[nodes.members], first = first + nodes.member_nodes, first + len(nodes.rows)
        found.append((nodes.rows, lengths, nodes.counts))
    node_rows, lengths, counts = map(np.concatenate, zip(*found, strict=True))
    shared = shards.context.broadcast(row_nodes)

    def edges_of(shard: Shard) -> Edges:
        numbers, graph = shared.value[np.r_[shard.nodes.rows, shard.ghost_rows]], shard.graph
        return Edges(numbers[graph.sources()], numbers[graph.indices], graph.weights)

    return in_strips(shards.map(edges_of), keep, lengths, counts), node_rows, row_nodes


def address_edges(bounds: NDArray[np.int64], edges: Edges) -> Addressed:
    return np.arange(len(bounds) - 1, dtype=np.int32).repeat(np.diff(bounds))[edges.near], edges


def build_strip(bounds: NDArray[np.int64], address: int, messages: list[Edges]) -> Iterator[Strip]:
    """Of an edge's two directions, the heavier counts."""
    first, shape = int(bounds[address]), (bounds[address + 1] - bounds[address], bounds[-1])
    near, far, weights = messages.pop() if messages else np.empty((3, 0), np.int32)
    there, back = (
        sparse.csr_array((np.abs(weights[some], dtype=np.float64), (near[some] - first, far[some])), shape)
        for some in (weights > 0, weights < 0)
    )
    yield Strip(first, there.maximum(back).astype(np.float32))


class Shrunk(NamedTuple):
    """The graph to cut, whose components are those of the finest. Node i of a level is in group `groups[i]` above."""

    graph: Graph
    descent: list[tuple[Level, NDArray[np.int32]]]  # From the top down.
    is_thinned: bool

    @property
    def notes(self) -> list[str]:
        if not self.descent:
            return []
        note = f"Coarsened the graph on Spark, from {len(self.descent[-1][1]):,} nodes to {self.graph.n_nodes:,}"
        return [note + ", and cut that by its strongest edges" * self.is_thinned + "."]

    def delegates(self) -> NDArray[np.int32]:
        """One of the finest nodes in each node of the graph."""
        nodes = np.arange(self.graph.n_nodes, dtype=np.int32)
        for _, groups in self.descent:
            one_each = np.empty(groups.max() + 1, np.int32)
            one_each[groups] = np.arange(len(groups))
            nodes = one_each[nodes]
        return nodes

    def carry_down(self, labels: NDArray[np.int32], settings: Clustering, *, by_modularity: bool) -> NDArray[np.int32]:
        resolution = 1.0 if by_modularity else 0.0
        for level, groups in self.descent:
            labels = labels[groups]
            for _ in range(_MOST_SWEEPS):
                before, (labels, likeliest) = labels, _sweep(level, labels, settings, resolution)
                resolution = likeliest if by_modularity else 0.0
                if np.count_nonzero(labels != before) <= _SETTLED * len(labels):
                    break
        return labels


def check_nodes(n_nodes: int, memory: int) -> None:
    if (needed := n_nodes * DRIVER_BYTES_PER_NODE) > memory:
        raise InputError(
            f"the graph's {n_nodes:,} nodes need {needed / 1e9:.2g} GB on the driver, which has {memory / 1e9:.2g} GB: "
            f"use a larger machine for it, or raise {MEMORY_CONF}"
        )


def shrink(level: Level, memory: int, settings: Clustering, keep: Keep) -> Shrunk:
    """Merge nodes until the driver can cut the graph in `memory` bytes."""
    descent, rng = list[tuple[Level, NDArray[np.int32]]](), np.random.default_rng(settings.seed)
    room = memory - len(level.sizes) * (DRIVER_BYTES_PER_NODE - _BYTES_PER_SENT_EDGE)
    n_sent, capped = room // _BYTES_PER_SENT_EDGE, Clustering(max_cluster_size=settings.max_cluster_size)
    enough = max(NODES_PER_CLUSTER * settings.most_clusters, min(_CUT_NODES, n_sent // _FEWEST_CUT_EDGES))
    while level.n_edges * SOLVE_BYTES_PER_COARSE_EDGE > room:
        n_linked = int(np.count_nonzero(level.lengths))
        thin = _strongest(level, n_each := max(1, n_sent // n_linked), settings.seed)
        groups = _merge(thin, max(enough, n_linked // (_SHRINK * n_each.bit_length())), rng)
        if len(groups) - groups.max() <= (1 - _LEAST_SHRINK) * n_linked:
            return Shrunk(_standing_in(level, thin), [(level, np.arange(len(groups), dtype=np.int32)), *descent], True)
        del thin
        for _ in range(_GROUPING_SWEEPS):  # The other edges now get their say.
            groups = _sweep(level, groups, capped, 1)[0]
        descent, level = [(level, groups), *descent], _contract(level, groups, keep)
    far, weights = level.edges(lambda _, strip: strip.edges, None, level.n_edges)[1:]
    indptr = np.r_[0, np.cumsum(level.lengths, dtype=np.int64)]
    return Shrunk(Graph(indptr, far, weights, level.volumes, level.sizes), descent, False)


def _undirected(edges: Edges, level: Level) -> Graph:
    near, far, weights = edges
    return from_edges(np.r_[near, far], np.r_[far, near], np.tile(weights, 2), level.volumes, level.sizes)


def _strongest(level: Level, n_each: int, seed: int) -> Graph:
    shared = np.sqrt(level.volumes).astype(np.float32), n_each, seed
    return _undirected(level.edges(pick_strongest, shared, np.minimum(level.lengths, n_each).sum()), level)


def pick_strongest(shared: tuple[np.ndarray, int, int], strip: Strip) -> Edges:
    """An edge to a hub says less than one of the same weight to a small node. Chance settles ties."""
    (roots, n_each, seed), edges, indptr = shared, strip.edges, strip.rows.indptr
    if not len(edges.far):
        return edges
    chance = np.random.default_rng([seed, strip.first]).random(len(edges.far), np.float32)
    strengths = edges.weights / roots[edges.far] * (1 + chance / 64)
    keys = (edges.near.astype(np.int64) << 32) - strengths.view(np.int32)  # A positive float's bits sort as it does.
    last = np.sort(keys)[np.minimum(indptr[:-1] + np.int64(n_each), indptr[1:]) - 1]
    kept = keys <= last.repeat(np.diff(indptr))
    return Edges(*(column[kept] for column in edges))


def _merge(thin: Graph, n_groups: int, rng: np.random.Generator) -> NDArray[np.int32]:
    """About this many groups, and one more for each component, since no group may span two."""
    components = find_components(thin)
    groups = coarsen(thin, n_groups + int(components.max()), rng, local=False).ancestors()
    return np.unique(groups.astype(np.int64) << 32 | components, return_inverse=True)[1].astype(np.int32)


def _contract(level: Level, groups: NDArray[np.int32], keep: Keep) -> Level:
    shared = level.strips.context.broadcast(groups)
    edges = level.strips.map(lambda strip: between_groups(shared.value, strip))
    return in_strips(edges, keep, *(np.bincount(groups, each) for each in (level.lengths, level.sizes, level.volumes)))


def between_groups(groups: NDArray[np.int32], strip: Strip) -> Edges:
    near, far, weights = strip.edges
    crossing = (near := groups[near]) != (far := groups[far])
    return Edges(near[crossing], far[crossing], weights[crossing])


def _standing_in(level: Level, thin: Graph) -> Graph:
    """The strongest edges, with any that keep the components whole, made as heavy as all edges together."""
    components = find_components(thin)
    if components.max() > np.count_nonzero(level.lengths == 0):
        bridges = _undirected(level.edges(pick_bridges, components, len(components)), level)
        both = ((graph.sources(), graph.indices, graph.weights) for graph in (thin, bridges))
        thin = from_edges(*map(np.concatenate, zip(*both, strict=True)), level.volumes, level.sizes)  # type: ignore[call-arg]
    degrees = np.concatenate([*level.each(lambda _, strip: strip.rows.sum(axis=1), None, 4 * thin.n_nodes)])
    thin = thin._replace(weights=thin.weights * np.float32(degrees.sum() / thin.degrees().sum()))
    return thin._replace(volumes=np.maximum(level.volumes - degrees, 0) + thin.degrees())


def pick_bridges(components: NDArray[np.int32], strip: Strip) -> Edges:
    """The heaviest links that span the components, as far as this strip's edges can. One edge carries each."""
    from scipy.sparse.csgraph import minimum_spanning_tree

    near, far, weights = strip.edges
    crossing, count = np.flatnonzero(components[near] != components[far]), int(components.max()) + 1
    pairs = components[near[crossing]].astype(np.int64) * count + components[far[crossing]]
    pairs, firsts, places = np.unique(pairs, return_index=True, return_inverse=True)
    totals = np.bincount(places, weights[crossing])
    tree = minimum_spanning_tree(sparse.csr_array((1 / totals, np.divmod(pairs, count)), (count, count))).tocoo()
    kept = np.searchsorted(pairs, tree.row.astype(np.int64) * count + tree.col)
    return Edges(near[crossing[firsts[kept]]], far[crossing[firsts[kept]]], totals[kept].astype(np.float32) / 2)


def _sweep(
    level: Level, labels: NDArray[np.int32], settings: Clustering, resolution: float
) -> tuple[NDArray[np.int32], float]:
    """The labels after all strips have moved their nodes at once, and the resolution that suits those before.

    Moves that would break a size limit, or empty a cluster, are taken back.
    """
    rules, volumes = Moves.of(labels, level.volumes, level.sizes, settings), level.shared_volumes
    shared = rules._replace(resolution=resolution), labels.astype(np.min_scalar_type(-1 - int(labels.max())))
    found = level.each(lambda both, strip: move_nodes(both[0], both[1], volumes.value, strip), shared, labels.nbytes)
    labeled, cuts = zip(*found, strict=True)
    moved, moves = np.concatenate(labeled), cast("Moves | None", rules)
    while moves:
        moved = moves.allowed(labels, moved)
        moves = moves.tightened(np.bincount(moved + 1, level.sizes, len(moves.totals)))
    parts = rules.totals / rules.totals.sum()
    return moved, likeliest_resolution(sum(cuts) / rules.totals.sum(), parts @ parts)


def move_nodes(
    moves: Moves, labels: np.ndarray, volumes: NDArray[np.float64], strip: Strip
) -> tuple[NDArray[np.int32], float]:
    """The strip's new labels, and the weight that the old ones cut.

    Nodes of other strips count only by their cluster, so one ghost stands for all of a cluster's.
    """
    (near, far, weights), own, n_own, n_ghosts = strip.edges, strip.nodes, strip.rows.shape[0], len(moves.totals)
    cut = float((weights * (labels[near] != (ends := labels[far]))).sum(dtype=np.float64))
    ends = ends.astype(np.int32) + np.int32(n_own + 1)
    inside = np.flatnonzero((own.start <= far) & (far < own.stop))
    ends[inside] = far[inside] - own.start
    indptr, volumes = np.pad(strip.rows.indptr, (0, n_ghosts), "edge"), np.pad(volumes[own], (0, n_ghosts))
    graph = Graph(indptr.astype(np.int64), ends, weights, volumes, volumes)
    if moves.resolution > 1:
        # Small clusters then attract, and all strips would pour into the same. So each sees only its share of them.
        moves = moves._replace(totals=moves.totals * volumes.sum() / moves.totals.sum(), kept_share=0)
    return moves.polish(graph, n_own, np.r_[labels[own], np.arange(-1, n_ghosts - 1)].astype(np.int32)), cut


def with_labels(fit: Fit, labels: NDArray[np.int32]) -> Fit:
    """The same clusters after their boundaries have moved, numbered by size again unless a model numbered them."""
    fit = replace(fit, labels=labels)
    return fit if fit.next_number else replace(fit.without(labels < 0, "row"), notes=fit.notes)
