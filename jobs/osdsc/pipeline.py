"""The method: features, neighbours, affinity, eigenvectors, labels. `cluster_points` calls the five in order.

A user's own graph enters at the third stage, and so does Spark, whose tasks have done the first two.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from osdsc.errors import InputError
from osdsc.features import Matrix
from osdsc.features.nodes import Nodes, to_nodes
from osdsc.graph import Graph
from osdsc.graph.affinity import build_graph, from_matrix, list_length
from osdsc.graph.coarsen import subgraph
from osdsc.graph.components import Affinity, Locate, connect, find_components
from osdsc.labels import Labeling, number_by_size
from osdsc.labels.assign import MOSTLY_ARBITRARY, assign_labels
from osdsc.labels.classic import plain_kmeans
from osdsc.labels.count import USUAL_K
from osdsc.labels.second_opinions import reconsider
from osdsc.neighbors import Neighbors
from osdsc.neighbors.search import find_neighbors
from osdsc.result import Fit, RowMap
from osdsc.runtime.grouping import inverse, take
from osdsc.runtime.stopwatch import Stopwatch
from osdsc.runtime.threads import thread_pool
from osdsc.settings import Clustering
from osdsc.spectrum.solve import Solution, embed, find_eigenvectors

_LOW_RECALL = 0.5
_CLEAR = 0.05
_HIGH_RESIDUAL = 0.1
_TINY_COMPONENT = 0.1  # Of the largest component's size over k.
_COSTLY_CUT = 0.5  # An eigenvalue.
_PLAUSIBLE_CLUSTER = 8  # Nodes.


def cluster_points(rows: Matrix, settings: Clustering, watch: Stopwatch) -> Fit:
    """Cluster the finite rows of a dense array or a scipy sparse matrix."""
    settings.check_row_count(rows.shape[0])
    rng = np.random.default_rng(settings.seed)
    with thread_pool(settings.threads):
        with watch.stage("features"):
            nodes = to_nodes(rows, settings)
            settings.check_distinct_count(len(nodes.counts))
            row_map = RowMap.keeping(nodes.usable, "rows of zeros, which have no direction under cosine")
        if settings.method == "kmeans" or len(nodes.counts) == 1:
            return _without_graph(nodes, settings, watch).for_rows(row_map).in_space(nodes.feature_map)
        with watch.stage("neighbors"):
            order, neighbors, recall = find_neighbors(nodes.points, settings.for_search(rows.shape[0]))
            row_map = row_map.then(take(inverse(order), nodes.of_usable))

        def locate(some: NDArray[np.int64]) -> NDArray[np.float32]:
            return nodes.coordinates(order[some])

        with watch.stage("affinity"):
            graph = build_graph(neighbors.first(list_length(neighbors, settings)), take(nodes.counts, order), settings)
            affinity = connect(graph, locate, rng)
        with watch.stage("eigenvectors"):
            solution = find_eigenvectors(affinity, settings, rng)
        with watch.stage("labels"):
            labeling = reconsider(assign_labels(affinity, solution, settings, rng), graph, locate, neighbors, settings)
            if nodes.feature_map.sparse and settings.assign_labels == "cut":
                from osdsc.labels.centroids import is_like_text, settle

                if is_like_text(nodes.points, neighbors):
                    labels = settle(nodes.points, neighbors, nodes.counts, labeling.labels, settings)
                    labeling = labeling._replace(labels=labels)
        fit = with_recall(_describe(affinity, solution, labeling, settings), recall)
        return fit.for_rows(row_map).in_space(nodes.feature_map)


def _without_graph(nodes: Nodes, settings: Clustering, watch: Stopwatch) -> Fit:
    """Labels of the usable rows, by the k-means baseline or because they are all the same."""
    if len(nodes.counts) == 1:
        return Fit(nodes.of_usable)
    with watch.stage("labels"):
        points = nodes.points[nodes.of_usable]
        return Fit(number_by_size(plain_kmeans(points, int(settings.n_clusters), settings.seed)))


def cluster_neighbors(
    neighbors: Neighbors, counts: NDArray[np.float64], locate: Locate, settings: Clustering, watch: Stopwatch
) -> Fit:
    """Cluster distinct points from their full neighbour lists; point i stands for `counts[i]` rows."""
    with watch.stage("affinity"):
        graph = build_graph(neighbors.first(list_length(neighbors, settings)), counts, settings)
    fit = cluster_graph(graph, locate, settings, watch)
    with watch.stage("labels"):
        found = reconsider(
            Labeling(fit.labels, fit.arbitrary, tuple(fit.k_evidence)), graph, locate, neighbors, settings
        )
    return replace(fit, labels=found.labels, k_evidence=list(found.k_evidence), notes=[*fit.notes, *found.notes])


def cluster_graph(graph: Graph, locate: Locate, settings: Clustering, watch: Stopwatch) -> Fit:
    """Cluster a graph of rows, fine or already coarsened."""
    rng = np.random.default_rng(settings.seed)
    with watch.stage("affinity"):
        settings.check_count(graph.n_nodes, "nodes")
        affinity = connect(graph, locate, rng)
    return _cut(affinity, settings, rng, watch)


def cluster_affinity(matrix: Matrix, settings: Clustering, watch: Stopwatch) -> Fit:
    """Cluster the nodes of a user's own square matrix, dense or sparse."""
    if settings.method == "kmeans":
        raise InputError("method: kmeans needs features, and this input is a graph")
    with thread_pool(settings.threads):
        with watch.stage("affinity"):
            graph = from_matrix(matrix)
            components = find_components(graph)
        linked = graph.volumes > 0
        return _cluster_large_components(graph, components, settings, watch) or _cluster_part(
            graph, linked, "nodes with no edge", settings, watch
        )


