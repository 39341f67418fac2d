"""The solver and Laplacian that the settings name, behind one form of answer.

A `Spectrum` here holds vectors that are constant on a well-separated cluster: for the symmetric Laplacian, D^-1/2 u.
"""

import numpy as np
from numpy.typing import NDArray

from osdsc.graph import Graph
from osdsc.graph.coarsen import Hierarchy
from osdsc.settings import Clustering
from osdsc.spectrum import Spectrum, multilevel


def solve(graph: Graph, count: int, settings: Clustering, rng: np.random.Generator) -> Spectrum | None:
    if settings.solver == "none":
        return None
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


def embed(hierarchy: Hierarchy, spectrum: Spectrum, count: int, settings: Clustering) -> NDArray[np.float32]:
    """The first `count` eigenvectors of the chosen Laplacian on the finest graph, from those on the coarsest."""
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
