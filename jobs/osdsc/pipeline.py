"""The method, stage by stage: features, neighbours, affinity, eigenvectors, labels.

Each function does one stage and hands on to the next, so a caller enters wherever its input fits.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from osdsc.duplicates import collapse
from osdsc.errors import InputError
from osdsc.features import fit_feature_map, sample_rows
from osdsc.fit import Fit, number_by_size
from osdsc.graph import Graph
from osdsc.graph.affinity import build_graph, from_matrix
from osdsc.graph.coarsen import Hierarchy, coarsen, contract, subgraph
from osdsc.graph.components import Locate, find_components, join_components
from osdsc.grouping import inverse
from osdsc.neighbors import Neighbors
from osdsc.neighbors.search import find_neighbors
from osdsc.partition.count import rank_counts, vectors_to_count
from osdsc.partition.polish import carry_down
from osdsc.partition.search import search_cuts, vectors_wanted
from osdsc.settings import Clustering
from osdsc.spectrum.solve import embed, solve
from osdsc.stopwatch import Stopwatch
from osdsc.threads import thread_pool

_SOLVED_NODES = (1000, 4000)
_NODES_PER_CLUSTER = (16, 200)
_ISLANDS_PER_CLUSTER = 4
_SMALL_CLUSTER = 200
_FEW_NEIGHBORS = 5
_CLEARER = 0.6
_MOSTLY_ARBITRARY = 0.7
_LOW_RECALL = 0.5
_HIGH_RESIDUAL = 0.1


def cluster_points(points: Any, settings: Clustering, watch: Stopwatch) -> Fit:
    """Cluster the finite rows of a dense array or a scipy sparse matrix."""
    check_cluster_count(settings, points.shape[0], "rows")
    with thread_pool(settings.threads):
        if isinstance(points, np.ndarray):
            return _cluster_dense(points, settings, watch)
        from osdsc.sparse import cluster_sparse

        return cluster_sparse(points, settings, watch)


def cluster_affinity(affinity: Any, settings: Clustering, watch: Stopwatch) -> Fit:
    """Cluster the nodes of a user's own square matrix, dense or sparse."""
    if settings.method == "kmeans":
        raise InputError("method: kmeans needs features, and this input is a graph")
    with thread_pool(settings.threads):
        with watch.stage("affinity"):
            graph = from_matrix(affinity)
        return cluster_graph(graph, None, settings, watch)


def check_cluster_count(settings: Clustering, count: int, things: str) -> None:
    k = 1 if settings.n_clusters == "auto" else settings.n_clusters
    if k > count:
        raise InputError(f"cannot make k = {k:,} clusters from {count:,} {things}")
    if k * settings.min_cluster_size > count and things == "rows":
        raise InputError(
            f"{count:,} rows are too few for {k:,} clusters of min_cluster_size {settings.min_cluster_size:,}"
        )


def _cluster_dense(points: NDArray[np.number], settings: Clustering, watch: Stopwatch) -> Fit:
    with watch.stage("features"):
        feature_map = fit_feature_map(points[sample_rows(len(points), settings)], settings)
        usable = feature_map.usable(points)
        mapped = feature_map.apply(points if usable.all() else points[usable])
        firsts, nodes, counts = collapse(mapped)
        check_cluster_count(settings, len(firsts), "distinct row" + "s" * (len(firsts) != 1))
    if settings.method == "kmeans":
        fit = cluster_by_kmeans(mapped, settings, watch)
    elif len(firsts) == 1:
        fit = Fit(np.zeros(len(mapped), np.int32))
    else:
        with watch.stage("neighbors"):
            mapped = mapped if len(firsts) == len(mapped) else mapped.take(firsts, axis=0)
            order, neighbors, recall = find_neighbors(mapped, settings)
        fit = cluster_neighbors(neighbors, counts[order], lambda some: mapped[order[some]], settings, watch)
        fit = with_recall(fit.take(inverse(order).take(nodes)), recall)
    fit = replace(fit, feature_map=feature_map, notes=feature_map.notes + fit.notes)
    return fit if usable.all() else fit.widen(usable, "rows of zeros, which have no direction under cosine")


def cluster_by_kmeans(points: Any, settings: Clustering, watch: Stopwatch) -> Fit:
    from osdsc.alternatives.labelers import plain_kmeans

    with watch.stage("labels"):
        return Fit(number_by_size(plain_kmeans(points, int(settings.n_clusters), settings.seed)))


def with_recall(fit: Fit, recall: float) -> Fit:
    doubt = (
        f"The search found only {recall:.0%} of the true nearest neighbours, as happens when the data has little "
        "structure in many dimensions. If more probes change the labels, do not trust them."
    )
    return replace(fit, recall=recall, doubts=fit.doubts + [doubt] * (recall < _LOW_RECALL))


def cluster_neighbors(
    neighbors: Neighbors, counts: NDArray[np.float64], locate: Locate | None, settings: Clustering, watch: Stopwatch
) -> Fit:
    """Cluster distinct points from their full neighbour lists; point i stands for `counts[i]` rows."""

    def cluster(lists: Neighbors) -> Fit:
        with watch.stage("affinity"):
            graph = build_graph(lists, counts, settings)
        return cluster_graph(graph, locate, settings, watch)

    fit = cluster(neighbors)
    small = len(counts) <= _SMALL_CLUSTER * (fit.labels.max() + 1) and len(counts) <= _SOLVED_NODES[1]
    if (
        small
        and (fit.arbitrary or 0) > _CLEARER
        and neighbors.ids.shape[1] > _FEW_NEIGHBORS
        and settings.kernel == "local"
    ):
        # In small, thin clusters, the farther neighbours reach across every valley.
        sparser = cluster(Neighbors(*(part[:, :_FEW_NEIGHBORS] for part in neighbors)))
        if (sparser.arbitrary or 0) + _CLEARER < (fit.arbitrary or 0):
            note = f"Used only the {_FEW_NEIGHBORS} nearest neighbours, which show boundaries that more would blur."
            return replace(sparser, notes=[note, *sparser.notes])
    return fit


