"""Split clusters and move boundaries until every cluster has a size that the settings allow."""

from collections import deque
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from osdsc.errors import InputError
from osdsc.graph import Graph
from osdsc.graph.coarsen import coarsen, contract
from osdsc.labels import renumber
from osdsc.labels.merging import Pairs, average_linkage, merge_tree
from osdsc.labels.polish import carry_down
from osdsc.runtime.grouping import group_by, inverse
from osdsc.runtime.kernels import Doubles, Ints, Longs, OutInts, kernel
from osdsc.runtime.threads import each
from osdsc.settings import Clustering
from osdsc.spectrum.solve import surplus_count


def within_sizes(graph: Graph, labels: NDArray[np.int32], k: int, settings: Clustering) -> NDArray[np.int32]:
    """Clusters that are too large are split. Where that makes too many, small ones merge, and then boundaries move."""
    fewest, most = settings.min_cluster_size, settings.max_cluster_size or np.inf
    sizes = np.bincount(labels, graph.sizes, k)
    if fewest <= sizes.min() and sizes.max() <= most:
        return labels
    if sizes.max() > most:
        labels = _split_large(graph, labels, most, settings.seed)
        ceiling = settings.most_clusters if settings.has_ceiling else len(labels)
        k = min(int(labels.max()) + 1, ceiling, int(graph.sizes.sum() // fewest))

        def costs(groups: Graph, owners: NDArray[np.int32], pairs: Pairs) -> NDArray[np.float64]:
            excess = groups.sizes[pairs.ones] + groups.sizes[pairs.others] - most
            linkage = average_linkage(groups, owners, pairs)
            return np.where(excess > 0, excess, -1 / linkage)

        labels = merge_tree(graph, labels, costs, k).cut(k)
    labels = _balanced(graph, labels, k, fewest, most)
    sizes = np.bincount(labels, graph.sizes, k)
    if sizes.min() < fewest or sizes.max() > most:
        limit = f"min_cluster_size {fewest:,}" if sizes.min() < fewest else f"max_cluster_size {most:,}"
        raise InputError(f"found no {k:,} clusters of {limit}; loosen it, and mind that equal rows stay together")
    return labels


def _split_large(graph: Graph, labels: NDArray[np.int32], most: float, seed: int) -> NDArray[np.int32]:
    """Each cluster in the fewest parts that can hold it."""
    order, starts = group_by(labels, int(labels.max()) + 1)
    ordered, sizes = contract(graph, inverse(order)), np.bincount(labels, graph.sizes)
    counts = np.minimum(np.ceil(sizes / most), np.diff(starts)).astype(np.int64)

    def parts_of(cluster: int) -> NDArray[np.int32]:
        part, count = _consecutive_nodes(ordered, starts[cluster], starts[cluster + 1]), int(counts[cluster])
        while True:
            hierarchy = coarsen(part, surplus_count(count), np.random.default_rng(seed), factor=2, fewest_nodes=count)
            groups = np.arange(hierarchy.graphs[-1].n_nodes, dtype=np.int32)
            parts = carry_down(hierarchy, merge_tree(hierarchy.graphs[-1], groups, average_linkage, count).cut(count))
            parts = _balanced(part, parts, count, sizes[cluster] // (2 * count), most)
            if np.bincount(parts, part.sizes).max() <= max(most, part.sizes.max()):
                return renumber(parts)
            count = min(count + count // 8 + 1, part.n_nodes)  # Nodes of many rows do not pack exactly.

    large, split, used = np.flatnonzero(counts > 1).tolist(), labels.copy(), len(counts)
    for cluster, parts in zip(large, each(parts_of, large), strict=True):
        split[order[starts[cluster] : starts[cluster + 1]]] = np.where(parts, used + parts - 1, cluster)
        used += parts.max()
    return split


def _consecutive_nodes(graph: Graph, start: int, stop: int) -> Graph:
    edges = slice(graph.indptr[start], graph.indptr[stop])
    indices = graph.indices[edges] - np.int32(start)
    inside = (indices >= 0) & (indices < stop - start)
    indptr = np.concatenate([[0], np.cumsum(inside)])[graph.indptr[start : stop + 1] - edges.start]
    return Graph(
        indptr, indices[inside], graph.weights[edges][inside], graph.volumes[start:stop], graph.sizes[start:stop]
    )


def _balanced(graph: Graph, labels: NDArray[np.int32], k: int, fewest: float, most: float) -> NDArray[np.int32]:
    """A cluster of the wrong size trades with its neighbour, which makes that up from the next, and so on."""
    sizes = np.bincount(labels, graph.sizes, k)
    if fewest <= sizes.min() and sizes.max() <= most:
        return labels
    labels, clusters = labels.copy(), contract(graph, labels, k)
    slack = np.median(graph.sizes)  # Nodes move whole.
    for _ in range(4 * k):
        if sizes.max() > most >= sizes.min() + slack:
            path = _path(clusters, int(sizes.argmax()), sizes + slack <= most)
            amount = min(sizes[path[0]] - most + slack, most - sizes[path[-1]])
        elif sizes.min() < fewest <= sizes.max() - slack:
            path = _path(clusters, int(sizes.argmin()), sizes - slack >= fewest)[::-1]
            amount = min(sizes[path[0]] - fewest, fewest - sizes[path[-1]] + slack)
        else:
            break
        for giver, taker in pairwise(path):
            amount = _grow(graph.indptr, graph.indices, graph.sizes, labels, taker, giver, amount)
            sizes[taker] += amount
            sizes[giver] -= amount
    return labels


def _path(clusters: Graph, start: int, is_goal: NDArray[np.bool_]) -> list[int]:
    """The fewest linked clusters from `start` to a goal, by the heaviest links. Where none leads to one, a jump."""
    queue, seen = deque([[start]]), {start}
    while queue:
        path = queue.popleft()
        edges = slice(clusters.indptr[path[-1]], clusters.indptr[path[-1] + 1])
        for other in clusters.indices[edges][np.argsort(-clusters.weights[edges], kind="stable")].tolist():
            if is_goal[other]:
                return [*path, other]
            if other not in seen:
                seen.add(other)
                queue.append([*path, other])
    return [start, int(is_goal.argmax())]


@kernel
def _grow(
    indptr: Longs, indices: Ints, sizes: Doubles, labels: OutInts, taker: int, giver: int, amount: float
) -> float:
    """Relabel up to `amount` rows of the giver, breadth first from the taker, and return how many were."""
    queue, head, tail, moved, spare = np.empty(len(labels), np.int32), 0, 0, 0.0, 0
    for node in range(len(labels)):
        queue[tail] = node
        tail += labels[node] == taker
    while moved < amount and (head < tail or spare < len(labels)):
        # Where the taker has no more neighbours in the giver, any of the giver's nodes starts a new front.
        if head < tail:
            first, last, head = indptr[queue[head]], indptr[queue[head] + 1], head + 1
        else:
            first, last, spare = -1, 0, spare + 1
        for edge in range(first, last):
            node = int(indices[edge]) if edge >= 0 else spare - 1
            if labels[node] == giver and moved + sizes[node] <= amount:
                labels[node], queue[tail] = taker, node
                moved += sizes[node]
                tail += 1
    return moved
