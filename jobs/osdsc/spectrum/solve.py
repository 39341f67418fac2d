"""The solver and Laplacian that the settings name, behind one form of answer.

A `Spectrum` here holds vectors that are constant on a well-separated cluster: for the symmetric Laplacian, D^-1/2 u.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from osdsc.graph import Graph
from osdsc.graph.coarsen import Hierarchy, coarsen, contract
from osdsc.graph.components import Affinity
from osdsc.settings import Clustering
from osdsc.spectrum import Spectrum, multilevel

_SOLVED_NODES = (1000, 4000)
_NODES_PER_CLUSTER = (16, 200)
_ISLANDS_PER_CLUSTER = 4


class Solution(NamedTuple):
    """The graph's levels, and the spectrum of the coarsest. Under `solver: none` that holds no vectors."""

    hierarchy: Hierarchy
    spectrum: Spectrum


def vectors_wanted(k: int) -> int:
    return max(min(3 * k, k + 40), 16, int(1.1 * k))


def vectors_to_count(most: int) -> int:
    return most + most // 4 + 2


def find_eigenvectors(affinity: Affinity, settings: Clustering, rng: np.random.Generator) -> Solution:
    """The eigenvectors stage: on a graph that is coarsened for the default method, and whole for the others."""
    most, searching = min(settings.most_clusters, affinity.graph.n_nodes), settings.assign_labels == "cut"
    hierarchy = Hierarchy([affinity.graph], [])
    if searching and settings.solver in ("multilevel", "none"):
        hierarchy = _shrink(affinity, most, rng)
    count = vectors_to_count(most) if settings.n_clusters == "auto" else vectors_wanted(most) if searching else most
    return Solution(hierarchy, solve(hierarchy.graphs[-1], count, settings, rng))


def _shrink(affinity: Affinity, k: int, rng: np.random.Generator) -> Hierarchy:
    """Coarsen to a size at which a wide search is cheap. Islands, if all are tiny, become single nodes."""
    graph, components, origin = affinity
    most_nodes = max(int(np.clip(_NODES_PER_CLUSTER[1] * k, *_SOLVED_NODES)), _NODES_PER_CLUSTER[0] * k)
    if origin == "given" or np.bincount(components, graph.sizes).max() * k * _ISLANDS_PER_CLUSTER > graph.sizes.sum():
        return coarsen(graph, most_nodes, rng, fewest_nodes=2 * k)
    graphs, parents = coarsen(contract(graph, components), most_nodes, rng, fewest_nodes=2 * k)
    return Hierarchy([graph, *graphs], [components, *parents])


def solve(graph: Graph, count: int, settings: Clustering, rng: np.random.Generator) -> Spectrum:
    if settings.solver == "none":
        return Spectrum(np.empty(0), np.empty((graph.n_nodes, 0)))
    count = min(count, graph.n_nodes)
    if settings.solver == "multilevel":
        return multilevel.lowest_eigenvectors(_with_masses(graph, settings), count, rng)
    from scipy import sparse

    from osdsc.spectrum import classic

    inner = sparse.diags_array(np.maximum(graph.volumes - graph.degrees(), 0))
    values, vectors, residual = classic.solve(graph.to_scipy() + inner, count, settings)
    if settings.laplacian == "symmetric":
        vectors = vectors / np.sqrt(graph.volumes[:, None])
    return Spectrum(values, vectors, residual)


def embed(solution: Solution, count: int, settings: Clustering) -> NDArray[np.float32]:
    """The first `count` eigenvectors of the chosen Laplacian on the finest graph, from those on the coarsest."""
    hierarchy, spectrum = solution
    graphs = [_with_masses(graph, settings) for graph in hierarchy.graphs]
    _, vectors = multilevel.refine(
        Hierarchy(graphs, hierarchy.parents), spectrum.values[:count], spectrum.vectors[:, :count]
    )
    if settings.laplacian == "symmetric":
        vectors = vectors * np.sqrt(graphs[0].volumes[:, None])
    largest = vectors[np.abs(vectors).argmax(axis=0), np.arange(vectors.shape[1])]
    return (vectors * np.sign(largest)).astype(np.float32, order="C")  # A fixed sign lets two runs be compared.


def _with_masses(graph: Graph, settings: Clustering) -> Graph:
    return graph._replace(volumes=graph.sizes) if settings.laplacian == "unnormalized" else graph
