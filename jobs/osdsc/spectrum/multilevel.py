"""Eigenvectors from coarse to fine, which costs the same however small the gaps between eigenvalues are.

It solves L x = value * M x, with the node volumes as M: the random-walk form of the normalised Laplacian.
"""

import numpy as np
from numpy.typing import NDArray

from osdsc.graph import Graph
from osdsc.graph.coarsen import Hierarchy, coarsen
from osdsc.runtime.kernels import DoubleRows, Doubles, Floats, Ints, Longs, OutDoubleRows, kernel
from osdsc.runtime.threads import in_blocks
from osdsc.spectrum import Spectrum

_DENSE_NODES = 320
_DEGREE = 8
_EXTRA_ROUNDS = 3
_GOOD_RESIDUAL = 0.02
_BLOCK = 1024


def lowest_eigenvectors(graph: Graph, count: int, rng: np.random.Generator) -> Spectrum:
    """About `count` eigenpairs, with vectors orthonormal under the volumes."""
    count = min(count, graph.n_nodes)
    hierarchy = coarsen(graph, max(_DENSE_NODES, 3 * count), rng, factor=5, fewest_nodes=count)
    values, vectors = refine(hierarchy, *_solve_densely(hierarchy.graphs[-1], count))
    # Coarse graphs say little about a graph with no geometry, such as a social network. It needs more filtering.
    for _ in range(_EXTRA_ROUNDS):
        if (residual := _residual(graph, values, vectors)) < _GOOD_RESIDUAL:
            return Spectrum(values, vectors, residual)
        values, vectors = _rayleigh_ritz(graph, _smooth(graph, vectors, values[-1]))
    return Spectrum(values, vectors, _residual(graph, values, vectors))


def _residual(graph: Graph, values: NDArray[np.float64], vectors: NDArray[np.float64]) -> float:
    """The worst among the lower half of the pairs. The upper half is there to speed their convergence."""
    lower = np.ascontiguousarray(vectors[:, : len(values) // 2 + 1])
    errors = _step(graph, lower, 1.0, 0.0) - lower * values[: lower.shape[1]]
    return float(np.sqrt(graph.volumes @ errors**2).max())


def refine(
    hierarchy: Hierarchy, values: NDArray[np.float64], vectors: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Eigenpairs of the finest graph from those of the coarsest."""
    for graph, parents in hierarchy.descent():
        values, vectors = _rayleigh_ritz(graph, _smooth(graph, vectors.take(parents, axis=0), values[-1]))
    return values, vectors


def _solve_densely(graph: Graph, count: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    affinity, scale = graph.dense(), graph.volumes**-0.5
    values, vectors = np.linalg.eigh((np.diag(affinity.sum(axis=1)) - affinity) * scale * scale[:, None])
    return np.maximum(values[:count], 0), np.ascontiguousarray(vectors[:, :count] * scale[:, None])


def _smooth(graph: Graph, vectors: NDArray[np.float64], wanted: float) -> NDArray[np.float64]:
    """A Chebyshev filter: it damps the spectrum above the wanted part, where prolonging put its error."""
    top = 2 * float((graph.degrees() / graph.volumes).max()) or 1.0
    bottom = float(np.clip(wanted, top / (2 * _DEGREE**2), top / 2))
    center, half_width = (top + bottom) / 2, (top - bottom) / 2
    previous, current = vectors, _step(graph, vectors, -1 / half_width, center / half_width)
    for _ in range(_DEGREE - 1):
        previous, current = current, _step(graph, current, -2 / half_width, 2 * center / half_width, previous)
    return current


def _rayleigh_ritz(graph: Graph, vectors: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    images = _step(graph, vectors, 1.0, 0.0)

    def products(start: int, stop: int) -> NDArray[np.float64]:
        weighted = vectors[start:stop].T * graph.volumes[start:stop]
        return np.stack([weighted @ vectors[start:stop], weighted @ images[start:stop]])

    mass, stiffness = np.sum(in_blocks(products, graph.n_nodes, 4 * _BLOCK), axis=0)
    lengths, directions = np.linalg.eigh(mass)
    whiten = directions / np.sqrt(np.maximum(lengths, 1e-14 * lengths[-1]))
    values, rotation = np.linalg.eigh(whiten.T @ stiffness @ whiten)
    rotation = whiten @ rotation
    in_blocks(lambda start, stop: np.matmul(vectors[start:stop], rotation, images[start:stop]), len(images), _BLOCK)
    return np.maximum(values, 0), images


def _step(
    graph: Graph, vectors: NDArray[np.float64], scale: float, shift: float, spent: NDArray[np.float64] | None = None
) -> NDArray[np.float64]:
    """`scale * L x / volume + shift * x - spent`, written over `spent`."""
    result = np.zeros(vectors.shape) if spent is None else spent
    in_blocks(
        lambda start, stop: _apply_laplacian(*graph.edges, graph.volumes, vectors, scale, shift, start, stop, result),
        graph.n_nodes,
        _BLOCK,
    )
    return result


@kernel
def _apply_laplacian(
    indptr: Longs,
    indices: Ints,
    weights: Floats,
    volumes: Doubles,
    vectors: DoubleRows,
    scale: float,
    shift: float,
    start: int,
    stop: int,
    result: OutDoubleRows,
) -> None:
    count = vectors.shape[1]
    pulls = np.empty(count)
    for node in range(start, stop):
        degree = 0.0
        for column in range(count):
            pulls[column] = 0
        for edge in range(indptr[node], indptr[node + 1]):
            other, weight = np.uint32(indices[edge]), np.float64(weights[edge])
            degree += weight
            for column in range(count):
                pulls[column] += weight * vectors[other, column]
        factor = scale / volumes[node]
        for column in range(count):
            own = vectors[node, column]
            result[node, column] = factor * (degree * own - pulls[column]) + shift * own - result[node, column]
