"""Connected components, and weak edges that join them by real distance.

Without those edges, geometry is lost whenever there are more components than clusters.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from osdsc.graph import Graph
from osdsc.graph.affinity import build_graph, typical_scale
from osdsc.graph.coarsen import SOLVED_NODES, from_edges
from osdsc.neighbors import Neighbors, exact
from osdsc.neighbors.search import find_neighbors
from osdsc.runtime.kernels import Ints, Longs, OutInts, helper, kernel
from osdsc.runtime.sampling import SAMPLE_ROWS, spaced
from osdsc.runtime.threads import in_blocks
from osdsc.settings import Clustering

Locate = Callable[[NDArray[np.int64]], NDArray[np.float32]]
"""Gives the mapped features of a row in each of some nodes, whose numbers ascend."""

_BLOCK = 2**17
_LINKS = 6
_FALL = 1.5
_STRENGTH = 0.02
_WEAKEST = 1e-9
_JUMP = 3.0


class Affinity(NamedTuple):
    """The graph to cut, whose every node has volume. `components` are those that it had before any were joined.

    A graph of rows has their intrinsic `dimension`, and `locate` gives their `n_features` mapped features. If it is
    small, `of_short_lists` holds the graph of their few nearest neighbours, which shows thin and tiny clusters.
    """

    graph: Graph
    components: NDArray[np.int32]
    origin: Literal["rows", "given"] = "given"
    dimension: float = np.inf
    locate: Locate = lambda nodes: np.empty((len(nodes), 0), np.float32)
    n_features: int = 0
    of_short_lists: tuple["Affinity", ...] = ()
    is_repetitive: bool = False  # Every row has more copies than a list has places.
    nodes_per_edge: float | None = None  # Of a user's graph, if `graph` is a coarser one.

    @property
    def n_components(self) -> int:
        return int(self.components.max()) + 1


class Features(NamedTuple):
    locate: Locate
    width: int


def connect(graph: Graph, dimension: float, features: Features, rng: np.random.Generator) -> Affinity:
    """A graph of rows, fine or already coarsened, in one piece."""
    components = find_components(graph)
    graph = join_components(graph, components, features.locate, rng) if components.max() else graph
    return Affinity(graph, components, "rows", max(dimension, 1.0), *features)


def from_neighbors(
    neighbors: Neighbors,
    counts: NDArray[np.float64],
    features: Features,
    settings: Clustering,
    rng: np.random.Generator,
) -> Affinity:
    """The affinity stage, for distinct points of which the i-th stands for `counts[i]` rows."""
    length, short = neighbors.ids.shape[1], settings.n_neighbors == "auto" and settings.kernel == "local"
    if settings.n_neighbors == "auto" and settings.n_clusters != "auto":
        # A list longer than a cluster would lie mostly outside it.
        length = min(length, max(len(counts) // settings.n_clusters - 1, 2))
    elif short:
        length = _before_jump(neighbors.squared_distances)

    def connected(length: int) -> Affinity:
        lists = neighbors.first(length)
        return connect(
            build_graph(lists, counts, settings), typical_scale(lists.squared_distances).dimension, features, rng
        )

    affinity = connected(length)._replace(is_repetitive=bool(counts.min() > settings.neighbor_count(int(counts.sum()))))
    if short and len(counts) <= SOLVED_NODES and length // 3 >= 2:
        return affinity._replace(of_short_lists=(connected(length // 3),))
    return affinity


def _before_jump(squared_distances: NDArray[np.float32]) -> int:
    """The lists' length, or if most of them jump from a small group to far others, one that stays in those groups."""
    sample = spaced(squared_distances)
    jumps = sample[:, 2:] / _JUMP**2 > sample[:, 1:-1]
    jumps = jumps[jumps.any(axis=1)]
    return 2 + int(np.quantile(jumps.argmax(axis=1), 1 / 4)) if 2 * len(jumps) > len(sample) else sample.shape[1]


def find_components(graph: Graph) -> NDArray[np.int32]:
    """Each node's component, counted from 0."""
    roots = np.arange(graph.n_nodes, dtype=np.int32)

    def unite_block(start: int, stop: int) -> NDArray[np.int32]:
        nodes = roots[start:stop].copy()
        return nodes[: _unite(graph.indptr, graph.indices, nodes, start, roots)]

    # Blocks first, each on its own; then the few nodes with an edge into an earlier block.
    _unite(
        graph.indptr, graph.indices, np.concatenate([roots[:0], *in_blocks(unite_block, len(roots), _BLOCK)]), 0, roots
    )
    _number_roots(roots)
    return roots


