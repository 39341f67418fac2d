"""Nearest neighbours of sparse rows, through an inverted index. No row is ever made dense for longer than its query.

A query adds up products along the columns that it holds, then measures its best candidates exactly. Common columns
cost the most and say the least, so each column's list may be cut to its largest entries.
"""

import numpy as np
from scipy import sparse

from osdsc.errors import InputError
from osdsc.features.sparse import canonical, owners
from osdsc.neighbors import Neighbors
from osdsc.neighbors.recall import CHECKED_ROWS, EXACT_WORK, WANTED_RECALL, ExactNeighbors
from osdsc.runtime.kernels import Doubles, Floats, Ints, Longs, OutFloatRows, OutIntRows, helper, kernel
from osdsc.runtime.simd import LANES
from osdsc.runtime.threads import in_blocks
from osdsc.settings import Clustering

_CANDIDATES_PER_NEIGHBOR = 4
_BLOCK_QUERIES = 512


def search_sparse(points: sparse.csr_array, settings: Clustering) -> tuple[Neighbors, float]:
    """Each row's nearest others, in full lists, and the recall."""
    if settings.search not in ("auto", "exact"):
        raise InputError(f"search: {settings.search} needs dense features, and these are sparse: use auto or exact")
    index, k = SparseIndex(points), settings.neighbor_count(points.shape[0])
    depth, recall = (None, 1.0) if settings.search == "exact" else index.choose_depth(k, settings.seed)
    return index.search(index.points, k + 1, depth).without(np.arange(points.shape[0])), recall


class SparseIndex:
    """An index over the rows of a CSR matrix, under Euclidean distance."""

    def __init__(self, points: sparse.csr_array) -> None:
        self.points = points = canonical(points).astype(np.float32, copy=False)
        self._vocabulary, columns = np.unique(points.indices, return_inverse=True)
        self._rows = (points.indptr.astype(np.int64), columns.astype(np.int32), points.data)
        rows = owners(points)
        self._norms = np.bincount(rows, np.square(points.data, dtype=np.float64), points.shape[0]).astype(np.float64)
        self._by_norm = np.argsort(self._norms, kind="stable").astype(np.int32)

        # By column, then largest first: the bits of a positive float sort as it does. One spare column stays empty.
        order = np.argsort((columns.astype(np.int64) << 32) - np.abs(points.data).view(np.int32), kind="stable")
        self._lengths = np.bincount(columns, minlength=len(self._vocabulary) + 1)
        self._lists = (np.r_[0, np.cumsum(self._lengths)], rows[order], points.data[order])

    def search(self, queries: sparse.csr_array, k: int, depth: int | None = None) -> Neighbors:
        """The k nearest points to each query, reading `depth` entries of each column: exact when that is all."""
        queries, depth = canonical(queries).astype(np.float32, copy=False), depth or len(self._norms)
        ids, distances = np.empty((queries.shape[0], k), np.int32), np.empty((queries.shape[0], k), np.float32)

        def search_block(start: int, stop: int) -> None:
            block = queries[start:stop]
            columns = np.searchsorted(self._vocabulary, block.indices).astype(np.int32)
            columns[np.r_[self._vocabulary, -1][columns] != block.indices] = len(self._vocabulary)
            asked = (block.indptr.astype(np.int64), columns, block.data)
            found = (ids[start:stop], distances[start:stop])
            _search(*asked, *self._lists, *self._rows, self._norms, self._by_norm, depth, *found)

        in_blocks(search_block, len(ids), _BLOCK_QUERIES)
        return Neighbors(ids, distances)

    def choose_depth(self, k: int, seed: int) -> tuple[int | None, float]:
        """The least depth at which a sample of the points finds nearly all its k nearest others, and that share."""
        # One scattered product takes as long as two whole vectors of them.
        if 2 * LANES * np.square(self._lengths, dtype=np.float64).sum() <= EXACT_WORK:
            return None, 1.0
        n_points = len(self._norms)
        rows = np.random.default_rng(seed).choice(n_points, min(CHECKED_ROWS, n_points), replace=False)
        sample = self.points[rows]
        answers = ExactNeighbors(rows, self.search(sample, k + 1).without(rows))
        depth = 2 * _CANDIDATES_PER_NEIGHBOR * (k + 1)
        while depth < self._lengths.max():
            recall = answers.recall(self.search(sample, k + 1, depth).without(rows).squared_distances)
            if recall >= WANTED_RECALL:
                return depth, recall
            depth *= 2
        return None, 1.0


@helper
def _offer(ids: np.ndarray, keys: np.ndarray, row: int, key: float) -> None:
    """Put a row that beats the last into a list sorted by key."""
    place = len(keys) - 1
    while place and keys[place - 1] > key:
        ids[place], keys[place] = ids[place - 1], keys[place - 1]
        place -= 1
    ids[place], keys[place] = row, key


@kernel
def _search(
    query_starts: Longs, query_columns: Ints, query_values: Floats,
    list_starts: Longs, list_rows: Ints, list_values: Floats,
    row_starts: Longs, row_columns: Ints, row_values: Floats,
    norms: Doubles, by_norm: Ints, depth: int, ids: OutIntRows, distances: OutFloatRows,
) -> None:  # fmt: skip
    # Indices are unsigned in the hot loops, which spares numba's test for a negative one.
    products, dense = np.zeros(len(norms)), np.zeros(len(list_starts), np.float32)
    last_query, touched = np.full(len(norms), -1, np.int32), np.empty(len(norms) + 1, np.uint32)
    n_candidates = min(_CANDIDATES_PER_NEIGHBOR * ids.shape[1], len(norms))
    candidates, keys = np.empty(n_candidates, np.int32), np.empty(n_candidates)

    for query in range(len(ids)):
        n_touched, norm = np.uint64(0), 0.0
        for entry in range(query_starts[query], query_starts[query + 1]):
            column, value = query_columns[entry], np.float64(query_values[entry])
            dense[column] = value
            norm += value * value
            first = list_starts[column]
            for place in range(np.uint64(first), np.uint64(min(first + depth, list_starts[column + 1]))):
                row = np.uint32(list_rows[place])
                products[row] += value * list_values[place]
                touched[n_touched] = row
                n_touched += np.uint64(last_query[row] != query)
                last_query[row] = query

        keys[:] = np.inf
        for row in touched[:n_touched]:
            key = norms[row] - 2 * products[row]
            products[row] = 0
            if key < keys[-1]:
                _offer(candidates, keys, row, key)
        for stranger in by_norm:  # Of the rows that share no column, the shortest are the nearest.
            if norms[stranger] >= keys[-1]:
                break
            if last_query[stranger] != query:
                _offer(candidates, keys, stranger, norms[stranger])

        ids[query], distances[query] = -1, np.inf
        for candidate in candidates:
            distance, shared = 0.0, 0.0
            for place in range(np.uint64(row_starts[candidate]), np.uint64(row_starts[candidate + 1])):
                value = np.float64(dense[np.uint32(row_columns[place])])
                distance += (value - row_values[place]) ** 2
                shared += value * value
            distance += max(norm - shared, 0.0)
            if distance < distances[query, -1]:
                _offer(ids[query], distances[query], candidate, distance)
        for entry in range(query_starts[query], query_starts[query + 1]):
            dense[query_columns[entry]] = 0
