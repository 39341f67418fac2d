"""The thesis' own stages on Spark: a shared Annoy index, a broadcast D^-1/2, MLlib's computeSVD and MLlib's KMeans.

Unlike the default method, these put O(n) on the driver: the index holds every row, and the singular vectors n x k.
"""

from __future__ import annotations

import tempfile
import uuid
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from osdsc.features.duplicates import collapse
from osdsc.features.feature_map import FeatureMap
from osdsc.labels import number_by_size
from osdsc.labels.kmeans import nearest_center
from osdsc.neighbors import Neighbors, exact
from osdsc.result import Fit, RowMap
from osdsc.runtime.grouping import group_by
from osdsc.runtime.stopwatch import Stopwatch
from osdsc.settings import Clustering
from osdsc.spark.exchange import gather
from osdsc.spark.rows import Rows, mapped_rows
from osdsc.spark.search import Lists, Nodes, Probes, check
from osdsc.spark.shards import Shard, Sharded, weigh
from osdsc.spark.sizing import region_count

if TYPE_CHECKING:
    from pyspark import RDD

_KMEANS_STARTS = 4


def search_annoy(rows: Rows, feature_map: FeatureMap, probes: Probes, settings: Clustering) -> tuple[RDD[Lists], int]:
    """Build one index, give it to every worker, and query it in tasks. A region here is a run of distinct rows."""
    from pyspark import SparkFiles

    from osdsc.neighbors.annoy_search import build_index

    context = rows.tables.context
    mapped = gather(rows.tables.map(partial(mapped_rows, feature_map)), 4 * rows.n_rows * probes.points.shape[1])
    members, points = (np.concatenate(column) for column in zip(*mapped, strict=True))
    firsts, nodes, _ = collapse(points)
    # Spark serves the file from where it is for as long as the session lasts, and then deletes this folder.
    path = Path(tempfile.mkdtemp(dir=SparkFiles.getRootDirectory()), f"annoy-{uuid.uuid4().hex}.index")
    build_index([points[firsts]], points.shape[1], settings, str(path)).unload()
    context.addFile(str(path))

    count = min(len(firsts), max(region_count(*points.shape), context.defaultParallelism))
    starts = np.arange(count + 1) * len(firsts) // count
    homes = (np.searchsorted(starts, nodes, "right") - 1).astype(np.int32)
    order, cuts = group_by(homes, count)
    by_region = enumerate(np.split(order, cuts[1:-1]))
    runs = [(region, members[places], nodes[places] - starts[region]) for region, places in by_region]
    node_rows, name = context.broadcast(members[firsts]), path.name

    def search_run(run: tuple[int, np.ndarray, np.ndarray]) -> Lists:
        return _query_run(SparkFiles.get(name), node_rows.value, starts, probes, settings, *run)

    return context.parallelize(runs, count).map(search_run), count


def _query_run(
    path: str,
    node_rows: NDArray[np.int32],
    starts: NDArray[np.int64],
    probes: Probes,
    settings: Clustering,
    region: int,
    members: NDArray[np.int32],
    member_nodes: np.ndarray,
) -> Lists:
    from osdsc.neighbors.annoy_search import load_index, query

    index, run = load_index(path, probes.points.shape[1]), range(starts[region], starts[region + 1])
    ids, distances = query(index, run, settings)
    nodes = Nodes(node_rows[run.start : run.stop], members, member_nodes.astype(np.int32))
    points: np.ndarray = np.fromiter(map(index.get_item_vector, run), np.dtype((np.float32, (index.f,))), len(run))
    homes = (np.searchsorted(starts, ids, "right") - 1).astype(np.int32)
    return Lists(region, nodes, Neighbors(node_rows[ids], distances), homes, check(probes, points, nodes, distances))


def cluster_by_svd(sharded: Sharded, n_rows: int, settings: Clustering, watch: Stopwatch) -> Fit:
    """Label every row from the top singular vectors of the normalised affinity."""
    from pyspark.mllib.linalg.distributed import RowMatrix

    k, typical = int(settings.n_clusters), sharded.typical_scale
    with watch.stage("affinity"):
        shards = sharded.shuffle.map(lambda region, messages: [weigh(messages, typical, settings)])
        degrees, firsts, components = _survey_graph(shards, n_rows)
        linked = np.flatnonzero(degrees)
        settings.check_count(len(linked), "nodes that have an edge")
        scaling = shards.context.broadcast(np.where(degrees > 0, degrees, np.inf) ** -0.5)
        shifted = shards.flatMap(lambda shard: _shifted_rows(shard, scaling.value))
        matrix = RowMatrix(shifted.coalesce(shards.context.defaultParallelism), len(linked), n_rows)
    with watch.stage("eigenvectors"):
        # MLlib runs a job for each product, and would unpickle every row again in each.
        cached = matrix._java_matrix_wrapper._java_model.rows().cache()
        svd = matrix.computeSVD(k)
        cached.unpersist(False)
        components = np.unique(components[linked], return_inverse=True)[1]
        # The matrix is symmetric, so V is also U.
        values, vectors = with_null_space(2 - svd.s.toArray(), svd.V.toArray()[linked], components, degrees[linked])
    with watch.stage("labels"):
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        units = np.ascontiguousarray(vectors / np.where(lengths > 0, lengths, 1), np.float32)
        blocks = np.array_split(units, sharded.shuffle.n_addresses)
        centers = mllib_centers(shards.context.parallelize(blocks, len(blocks)), settings)
        nodes = np.full(n_rows + 1, -1, np.int32)
        nodes[linked] = np.arange(len(linked))
        nodes = nodes[firsts]
        labels = number_by_size(nearest_center(units, centers), np.bincount(nodes + 1)[1:].astype(np.float64))
    return Fit(labels, values, lambda: vectors.astype(np.float32), n_components=int(components.max()) + 1).for_rows(
        RowMap(nodes)
    )


