"""The tiny components of a user's graph, which no edge ties to any other cluster."""

import numpy as np
from numpy.typing import NDArray

from osdsc.graph.components import Affinity
from osdsc.settings import Clustering

_TINY = 0.1  # Of the largest component in its cluster, and of all nodes together.


def find_islets(affinity: Affinity, settings: Clustering) -> NDArray[np.bool_]:
    """The nodes of small components that are too many to leave out, as among matched records. Each is a cluster."""
    sizes = np.bincount(affinity.components, affinity.graph.sizes)
    are_small = (settings.min_cluster_size <= sizes) & (
        sizes < min(sizes.max() ** 0.5, settings.max_cluster_size or np.inf)
    )
    islets = are_small[affinity.components]
    has_room = not settings.has_ceiling and settings.min_clusters <= np.count_nonzero(~islets)
    return islets & (has_room and sizes[are_small].sum() > _TINY * sizes.sum())


def find_strays(affinity: Affinity, labels: NDArray[np.int32], settings: Clustering) -> NDArray[np.bool_]:
    """The nodes of the smallest such components, up to a bound. No cluster is left too small by their going."""
    components, counts = affinity.components, affinity.graph.sizes
    sizes, clusters, largest = (
        np.bincount(components, counts),
        np.empty(affinity.n_components, np.int32),
        np.zeros(labels.max() + 1),
    )
    clusters[components] = labels
    np.maximum.at(largest, labels, sizes[components])
    is_whole = np.bincount(components, labels != clusters[components]) == 0
    tiny = np.flatnonzero(is_whole & (sizes < _TINY * largest[clusters]))
    tiny = tiny[np.argsort(sizes[tiny], kind="stable")]
    strays = np.isin(components, tiny[np.cumsum(sizes[tiny]) <= _TINY * counts.sum()])
    return strays & (np.bincount(labels, counts * ~strays) >= settings.min_cluster_size)[labels]
