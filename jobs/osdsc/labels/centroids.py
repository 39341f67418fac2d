"""Boundary moves for sparse text, towards the nearest mean direction."""

from collections.abc import Callable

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
    if not is_like_text(nodes.points, neighbors.squared_distances):
        return labeling
    points, k = used_columns(nodes.points)[1], int(labeling.labels.max()) + 1

    def moved_from(labels: NDArray[np.int32]) -> NDArray[np.int32]:
        sums = cluster_sums(points, nodes.counts, labels, k)
        return nearest_means(points, nodes.counts, np.c_[labels, labels[neighbors.ids]], sums, squared_lengths(sums))

    return labeling.renumbered(settle(labeling.labels, moved_from, nodes.counts, settings), nodes.counts)


def is_like_text(points: sparse.csr_array, squared_distances: NDArray[np.float32]) -> bool:
    """Unit rows whose neighbours are mostly over 60 degrees away, so that there is no curved shape to follow."""
    lengths = squared_lengths(points)
    return np.allclose(lengths[lengths > 0], 1, atol=1e-3) and bool(np.median(squared_distances) > 1)


def squared_lengths(rows: sparse.csr_array) -> np.ndarray:
    return np.bincount(owners(rows), np.square(rows.data), rows.shape[0])


def used_columns(points: sparse.csr_array) -> tuple[np.ndarray, sparse.csr_array]:
    """The columns that hold a value, and the rows in those alone."""
    used, columns = np.unique(points.indices, return_inverse=True)
    return used, sparse.csr_array((points.data, columns, points.indptr), (points.shape[0], len(used)))


def cluster_sums(points: sparse.csr_array, counts: np.ndarray, labels: NDArray[np.int32], k: int) -> sparse.csr_array:
    return sparse.csr_array((counts, (labels, np.arange(len(labels)))), (k, len(labels))) @ points


def nearest_means(
    points: sparse.csr_array,
    counts: np.ndarray,
    offered: NDArray[np.int32],
    sums: sparse.csr_array,
    squares: np.ndarray,
) -> NDArray[np.int32]:
    """Of the clusters offered to each row, its own first and then its neighbours', the one nearest in direction.

    A few neighbours share a few words by chance, where a cluster's mean weighs all the words. Clusters with no edge
    between them trade nothing.
    """
    by_column = sums.T.tocsr()

    def choose(start: int, stop: int) -> NDArray[np.int32]:
        options = offered[start:stop]
        products = np.take_along_axis((points[start:stop] @ by_column).toarray(), options, axis=1)
        # A row is taken out of its own cluster's sum, or its rare words would hold it there.
        own = (options == options[:, :1]) * counts[start:stop, None]
        cosines = (products - own) / np.sqrt(np.maximum(squares[options] - 2 * own * products + own**2, 1e-3))
        return options[np.arange(len(options)), cosines.argmax(axis=1)]

    return np.concatenate(in_blocks(choose, len(offered), max(_BLOCK_SCORES // len(squares), 256)))


def settle(
    labels: NDArray[np.int32],
    moved_from: Callable[[NDArray[np.int32]], NDArray[np.int32]],
    counts: np.ndarray,
    settings: Clustering,
) -> NDArray[np.int32]:
    """A few rounds of moves, as long as they keep the size limits."""
    for _ in range(_SETTLING_ROUNDS):
        moved = moved_from(labels)
        sizes = np.bincount(moved, counts, labels.max() + 1)
        if sizes.min() < settings.min_cluster_size or sizes.max() > (settings.max_cluster_size or np.inf):
            break
        labels = moved
    return labels
