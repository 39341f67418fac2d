"""Coarser levels, each made by clustering the clusters of the one below, so that they nest exactly."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from osdsc.graph.coarsen import Hierarchy, contract
from osdsc.graph.components import Affinity, find_components
from osdsc.labels import number_by_size
from osdsc.labels.problem import Problem
from osdsc.spectrum import NO_SPECTRUM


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


def _of_clusters(affinity: Affinity, labels: NDArray[np.int32], seed: int) -> Affinity:
    graph = contract(affinity.graph, labels)
    clusters = Problem(affinity, Hierarchy([affinity.graph, graph], [labels]), NO_SPECTRUM, seed, affinity.dimension)
    components = find_components(graph)
    return affinity._replace(
        graph=graph, components=components, locate=lambda some: clusters.features[some], of_short_lists=()
    )
