"""Coarser levels, each made by clustering the clusters of the one below, so that they nest exactly."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from osdsc.graph.coarsen import SOLVED_NODES, Hierarchy, contract
from osdsc.graph.components import Affinity, find_components
from osdsc.labels import number_by_size
from osdsc.labels.problem import Problem
from osdsc.spectrum import NO_SPECTRUM

_FAR_APART = 3


def coarser_levels(
    affinity: Affinity,
    labels: NDArray[np.int32],
    ks: list[int],
    cut: Callable[[Affinity, int], NDArray[np.int32]],
    seed: int,
) -> dict[int, NDArray[np.int32]]:
    """For each k, the cluster that each of the finest is part of. `cut` labels the nodes of a graph."""
    parents, above = {}, np.arange(labels.max() + 1, dtype=np.int32)
    for k in sorted(ks, reverse=True):
        affinity = _of_clusters(affinity, labels, seed)
        labels = number_by_size(cut(affinity, k), affinity.graph.sizes)
        parents[k] = above = labels[above]
    return parents


def levels_among_components(affinity: Affinity, seed: int) -> list[int]:
    """Each k at which the components fall into groups that lie far apart. No edge can show that, so distances do."""
    from scipy.cluster.hierarchy import linkage

    count = affinity.n_components
    if affinity.origin != "rows" or not 2 < count <= SOLVED_NODES:
        return []
    distances = linkage(_of_clusters(affinity, affinity.components, seed).locate(np.arange(count)), "average")[::-1, 2]
    return [k for k in range(2, count // 2 + 1) if distances[k - 2] > _FAR_APART * distances[k - 1]]


def _of_clusters(affinity: Affinity, labels: NDArray[np.int32], seed: int) -> Affinity:
    graph = contract(affinity.graph, labels)
    clusters = Problem(affinity, Hierarchy([affinity.graph, graph], [labels]), NO_SPECTRUM, seed, affinity.dimension)
    components = find_components(graph)
    return affinity._replace(
        graph=graph, components=components, locate=lambda some: clusters.features[some], of_short_lists=()
    )
