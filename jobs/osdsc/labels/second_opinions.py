"""Two more candidates for small data, whose boundaries may be in doubt. A larger graph averages its noise away."""

from functools import cache

import numpy as np

from osdsc.graph import Graph
from osdsc.graph.affinity import build_graph
from osdsc.graph.components import Locate, connect
from osdsc.labels import Labeling, number_by_size
from osdsc.labels.assign import assign_labels
from osdsc.labels.mixture import mixture_labels
from osdsc.labels.polish import polish
from osdsc.labels.rule import Rule
from osdsc.neighbors import Neighbors
from osdsc.settings import Clustering
from osdsc.spectrum.solve import find_eigenvectors

FEW_NEIGHBORS = 5
_MOST_NODES = 20_000
_IN_DOUBT = 0.05
_MIXTURE_DIMS = 16
_MIXTURE_CLUSTERS = 64
_AS_REAL = 0.15
_AS_VALUABLE = 1.0  # For each boundary. The search tuned its own to the graph's noise, so it gets no benefit of doubt.
_NO_VALLEYS = 0.9
_THIN_CLUSTER = 200
_FAR_CLEARER = 0.55
_TINY_DATA = 750  # Fifty clusters, none longer than a list.


def reconsider(fit: Labeling, graph: Graph, locate: Locate, neighbors: Neighbors, settings: Clustering) -> Labeling:
    """The fit, a Gaussian mixture that the graph has nothing against, or the fit with few neighbours."""
    if settings.kernel != "local" or graph.n_nodes > _MOST_NODES or fit.arbitrary is None:
        return fit
    k, arbitrary = int(fit.labels.max()) + 1, fit.arbitrary

    @cache
    def with_few() -> tuple[Labeling, int]:
        rng = np.random.default_rng(settings.seed)
        affinity = connect(build_graph(neighbors.first(FEW_NEIGHBORS), graph.sizes, settings), locate, rng)
        return assign_labels(affinity, find_eigenvectors(affinity, settings, rng), settings, rng), affinity.n_components

    if settings.n_clusters == settings.n_neighbors == "auto" and graph.n_nodes <= _TINY_DATA:
        # Clusters smaller than a list cannot be counted, however far apart they are. Shorter lists leave them islands.
        sparser, n_components = with_few()
        if k < sparser.labels.max() + 1 <= n_components and _are_small(sparser, graph):
            return _noting_few(sparser)
    if arbitrary <= _IN_DOUBT:
        return fit
    mixed = _as_mixture(fit, graph, locate, settings) if k <= _MIXTURE_CLUSTERS else None
    if mixed and (mixed.arbitrary or 0) < _NO_VALLEYS:
        return mixed
    if arbitrary > _FAR_CLEARER and graph.n_nodes <= _THIN_CLUSTER * k and settings.n_neighbors == "auto":
        # In small, thin clusters, the farther neighbours reach across every valley.
        sparser, n_components = with_few()
        if (sparser.arbitrary or 0) < arbitrary - _FAR_CLEARER:
            return _noting_few(sparser)
    return mixed or fit


def _are_small(fit: Labeling, graph: Graph) -> bool:
    return bool(np.median(np.bincount(fit.labels)) <= len(graph.indices) / graph.n_nodes)


def _noting_few(fit: Labeling) -> Labeling:
    note = f"Used only the {FEW_NEIGHBORS} nearest neighbours, which show boundaries that more would blur."
    return fit._replace(notes=(*fit.notes, note))


def _as_mixture(fit: Labeling, graph: Graph, locate: Locate, settings: Clustering) -> Labeling | None:
    points, k = np.ascontiguousarray(locate(np.arange(graph.n_nodes)), np.float32), int(fit.labels.max()) + 1
    if points.shape[1] > _MIXTURE_DIMS or not graph.volumes.all():  # Mutual edges can leave a node with none.
        return None
    labels = mixture_labels(points, graph.sizes, fit.labels, np.random.default_rng(settings.seed))
    if np.bincount(labels, graph.sizes, k).min() < settings.min_cluster_size:
        return None
    rule = Rule(graph, k, settings.min_cluster_size)
    own, mixed = rule.judge(polish(graph, fit.labels)), rule.judge(polish(graph, labels))
    if mixed.arbitrary > own.arbitrary + _AS_REAL or mixed.value < own.value - _AS_VALUABLE * (k - 1):
        return None
    note = "The clusters touch and look Gaussian, so a Gaussian mixture drew the boundaries."
    return fit._replace(labels=number_by_size(labels, graph.sizes), arbitrary=mixed.arbitrary, notes=(*fit.notes, note))
