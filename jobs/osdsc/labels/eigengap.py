"""Clusters of a user's own graph, told by an eigengap.

A dense or random graph has no geometry: walkers cross every boundary at once, so it shows no valleys, and coarsening
mixes its clusters. Its clusters show instead as eigenvalues that stand clear of the crowded rest.
"""

import numpy as np
from numpy.typing import NDArray

from osdsc.graph import Graph
from osdsc.labels.polish import polish
from osdsc.spectrum.multilevel import lowest_eigenvectors

_CROWD = 4
_LEAST_GAP = 0.02
_CLEAR = 3.0  # Times the spread of the crowd.
_MOST_VALUES = 2**24


def clear_gaps(values: NDArray[np.float64]) -> NDArray[np.intp]:
    """Each k whose lowest k eigenvalues stand clear of the next few."""
    ks = np.arange(2, len(values) - _CROWD)
    return ks[values[ks] - values[ks - 1] > np.maximum(_CLEAR * (values[ks + _CROWD] - values[ks]), _LEAST_GAP)]


def labels_by_eigengap(graph: Graph, k: int, min_size: int, rng: np.random.Generator) -> NDArray[np.int32] | None:
    """Classic spectral clustering of the uncoarsened graph, if its eigenvalues say that it has k clusters."""
    from osdsc.labels.classic import qr_labels

    count = k + 2 * _CROWD
    if graph.n_nodes * count > _MOST_VALUES:
        return None
    values, vectors, _ = lowest_eigenvectors(graph, count, rng)
    if k not in clear_gaps(values):
        return None
    labels = polish(graph, qr_labels(vectors[:, :k].astype(np.float32), k, int(rng.integers(2**31))))
    return labels if np.bincount(labels, graph.sizes, k).min() >= min_size else None
