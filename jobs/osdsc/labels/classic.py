"""From eigenvectors to labels as the literature does it, and plain k-means as a baseline."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from osdsc.labels.kmeans import fit_centers, nearest_center, refine_centers
from osdsc.neighbors import exact
from osdsc.runtime.threads import each

_STARTS = 10
_ROWS_PER_START = 20_000
_MAX_ROUNDS = 100


def kmeans_labels(vectors: np.ndarray, k: int, seed: int) -> NDArray[np.int32]:
    """k-means++ on the rows of the first k vectors, scaled to unit length (Ng, Jordan and Weiss, 2002)."""
    lengths = np.linalg.norm(vectors[:, :k], axis=1, keepdims=True)
    return plain_kmeans(vectors[:, :k] / np.where(lengths > 0, lengths, 1), k, seed)


def qr_labels(vectors: np.ndarray, k: int, seed: int) -> NDArray[np.int32]:
    """Column-pivoted QR picks a row for each cluster, with no randomness (Damle, Minden and Ying, 2019)."""
    vectors = np.ascontiguousarray(vectors[:, :k], np.float64)
    leftovers, basis, pivots = np.einsum("ij,ij->i", vectors, vectors), np.zeros((k, k)), []
    for step in range(k):
        pivots.append(int(leftovers.argmax()))
        direction = vectors[pivots[-1]] - basis @ vectors[pivots[-1]] @ basis
        basis[step] = direction / (np.linalg.norm(direction) or 1)
        leftovers -= np.square(vectors @ basis[step])
    left, _, right = np.linalg.svd(vectors[pivots].T)
    return np.abs(vectors @ (left @ right)).argmax(axis=1).astype(np.int32)


def plain_kmeans(points: Any, k: int, seed: int) -> NDArray[np.int32]:
    """The best of several k-means++ starts, each on a sample of its own, run to convergence on all the rows."""
    rng = np.random.default_rng(seed)
    if not isinstance(points, np.ndarray):
        return _sparse_kmeans(points, k, rng)
    points = np.ascontiguousarray(points, np.float32)

    def start(rng: np.random.Generator) -> NDArray[np.float32]:
        rows = rng.choice(len(points), min(len(points), max(_ROWS_PER_START, 40 * k)), replace=False)
        return fit_centers(points[rows], k, rng, rounds=30)

    def cost(centers: NDArray[np.float32]) -> float:
        return float(exact.nearest(centers, points, 1).squared_distances.sum(dtype=np.float64))

    best = min(each(start, rng.spawn(_STARTS)), key=cost)
    return nearest_center(points, refine_centers(points, best, np.ones(len(points)), _MAX_ROUNDS))


def _sparse_kmeans(points: Any, k: int, rng: np.random.Generator) -> NDArray[np.int32]:
    from scipy import sparse
    from sklearn.cluster import KMeans
    from threadpoolctl import threadpool_limits

    points = sparse.csr_array((points.data, *sparse.safely_cast_index_arrays(points)), points.shape)
    with threadpool_limits(1):  # Its sums would depend on the thread count.
        fitted = KMeans(k, n_init=3, random_state=rng.integers(2**31)).fit(points)
    return fitted.labels_.astype(np.int32)
