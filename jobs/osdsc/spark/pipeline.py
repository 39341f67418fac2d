"""The method on Spark: map and search in tasks, then cut the graph on the driver, shrunk first if it is too large."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from osdsc.errors import InputError
from osdsc.features import SKETCH_COLUMNS
from osdsc.features.duplicates import collapse
from osdsc.features.feature_map import FeatureMap
from osdsc.io.table import Gaps, Table
from osdsc.labels.kmeans import nearest_center
from osdsc.neighbors import Neighbors
from osdsc.pipeline import cluster_graph, cluster_neighbors, with_recall
from osdsc.previous import Previous
from osdsc.result import ZERO_ROW, Fit, RowMap, left_out_note
from osdsc.runtime.memory import require_bytes
from osdsc.runtime.stopwatch import Stopwatch
from osdsc.runtime.threads import thread_pool
from osdsc.settings import Clustering
from osdsc.spark import regions
from osdsc.spark.coarsening import coarsen_on_spark, label_tables
from osdsc.spark.exchange import Keep, gather
from osdsc.spark.memory import MEMORY_CONF, driver_memory
from osdsc.spark.rows import Rows, RowSample, mapped_rows
from osdsc.spark.sampling import fit_features
from osdsc.spark.search import Check, Nodes, Probes, Searched, list_bytes, recall, search_regions
from osdsc.spark.shards import Sharded, shard_lists
from osdsc.spark.sizing import solve_bytes
from osdsc.spark.support import check_previous, check_search

if TYPE_CHECKING:
    from pyspark import RDD

_PROBES = 96


class DistributedFit(NamedTuple):
    """Partition i of `labels` holds one array, the labels of table i. `fit` has the rest."""

    labels: RDD[NDArray[np.int32]]
    sizes: NDArray[np.int64]
    fit: Fit
    is_held: bool = False  # Whether the fit's own labels are those of the rows.


def runs_on_mllib(settings: Clustering) -> bool:
    """Rows of unit length are the same under either normalised Laplacian."""
    published = settings.solver == "svd" and settings.assign_labels == "kmeans"
    return published and settings.laplacian != "unnormalized" and settings.n_clusters != "auto"


def cluster_rows(
    rows: Rows,
    settings: Clustering,
    watch: Stopwatch,
    review: Callable[[Gaps], list[str]],
    *,
    embedding: bool = False,
    previous: Previous | None = None,
) -> DistributedFit:
    """Cluster the rows. `review` turns the input's gaps into notes, or refuses them before the costly stages.

    With `embedding`, a run that could not give one is refused.
    """
    if not rows.is_sparse:
        check_search(settings)
    check_previous(settings, previous is not None)
    if rows.n_rows >= 2**31:
        raise InputError(f"the input has {rows.n_rows:,} rows, and the most that can be clustered is {2**31 - 1:,}")
    settings.check_row_count(rows.n_rows)
    memory = driver_memory(rows.tables.context)
    needed = solve_bytes(rows.n_rows, settings.neighbor_count(rows.n_rows))
    too_large = settings.coarsen == "auto" and needed > memory
    coarsens = (too_large or settings.coarsen == "spark") and not runs_on_mllib(settings)
    if coarsens and embedding:
        raise InputError("a graph that is coarsened on Spark has no embedding of each row: set coarsen: driver")
    if settings.coarsen == "auto" and settings.method == "spectral" and not (coarsens or runs_on_mllib(settings)):
        require_bytes(needed, "the graph on the driver", f"set coarsen: spark, or lower {MEMORY_CONF}")

    def revise(fit: Fit, row_numbers: np.ndarray | None) -> Fit:
        """The fit after the previous model, if there is one. Its label i is that of row i, or of `row_numbers[i]`."""

        def read(some: np.ndarray) -> np.ndarray:
            numbers, places = np.unique(some if row_numbers is None else row_numbers[some], return_inverse=True)
            return rows.take(numbers.astype(np.int64)).points[places]

        if previous:
            with watch.stage("labels"):
                fit = previous.carry_on(fit, read, settings)
        return replace(fit, network=None)

    with thread_pool(settings.threads), Keep() as keep:
        feature_map, sample, notes = fit_features(rows, settings, watch, review)
        width, n_usable = _coordinate_count(rows, feature_map), rows.n_rows - sample.gaps.unusable_rows
        if settings.method == "kmeans":
            clustered = _cluster_by_kmeans(rows, feature_map, settings, watch)
        else:
            with watch.stage("neighbors"):
                found = _search(rows, feature_map, sample, settings.for_search(n_usable), keep)
                del sample
            # One region means a few hundred distinct rows at most, which leaves nothing to shrink.
            if runs_on_mllib(settings) and found.n_regions > 1:
                clustered = _spread(rows, revise(_solve_by_mllib(rows, found, settings, watch), None))
            elif not (coarsens and found.n_regions > 1):
                fit = _solve_on_driver(rows, found, width, settings, watch)
                clustered = _spread(rows, revise(_settled(found, fit, settings, watch), None))
            elif rows.is_sparse:
                fit = _solve_in_strips(rows, found, width, memory, settings, watch, revise, keep)
                clustered = _spread(rows, _settled(found, fit, settings, watch))
            else:
                clustered = _solve_coarsened(rows, found, width, memory, settings, watch, revise)
    if settings.solver == "svd" and settings.method == "spectral" and not runs_on_mllib(settings):
        notes.append("The SVD ran on the driver: MLlib's needs a given k, a normalised Laplacian and k-means labels.")
    fit = clustered.fit.in_space(feature_map)
    notes += fit.notes
    if feature_map.cosine and (zeros := n_usable - clustered.sizes.sum()):
        notes.append(left_out_note(zeros, ZERO_ROW))
    return clustered._replace(fit=replace(fit, notes=notes))


def _coordinate_count(rows: Rows, feature_map: FeatureMap) -> int:
    return SKETCH_COLUMNS if rows.is_sparse else feature_map.width(rows.n_features)


def _search(rows: Rows, feature_map: FeatureMap, sample: RowSample, settings: Clustering, keep: Keep) -> Searched:
    firsts = collapse(sample.points).firsts
    probed = firsts[:: len(firsts) // _PROBES + 1]
    probes = Probes(sample.numbers[probed], sample.points[probed])
    if rows.is_sparse:
        from osdsc.spark.sparse_rows import search_blocks

        return search_blocks(rows, feature_map, sample, probes, settings, keep)
    if settings.search == "annoy" and len(firsts) > 1:
        from osdsc.spark.thesis import search_annoy

        return Searched(
            *search_annoy(rows, feature_map, probes, settings), lambda some: rows.take(some, feature_map)[:2]
        )
    region_map = regions.plan_regions(sample.points, rows.n_rows, settings, firsts)
    return search_regions(rows, feature_map, region_map, probes, settings)


def _solve_on_driver(rows: Rows, found: Searched, width: int, settings: Clustering, watch: Stopwatch) -> Fit:
    with watch.stage("neighbors"):
        parts = found.lists.map(lambda own: (own.nodes, own.neighbors, own.check))
        joined = join_lists(gather(parts, list_bytes(rows.n_rows, settings)), rows.n_rows)
    settings.check_distinct_count(len(joined.counts))
    fit = Fit(np.zeros(1, np.int32))
    if len(joined.counts) > 1:
        features = found.features(joined.rows, width)
        fit = with_recall(cluster_neighbors(joined.neighbors, joined.counts, features, settings, watch), joined.recall)
    return fit.for_rows(RowMap(joined.row_nodes))


def _settled(found: Searched, fit: Fit, settings: Clustering, watch: Stopwatch) -> Fit:
    if not (found.settle and settings.assign_labels == "cut" and fit.labels.max() > 0):
        return fit
    from osdsc.spark.strips import with_labels

    with watch.stage("labels"):
        return with_labels(fit, found.settle(fit.labels, settings))


class NeighborLists(NamedTuple):
    """The lists of all regions, with neighbours named by node. A row that is in no region has node -1."""

    neighbors: Neighbors
    counts: NDArray[np.float64]
    rows: NDArray[np.int32]
    row_nodes: NDArray[np.int32]
    recall: float


def join_lists(parts: Iterable[tuple[Nodes, Neighbors, Check]], n_rows: int) -> NeighborLists:
    """Fill arrays as the parts arrive, so that the driver never holds the lists twice."""
    node_rows, row_nodes = np.empty(n_rows, np.int32), np.full(n_rows, -1, np.int32)
    spans: list[slice] = []
    checks = []
    for nodes, found, check in parts:
        if not spans:
            shape = n_rows, found.ids.shape[1]
            ids, distances = np.empty(shape, np.int32), np.empty(shape, np.float32)
        start = spans[-1].stop if spans else 0
        spans.append(span := slice(start, start + len(nodes.rows)))
        ids[span], distances[span], node_rows[span] = *found, nodes.rows
        row_nodes[nodes.members] = nodes.member_nodes + start
        checks.append(check)
    for span in spans:
        ids[span] = row_nodes[ids[span]]
    every = slice(spans[-1].stop)
    counts = np.bincount(row_nodes + 1)[1:].astype(np.float64)
    return NeighborLists(Neighbors(ids[every], distances[every]), counts, node_rows[every], row_nodes, recall(checks))


def _shard(rows: Rows, found: Searched, settings: Clustering, watch: Stopwatch) -> Sharded:
    with watch.stage("neighbors"):
        sharded = shard_lists(found.lists, found.n_regions, rows.n_rows, settings)
    settings.check_distinct_count(sum(sharded.region_sizes))
    return sharded


def _solve_coarsened(
    rows: Rows,
    found: Searched,
    width: int,
    memory: int,
    settings: Clustering,
    watch: Stopwatch,
    revise: Callable[[Fit, np.ndarray], Fit],
) -> DistributedFit:
    sharded = _shard(rows, found, settings, watch)
    with watch.stage("affinity"):
        coarse = coarsen_on_spark(sharded, memory, settings)
    fit = cluster_graph(
        coarse.graph, sharded.typical_scale.dimension, found.features(coarse.rows, width), settings, watch
    )
    fit = revise(fit, coarse.rows)
    with watch.stage("labels"):
        labels, sizes = label_tables(
            coarse, fit.labels, rows.bounds, keep_numbers=bool(fit.next_number or fit.levels.parents)
        )
    note = f"Coarsened the graph on Spark, from {sum(sharded.region_sizes):,} nodes to {coarse.graph.n_nodes:,}."
    fit = replace(fit, embedding=lambda: None, notes=[note, *fit.notes])
    return DistributedFit(labels, sizes, with_recall(fit, sharded.recall))


def _solve_in_strips(
    rows: Rows,
    found: Searched,
    width: int,
    memory: int,
    settings: Clustering,
    watch: Stopwatch,
    revise: Callable[[Fit, np.ndarray], Fit],
    keep: Keep,
) -> Fit:
    """For regions that are mere blocks, in which a node has few of its neighbours."""
    from osdsc.spark.strips import check_nodes, from_shards, shrink, with_labels

    check_nodes(rows.n_rows, memory)
    sharded = _shard(rows, found, settings, watch)
    with watch.stage("affinity"):
        finest, node_rows, row_nodes = from_shards(sharded, rows.n_rows, settings, keep)
        shrunk = shrink(finest, memory, settings, keep)
    node_rows, dimension = node_rows[shrunk.delegates()], sharded.typical_scale.dimension
    fit = revise(cluster_graph(shrunk.graph, dimension, found.features(node_rows, width), settings, watch), node_rows)
    with watch.stage("labels"):
        fit = with_labels(
            fit, RowMap(row_nodes).spread(shrunk.carry_down(fit.labels, settings, by_modularity=False), -1)
        )
    return with_recall(replace(fit, embedding=lambda: None, notes=shrunk.notes + fit.notes), sharded.recall)


def _solve_by_mllib(rows: Rows, found: Searched, settings: Clustering, watch: Stopwatch) -> Fit:
    from osdsc.spark.thesis import cluster_by_svd

    sharded = _shard(rows, found, settings, watch)
    return with_recall(cluster_by_svd(sharded, rows.n_rows, settings, watch), sharded.recall)


def _cluster_by_kmeans(rows: Rows, feature_map: FeatureMap, settings: Clustering, watch: Stopwatch) -> DistributedFit:
    from osdsc.spark.thesis import mllib_centers

    with watch.stage("labels"):
        centers = mllib_centers(rows.tables.map(lambda table: mapped_rows(feature_map, table)[1]), settings)
        counts = rows.tables.map(
            lambda table: count_labels(_nearest_centers(feature_map, centers, table), len(centers))
        )
        sizes = np.asarray(counts.sum())
    by_size = np.argsort(-sizes, kind="stable")
    labels = rows.tables.map(partial(_nearest_centers, feature_map, centers[by_size]))
    return DistributedFit(labels, sizes[by_size], Fit(np.empty(0, np.int32)))


def _nearest_centers(feature_map: FeatureMap, centers: NDArray[np.float32], table: Table) -> NDArray[np.int32]:
    labels = np.full(len(table), -1, np.int32)
    numbers, points = mapped_rows(feature_map, table)
    labels[numbers - table.first_row] = nearest_center(points, centers)
    return labels


def count_labels(labels: NDArray[np.int32], n_clusters: int = 0) -> NDArray[np.int64]:
    """The rows in each cluster, leaving out those labelled -1."""
    return np.bincount(labels + 1, minlength=n_clusters + 1)[1:]


def _spread(rows: Rows, fit: Fit) -> DistributedFit:
    return DistributedFit(rows.spread(fit.labels), count_labels(fit.labels), fit, is_held=True)