def _survey_graph(shards: RDD[Shard], n_rows: int) -> tuple[NDArray[np.float64], NDArray[np.int32], np.ndarray]:
    """By row number: each node's degree, the node that each row is part of, and each node's component."""
    degrees, firsts, links = np.zeros(n_rows), np.full(n_rows, -1, np.int32), []
    for nodes, volumes, forest in gather(shards.map(_survey_shard), 64 * n_rows):
        degrees[nodes.rows], firsts[nodes.members] = volumes, nodes.rows[nodes.member_nodes]
        links.append(forest)
    ends = np.concatenate(links, axis=1)
    joined = sparse.coo_array((np.ones(ends.shape[1], bool), ends), (n_rows, n_rows))
    return degrees, firsts, connected_components(joined, directed=False)[1]


def _survey_shard(shard: Shard) -> tuple[Nodes, NDArray[np.float64], NDArray[np.int32]]:
    """The nodes, their degrees, and a link from each node and ghost to the first that the shard connects it with."""
    names = np.r_[shard.nodes.rows, shard.ghost_rows]
    pieces = connected_components(shard.graph.to_scipy(), directed=False)[1]
    roots = names[np.unique(pieces, return_index=True)[1]]
    return shard.nodes, shard.graph.volumes[: shard.n_own], np.stack([names, roots[pieces]])


def with_null_space(
    values: np.ndarray, vectors: np.ndarray, components: np.ndarray, degrees: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The Laplacian's lowest eigenpairs, with eigenvalue 0 once for each component, the largest first.

    ARPACK can miss copies of a repeated eigenvalue, and well separated clusters would then be merged.
    """
    k, roots = len(values), np.sqrt(degrees / np.bincount(components, degrees)[components])
    largest = np.argsort(-np.bincount(components), kind="stable")[:k]
    null = (components[:, None] == largest) * roots[:, None]
    others = np.linalg.norm(null.T @ vectors, axis=0) < 0.5
    return np.r_[np.zeros(len(largest)), values[others].clip(0)][:k], np.c_[null, vectors[:, others]][:, :k]


def _shifted_rows(shard: Shard, scaling: NDArray[np.float64]) -> Iterator[Any]:
    """Rows of I + D^-1/2 A D^-1/2, whose columns are the input's row numbers.

    Singular values ignore sign, so without the identity an eigenvalue near -1 would pass for a cluster.
    """
    from pyspark.mllib.linalg import SparseVector

    names, graph = np.r_[shard.nodes.rows, shard.ghost_rows], shard.graph
    loops = graph.volumes - graph.degrees()  # The weight among a node's equal rows.
    for node in np.flatnonzero(graph.volumes):
        edges = slice(graph.indptr[node], graph.indptr[node + 1])
        others = names[graph.indices[edges]]
        columns = np.append(others, names[node])
        values = np.append(
            scaling[names[node]] * graph.weights[edges] * scaling[others], 1 + loops[node] / graph.volumes[node]
        )
        order = np.argsort(columns)
        yield SparseVector(len(scaling), columns[order], values[order])


def mllib_centers(blocks: RDD[NDArray[np.float32]], settings: Clustering) -> NDArray[np.float32]:
    """The centres of the best of several runs of MLlib's KMeans, each of which can end in a poor optimum."""
    from pyspark.mllib.clustering import KMeans

    points = blocks.flatMap(iter).cache()
    seeds = np.random.default_rng(settings.seed).integers(2**31, size=_KMEANS_STARTS).tolist()
    models = [KMeans.train(points, int(settings.n_clusters), seed=seed) for seed in seeds]
    points.unpersist()
    candidates = [np.array(model.clusterCenters, np.float32) for model in models]

    def costs(block: NDArray[np.float32]) -> NDArray[np.float64]:
        return np.array(
            [exact.nearest(centers, block, 1).squared_distances.sum(dtype=np.float64) for centers in candidates]
        )

    return candidates[np.argmin(blocks.map(costs).sum())]
