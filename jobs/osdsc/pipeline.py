"""The method, stage by stage: features, neighbours, affinity, eigenvectors, labels.

Each function does one stage and hands on to the next, so a caller enters wherever its input fits.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from osdsc.errors import InputError
from osdsc.features.duplicates import collapse
from osdsc.features.feature_map import fit_feature_map, sample_rows
from osdsc.graph import Graph
from osdsc.graph.affinity import build_graph, from_matrix
from osdsc.graph.coarsen import subgraph
from osdsc.graph.components import Locate, find_components, join_components
from osdsc.labelling import MOSTLY_ARBITRARY, embed_and_label
from osdsc.labels import second_opinions
from osdsc.labels.count import USUAL_K
from osdsc.labels.second_opinions import FEW_NEIGHBORS
from osdsc.neighbors import Neighbors
from osdsc.neighbors.search import find_neighbors
from osdsc.result import Fit, number_by_size
from osdsc.runtime.grouping import inverse, take
from osdsc.runtime.stopwatch import Stopwatch
from osdsc.runtime.threads import thread_pool
from osdsc.settings import Clustering

_LOW_RECALL = 0.5
_CLEAR = 0.05
_SPECK = 0.1  # Of the largest component's size over k.
_COSTLY_CUT = 0.5  # An eigenvalue.
_PLAUSIBLE_CLUSTER = 8  # Nodes.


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
        return _cluster_without_specks(graph, settings, watch) or cluster_graph(graph, None, settings, watch)


def _cluster_without_specks(graph: Graph, settings: Clustering, watch: Stopwatch) -> Fit | None:
    """The large components alone, if they hold real clusters. Tiny ones cost nothing to cut off, and would use up k."""
    with watch.stage("affinity"):
        components = find_components(graph)
    sizes, k = np.bincount(components), settings.n_clusters
    large = sizes > max(_SPECK * sizes.max(initial=0) / (USUAL_K if k == "auto" else k), 1)
    if settings.assign_labels != "cut" or large[sizes > 1].all():
        return None
    n_large, n_components = int(np.count_nonzero(large)), int(np.count_nonzero(sizes > 1))
    if k != "auto" and not n_large < k <= sizes[large].sum() // settings.min_cluster_size:
        return None
    fit = cluster_graph(subgraph(graph, large[components]), None, settings, watch)
    # Only the cuts inside components are in question. Those of a social network look arbitrary too, but are cheap.
    found = int(fit.labels.max()) + 1
    is_arbitrary = (fit.arbitrary or 0) * (found - 1) > MOSTLY_ARBITRARY * max(found - n_large, 1)
    is_costly = bool((fit.eigenvalues[n_large : n_large + 1] > _COSTLY_CUT).any())
    if is_arbitrary and (is_costly or np.median(sizes[~large & (sizes > 1)]) >= _PLAUSIBLE_CLUSTER):
        return None
    fit = fit.widen(large[components], "nodes in tiny components, which no edge ties to any cluster")
    return replace(fit, n_components=n_components)


def check_cluster_count(settings: Clustering, count: int, things: str) -> None:
    k = 1 if settings.n_clusters == "auto" else settings.n_clusters
    if k > count:
        raise InputError(f"cannot make k = {k:,} clusters from {count:,} {things}")
    if k * settings.min_cluster_size > count and things == "rows":
        raise InputError(
            f"{count:,} rows are too few for {k:,} clusters of min_cluster_size {settings.min_cluster_size:,}"
        )


def check_distinct_count(settings: Clustering, count: int) -> None:
    check_cluster_count(settings, count, "distinct row" + "s" * (count != 1))


def _cluster_dense(points: NDArray[np.number], settings: Clustering, watch: Stopwatch) -> Fit:
    with watch.stage("features"):
        feature_map = fit_feature_map(points[sample_rows(len(points), settings)], settings)
        usable = feature_map.usable(points)
        mapped = feature_map.apply(points if usable.all() else points[usable])
        firsts, nodes, counts = collapse(mapped)
        check_distinct_count(settings, len(firsts))
    if settings.method == "kmeans":
        fit = cluster_by_kmeans(mapped, settings, watch)
    elif len(firsts) == 1:
        fit = Fit(np.zeros(len(mapped), np.int32))
    else:
        with watch.stage("neighbors"):
            mapped = mapped if len(firsts) == len(mapped) else take(mapped, firsts)
            order, neighbors, recall = find_neighbors(mapped, settings)
        fit = cluster_neighbors(neighbors, take(counts, order), lambda some: mapped[order[some]], settings, watch)
        fit = with_recall(fit.take(take(inverse(order), nodes)), recall)
    return fit.through(feature_map, usable)


def cluster_by_kmeans(points: Any, settings: Clustering, watch: Stopwatch) -> Fit:
    from osdsc.labels.classic import plain_kmeans

    with watch.stage("labels"):
        return Fit(number_by_size(plain_kmeans(points, int(settings.n_clusters), settings.seed)))


def with_recall(fit: Fit, recall: float) -> Fit:
    """Low recall is a doubt only if the graph also lacks clear valleys: near misses cannot make those up."""
    doubt = (
        f"The search found only {recall:.0%} of the true nearest neighbours, as happens when the data has little "
        "structure in many dimensions. If more probes change the labels, do not trust them."
    )
    is_clear = fit.arbitrary is not None and fit.arbitrary < _CLEAR
    return replace(fit, recall=recall, doubts=fit.doubts + [doubt] * (recall < _LOW_RECALL and not is_clear))


def cluster_neighbors(
    neighbors: Neighbors, counts: NDArray[np.float64], locate: Locate | None, settings: Clustering, watch: Stopwatch
) -> Fit:
    """Cluster distinct points from their full neighbour lists; point i stands for `counts[i]` rows."""

    def cluster(length: int | None) -> tuple[Graph, Fit]:
        with watch.stage("affinity"):
            graph = build_graph(Neighbors(neighbors.ids[:, :length], neighbors.distances[:, :length]), counts, settings)
        return graph, cluster_graph(graph, locate, settings, watch)

    graph, fit = cluster(_list_length(len(counts), settings))
    if locate:
        with watch.stage("labels"):
            return second_opinions.reconsider(fit, graph, locate, lambda: cluster(FEW_NEIGHBORS)[1], settings)
    return fit


def _list_length(n_points: int, settings: Clustering) -> int | None:
    """Lists much longer than a cluster would lie mostly outside it, so `auto` cuts them short when k is near n."""
    if settings.n_neighbors != "auto" or settings.n_clusters == "auto":
        return None
    per_cluster = n_points // settings.n_clusters
    return max(per_cluster - 1, 2) if per_cluster <= FEW_NEIGHBORS else None


def cluster_graph(graph: Graph, locate: Locate | None, settings: Clustering, watch: Stopwatch) -> Fit:
    """Cluster a graph, fine or already coarsened. With `locate`, its components are first joined by distance."""
    rng = np.random.default_rng(settings.seed)
    with watch.stage("affinity"):
        components = find_components(graph)
        n_components = int(components.max(initial=-1)) + 1
        if n_components > 1 and locate:
            graph = join_components(graph, components, locate, rng)
        linked = graph.volumes > 0
        check_cluster_count(settings, int(linked.sum()), "nodes that have an edge")
    if linked.all():
        fit = embed_and_label(graph, components if locate else None, settings, rng, watch)
    else:
        fit = embed_and_label(subgraph(graph, linked), None, settings, rng, watch).widen(linked, "nodes with no edge")
        n_components -= int(np.count_nonzero(~linked))
    if n_components > fit.labels.max() + 1:
        how = "joined by distance" if locate else "grouped by size alone, since no edge says which belong together"
        fit = replace(fit, notes=[*fit.notes, f"The graph has {n_components:,} components; they were {how}."])
    return replace(fit, n_components=n_components)
