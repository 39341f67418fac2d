"""The method: features, neighbours, affinity, eigenvectors, labels. `cluster_points` calls the five in order.

A user's own graph enters at the third stage, and so does Spark, whose tasks have done the first two.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from osdsc.feasibility import check_feasible
from osdsc.features import Matrix
from osdsc.features.columns import NO_COLUMNS, Columns
from osdsc.features.nodes import Nodes, to_nodes
from osdsc.graph import Graph
from osdsc.graph.affinity import from_matrix
from osdsc.graph.coarsen import subgraph
from osdsc.graph.components import Affinity, Features, connect, find_components, from_neighbors
from osdsc.labels import Labeling, number_by_size
from osdsc.labels.assign import assign_labels
from osdsc.labels.classic import plain_kmeans
from osdsc.labels.strays import find_strays
from osdsc.levels import NO_LEVELS, Levels
from osdsc.neighbors import Neighbors
from osdsc.neighbors.search import find_neighbors, unblurred
from osdsc.result import ZERO_ROW, Fit, Network, RowMap
from osdsc.runtime.grouping import inverse, take
from osdsc.runtime.stopwatch import Stopwatch
from osdsc.runtime.threads import thread_pool
from osdsc.settings import Clustering
from osdsc.spectrum.solve import Solution, embed, find_eigenvectors

_LOW_RECALL = 0.5
_MOSTLY_ARBITRARY = 0.7
_HIGH_RESIDUAL = 0.1


def cluster_points(
    rows: Matrix,
    settings: Clustering,
    watch: Stopwatch,
    columns: Columns = NO_COLUMNS,
    weights: NDArray[np.float64] | None = None,
) -> Fit:
    """Cluster the finite rows of a dense array or a scipy sparse matrix. Row i counts as `weights[i]` >= 1 rows."""
    settings.check_row_count(rows.shape[0])
    check_feasible(rows.shape[0], rows.shape[1], settings)
    rng = np.random.default_rng(settings.seed)
    with thread_pool(settings.threads):
        with watch.stage("features"):
            nodes = to_nodes(rows, settings, columns, weights)
            settings.check_distinct_count(len(nodes.counts))
            row_map = RowMap.keeping(nodes.usable, ZERO_ROW)
        if settings.method == "kmeans" or len(nodes.counts) == 1:
            return _without_graph(nodes, settings, watch).for_rows(row_map).in_space(nodes.feature_map)
        with watch.stage("neighbors"):
            search = settings.for_search(rows.shape[0])
            order, neighbors, recall = unblurred(
                find_neighbors(nodes.points, search), nodes.points, nodes.mapped, search
            )
            row_map, nodes = row_map.then(take(inverse(order), nodes.of_usable)), nodes.after_search()
        with watch.stage("affinity"):
            features = Features(lambda some: nodes.coordinates(order[some]), nodes.width)
            affinity = from_neighbors(neighbors, take(nodes.counts, order), features, settings, rng)
        with watch.stage("eigenvectors"):
            solution = find_eigenvectors(affinity, settings, rng)
        with watch.stage("labels"):
            labeling = assign_labels(affinity, solution, settings)
            if nodes.feature_map.sparse and settings.assign_labels == "cut":
                from osdsc.labels.centroids import settle_text

                labeling = settle_text(nodes, neighbors, labeling, settings)
        fit = with_recall(_describe(affinity, solution, labeling, settings, neighbors), recall)
        return fit.for_rows(row_map).in_space(nodes.feature_map)


def _without_graph(nodes: Nodes, settings: Clustering, watch: Stopwatch) -> Fit:
    """Labels of the usable rows, by the k-means baseline or because they are all the same."""
    if len(nodes.counts) == 1:
        return Fit(nodes.of_usable)
    with watch.stage("labels"):
        points = nodes.points[nodes.of_usable]
        return Fit(number_by_size(plain_kmeans(points, int(settings.n_clusters), settings.seed)))


def cluster_neighbors(
    neighbors: Neighbors, counts: NDArray[np.float64], features: Features, settings: Clustering, watch: Stopwatch
) -> Fit:
    """Cluster distinct points from their full neighbour lists; point i stands for `counts[i]` rows."""
    rng = np.random.default_rng(settings.seed)
    with watch.stage("affinity"):
        affinity = from_neighbors(neighbors, counts, features, settings, rng)
    return _cut(affinity, settings, rng, watch)


def cluster_graph(graph: Graph, dimension: float, features: Features, settings: Clustering, watch: Stopwatch) -> Fit:
    """Cluster a graph of rows that is already coarsened."""
    rng = np.random.default_rng(settings.seed)
    with watch.stage("affinity"):
        settings.check_count(graph.n_nodes, "nodes")
        affinity = connect(graph, dimension, features, rng)
    return _cut(affinity, settings, rng, watch)


def cluster_affinity(matrix: Matrix, settings: Clustering, watch: Stopwatch) -> Fit:
    """Cluster the nodes of a user's own square matrix, dense or sparse."""
    settings.check_graph()
    with thread_pool(settings.threads):
        with watch.stage("affinity"):
            graph = from_matrix(matrix)
        return cluster_given(graph, settings, watch)