def cluster_graph(graph: Graph, locate: Locate | None, settings: Clustering, watch: Stopwatch) -> Fit:
    """Cluster a graph, fine or already coarsened. With `locate`, its components are first joined by distance."""
    rng = np.random.default_rng(settings.seed)
    with watch.stage("affinity"):
        components = find_components(graph)
        n_components = int(components.max()) + 1
        if n_components > 1 and locate:
            graph = join_components(graph, components, locate, rng)
        linked = graph.volumes > 0
        check_cluster_count(settings, int(linked.sum()), "nodes that have an edge")
    if linked.all():
        fit = _cluster_linked(graph, components if locate else None, settings, rng, watch)
    else:
        fit = _cluster_linked(subgraph(graph, linked), None, settings, rng, watch).widen(linked, "nodes with no edge")
        n_components -= int(np.count_nonzero(~linked))
    if n_components > fit.labels.max() + 1:
        how = "joined by distance" if locate else "grouped by size alone, since no edge says which belong together"
        fit = replace(fit, notes=[*fit.notes, f"The graph has {n_components:,} components; they were {how}."])
    return replace(fit, n_components=n_components)


def _cluster_linked(
    graph: Graph, components: NDArray[np.int32] | None, settings: Clustering, rng: np.random.Generator, watch: Stopwatch
) -> Fit:
    most = min(settings.max_clusters if settings.n_clusters == "auto" else settings.n_clusters, graph.n_nodes)
    searching, choosing = settings.assign_labels == "cut", settings.n_clusters == "auto"
    with watch.stage("eigenvectors"):
        hierarchy = Hierarchy([graph], [])
        if searching and settings.solver in ("multilevel", "none"):
            hierarchy = _shrink(graph, components, most, rng)
        count = vectors_to_count(most) if choosing else vectors_wanted(most) if searching else most
        spectrum = solve(hierarchy.graphs[-1], count, settings, rng)
    with watch.stage("labels"):
        evidence = rank_counts(hierarchy.graphs[-1], spectrum, settings, rng) if choosing else []
        k, arbitrary = evidence[0][0] if choosing else most, None
        if searching or spectrum is None:
            labels, _, arbitrary = search_cuts(hierarchy.graphs[-1], spectrum, k, settings.min_cluster_size, rng)
            labels = _carry_down(hierarchy, labels, settings.min_cluster_size)
        else:
            labels = _labeler(settings)(embed(hierarchy, spectrum, k, settings), k, settings.seed)
        fit = Fit(number_by_size(labels, graph.sizes), arbitrary=arbitrary, k_evidence=evidence)
    if spectrum is not None:
        embedding = partial(embed, hierarchy, spectrum, k, settings)
        fit = replace(fit, eigenvalues=spectrum.values, residual=spectrum.residual, embedding=embedding)
    return replace(fit, doubts=_doubts(fit, settings))


def _carry_down(hierarchy: Hierarchy, labels: NDArray[np.int32], min_size: int) -> NDArray[np.int32]:
    polished = carry_down(hierarchy, labels)
    if min_size == 1 or np.bincount(polished, hierarchy.graphs[0].sizes).min() >= min_size:
        return polished
    if np.bincount(labels, hierarchy.graphs[-1].sizes).min() >= min_size:
        return labels[hierarchy.ancestors()]
    raise InputError(f"found no {labels.max() + 1} clusters of min_cluster_size {min_size:,}; lower either number")


def _doubts(fit: Fit, settings: Clustering) -> list[str]:
    doubts = []
    if (fit.arbitrary or 0) > _MOSTLY_ARBITRARY:
        doubts.append("The clusters overlap, or there are none: most boundaries between them lie in no clear valley.")
    if (fit.residual or 0) > _HIGH_RESIDUAL:
        doubts.append(f"The eigenvectors are rough (residual {fit.residual:.2g}), so labels may vary with the seed.")
    if fit.k_evidence and fit.k_evidence[0][0] == settings.max_clusters:
        doubts.append(f"k = {settings.max_clusters} is the most that was considered: raise max_clusters to try more.")
    return doubts


def _shrink(graph: Graph, components: NDArray[np.int32] | None, k: int, rng: np.random.Generator) -> Hierarchy:
    """Coarsen to a size at which a wide search is cheap. Islands that are all far smaller than a cluster become nodes."""
    most_nodes = max(int(np.clip(_NODES_PER_CLUSTER[1] * k, *_SOLVED_NODES)), _NODES_PER_CLUSTER[0] * k)
    if components is None or np.bincount(components, graph.sizes).max() * k * _ISLANDS_PER_CLUSTER > graph.sizes.sum():
        return coarsen(graph, most_nodes, rng, fewest_nodes=2 * k)
    graphs, parents = coarsen(contract(graph, components), most_nodes, rng, fewest_nodes=2 * k)
    return Hierarchy([graph, *graphs], [components, *parents])


def _labeler(settings: Clustering) -> Callable[[NDArray[np.float32], int, int], NDArray[np.int32]]:
    from osdsc.alternatives import labelers

    return labelers.qr_labels if settings.assign_labels == "qr" else labelers.kmeans_labels
