"""Move boundaries until every cluster has a size that the settings allow."""

from collections import deque

import numpy as np
from numpy.typing import NDArray

from osdsc.errors import InputError
from osdsc.graph import Graph
from osdsc.graph.coarsen import contract
from osdsc.runtime.kernels import Doubles, Ints, Longs, OutInts, kernel
from osdsc.settings import Clustering


def within_sizes(graph: Graph, labels: NDArray[np.int32], k: int, settings: Clustering) -> NDArray[np.int32]:
    """A cluster that is too small grows into its neighbour, which makes that up from the next, and so on."""
    sizes, fewest = np.bincount(labels, graph.sizes, k), settings.min_cluster_size
    if sizes.min() >= fewest:
        return labels
    labels, clusters = labels.copy(), contract(graph, labels, k)
    for _ in range(4 * k):
        if sizes.min() >= fewest or sizes.max() <= fewest:
            break
        path = _path(clusters, int(sizes.argmin()), sizes > fewest)
        amount = min(fewest - sizes[path[0]], sizes[path[-1]] - fewest)
        for taker, giver in zip(path[-2::-1], path[:0:-1], strict=True):
            amount = _grow(graph.indptr, graph.indices, graph.sizes, labels, taker, giver, amount)
            sizes[taker] += amount
            sizes[giver] -= amount
    if sizes.min() < fewest:
        raise InputError(f"found no {k:,} clusters of min_cluster_size {fewest:,}, since equal rows stay together")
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
