import numpy as np
import pytest
from scipy import linalg, sparse
from sklearn.neighbors import kneighbors_graph

from osdsc.settings import Clustering
from osdsc.spectrum.classic import solve

SOLVERS = ["arpack", "lobpcg", "svd", "nystrom"]


def neighbor_graph(points):
    graph = kneighbors_graph(points, 8, mode="distance")
    graph.data = np.exp(-((graph.data / graph.data.mean()) ** 2))
    return sparse.csr_array(graph.maximum(graph.T))


def blobs(count, rows, spacing):
    return np.random.default_rng(0).normal(size=(count * rows, 8)) + spacing * np.eye(count, 8).repeat(rows, 0)


def chain(n_nodes):
    return sparse.diags_array([np.ones(n_nodes - 1)] * 2, offsets=[-1, 1]).tocsr()


def weakly_joined_copies():
    """Six equal thick graphs: five eigenvalues that are tiny and almost the same."""
    copies = sparse.block_diag([neighbor_graph(blobs(1, 150, 0))] * 6)
    return sparse.csr_array(copies + 1e-8 * sparse.kron(np.ones((6, 6)) - np.eye(6), sparse.eye_array(150)))


GRAPHS = {
    "thick": lambda: neighbor_graph(blobs(4, 200, 3)),
    "thin": lambda: neighbor_graph(np.random.default_rng(0).random((600, 2))),
    "three components": lambda: neighbor_graph(blobs(3, 150, 30)),
    "eight components": lambda: neighbor_graph(blobs(8, 50, 30)),
    "bipartite path": lambda: chain(250),
    "repeated eigenvalues": weakly_joined_copies,
    "tiny": lambda: chain(6),
}


def definition(affinity, laplacian):
    """The pencil (L, M) whose eigenpairs L v = lambda M v are wanted."""
    weights = affinity.toarray()
    degrees = weights.sum(axis=1)
    plain, identity = np.diag(degrees) - weights, np.eye(len(degrees))
    return {
        "unnormalized": (plain, identity),
        "symmetric": (plain / np.sqrt(np.outer(degrees, degrees)), identity),
        "random_walk": (plain, np.diag(degrees)),
    }[laplacian]


def check(affinity, solver, laplacian):
    values, vectors, residual = solve(affinity, 6, Clustering(solver=solver, laplacian=laplacian, assign_labels="qr"))
    matrix, mass = definition(affinity, laplacian)
    expected = linalg.eigh(matrix, mass, eigvals_only=True, subset_by_index=(0, 5))
    sampled = solver == "nystrom"
    np.testing.assert_allclose(values, expected, rtol=0.02 if sampled else 1e-4, atol=1e-5 if sampled else 1e-6)
    assert residual < (0.05 if sampled else 1e-4)
    np.testing.assert_allclose(vectors.T @ mass @ vectors, np.eye(6), atol=1e-8)
    assert np.abs(matrix @ vectors - mass @ vectors * values).max() < (1e-2 if sampled else 1e-4)


@pytest.mark.parametrize("graph", GRAPHS)
@pytest.mark.parametrize("solver", SOLVERS)
def test_eigenpairs_match_a_dense_solve(solver, graph):
    check(GRAPHS[graph](), solver, "symmetric")


@pytest.mark.parametrize("laplacian", ["random_walk", "unnormalized"])
@pytest.mark.parametrize("solver", SOLVERS)
def test_other_laplacians(solver, laplacian):
    check(GRAPHS["thin"](), solver, laplacian)


@pytest.mark.parametrize("solver", SOLVERS)
def test_seeds_agree_on_signs(solver):
    first, second = (solve(GRAPHS["thick"](), 3, Clustering(solver=solver, seed=seed))[1] for seed in (0, 1))
    np.testing.assert_allclose(first, second, atol=0.01)