def cluster_given(graph: Graph, settings: Clustering, watch: Stopwatch, nodes_per_edge: float | None = None) -> Fit:
    """Cluster a user's graph. If Spark has coarsened it, `nodes_per_edge` is that of the graph as it was given."""
    with watch.stage("affinity"):
        check_feasible(graph.n_nodes, 0, settings)
        linked, sizes = graph.volumes > 0, graph.sizes
        settings.check_count(int(linked.sum()), "nodes that have an edge")
        settings.check_row_count(int(sizes[linked].sum()))
        graph = graph if linked.all() else subgraph(graph, linked)
        affinity = Affinity(graph, find_components(graph), nodes_per_edge=nodes_per_edge)
    fit = _cut(affinity, settings, np.random.default_rng(settings.seed), watch)
    if settings.assign_labels == "cut":
        strays = find_strays(affinity, fit.labels, settings)
        fit = fit.without(strays, "node in tiny components, which no edge ties to any cluster", graph.sizes)
    return fit.for_rows(RowMap.keeping(linked, "node with no edge", sizes))


def _cut(affinity: Affinity, settings: Clustering, rng: np.random.Generator, watch: Stopwatch) -> Fit:
    with watch.stage("eigenvectors"):
        solution = find_eigenvectors(affinity, settings, rng)
    with watch.stage("labels"):
        return _describe(affinity, solution, assign_labels(affinity, solution, settings), settings)


def _describe(
    affinity: Affinity, solution: Solution, labeling: Labeling, settings: Clustering, neighbors: Neighbors | None = None
) -> Fit:
    k, spectrum, notes, doubts = int(labeling.labels.max()) + 1, solution.spectrum, list(labeling.notes), []
    chosen = labeling.k_evidence[0][0] if labeling.k_evidence and labeling.k_evidence[0][0] in labeling.parents else k
    if affinity.n_components > k:
        how = {"rows": "joined by distance", "given": "grouped by size alone, since no edge says which belong together"}
        notes.append(f"The graph has {affinity.n_components:,} components; they were {how[affinity.origin]}.")
    if (labeling.arbitrary or 0) > _MOSTLY_ARBITRARY:
        doubts.append("The clusters overlap, or there are none: most boundaries between them lie in no clear valley.")
    if (spectrum.residual or 0) > _HIGH_RESIDUAL:
        doubts.append(
            f"The eigenvectors are rough (residual {spectrum.residual:.2g}), so labels may vary with the seed."
        )
    if labeling.is_k_weak:
        doubts.append(
            f"The evidence for k = {chosen:,} is weak: the data has other levels too, or none. Try a range of k."
        )
    if labeling.k_evidence and settings.min_clusters < k == settings.max_clusters:
        doubts.append(f"k = {k:,} is the most that was considered: widen the range, or max_clusters, to try more.")
    fit = Fit(
        labeling.labels,
        spectrum.values,
        residual=spectrum.residual,
        arbitrary=labeling.arbitrary,
        n_components=affinity.n_components,
        k_evidence=list(labeling.k_evidence),
        is_k_weak=labeling.is_k_weak,
        levels=Levels(labeling.parents, chosen) if labeling.parents else NO_LEVELS,
        notes=notes,
        doubts=doubts,
        network=Network(affinity.graph, RowMap(np.arange(affinity.graph.n_nodes, dtype=np.int32)), neighbors),
    )
    return fit if settings.solver == "none" else replace(fit, embedding=partial(embed, solution, k, settings))


def with_recall(fit: Fit, recall: float) -> Fit:
    """Low recall is a doubt only if the graph also lacks clear valleys: near misses cannot make those up."""
    doubt = (
        f"The search found only {recall:.0%} of the true nearest neighbours, as happens when the data has little "
        "structure in many dimensions. If more probes change the labels, do not trust them."
    )
    is_clear = fit.arbitrary is not None and fit.arbitrary < 1 - _MOSTLY_ARBITRARY
    return replace(fit, recall=recall, doubts=fit.doubts + [doubt] * (recall < _LOW_RECALL and not is_clear))
