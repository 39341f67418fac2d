import numpy as np
import pytest
from scipy import sparse
from scipy.linalg import eigh, subspace_angles
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from sklearn.metrics.cluster import contingency_matrix

from osdsc.graph.affinity import build_graph, from_matrix
from osdsc.graph.coarsen import aggregate, coarsen, contract
from osdsc.graph.components import find_components, join_components
from osdsc.labels.polish import polish
from osdsc.labels.valleys import measure
from osdsc.neighbors import exact
from osdsc.settings import Clustering
from osdsc.spectrum.multilevel import lowest_eigenvectors
from tests.core.shapes import blobs, cliques, fit


def graph_of(points, **settings):
    return build_graph(exact.nearest_others(points.astype("f4"), 10), np.ones(len(points)), Clustering(**settings))


@pytest.mark.parametrize("symmetrize", ["union", "mutual"])
@pytest.mark.parametrize(
    ("settings", "definition"),
    [
        ({"kernel": "gaussian", "sigma": 0.7}, lambda d: np.exp(-(d**2) / (2 * 0.7**2))),
        ({"kernel": "gaussian", "gamma": 3}, lambda d: np.exp(-3 * d**2)),
        ({"kernel": "laplacian", "sigma": 0.7}, lambda d: np.exp(-d / 0.7)),
        ({"kernel": "cosine", "metric": "cosine"}, lambda d: 1 - d**2 / 2),
        ({"kernel": "connectivity"}, np.ones_like),
    ],
)
def test_affinity_follows_its_definition(rng, settings, definition, symmetrize):
    points = rng.normal(size=(300, 4))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    distances = cdist(points, points)
    ranks = distances.argsort(axis=1).argsort(axis=1)
    listed = (ranks > 0) & (ranks <= 10)
    expected = definition(distances) * (listed | listed.T if symmetrize == "union" else listed & listed.T)
    graph = graph_of(points, symmetrize=symmetrize, **settings)
    np.testing.assert_allclose(graph.dense(), expected, atol=1e-5)
    np.testing.assert_allclose(graph.volumes, expected.sum(axis=1), atol=1e-4)


def test_the_local_kernel_is_symmetric_and_has_no_scale(rng):
    points = rng.normal(size=(300, 12))
    weights = graph_of(points).dense()
    np.testing.assert_allclose(weights, weights.T, rtol=1e-4)
    np.testing.assert_allclose(weights, graph_of(points * 4096).dense(), rtol=1e-4)


def test_contracting_is_the_galerkin_product(rng):
    graph = graph_of(rng.normal(size=(2000, 3)))
    groups = aggregate(graph, rng)
    members = np.eye(groups.max() + 1)[groups]
    expected = members.T @ graph.dense() @ members
    coarse = contract(graph, groups)
    assert coarse.n_nodes < graph.n_nodes / 3
    np.testing.assert_allclose(coarse.volumes, expected.sum(axis=1), rtol=1e-5)
    np.testing.assert_allclose(coarse.dense(), expected - np.diag(np.diag(expected)), rtol=1e-5)


def test_coarsening_keeps_clusters_apart(rng):
    points, truth = blobs(rng, [3000, 3000, 30], apart=9)
    groups = coarsen(graph_of(points), 100, rng).ancestors()
    assert groups.max() < 100
    assert contingency_matrix(truth, groups).max(axis=0).sum() >= len(truth) - 5


@pytest.mark.parametrize("n", [500, 300_000])
def test_components_are_those_that_scipy_finds(rng, n):
    matrix = sparse.random_array((n, n), density=0.6 / n, rng=rng)
    count, expected = connected_components(matrix, directed=False)
    assert count > 50
    assert np.array_equal(find_components(from_matrix(matrix)), expected)


def test_joining_leaves_one_component_and_weakens_with_distance(rng):
    points = (rng.normal(size=(150, 2)) + np.repeat([0, 30, 300], 50)[:, None]).astype("f4")
    graph = graph_of(points)
    joined = join_components(graph, find_components(graph), lambda nodes: points[nodes], rng)
    links = contract(joined, np.repeat(np.arange(3, dtype="i4"), 50)).dense()
    assert links[0, 1] > 5 * links[1, 2] > links[0, 2] == 0


@pytest.mark.parametrize("dims", [3, 8])
def test_multilevel_eigenpairs_are_those_of_dense_eigh(rng, dims):
    graph = graph_of(blobs(rng, [600] * 3, dims, apart=4)[0])
    affinity, degrees = graph.dense(), np.diag(graph.volumes)
    values, vectors = eigh(degrees - affinity, degrees, subset_by_index=(0, 5))
    spectrum = lowest_eigenvectors(graph, 16, rng)
    np.testing.assert_allclose(spectrum.values[:6], values, rtol=0.1, atol=2e-4)
    assert subspace_angles(spectrum.vectors[:, :3], vectors[:, :3]).max() < 0.1
    assert spectrum.residual < 0.02


@pytest.mark.parametrize("laplacian", ["symmetric", "random_walk", "unnormalized"])
def test_the_embedding_is_an_eigenbasis_of_the_chosen_laplacian(rng, laplacian):
    points = blobs(rng, [500] * 3, 4, apart=4)[0].astype("f4")
    affinity = graph_of(points).dense()
    degrees = affinity.sum(axis=1)
    values, vectors = eigh(np.diag(degrees) - affinity, np.diag(degrees ** (laplacian != "unnormalized")))
    expected = vectors[:, :3] * np.sqrt(degrees[:, None]) ** (laplacian == "symmetric")
    found = fit(points, 3, n_neighbors=10, laplacian=laplacian, assign_labels="qr")
    assert subspace_angles(found.embedding(), expected).max() < 0.1
    np.testing.assert_allclose(found.eigenvalues[1:3], values[1:3], rtol=0.1)


@pytest.mark.parametrize(("apart", "low", "high"), [(0, 0.8, 1.8), (4, 0.2, 0.7), (12, 0, 0.05)])
def test_a_valley_level_follows_the_density_between_two_sides(rng, apart, low, high):
    points = rng.normal(size=(4000, 5))
    points[:, 0] += apart * (np.arange(4000) % 2 - 0.5)
    graph = graph_of(points)
    sides = polish(graph, (points[:, 0] > 0).astype("i4"))
    split = np.count_nonzero(sides == 0)
    assert low < measure(graph, np.argsort(sides).astype("i4"), np.array([[0, split, split, 4000]]))[0, 0] < high


def test_polishing_returns_strays_but_moves_no_frozen_node():
    affinity, truth = cliques(2, 10)
    labels = truth.astype("i4")
    labels[[0, 19]] = 1, 0
    assert np.array_equal(polish(from_matrix(affinity), labels), truth)
    assert polish(from_matrix(affinity), labels, n_movable=10)[[0, 19]].tolist() == [0, 0]
