"""Single-node moves that lower the normalised cut, on one level or down a whole hierarchy."""

import numpy as np
from numpy.typing import NDArray

from osdsc.compiled import Doubles, Floats, Ints, Longs, OutDoubles, OutInts, kernel
from osdsc.graph import Graph
from osdsc.graph.coarsen import Hierarchy

_SWEEPS = 6
_KEPT_SHARE = 0.5  # Of its volume. Unchecked, moves let one cluster swallow its neighbours.


def polish(
    graph: Graph,
    labels: NDArray[np.int32],
    suspects: NDArray[np.int32] | None = None,
    *,
    n_movable: int | None = None,
    totals: NDArray[np.float64] | None = None,
) -> NDArray[np.int32]:
    """Better labels. `suspects` flags every node that may lie on a boundary, and afterwards those that may still.

    For one region of a larger graph, only the first `n_movable` nodes move, and `totals` are the clusters' volumes.
    """
    labels = labels.astype(np.int32)
    suspects = np.ones(graph.n_nodes, np.int32) if suspects is None else suspects
    totals = np.array(np.bincount(labels, graph.volumes) if totals is None else totals, np.float64)
    _move_nodes(
        *graph.edges, graph.volumes, graph.n_nodes if n_movable is None else n_movable, labels, suspects, totals
    )
    return labels


def carry_down(hierarchy: Hierarchy, labels: NDArray[np.int32]) -> NDArray[np.int32]:
    """Labels of the coarsest graph, handed down to the finest and polished on every level."""
    suspects = np.ones(len(labels), np.int32)
    labels = polish(hierarchy.graphs[-1], labels, suspects)
    for graph, parents in hierarchy.descent():
        suspects = suspects[parents]
        labels = polish(graph, labels[parents], suspects)
    return labels


@kernel
def _move_nodes(
    indptr: Longs,
    indices: Ints,
    weights: Floats,
    volumes: Doubles,
    n_movable: int,
    labels: OutInts,
    suspects: OutInts,
    totals: OutDoubles,
) -> None:
    n, k = len(labels), len(totals)
    cuts, links, floors = np.zeros(k), np.zeros(k), np.empty(k)
    touched, due = np.empty(k + 1, np.int32), np.empty(n, np.bool_)
    for cluster in range(k):
        floors[cluster] = _KEPT_SHARE * totals[cluster]
    for node in range(n):
        if suspects[node]:
            leaving = 0.0
            for edge in range(indptr[node], indptr[node + 1]):
                leaving += weights[np.uint64(edge)] * (labels[np.uint32(indices[np.uint64(edge)])] != labels[node])
            cuts[labels[node]] += leaving
            suspects[node] = leaving > 0
        due[node] = suspects[node]
    for _ in range(_SWEEPS):
        for node in range(n_movable):
            if not due[node]:
                continue
            due[node] = False
            home, volume, degree, n_touched = labels[node], volumes[node], 0.0, 0
            if totals[home] - volume < floors[home]:
                continue
            for edge in range(indptr[node], indptr[node + 1]):
                cluster = np.uint32(labels[np.uint32(indices[np.uint64(edge)])])
                touched[n_touched] = cluster
                n_touched += links[cluster] == 0
                links[cluster] += weights[np.uint64(edge)]
                degree += weights[np.uint64(edge)]
            home_cut = cuts[home] - degree + 2 * links[home]
            saved = cuts[home] / totals[home] - home_cut / (totals[home] - volume)
            best, best_gain, best_cut = home, 1e-12, 0.0
            for place in range(n_touched):
                other = touched[place]
                cut, links[other] = cuts[other] + degree - 2 * links[other], 0
                gain = saved + cuts[other] / totals[other] - cut / (totals[other] + volume)
                if other != home and gain > best_gain:
                    best, best_gain, best_cut = other, gain, cut
            if best != home:
                labels[node], cuts[home], cuts[best] = best, home_cut, best_cut
                totals[home] -= volume
                totals[best] += volume
                for edge in range(indptr[node], indptr[node + 1]):
                    due[indices[edge]], suspects[indices[edge]] = True, 1
