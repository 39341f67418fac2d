"""Sparse rows have no regions: a document's neighbours may lie anywhere. So each block of them searches every block.

A row's hash names its block, so equal rows meet there, and blocks do not depend on how the input was split.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator
from functools import partial, reduce
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy import sparse

from osdsc.features.duplicates import collapse
from osdsc.features.feature_map import FeatureMap
from osdsc.features.sparse import row_hashes, sketch
from osdsc.io.table import Table, as_arrow
from osdsc.labels import centroids
from osdsc.neighbors import Neighbors, exact
from osdsc.neighbors.sparse_search import SparseIndex
from osdsc.settings import Clustering
from osdsc.spark.exchange import Keep, Shuffle, gather
from osdsc.spark.parcels import Addressed, of_type
from osdsc.spark.rows import Rows, RowSample, mapped_rows
from osdsc.spark.search import Check, Copies, Lists, Nodes, Probes, Searched, is_among, with_copies
from osdsc.spark.sizing import block_count

if TYPE_CHECKING:
    from pyspark import RDD

_JUDGED_LISTS = 256


class Entries(NamedTuple):
    """Distinct rows on their way to a block."""

    rows: NDArray[np.int32]
    columns: pa.LargeListArray
    values: pa.LargeListArray


class Block(NamedTuple):
    address: int
    nodes: Nodes
    inverted: SparseIndex
    depth: int | None


class Found(NamedTuple):
    """A block's lists, and the rows that they are of."""

    lists: Lists
    points: sparse.csr_array


