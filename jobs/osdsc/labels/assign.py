"""The label stage as a whole."""

import numpy as np
from numpy.typing import NDArray

from osdsc.errors import InputError
from osdsc.graph.coarsen import Hierarchy
from osdsc.graph.components import Affinity
from osdsc.labels import Labeling, classic, number_by_size
from osdsc.labels.count import rank_counts
from osdsc.labels.eigengap import labels_by_eigengap
from osdsc.labels.polish import carry_down
from osdsc.labels.search import search_cuts
from osdsc.settings import Clustering
from osdsc.spectrum.solve import Solution, embed

MOSTLY_ARBITRARY = 0.7


def assign_labels(affinity: Affinity, solution: Solution, settings: Clustering, rng: np.random.Generator) -> Labeling:
    graph, (hierarchy, spectrum), is_given = affinity.graph, solution, affinity.origin == "given"
    k, arbitrary, evidence = min(settings.most_clusters, graph.n_nodes), None, []
    if settings.n_clusters == "auto":
        evidence = rank_counts(hierarchy.graphs[-1], spectrum, settings, rng, is_given=is_given)
        k = evidence[0][0]
    if settings.assign_labels == "cut":
        labels, _, arbitrary = search_cuts(hierarchy.graphs[-1], spectrum, k, settings.min_cluster_size, rng)
        labels = _carry_down(hierarchy, labels, settings.min_cluster_size)
        if is_given and settings.solver != "none" and arbitrary * (k - 1) > MOSTLY_ARBITRARY:
            clear = labels_by_eigengap(graph, k, settings.min_cluster_size, rng)
            labels, arbitrary = (labels, arbitrary) if clear is None else (clear, 0.0)
    else:
        labeler = classic.qr_labels if settings.assign_labels == "qr" else classic.kmeans_labels
        labels = labeler(embed(solution, k, settings), k, settings.seed)
    arbitrary = arbitrary if k < graph.n_nodes else None  # With a cluster for each node, no boundary was chosen.
    return Labeling(number_by_size(labels, graph.sizes), arbitrary, tuple(evidence))


def _carry_down(hierarchy: Hierarchy, labels: NDArray[np.int32], min_size: int) -> NDArray[np.int32]:
    polished = carry_down(hierarchy, labels)
    if min_size == 1 or np.bincount(polished, hierarchy.graphs[0].sizes).min() >= min_size:
        return polished
    if np.bincount(labels, hierarchy.graphs[-1].sizes).min() >= min_size:
        return labels[hierarchy.ancestors()]
    raise InputError(f"found no {labels.max() + 1} clusters of min_cluster_size {min_size:,}; lower either number")
