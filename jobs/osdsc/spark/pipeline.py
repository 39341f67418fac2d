"""The method on Spark: map and search in tasks, then cut the graph on the driver, shrunk first if it is too large."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from osdsc.errors import InputError
from osdsc.features.duplicates import collapse
from osdsc.features.feature_map import FeatureMap, fit_feature_map, sample_rows
from osdsc.io.table import Gaps, Table
from osdsc.labels.kmeans import nearest_center
from osdsc.neighbors import Neighbors
from osdsc.pipeline import cluster_graph, cluster_neighbors, with_recall
from osdsc.previous import Previous
from osdsc.result import Fit, RowMap
from osdsc.runtime.memory import require_bytes
from osdsc.runtime.stopwatch import Stopwatch
from osdsc.runtime.threads import thread_pool
from osdsc.settings import Clustering
from osdsc.spark import regions
from osdsc.spark.coarsening import coarsen_on_spark, label_tables
from osdsc.spark.exchange import gather
from osdsc.spark.memory import MEMORY_CONF, driver_memory
from osdsc.spark.rows import Rows, RowSample, mapped_rows
from osdsc.spark.search import Check, Lists, Nodes, Probes, list_bytes, recall, search_regions
from osdsc.spark.shards import Sharded, shard_lists
from osdsc.spark.sizing import PROJECTED_DIMS, planning_rows, solve_bytes
from osdsc.spark.support import check_previous, check_search

if TYPE_CHECKING:
    from pyspark import RDD

_RAW_SAMPLE_VALUES = 2**26
_PROBES = 96


class DistributedFit(NamedTuple):
    """Partition i of `labels` holds one array, the labels of table i. `fit` has the rest; its own labels are unused."""

    labels: RDD[NDArray[np.int32]]
    sizes: NDArray[np.int64]
    fit: Fit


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

    with thread_pool(settings.threads):
        feature_map, sample, notes = _fit_features(rows, settings, watch, review)
        if settings.method == "kmeans":
            clustered = _cluster_by_kmeans(rows, feature_map, settings, watch)
        else:
            with watch.stage("neighbors"):
                lists, n_regions = _search(rows, feature_map, sample, settings)
            # One region means a few hundred distinct rows at most, which leaves nothing to shrink.
            if runs_on_mllib(settings) and n_regions > 1:
                clustered = _spread(rows, revise(_solve_by_mllib(rows, lists, n_regions, settings, watch), None))
            elif coarsens and n_regions > 1:
                clustered = _solve_coarsened(rows, lists, n_regions, feature_map, memory, settings, watch, revise)
            else:
                clustered = _spread(rows, revise(_solve_on_driver(rows, lists, feature_map, settings, watch), None))
    if settings.solver == "svd" and settings.method == "spectral" and not runs_on_mllib(settings):
        notes.append("The SVD ran on the driver: MLlib's needs a given k, a normalised Laplacian and k-means labels.")
    fit = clustered.fit.in_space(feature_map)
    notes += fit.notes
    if feature_map.cosine and (zeros := rows.n_rows - sample.gaps.unusable_rows - clustered.sizes.sum()):
        notes.append(f"Left out {zeros:,} rows of zeros, which have no direction under cosine: their label is -1.")
    return clustered._replace(fit=replace(fit, notes=notes))


def _fit_features(
    rows: Rows, settings: Clustering, watch: Stopwatch, review: Callable[[Gaps], list[str]]
) -> tuple[FeatureMap, RowSample, list[str]]:
    """The feature map, a mapped sample to plan the search by, and notes. One pass, unless that sample is large."""

    def draw(dims: int) -> NDArray[np.int64]:
        rng = np.random.default_rng([settings.seed, 1])
        return np.sort(rng.choice(rows.n_rows, planning_rows(rows.n_rows, dims), replace=False))

    fitting, planning = sample_rows(rows.n_rows, settings), draw(min(rows.n_features, PROJECTED_DIMS))
    at_once = len(planning) * rows.n_features <= _RAW_SAMPLE_VALUES
    with watch.stage("read"):
        numbers, points, gaps = rows.take(np.union1d(fitting, planning) if at_once else fitting)
        notes = review(gaps)
    with watch.stage("features"):
        feature_map = fit_feature_map(points[np.isin(numbers, fitting)], settings, rows.columns)
        feature_map = feature_map.dithered(
            points[np.isin(numbers, fitting)], rows.n_rows - gaps.unusable_rows, settings
        )
        usable = feature_map.usable(points)
        if not usable.any():
            raise InputError("nearly every row is all zeros, and such a row has no direction under metric: cosine")
        sample = RowSample(numbers[usable], feature_map.apply(points[usable]), gaps)
        if len(numbers) + gaps.unusable_rows < planning_rows(rows.n_rows, sample.points.shape[1]):
            sample = rows.take(draw(sample.points.shape[1]), feature_map)
    return feature_map, sample, notes


def _search(rows: Rows, feature_map: FeatureMap, sample: RowSample, settings: Clustering) -> tuple[RDD[Lists], int]:
    settings = settings.for_search(rows.n_rows - sample.gaps.unusable_rows)
    firsts = collapse(sample.points).firsts
    probed = firsts[:: len(firsts) // _PROBES + 1]
    probes = Probes(sample.numbers[probed], sample.points[probed])
    if settings.search == "annoy" and len(firsts) > 1:
        from osdsc.spark.thesis import search_annoy

        return search_annoy(rows, feature_map, probes, settings)
    region_map = regions.plan_regions(sample.points[firsts], rows.n_rows, settings)
    return search_regions(rows, feature_map, region_map, probes, settings), region_map.n_regions


def _solve_on_driver(
    rows: Rows, lists: RDD[Lists], feature_map: FeatureMap, settings: Clustering, watch: Stopwatch
) -> Fit:
    with watch.stage("neighbors"):
        parts = lists.map(lambda found: (found.nodes, found.neighbors, found.check))
        joined = join_lists(gather(parts, list_bytes(rows.n_rows, settings)), rows.n_rows)
    settings.check_distinct_count(len(joined.counts))
    fit = Fit(np.zeros(1, np.int32))
    if len(joined.counts) > 1:
        features = rows.features(joined.rows, feature_map)
        fit = with_recall(cluster_neighbors(joined.neighbors, joined.counts, features, settings, watch), joined.recall)
    return fit.for_rows(RowMap(joined.row_nodes))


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


def _shard(rows: Rows, lists: RDD[Lists], n_regions: int, settings: Clustering, watch: Stopwatch) -> Sharded:
    with watch.stage("neighbors"):
        sharded = shard_lists(lists, n_regions, rows.n_rows, settings)
    settings.check_distinct_count(sum(sharded.region_sizes))
    return sharded


def _solve_coarsened(
    rows: Rows,
    lists: RDD[Lists],
    n_regions: int,
    feature_map: FeatureMap,
    memory: int,
    settings: Clustering,
    watch: Stopwatch,
    revise: Callable[[Fit, np.ndarray], Fit],
) -> DistributedFit:
    sharded = _shard(rows, lists, n_regions, settings, watch)
    with watch.stage("affinity"):
        coarse = coarsen_on_spark(sharded, memory, settings)
    fit = cluster_graph(
        coarse.graph, sharded.typical_scale.dimension, rows.features(coarse.rows, feature_map), settings, watch
    )
    fit = revise(fit, coarse.rows)
    with watch.stage("labels"):
        labels, sizes = label_tables(
            coarse, fit.labels, rows.bounds, keep_numbers=bool(fit.next_number or fit.levels.parents)
        )
    note = f"Coarsened the graph on Spark, from {sum(sharded.region_sizes):,} nodes to {coarse.graph.n_nodes:,}."
    fit = replace(fit, embedding=lambda: None, notes=[note, *fit.notes])
    return DistributedFit(labels, sizes, with_recall(fit, sharded.recall))


def _solve_by_mllib(rows: Rows, lists: RDD[Lists], n_regions: int, settings: Clustering, watch: Stopwatch) -> Fit:
    from osdsc.spark.thesis import cluster_by_svd

    sharded = _shard(rows, lists, n_regions, settings, watch)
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
    return DistributedFit(rows.spread(fit.labels), count_labels(fit.labels), fit)
