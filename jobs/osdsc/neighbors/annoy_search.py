"""Annoy's random projection forest, the thesis' search. Spark builds, shares and queries it with these same calls."""

from collections.abc import Iterable

import numpy as np
from annoy import AnnoyIndex

from osdsc.neighbors import Neighbors
from osdsc.settings import Clustering

_NODES_PER_NEIGHBOR_AND_TREE = 4  # Annoy's own default of 1 misses many neighbours of wide rows.


def build_index(batches: Iterable[np.ndarray], dims: int, settings: Clustering, path: str | None = None) -> AnnoyIndex:
    """Index the rows of consecutive batches, numbered from 0. With a path, build in that file instead of in memory."""
    index = AnnoyIndex(dims, "euclidean")
    index.set_seed(settings.seed % (2**31 - 1) + 1)  # Its generator takes a C int other than 0.
    if path is not None:
        index.on_disk_build(path)
    for row, point in enumerate(point for batch in batches for point in batch):
        index.add_item(row, point.tolist())
    index.build(settings.trees, n_jobs=1)  # The trees would depend on the thread count.
    return index


def load_index(path: str, dims: int) -> AnnoyIndex:
    """Map an index file, so that the processes of one machine share its pages."""
    index = AnnoyIndex(dims, "euclidean")
    index.load(path)
    return index


def query(index: AnnoyIndex, rows: range, settings: Clustering) -> Neighbors:
    """The nearest other rows of each of these indexed rows. Every list is full."""
    k = settings.neighbor_count(index.get_n_items())
    usual = _NODES_PER_NEIGHBOR_AND_TREE * (k + 1) * settings.trees
    ids, distances = np.empty((len(rows), k + 1), np.int32), np.empty((len(rows), k + 1), np.float32)
    for place, row in enumerate(rows):
        effort = usual if settings.search_k == "auto" else settings.search_k
        while len((found := index.get_nns_by_item(row, k + 1, effort, include_distances=True))[0]) <= k:
            effort *= 2
        ids[place], distances[place] = found
    return Neighbors(ids, np.square(distances)).without(np.asarray(rows))
