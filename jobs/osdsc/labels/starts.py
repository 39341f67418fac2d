"""Ways to cut a graph into more groups than are wanted, for merging to choose among their boundaries."""

import numpy as np
from numpy.typing import NDArray

from osdsc.graph import Graph
from osdsc.graph.coarsen import coarsen
from osdsc.labels import kmeans
from osdsc.labels.groups import renumber
from osdsc.labels.polish import polish
from osdsc.runtime.grouping import group_by
from osdsc.spectrum import Spectrum

_KMEANS_ROUNDS = 6


def by_eigenvectors(graph: Graph, spectrum: Spectrum, count: int, rng: np.random.Generator) -> NDArray[np.int32]:
    """Classic spectral clustering: k-means on the unit rows of `count` eigenvectors."""
    rows = spectrum.vectors[:, :count]
    rows = (rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300)).astype(np.float32, order="C")
    return polish(graph, _kmeans(rows, count, graph.volumes, rng))


def by_aggregation(graph: Graph, count: int, k: int, rng: np.random.Generator) -> NDArray[np.int32]:
    """Groups of about equal volume. Unlike eigenvectors, they are not used up by many small islands."""
    return polish(graph, coarsen(graph, count, rng, factor=2, fewest_nodes=k).ancestors())


def by_splitting(
    graph: Graph, spectrum: Spectrum, labels: NDArray[np.int32], parts: int, rng: np.random.Generator
) -> NDArray[np.int32]:
    """Each cluster in a few parts, by k-means on all the eigenvectors, with the smoother ones counting for more."""
    k = int(labels.max()) + 1
    damping = np.sqrt(spectrum.values + spectrum.values[min(k, len(spectrum.values) - 1)] + 1e-12)
    rows = spectrum.vectors * (damping[0] / damping * np.sqrt(graph.volumes.sum()))
    split, (order, starts) = labels.copy(), group_by(labels, k)
    for nodes in np.split(order, starts[1:-1]):
        split[nodes] += k * _kmeans(rows[nodes].astype(np.float32), parts, graph.volumes[nodes], rng)
    return polish(graph, renumber(split))


def at_least(graph: Graph, labels: NDArray[np.int32], k: int) -> NDArray[np.int32]:
    """Halve the largest groups until there are k. Node order follows the geometry well enough for a last resort."""
    labels = labels.copy()
    for name in range(int(labels.max()) + 1, k):
        nodes = np.flatnonzero(labels == np.bincount(labels).argmax())
        labels[nodes[len(nodes) // 2 :]] = name
    return labels


def _kmeans(
    rows: NDArray[np.float32], count: int, weights: NDArray[np.float64], rng: np.random.Generator
) -> NDArray[np.int32]:
    centers = kmeans.fit_centers(rows, count, rng, weights=weights, rounds=_KMEANS_ROUNDS)
    return renumber(kmeans.nearest_center(rows, centers))
