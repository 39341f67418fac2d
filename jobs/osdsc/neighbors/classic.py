"""Neighbours by kd-tree, Annoy, HNSW or locality-sensitive hashing."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from osdsc.errors import InputError
from osdsc.neighbors import Neighbors
from osdsc.neighbors.exact import merge
from osdsc.neighbors.scan import PackedCells
from osdsc.runtime.grouping import Groups, inverse
from osdsc.runtime.threads import in_blocks
from osdsc.settings import Clustering

_BLOCK_QUERIES = 2048
_HNSW_LINKS = 16
_HASH_BITS = 64
_BUCKET_ROWS = 512


def search_classic(points: np.ndarray, settings: Clustering) -> Neighbors:
    """Each float32 point's nearest others, by the search that the settings name. A short list ends in -1."""
    return _SEARCHES[settings.search](points, settings.neighbor_count(len(points)), settings)


def _in_query_blocks(search: Callable[[int, int], Neighbors], count: int) -> Neighbors:
    ids, distances = zip(*in_blocks(search, count, _BLOCK_QUERIES), strict=True)
    return Neighbors(np.concatenate(ids, dtype=np.int32), np.concatenate(distances, dtype=np.float32))


def _kdtree(points: np.ndarray, k: int, settings: Clustering) -> Neighbors:
    from scipy.spatial import KDTree

    tree = KDTree(points, leafsize=16, balanced_tree=False)

    def search(start: int, stop: int) -> Neighbors:
        rows = tree.indices[start:stop]  # In tree order, one query finds the last one's nodes still in cache.
        distances, ids = tree.query(points[rows], k + 1)
        return Neighbors(ids, np.square(distances)).without(rows)

    found, places = _in_query_blocks(search, len(points)), inverse(tree.indices.astype(np.int32))
    return Neighbors(found.ids[places], found.squared_distances[places])


def _annoy(points: np.ndarray, k: int, settings: Clustering) -> Neighbors:
    from osdsc.neighbors import annoy_search

    index = annoy_search.build_index([points], points.shape[1], settings)
    return _in_query_blocks(lambda start, stop: annoy_search.query(index, range(start, stop), settings), len(points))


def _hnsw(points: np.ndarray, k: int, settings: Clustering) -> Neighbors:
    try:
        import faiss
    except ImportError as error:
        raise InputError("search: hnsw needs faiss: pip install 'osdsc[faiss]'") from error

    index = faiss.IndexHNSWFlat(points.shape[1], _HNSW_LINKS)
    index.hnsw.rng = faiss.RandomGenerator(settings.seed % 2**31)
    index.hnsw.efSearch = max(48, 2 * k)
    threads_before = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)  # The links would depend on the order in which threads add rows.
    try:
        index.add(points)

        def search(start: int, stop: int) -> Neighbors:
            faiss.omp_set_num_threads(1)  # Each thread of the pool has a setting of its own.
            distances, ids = index.search(points[start:stop], k + 1)
            return Neighbors(ids, distances).without(np.arange(start, stop))

        return _in_query_blocks(search, len(points))
    finally:
        faiss.omp_set_num_threads(threads_before)


def _lsh(points: np.ndarray, k: int, settings: Clustering) -> Neighbors:
    """An LSH forest: rows are sorted by hash, and each run of them is a bucket, scanned exactly."""
    rng, n_points = np.random.default_rng(settings.seed), len(points)
    n_buckets = math.ceil(n_points / max(_BUCKET_ROWS, 8 * k))
    starts = np.arange(n_buckets + 1) * n_points // n_buckets
    positions = np.arange(n_points, dtype=np.int32)
    buckets = np.repeat(np.arange(n_buckets, dtype=np.int32), np.diff(starts))

    def search_table() -> Neighbors:
        order = _hash_order(points, rng)
        places = inverse(order)
        found = PackedCells(points, Groups(order, starts)).scan_own(positions, buckets[places, None], k)
        return Neighbors(order[found.ids[places]], found.squared_distances[places])

    return reduce(_union, (search_table() for _ in range(settings.trees)))


def _hash_order(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each bit says which of two random rows is nearer. Equal hashes are ordered along the first direction."""
    left, right = points[rng.integers(len(points), size=(2, _HASH_BITS))]
    directions = left - right
    offsets = np.einsum("ij,ij->i", directions, left + right) / 2

    def hash_block(start: int, stop: int) -> np.ndarray:
        return np.packbits(points[start:stop] @ directions.T > offsets).view(">u8")

    hashes = np.concatenate(in_blocks(hash_block, len(points), _BLOCK_QUERIES))
    return np.lexsort((points @ directions[0], hashes)).astype(np.int32)


def _union(first: Neighbors, second: Neighbors) -> Neighbors:
    def merge_block(start: int, stop: int) -> Neighbors:
        kept, offered = (Neighbors(ids[start:stop], distances[start:stop]) for ids, distances in (first, second))
        repeated = (offered.ids[:, :, None] == kept.ids[:, None, :]).any(axis=2)
        offered.squared_distances[repeated] = np.inf
        return merge([kept, offered], kept.ids.shape[1])

    return _in_query_blocks(merge_block, len(first.ids))


_SEARCHES = {"kdtree": _kdtree, "annoy": _annoy, "hnsw": _hnsw, "lsh": _lsh}
