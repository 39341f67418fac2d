"""Boundary moves for sparse text, towards the nearest mean direction."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from osdsc.features.nodes import Nodes
from osdsc.features.sparse import owners
from osdsc.labels import Labeling
from osdsc.neighbors import Neighbors
from osdsc.runtime.threads import in_blocks
from osdsc.settings import Clustering

_SETTLING_ROUNDS = 4
_BLOCK_SCORES = 2**16


def settle_text(nodes: Nodes, neighbors: Neighbors, labeling: Labeling, settings: Clustering) -> Labeling:
    if not _is_like_text(nodes.points, neighbors):
        return labeling
    return labeling.renumbered(_settle(nodes.points, neighbors, nodes.counts, labeling.labels, settings), nodes.counts)


def _is_like_text(points: sparse.csr_array, neighbors: Neighbors) -> bool:
    """Unit rows whose neighbours are mostly over 60 degrees away, so that there is no curved shape to follow."""
    lengths = np.bincount(owners(points), np.square(points.data))
    return np.allclose(lengths[lengths > 0], 1, atol=1e-3) and bool(np.median(neighbors.squared_distances) > 1)


def _settle(
    points: sparse.csr_array, neighbors: Neighbors, counts: np.ndarray, labels: NDArray[np.int32], settings: Clustering
) -> NDArray[np.int32]:
    """Move each row to the cluster, of its own and its neighbours', whose mean direction is nearest.

    A few neighbours share a few words by chance, where a cluster's mean weighs all the words. Clusters with no edge
    between them trade nothing.
    """
    rows, k = np.arange(len(labels)), int(labels.max()) + 1
    used, columns = np.unique(points.indices, return_inverse=True)
    points = sparse.csr_array((points.data, columns, points.indptr), (len(rows), len(used)))

    def moved_from(labels: NDArray[np.int32]) -> NDArray[np.int32]:
        sums = sparse.csr_array((counts, (labels, rows)), (k, len(rows))) @ points
        squares, by_column = np.bincount(owners(sums), np.square(sums.data), k), sums.T.tocsr()

        def choose(start: int, stop: int) -> NDArray[np.int32]:
            options = np.c_[labels[start:stop], labels[neighbors.ids[start:stop]]]
            products = np.take_along_axis((points[start:stop] @ by_column).toarray(), options, axis=1)
            # A row is taken out of its own cluster's sum, or its rare words would hold it there.
            own = (options == options[:, :1]) * counts[start:stop, None]
            cosines = (products - own) / np.sqrt(np.maximum(squares[options] - 2 * own * products + own**2, 1e-3))
            return options[np.arange(len(options)), cosines.argmax(axis=1)]

        return np.concatenate(in_blocks(choose, len(rows), max(_BLOCK_SCORES // k, 256)))

    for _ in range(_SETTLING_ROUNDS):
        moved = moved_from(labels)
        sizes = np.bincount(moved, counts, k)
        if sizes.min() < settings.min_cluster_size or sizes.max() > (settings.max_cluster_size or np.inf):
            break
        labels = moved
    return labels
