"""The last two stages: eigenvectors and labels, on a graph coarsened for the default method and whole for others."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from osdsc.errors import InputError
from osdsc.graph import Graph
from osdsc.graph.coarsen import Hierarchy, coarsen, contract
from osdsc.labels.count import rank_counts, vectors_to_count
from osdsc.labels.eigengap import labels_by_eigengap
from osdsc.labels.polish import carry_down
from osdsc.labels.search import search_cuts, vectors_wanted
from osdsc.result import Fit, number_by_size
from osdsc.runtime.stopwatch import Stopwatch
from osdsc.settings import Clustering
from osdsc.spectrum.solve import embed, solve

_SOLVED_NODES = (1000, 4000)
_NODES_PER_CLUSTER = (16, 200)
_ISLANDS_PER_CLUSTER = 4
MOSTLY_ARBITRARY = 0.7
_HIGH_RESIDUAL = 0.1


def embed_and_label(
    graph: Graph, components: NDArray[np.int32] | None, settings: Clustering, rng: np.random.Generator, watch: Stopwatch
) -> Fit:
    """Cluster a graph whose every node has volume.

    `components` are those it had before they were joined by distance, or None for a user's own graph.
    """
    most = min(settings.max_clusters if settings.n_clusters == "auto" else settings.n_clusters, graph.n_nodes)
    searching, choosing = settings.assign_labels == "cut", settings.n_clusters == "auto"
    with watch.stage("eigenvectors"):
        hierarchy = Hierarchy([graph], [])
        if searching and settings.solver in ("multilevel", "none"):
            hierarchy = _shrink(graph, components, most, rng)
        count = vectors_to_count(most) if choosing else vectors_wanted(most) if searching else most
        spectrum = solve(hierarchy.graphs[-1], count, settings, rng)
    with watch.stage("labels"):
        is_given = components is None
        evidence = rank_counts(hierarchy.graphs[-1], spectrum, settings, rng, is_given=is_given) if choosing else []
        k, arbitrary = evidence[0][0] if choosing else most, None
        if searching or spectrum is None:
            labels, _, arbitrary = search_cuts(hierarchy.graphs[-1], spectrum, k, settings.min_cluster_size, rng)
            labels = _carry_down(hierarchy, labels, settings.min_cluster_size)
            if is_given and spectrum is not None and arbitrary * (k - 1) > MOSTLY_ARBITRARY:
                clear = labels_by_eigengap(graph, k, settings.min_cluster_size, rng)
                labels, arbitrary = (labels, arbitrary) if clear is None else (clear, 0.0)
        else:
            labels = _labeler(settings)(embed(hierarchy, spectrum, k, settings), k, settings.seed)
        arbitrary = arbitrary if k < graph.n_nodes else None  # With a cluster for each node, no boundary was chosen.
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
    if (fit.arbitrary or 0) > MOSTLY_ARBITRARY:
        doubts.append("The clusters overlap, or there are none: most boundaries between them lie in no clear valley.")
    if (fit.residual or 0) > _HIGH_RESIDUAL:
        doubts.append(f"The eigenvectors are rough (residual {fit.residual:.2g}), so labels may vary with the seed.")
    if fit.k_evidence and fit.k_evidence[0][0] == settings.max_clusters:
        doubts.append(f"k = {settings.max_clusters} is the most that was considered: raise max_clusters to try more.")
    return doubts


def _shrink(graph: Graph, components: NDArray[np.int32] | None, k: int, rng: np.random.Generator) -> Hierarchy:
    """Coarsen to a size at which a wide search is cheap. Islands, if all are tiny, become single nodes."""
    most_nodes = max(int(np.clip(_NODES_PER_CLUSTER[1] * k, *_SOLVED_NODES)), _NODES_PER_CLUSTER[0] * k)
    if components is None or np.bincount(components, graph.sizes).max() * k * _ISLANDS_PER_CLUSTER > graph.sizes.sum():
        return coarsen(graph, most_nodes, rng, fewest_nodes=2 * k)
    graphs, parents = coarsen(contract(graph, components), most_nodes, rng, fewest_nodes=2 * k)
    return Hierarchy([graph, *graphs], [components, *parents])


def _labeler(settings: Clustering) -> Callable[[NDArray[np.float32], int, int], NDArray[np.int32]]:
    from osdsc.labels import classic as labelers

    return labelers.qr_labels if settings.assign_labels == "qr" else labelers.kmeans_labels