def search_blocks(
    rows: Rows, feature_map: FeatureMap, sample: RowSample, probes: Probes, settings: Clustering, keep: Keep
) -> Searched:
    count = block_count(rows.n_rows * sample.points.nnz // len(sample.numbers))
    sent = Shuffle(rows.tables.flatMap(partial(send_rows, feature_map, count)), count, n_tasks=count)
    blocks = keep(sent.map(partial(index_block, rows.n_features, settings)))
    sizes = blocks.map(lambda block: (block.address, len(block.nodes.rows))).collect()
    regions = {address: region for region, (address, _) in enumerate(sizes)}  # A few rows may leave a block empty.
    k = settings.neighbor_count(sum(size for _, size in sizes))
    found = keep(blocks.cartesian(blocks.coalesce(1)).mapPartitions(partial(search_block, regions, probes, k)))

    def fetch(wanted: NDArray[np.int64]) -> tuple[np.ndarray, ...]:
        picked = found.map(lambda own: _sketches(wanted, own))
        return tuple(map(np.concatenate, zip(*gather(picked, 1024 * len(wanted)), strict=True)))

    return Searched(found.map(lambda own: own.lists), len(regions), fetch, partial(settle_text, found, sample.points))


def send_rows(feature_map: FeatureMap, count: int, table: Table) -> Iterator[Addressed]:
    rows, points = mapped_rows(feature_map, table)
    firsts, nodes, _ = collapse(points)
    points, copies = points[firsts], np.flatnonzero(rows != rows[firsts[nodes]])
    blocks = (row_hashes(points) % count).astype(np.int32)
    yield blocks[nodes[copies]], Copies(rows[copies], rows[firsts[nodes[copies]]])
    offsets, cells = as_arrow(points.indptr.astype(np.int64)), (points.indices.astype(np.int64), points.data)
    yield blocks, Entries(rows[firsts], *(pa.LargeListArray.from_arrays(offsets, as_arrow(some)) for some in cells))


def index_block(width: int, settings: Clustering, address: int, messages: list[Any]) -> Iterator[Block]:
    for rows, columns, values in of_type(Entries, messages):
        cells = (np.array(np.from_dlpack(some)) for some in (values.flatten(), columns.flatten(), columns.offsets))
        points = sparse.csr_array(tuple(cells), (len(rows), width))[order := np.argsort(rows)]
        members, places = with_copies(rows := rows[order], of_type(Copies, messages))
        firsts, distinct, _ = collapse(points)
        inverted, k = SparseIndex(points[firsts]), settings.neighbor_count(len(firsts))
        depth = None if settings.search == "exact" or not k else inverted.choose_depth(k, settings.seed)[0]
        yield Block(address, Nodes(rows[firsts], members, distinct[places]), inverted, depth)


def search_block(
    regions: dict[int, int], probes: Probes, k: int, pairs: Iterable[tuple[Block, Block]]
) -> Iterator[Found]:
    """`pairs` has one block beside each block in turn. Only the best so far are kept."""
    best = None
    for own, other in pairs:
        ids, distances = other.inverted.search(own.inverted.points, k + 1, other.depth)
        offered = Neighbors(np.where(ids < 0, -1, other.nodes.rows[ids]), distances)
        if best is None:
            best, homes = offered, np.full(ids.shape, regions[other.address], np.int32)
            continue
        merged = exact.merge([best, offered], k + 1)
        places = _places(merged, best)
        stayed = np.take_along_axis(best.ids, places, 1) == merged.ids
        homes = np.where(stayed, np.take_along_axis(homes, places, 1), regions[other.address])
        best = merged
    if best is not None:
        nodes, owned = own.nodes, is_among(probes.rows, own.nodes.members)
        neighbors = best.without(nodes.rows)
        homes = np.take_along_axis(homes, _places(neighbors, best), 1)
        nearest = own.inverted.search(probes.points, k + 1)
        check = Check(nearest, owned, neighbors.squared_distances[nodes.of(probes.rows[owned])])
        yield Found(Lists(regions[own.address], nodes, neighbors, homes, check), own.inverted.points)


def _places(some: Neighbors, among: Neighbors) -> np.ndarray:
    """Where each neighbour stands in the same row's other list, or 0."""
    places = np.empty(some.ids.shape, np.intp)
    for column, ids in enumerate(some.ids.T):
        places[:, column] = (among.ids == ids[:, None]).argmax(axis=1)
    return places


def _sketches(wanted: NDArray[np.int64], found: Found) -> tuple[np.ndarray, np.ndarray]:
    some = np.flatnonzero(is_among(found.lists.nodes.rows, wanted))
    return found.lists.nodes.rows[some], sketch(found.points[some])


def settle_text(
    found: RDD[Found], sample: sparse.csr_array, labels: NDArray[np.int32], settings: Clustering
) -> NDArray[np.int32]:
    """Every row's label after the moves that one process makes for text, towards the nearest mean direction."""
    judged = found.map(lambda own: own.lists.neighbors.squared_distances[:_JUDGED_LISTS]).collect()
    if not centroids.is_like_text(sample, np.concatenate(judged)):
        return labels
    placed, k, share = labels >= 0, int(labels.max()) + 1, found.context.broadcast
    labels = labels.copy()

    def moved_from(before: NDArray[np.int32]) -> NDArray[np.int32]:
        labels[placed] = before
        now, moved = share(labels), labels.copy()
        parts = gather(found.map(lambda own: _sums(now.value, k, own)), 12 * sample.nnz / sample.shape[0] * len(labels))
        sums = share(centroids.used_columns(reduce(operator.add, parts)))
        for rows, chosen in gather(found.map(lambda own: _choose(now.value, *sums.value, own)), 2 * labels.nbytes):
            moved[rows] = chosen
        return moved[placed]

    labels[placed] = centroids.settle(labels[placed], moved_from, np.ones(np.count_nonzero(placed)), settings)
    return labels


def _sums(labels: NDArray[np.int32], k: int, found: Found) -> sparse.csr_array:
    (used, points), nodes = centroids.used_columns(found.points), found.lists.nodes
    sums = centroids.cluster_sums(points, nodes.counts, labels[nodes.rows], k).sorted_indices()
    return sparse.csr_array((sums.data, used[sums.indices], sums.indptr), (k, found.points.shape[1]))


def _choose(
    labels: NDArray[np.int32], used: np.ndarray, sums: sparse.csr_array, found: Found
) -> tuple[np.ndarray, np.ndarray]:
    points, nodes = found.points, found.lists.nodes
    columns = np.searchsorted(used, points.indices).clip(max=len(used) - 1)
    values = points.data * (used[columns] == points.indices)  # A column may add up to nothing in every cluster.
    points = sparse.csr_array((values, columns, points.indptr), (len(nodes.rows), len(used)))
    offered = labels[np.c_[nodes.rows, found.lists.neighbors.ids]]
    chosen = centroids.nearest_means(points, nodes.counts, offered, sums, centroids.squared_lengths(sums))
    return nodes.members, chosen[nodes.member_nodes]
