"""The solver and Laplacian that the settings name, behind one form of answer.

A `Spectrum` here holds vectors that are constant on a well-separated cluster: for the symmetric Laplacian, D^-1/2 u.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from osdsc.graph import Graph
from osdsc.graph.coarsen import SOLVED_NODES, Hierarchy, coarsen, contract
from osdsc.graph.components import Affinity
from osdsc.settings import Clustering
from osdsc.spectrum import NO_SPECTRUM, Spectrum, multilevel

NODES_PER_CLUSTER = 16
_GIVEN_NODES = 50_000  # A user's graph may have no geometry, and then coarsening mixes its clusters.
_VECTORS = (16, 48)


class Solution(NamedTuple):
    """The graph's levels, and the spectrum of the coarsest. Under `solver: none` that holds no vectors."""

    hierarchy: Hierarchy
    spectrum: Spectrum


def surplus_count(k: int) -> int:
    """How many groups to make, for merging to choose among their boundaries."""
    return max(3 * k, _VECTORS[0])


def find_eigenvectors(affinity: Affinity, settings: Clustering, rng: np.random.Generator) -> Solution:
    """The eigenvectors stage: on a graph that is coarsened for the cut search, and whole for the classic labelers."""
    hierarchy, count = Hierarchy([affinity.graph], []), min(surplus_count(settings.most_clusters), _VECTORS[1])
    if settings.assign_labels == "cut":
        hierarchy = _shrink(affinity, settings, rng)
    elif settings.n_clusters != "auto":
        count = settings.n_clusters
    return Solution(hierarchy, solve(hierarchy.graphs[-1], count, settings, rng))


def _shrink(affinity: Affinity, settings: Clustering, rng: np.random.Generator) -> Hierarchy:
    """Coarsen to a size that suits k, and on to one at which eigenvectors are cheap.

    Islands that are all far smaller than a cluster can be become single nodes.
    """
    hierarchy, k = Hierarchy([affinity.graph], []), settings.most_clusters
    largest_island = np.bincount(affinity.components, affinity.graph.sizes).max() / affinity.graph.sizes.sum()
    if affinity.origin == "rows" and settings.has_ceiling and largest_island * surplus_count(k) < 1:
        hierarchy = Hierarchy([affinity.graph, contract(affinity.graph, affinity.components)], [affinity.components])
    solved = SOLVED_NODES if affinity.origin == "rows" else _GIVEN_NODES
    for most_nodes in max(NODES_PER_CLUSTER * k, solved), solved:
        graphs, parents = coarsen(hierarchy.graphs[-1], most_nodes, rng)
        hierarchy = Hierarchy(hierarchy.graphs + graphs[1:], hierarchy.parents + parents)
    return hierarchy


def solve(graph: Graph, count: int, settings: Clustering, rng: np.random.Generator) -> Spectrum:
    if settings.solver == "none":
        return NO_SPECTRUM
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
    if count > len(spectrum.values):
        depth = sum(graph.n_nodes >= count for graph in hierarchy.graphs[1:])
        hierarchy = Hierarchy(hierarchy.graphs[: depth + 1], hierarchy.parents[:depth])
        spectrum = solve(hierarchy.graphs[-1], count, settings, np.random.default_rng(settings.seed))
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
