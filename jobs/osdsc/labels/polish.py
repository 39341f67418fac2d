"""Single-node moves that lower the cut, on one level or down a whole hierarchy.

A node joins the cluster that it has most weight to. Lowering the normalised cut instead would breed one large cluster
that collects every badly linked node.
"""

import numpy as np
from numpy.typing import NDArray

from osdsc.graph import Graph
from osdsc.graph.coarsen import Hierarchy
from osdsc.runtime.kernels import Doubles, Floats, Ints, Longs, OutDoubles, OutInts, helper, kernel
from osdsc.runtime.threads import in_blocks

UNSPLIT_EDGES, _BLOCKS = 2**20, 32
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
    n = graph.n_nodes if n_movable is None else n_movable
    suspects = np.ones(graph.n_nodes, np.int32) if suspects is None else suspects
    totals = np.array(np.bincount(labels, graph.volumes) if totals is None else totals, np.float64)
    floors, whole, is_split = kept_share * totals, float(totals.sum()), graph.indptr[n] > UNSPLIT_EDGES
    # A block works on the first row of each. Of other blocks' nodes it sees the second, so no thread waits for another.
    views, due = np.array([labels, labels], np.int32), np.zeros((2, len(labels)), np.int32)
    (labels, before), due[0] = views, suspects

    def sweep(start: int, stop: int) -> NDArray[np.int32]:
        moved, own_totals = np.empty(stop - start, np.int32), totals.copy() if is_split else totals
        given = *graph.edges, graph.volumes, floors, resolution, whole
        return moved[: _move_nodes(*given, start, views.ravel(), due.ravel(), suspects, own_totals, moved)]

    for _ in range(_SWEEPS // (1 + is_split) if n else 0):
        moved = np.concatenate(in_blocks(sweep, n, n // _BLOCKS + 1 if is_split else n, "moving boundaries"))
        if not len(moved):
            break
        if is_split:
            volumes, homes = graph.volumes[moved], before[moved]
            totals -= np.bincount(homes, volumes, len(totals))
            if kept_share:  # Together, the blocks may have taken too much of a cluster.
                labels[moved] = np.where((totals < floors)[homes], homes, labels[moved])
            before[moved] = labels[moved]
            totals += np.bincount(before[moved], volumes, len(totals))
            due[0] |= due[1]
            due[1] = 0
    suspects |= due[0]
    return labels.copy()


def carry_down(hierarchy: Hierarchy, labels: NDArray[np.int32], resolution: float = 0) -> NDArray[np.int32]:
    """Labels of the coarsest graph, handed down to the finest and polished on every level."""
    suspects = np.ones(len(labels), np.int32)
    labels = polish(hierarchy.graphs[-1], labels, suspects, resolution=resolution)
    for graph, parents in hierarchy.descent():
        suspects = suspects[parents]
        labels = polish(graph, labels[parents], suspects, resolution=resolution)
    return labels


@helper
def _place(node: int, start: int, count: int, n_nodes: int) -> np.uint64:
    """In the first row for a node of the block, and else in the second."""
    return np.uint64(node + n_nodes * (np.uint64(node - start) >= np.uint64(count)))


@kernel
def _move_nodes(
    indptr: Longs, indices: Ints, weights: Floats, volumes: Doubles, floors: Doubles, resolution: float, whole: float,
    start: int, labels: OutInts, due: OutInts, suspects: OutInts, totals: OutDoubles, moved: OutInts,
) -> int:  # fmt: skip
    """One sweep of a block, which lists the nodes that moved."""
    links, touched, n_moved = np.zeros(len(totals)), np.empty(len(totals) + 1, np.int32), 0
    for node in range(start, start + len(moved)):
        if not due[node]:
            continue
        home, first, last, is_border = labels[node], indptr[node], indptr[node + 1], False
        for edge in range(first, last):
            is_border |= labels[_place(indices[np.uint64(edge)], start, len(moved), len(volumes))] != home
        due[node], suspects[node] = 0, is_border
        if not is_border or totals[home] - volumes[node] < floors[home] > 0:
            continue
        n_touched, scattered, top, second = 0, 0.0, 0.0, 0.0
        for edge in range(first, last):
            cluster = np.uint32(labels[_place(indices[np.uint64(edge)], start, len(moved), len(volumes))])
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
        # Two nodes that are alone in different blocks would trade places for ever, so only the later one goes.
        is_later = home == node and start + len(moved) <= best < len(volumes)
        if best != home and not (is_later and totals[best] == volumes[best]):
            labels[node], moved[n_moved] = best, node
            n_moved += 1
            totals[home] -= volumes[node]
            totals[best] += volumes[node]
            for edge in range(first, last):
                due[_place(indices[np.uint64(edge)], start, len(moved), len(volumes))] = 1
    return n_moved
