"""Features smoothed over the graph, and Ward's tree of them.

Averaging over neighbours again and again damps all but the Laplacian's lowest eigenvectors. So this is a spectral
embedding with no eigensolver, in which each eigenvector counts for as much as it explains of the features.
"""

import numpy as np
from numpy.typing import NDArray

from osdsc.graph import Graph
from osdsc.labels import kmeans
from osdsc.labels.merging import Pairs, Tree, merge_tree
from osdsc.runtime.grouping import group_means
from osdsc.runtime.kernels import FloatRows, Ints, OutDoubles, helper, kernel
from osdsc.spectrum.multilevel import walk

STEPS = 12  # Among single rows. A node of many has done part of the averaging.
_LIFT = 4.0


def smoothed(graph: Graph, features: NDArray[np.float32], steps: int = STEPS) -> NDArray[np.float32]:
    """Rows of unit length, since averaging draws a node of mixed neighbours towards the centre.

    Directions alone say little in few dimensions, so there the rows are first lifted far off the centre.
    """
    shares = graph.volumes / graph.volumes.sum()
    rows = features - shares @ features
    rows = walk(graph, rows / (np.abs(rows).max() or 1), max(round(steps / np.sqrt(graph.sizes.mean())), 2))
    some = rows[:: len(rows) // 512 + 1]
    covariance = some.T @ some / len(some)
    variance = np.trace(covariance) or 1.0
    dimension = 1 / (np.square(covariance / variance).sum() or 1.0)
    rows = np.column_stack([rows, np.full(len(rows), _LIFT * np.sqrt(variance) / dimension)]).astype(np.float32)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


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
    """The labels after k-means has started from them."""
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
