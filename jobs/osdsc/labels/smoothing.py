"""Features smoothed over the graph, and Ward's tree of them.

Averaging over neighbours again and again damps all but the Laplacian's lowest eigenvectors. So this is a spectral
embedding with no eigensolver, in which each eigenvector counts for as much as it explains of the features.
"""

import numpy as np
from numpy.typing import NDArray

from osdsc.graph import Graph
from osdsc.labels import WORK_BUDGET, kmeans
from osdsc.labels.merging import Pairs, Tree, merge_tree
from osdsc.runtime.grouping import group_means
from osdsc.runtime.kernels import Doubles, FloatRows, Floats, Ints, Longs, OutDoubles, OutFloatRows, helper, kernel
from osdsc.runtime.sampling import spaced
from osdsc.runtime.threads import in_blocks

_LIFT = 4.0


def smoothed(graph: Graph, features: NDArray[np.float32], steps: int) -> NDArray[np.float32]:
    """Rows of unit length, since averaging draws a node of mixed neighbours towards the centre.

    Directions alone say little in few dimensions, so there the rows are first lifted far off the centre.
    """
    rows = features - (graph.volumes / graph.volumes.sum()).astype(np.float32) @ features
    rows /= np.abs(rows).max() or 1
    for _ in range(steps):
        rows = _averaged(graph, rows)
    some = spaced(rows).astype(np.float64)
    variance = np.vdot(some, some) / len(some) or 1.0
    dimension = 1 / (np.square(some.T @ some / len(some) / variance).sum() or 1.0)
    rows = np.column_stack([rows, np.full(len(rows), _LIFT * np.sqrt(variance) / dimension, np.float32)])
    return rows / np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]


def _averaged(graph: Graph, rows: NDArray[np.float32]) -> NDArray[np.float32]:
    """Each node's row after one step of a random walk, which may stay inside the node."""
    result = np.empty_like(rows)
    in_blocks(lambda start, stop: _step(*graph.edges, graph.volumes, rows, start, stop, result), len(rows), 1024)
    return result


def ward_tree(graph: Graph, rows: NDArray[np.float32], fewest: int) -> Tree:
    """Ward's method, among nodes that the graph links."""
    means, before = rows, np.arange(graph.n_nodes, dtype=np.int32)
    volumes = graph.volumes

    def costs(groups: Graph, owners: NDArray[np.int32], pairs: Pairs) -> NDArray[np.float64]:
        nonlocal means, before, volumes
        parents, squared = np.empty(len(means), np.int32), np.empty(len(pairs.ones))
        parents[before] = owners
        (means, volumes), before = group_means(means, parents, groups.n_nodes, volumes), owners
        _squared_distances(means, pairs.ones, pairs.others, squared)
        return squared / (1 / volumes[pairs.ones] + 1 / volumes[pairs.others])

    return merge_tree(graph, before, costs, fewest)


def settled(graph: Graph, rows: NDArray[np.float32], labels: NDArray[np.int32]) -> NDArray[np.int32]:
    """The labels after k-means has started from them, if the budget allows a round."""
    if rows.size * (int(labels.max()) + 1) > WORK_BUDGET:
        return labels
    centers = group_means(rows, labels, int(labels.max()) + 1, graph.volumes)[0]
    return kmeans.nearest_center(rows, kmeans.refine_centers(rows, centers, graph.volumes))


@helper
def _squared_distance(rows: FloatRows, one: int, other: int) -> np.float32:
    total = np.float32(0)
    for column in range(rows.shape[1]):
        total += (rows[one, column] - rows[other, column]) ** 2
    return total


@kernel
def _squared_distances(rows: FloatRows, ones: Ints, others: Ints, squared: OutDoubles) -> None:
    for pair in range(len(squared)):
        squared[pair] = _squared_distance(rows, ones[pair], others[pair])


@kernel
def _step(
    indptr: Longs, indices: Ints, weights: Floats, volumes: Doubles, rows: FloatRows, start: int, stop: int,
    result: OutFloatRows,
) -> None:  # fmt: skip
    for node in range(start, stop):
        edges, leaving = range(indptr[node], indptr[node + 1]), 0.0
        for edge in edges:  # An array's `sum` would import scipy.linalg, even from the cache.
            leaving += weights[edge]
        staying = np.float32(1 - leaving / volumes[node])
        for column in range(rows.shape[1]):
            result[node, column] = staying * rows[node, column]
        for edge in edges:
            other, share = np.uint32(indices[edge]), np.float32(weights[edge] / volumes[node])
            for column in range(rows.shape[1]):
                result[node, column] += share * rows[other, column]
