"""Single-node moves that lower the cut, on one level or down a whole hierarchy.

A node joins the cluster that it has most weight to. Lowering the normalised cut instead would breed one large cluster
that collects every badly linked node.
"""

import numpy as np
from numpy.typing import NDArray

from osdsc.graph import Graph
from osdsc.graph.coarsen import Hierarchy
from osdsc.runtime.kernels import Doubles, Floats, Ints, Longs, OutDoubles, OutInts, kernel

_SWEEPS = 6
_CHANCE = 4.0
_KEPT_SHARE = 0.5  # Of its volume. No cluster is worn away.


def polish(
    graph: Graph,
    labels: NDArray[np.int32],
    suspects: NDArray[np.int32] | None = None,
    *,
    resolution: float = 0,
    kept_share: float = _KEPT_SHARE,
    n_movable: int | None = None,
    totals: NDArray[np.float64] | None = None,
) -> NDArray[np.int32]:
    """Better labels. `suspects` flags every node that may lie on a boundary, and afterwards those that may still.

    With a `resolution`, the moves raise the modularity. A cluster keeps `kept_share` of its volume.
    For one region of a larger graph, only the first `n_movable` nodes move, and `totals` are the clusters' volumes.
    """
    labels = labels.astype(np.int32)
    suspects = np.ones(graph.n_nodes, np.int32) if suspects is None else suspects
    totals = np.array(np.bincount(labels, graph.volumes) if totals is None else totals, np.float64)
    _move_nodes(
        *graph.edges,
        graph.volumes,
        graph.n_nodes if n_movable is None else n_movable,
        resolution,
        kept_share,
        labels,
        suspects,
        totals,
    )
    return labels


def carry_down(hierarchy: Hierarchy, labels: NDArray[np.int32], resolution: float = 0) -> NDArray[np.int32]:
    """Labels of the coarsest graph, handed down to the finest and polished on every level."""
    suspects = np.ones(len(labels), np.int32)
    labels = polish(hierarchy.graphs[-1], labels, suspects, resolution=resolution)
    for graph, parents in hierarchy.descent():
        suspects = suspects[parents]
        labels = polish(graph, labels[parents], suspects, resolution=resolution)
    return labels


@kernel
def _move_nodes(
    indptr: Longs,
    indices: Ints,
    weights: Floats,
    volumes: Doubles,
    n_movable: int,
    resolution: float,
    kept_share: float,
    labels: OutInts,
    suspects: OutInts,
    totals: OutDoubles,
) -> None:
    k = len(totals)
    links, floors, due = np.zeros(k), np.empty(k), suspects.copy()
    touched, whole = np.empty(k + 1, np.int32), 0.0
    for name in range(k):
        floors[name] = kept_share * totals[name]
        whole += totals[name]
    for _ in range(_SWEEPS):
        for node in range(n_movable):
            if not due[node]:
                continue
            home, first, last, foreign = labels[node], indptr[node], indptr[node + 1], False
            for edge in range(first, last):
                foreign |= labels[np.uint32(indices[np.uint64(edge)])] != home
            due[node], suspects[node] = 0, foreign
            if not foreign or (kept_share > 0 and totals[home] - volumes[node] < floors[home]):
                continue
            n_touched, scattered, top, second = 0, 0.0, 0.0, 0.0
            for edge in range(first, last):
                cluster = np.uint32(labels[np.uint32(indices[np.uint64(edge)])])
                touched[n_touched] = cluster
                n_touched += links[cluster] == 0
                links[cluster] += weights[np.uint64(edge)]
            for place in range(n_touched):
                link = links[touched[place]]
                scattered, top, second = scattered + link, max(top, link), max(second, min(top, link))
            # Weight beyond a node's two main clusters falls by chance, and so mostly on the large ones.
            chance = (resolution * volumes[node] if resolution else _CHANCE * (scattered - top - second)) / whole
            best, most = home, links[home] - chance * (totals[home] - volumes[node])
            for place in range(n_touched):
                other = touched[place]
                pull, links[other] = links[other] - chance * totals[other], 0
                if pull > most:
                    best, most = other, pull
            if best != home:
                labels[node] = best
                totals[home] -= volumes[node]
                totals[best] += volumes[node]
                for edge in range(first, last):
                    due[indices[edge]] = suspects[indices[edge]] = 1