def _cluster_part(graph: Graph, kept: NDArray[np.bool_], others: str, settings: Clustering, watch: Stopwatch) -> Fit:
    with watch.stage("affinity"):
        settings.check_count(int(kept.sum()), "nodes that have an edge")
        graph = graph if kept.all() else subgraph(graph, kept)
        affinity = Affinity(graph, find_components(graph), "given")
    return _cut(affinity, settings, np.random.default_rng(settings.seed), watch).for_rows(RowMap.keeping(kept, others))


def _cluster_large_components(
    graph: Graph, components: NDArray[np.int32], settings: Clustering, watch: Stopwatch
) -> Fit | None:
    """The large components alone, if they hold real clusters. Tiny ones cost nothing to cut off, and would use up k."""
    sizes, k = np.bincount(components), settings.n_clusters
    large = sizes > max(_TINY_COMPONENT * sizes.max(initial=0) / (USUAL_K if k == "auto" else k), 1)
    if settings.assign_labels != "cut" or large[sizes > 1].all():
        return None
    n_large, n_components = int(np.count_nonzero(large)), int(np.count_nonzero(sizes > 1))
    if k != "auto" and not n_large < k <= sizes[large].sum() // settings.min_cluster_size:
        return None
    others = "nodes in tiny components, which no edge ties to any cluster"
    fit = _cluster_part(graph, large[components], others, settings, watch)
    # Only the cuts inside components are in question. Those of a social network look arbitrary too, but are cheap.
    found = int(fit.labels.max()) + 1
    is_arbitrary = (fit.arbitrary or 0) * (found - 1) > MOSTLY_ARBITRARY * max(found - n_large, 1)
    is_costly = bool((fit.eigenvalues[n_large : n_large + 1] > _COSTLY_CUT).any())
    if is_arbitrary and (is_costly or np.median(sizes[~large & (sizes > 1)]) >= _PLAUSIBLE_CLUSTER):
        return None
    return replace(fit, n_components=n_components)


def _cut(affinity: Affinity, settings: Clustering, rng: np.random.Generator, watch: Stopwatch) -> Fit:
    with watch.stage("eigenvectors"):
        solution = find_eigenvectors(affinity, settings, rng)
    with watch.stage("labels"):
        return _describe(affinity, solution, assign_labels(affinity, solution, settings, rng), settings)


def _describe(affinity: Affinity, solution: Solution, labeling: Labeling, settings: Clustering) -> Fit:
    k, spectrum, notes, doubts = int(labeling.labels.max()) + 1, solution.spectrum, list(labeling.notes), []
    if affinity.n_components > k:
        how = {"rows": "joined by distance", "given": "grouped by size alone, since no edge says which belong together"}
        notes.append(f"The graph has {affinity.n_components:,} components; they were {how[affinity.origin]}.")
    if (labeling.arbitrary or 0) > MOSTLY_ARBITRARY:
        doubts.append("The clusters overlap, or there are none: most boundaries between them lie in no clear valley.")
    if (spectrum.residual or 0) > _HIGH_RESIDUAL:
        doubts.append(
            f"The eigenvectors are rough (residual {spectrum.residual:.2g}), so labels may vary with the seed."
        )
    if labeling.k_evidence and k == settings.max_clusters:
        doubts.append(f"k = {settings.max_clusters} is the most that was considered: raise max_clusters to try more.")
    fit = Fit(
        labeling.labels,
        spectrum.values,
        residual=spectrum.residual,
        arbitrary=labeling.arbitrary,
        n_components=affinity.n_components,
        k_evidence=list(labeling.k_evidence),
        notes=notes,
        doubts=doubts,
    )
    return fit if settings.solver == "none" else replace(fit, embedding=partial(embed, solution, k, settings))


def with_recall(fit: Fit, recall: float) -> Fit:
    """Low recall is a doubt only if the graph also lacks clear valleys: near misses cannot make those up."""
    doubt = (
        f"The search found only {recall:.0%} of the true nearest neighbours, as happens when the data has little "
        "structure in many dimensions. If more probes change the labels, do not trust them."
    )
    is_clear = fit.arbitrary is not None and fit.arbitrary < _CLEAR
    return replace(fit, recall=recall, doubts=fit.doubts + [doubt] * (recall < _LOW_RECALL and not is_clear))
