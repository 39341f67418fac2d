"""The features and neighbours stages for sparse rows, such as text. Memory follows the stored values."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from osdsc import pipeline
from osdsc.errors import InputError
from osdsc.features.duplicates import Distinct
from osdsc.features.feature_map import LARGEST, SAFE_SPREADS, FeatureMap
from osdsc.neighbors import Neighbors
from osdsc.neighbors.sparse_search import canonical, find_neighbors, owners
from osdsc.result import Fit, number_by_size
from osdsc.runtime.stopwatch import Stopwatch
from osdsc.runtime.threads import in_blocks
from osdsc.settings import Clustering

_DENSE_SHARE = 1 / 8
_DENSE_COLUMNS = 32
_SKETCH_COLUMNS = 256
_SETTLING_ROUNDS = 4
_BLOCK_SCORES = 2**16


def cluster_sparse(points: Any, settings: Clustering, watch: Stopwatch) -> Fit:
    if is_nearly_dense(points):
        return pipeline.cluster_points(points.toarray(), settings, watch)
    if settings.search not in ("auto", "exact"):
        raise InputError(f"search: {settings.search} needs dense features, and these are sparse: use auto or exact")
    if isinstance(settings.project, int):
        raise InputError(f"project: {settings.project} needs dense features, and these are sparse: leave it unset")

    with watch.stage("features"):
        feature_map = fit_map(points, settings)
        usable, mapped = map_rows(feature_map, points)
        firsts, nodes, counts = _collapse(mapped)
        pipeline.check_distinct_count(settings, len(firsts))
    if settings.method == "kmeans":
        fit = pipeline.cluster_by_kmeans(mapped, settings, watch)
    elif len(firsts) == 1:
        fit = Fit(np.zeros(len(nodes), np.int32))
    else:
        with watch.stage("neighbors"):
            mapped = mapped[firsts]
            neighbors, recall = find_neighbors(mapped, settings)
        fit = pipeline.cluster_neighbors(neighbors, counts, lambda some: _sketch(mapped[some]), settings, watch)
        if settings.assign_labels == "cut" and _is_like_text(mapped, neighbors):
            with watch.stage("labels"):
                fit = replace(fit, labels=_settle(mapped, neighbors, counts, fit.labels, settings))
        fit = pipeline.with_recall(fit.take(nodes), recall)
    return fit.through(feature_map, usable)


def is_nearly_dense(points: Any) -> bool:
    """Sparse in storage only, like most LIBSVM tables: it gets the answer that the dense file would."""
    n_rows, n_columns = points.shape
    return n_columns <= _DENSE_COLUMNS or points.nnz >= _DENSE_SHARE * n_rows * n_columns


def map_rows(feature_map: FeatureMap, points: Any) -> tuple[NDArray[np.bool_], sparse.csr_array]:
    """Which rows have a place under a map that does not centre, and those rows in float32."""
    points = canonical(points)
    usable, values = np.ones(points.shape[0], bool), points.data.astype(np.float64)
    if feature_map.cosine:
        rows, largest = owners(points), np.zeros(len(usable))
        np.maximum.at(largest, rows, np.abs(values))
        values /= largest[rows]  # First, so that no square overflows.
        values /= np.sqrt(np.bincount(rows, values**2))[rows]
        usable = largest > 0
    if feature_map.scales is not None:
        values /= feature_map.scales[points.indices]
    values = np.clip(values, -LARGEST, LARGEST).astype(np.float32)
    mapped = sparse.csr_array((values, points.indices, points.indptr), points.shape)
    return usable, mapped if usable.all() else mapped[usable]


def fit_map(points: Any, settings: Clustering) -> FeatureMap:
    points = canonical(points)
    if settings.metric == "cosine" or not points.nnz:
        return FeatureMap(cosine=settings.metric == "cosine")
    (n_rows, n_columns), values = points.shape, points.data.astype(np.float64)
    typical = np.median(np.abs(values[:: len(values) // 2**14 + 1]))
    if settings.scale == "standard":
        values /= typical
        means, squares = (np.bincount(points.indices, power, n_columns) / n_rows for power in (values, values**2))
        variances = squares - means**2
        return FeatureMap(scales=typical * np.sqrt(np.where(variances > 1e-12 * squares, variances, 1)))
    if SAFE_SPREADS[0] < typical < SAFE_SPREADS[1] or settings.sigma or settings.gamma:
        return FeatureMap()
    return FeatureMap(scales=np.full(n_columns, typical))


def _is_like_text(points: sparse.csr_array, neighbors: Neighbors) -> bool:
    """Unit rows whose neighbours are mostly over 60 degrees away, so that there is no curved shape to follow."""
    lengths = np.bincount(owners(points), np.square(points.data))
    return np.allclose(lengths[lengths > 0], 1, atol=1e-3) and bool(np.median(neighbors.distances) > 1)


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
        if np.bincount(moved, counts, k).min() < settings.min_cluster_size:
            break
        labels = moved
    return number_by_size(labels, counts)


def _scramble(keys: NDArray[np.uint64]) -> NDArray[np.uint64]:
    for _ in range(3):
        keys = (keys ^ keys >> 31) * 0x9E3779B97F4A7C15
    return keys


def _collapse(points: sparse.csr_array) -> Distinct:
    """Equal rows, told by a 64-bit hash of their entries."""
    entries = _scramble(_scramble(points.indices.astype(np.uint64)) + points.data.view(np.uint32))
    hashes = np.diff(np.r_[np.uint64(0), np.cumsum(entries)][points.indptr])
    _, firsts, inverse, counts = np.unique(hashes, return_index=True, return_inverse=True, return_counts=True)
    return Distinct(firsts.astype(np.int32), inverse.astype(np.int32), counts.astype(np.float64))


def _sketch(points: sparse.csr_array) -> NDArray[np.float32]:
    """Short dense rows with about the same distances: each column is added, with a random sign, to a random one."""
    hashes = (_scramble(points.indices.astype(np.uint64)) >> 32).astype(np.int64)
    entries = (np.where(hashes % 2, points.data, -points.data), hashes // 2 % _SKETCH_COLUMNS, points.indptr)
    return sparse.csr_array(entries, (points.shape[0], _SKETCH_COLUMNS)).toarray()