def join_components(graph: Graph, components: NDArray[np.int32], locate: Locate, rng: np.random.Generator) -> Graph:
    """Link each component to its nearest, round by round, until one is left. The longer a link, the weaker."""
    nodes = _sample_nodes(components, rng)
    points = np.ascontiguousarray(locate(nodes), np.float32)
    sources, targets, distances, spacing = _spanning_links(points, components[nodes])
    n_spanning, reference = len(distances), max(float(np.median(distances)) / 2, spacing, 1e-30)
    if n_spanning > _LINKS:  # Many components are points of a larger picture, which one tree would trace too thinly.
        delegates = np.unique(components[nodes], return_index=True)[1]
        order, (ids, lengths), _ = find_neighbors(points[delegates], Clustering(n_neighbors=_LINKS))
        sources = np.r_[sources, delegates[order].repeat(ids.shape[1])]
        targets, distances = np.r_[targets, delegates[order[ids.ravel()]]], np.r_[distances, lengths.ravel()]
    lengths = np.maximum(distances, 1e-30, dtype=np.float64)
    weak = _STRENGTH * np.maximum(np.minimum(reference / lengths, 1) ** _FALL, _WEAKEST)
    weak *= max(spacing / reference, _WEAKEST) ** (1 / 8)  # Even the usual link is weaker where all are long.
    # A component that is no farther off than the sample's rows are from each other is apart only by accident.
    strong = np.minimum(spacing / lengths, 1) ** 4 * (np.arange(len(lengths)) < n_spanning)
    weights = ((weak + strong) * graph.volumes.sum() / graph.sizes.sum()).astype(np.float32)
    sources, targets = nodes[np.r_[sources, targets]].astype(np.int32), nodes[np.r_[targets, sources]].astype(np.int32)
    links = from_edges(sources, targets, np.r_[weights, weights], graph.volumes, graph.sizes)
    places = graph.indptr[links.sources() + 1]
    return Graph(
        graph.indptr + links.indptr,
        np.insert(graph.indices, places, links.indices),
        np.insert(graph.weights, places, links.weights),
        graph.volumes + links.degrees(),
        graph.sizes,
    )


def _sample_nodes(components: NDArray[np.int32], rng: np.random.Generator) -> NDArray[np.int64]:
    """One node of every component, and a uniform sample to trace the outlines of the large ones."""
    n = len(components)
    one_each = np.empty(components.max() + 1, np.int64)
    one_each[components] = np.arange(n)
    count = int(np.clip(8 * len(one_each), SAMPLE_ROWS // 4, 2 * SAMPLE_ROWS))
    return np.union1d(one_each, rng.choice(n, min(count, n), replace=False))


def _spanning_links(
    points: NDArray[np.float32], components: NDArray[np.int32]
) -> tuple[NDArray[np.int32], NDArray[np.int32], NDArray[np.float32], float]:
    """Boruvka's method. Returns both ends and the squared length of each link, and the points' squared spacing."""
    order, (ids, distances), _ = find_neighbors(points, Clustering(n_neighbors=_LINKS))
    spacing = float(np.median(distances[:, 0]))
    sources, targets, distances = np.repeat(order, ids.shape[1]), order[ids].ravel(), distances.ravel()
    links = []
    while components.max() > 0:
        crossing = components[sources] != components[targets]
        sources, targets, distances = sources[crossing], targets[crossing], distances[crossing]
        if not len(sources):
            sources, targets, distances = _nearest_outside(points, components)
        by_length = np.argsort(distances, kind="stable")
        shortest = by_length[np.unique(components[sources[by_length]], return_index=True)[1]]
        links.append((sources[shortest], targets[shortest], distances[shortest]))
        ends, ones = (components[sources[shortest]], components[targets[shortest]]), np.ones(components.max() + 1)
        merged = from_edges(np.r_[ends], np.r_[ends[::-1]], np.ones(2 * len(shortest), np.float32), ones, ones)
        components = find_components(merged)[components]
    sources, targets, distances = (np.concatenate(column) for column in zip(*links, strict=True))
    once = np.unique(np.sort([sources, targets], axis=0), axis=1, return_index=True)[1]
    return sources[once], targets[once], distances[once], spacing


def _nearest_outside(
    points: NDArray[np.float32], components: NDArray[np.int32]
) -> tuple[NDArray[np.int32], NDArray[np.int32], NDArray[np.float32]]:
    """Links that include each component's shortest: any two components differ in some bit of their numbers."""
    found = []
    for bit in range(int(components.max()).bit_length()):
        sides = [np.flatnonzero((components >> bit & 1) == side).astype(np.int32) for side in (0, 1)]
        for here, there in (sides, sides[::-1]):
            ids, distances = exact.nearest(points[there], points[here], 1)
            found.append((here, there[ids[:, 0]], distances[:, 0]))
    sources, targets, distances = (np.concatenate(column) for column in zip(*found, strict=True))
    return sources, targets, distances


@helper
def root_of(roots: OutInts, node: int) -> int:
    while roots[node] != node:
        roots[node] = roots[roots[node]]
        node = roots[node]
    return node


@kernel
def _unite(indptr: Longs, indices: Ints, nodes: OutInts, first: int, roots: OutInts) -> int:
    """Union-find over the nodes' edges down to node `first`, with the lower node always the root.

    Nodes with an edge that leads lower still move to the front of `nodes`. Returns how many they are.
    """
    n_left = 0
    for node in nodes:
        own, leaves = root_of(roots, int(node)), False
        for edge in range(indptr[node], indptr[node + 1]):
            other = int(indices[np.uint64(edge)])
            leaves |= other < first
            if first <= other < node and roots[np.uint64(other)] != own:
                other = root_of(roots, other)
                roots[max(own, other)] = min(own, other)
                own = min(own, other)
        nodes[n_left] = node
        n_left += leaves
    return n_left


@kernel
def _number_roots(roots: OutInts) -> None:
    count = 0
    for node in range(len(roots)):
        if roots[node] == node:
            roots[node] = count
            count += 1
        else:
            roots[node] = roots[roots[node]]
