"""Inputs that break spectral clustering in the field, all under default settings."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.datasets import load_digits, load_iris
from sklearn.metrics.pairwise import rbf_kernel

from osdsc.errors import InputError
from tests.core.shapes import HARD, ari, blobs, cliques, communities, fit, fit_graph, tiny_clusters, touching


@pytest.mark.parametrize("name", HARD)
def test_hard_input(rng, name):
    points, truth = HARD[name](rng)
    assert ari(fit(points, truth.max() + 1), truth) > 0.9


def test_three_hundred_touching_clusters(rng):
    points, truth = touching(rng)
    assert ari(fit(points, 300), truth) > 0.85


@pytest.mark.parametrize(("load", "least"), [(load_digits, 0.7), (load_iris, 0.85)])
def test_real_data(load, least):
    points, truth = load(return_X_y=True)
    assert ari(fit(points, truth.max() + 1), truth) > least


def test_separate_blobs_raise_no_doubt_and_noise_does(rng):
    points, truth = blobs(rng, [100, 400, 200, 300])
    found = fit(points, 4)
    assert (ari(found, truth), found.doubts, found.n_components) == (1, [], 4)
    assert np.bincount(found.labels).tolist() == [400, 300, 200, 100]
    assert "no clear valley" in fit(rng.random((3000, 10)), 4).doubts[0]


def test_more_components_than_clusters_splits_none(rng):
    points, truth = blobs(rng, [100] * 8)
    found = fit(points, 3)
    assert (found.n_components, found.labels.max()) == (8, 2)
    assert len(set(zip(truth, found.labels, strict=True))) == 8


@pytest.mark.parametrize("solver", ["multilevel", "none"])
@pytest.mark.parametrize(("n", "k"), [(1, 1), (2, 2), (5, 5), (300, 1), (300, 40), (300, 299), (2000, 200)])
def test_every_cluster_asked_for_is_there(rng, n, k, solver):
    assert set(fit(rng.random((n, 2)), k, solver=solver).labels) == set(range(k))


def test_too_many_clusters_are_refused(rng):
    with pytest.raises(InputError, match="k = 6 clusters from 5 rows"):
        fit(rng.random((5, 3)), 6)
    with pytest.raises(InputError, match="k = 3 clusters from 1 distinct row"):
        fit(np.ones((100, 5)), 3)


def test_a_cluster_for_each_distinct_row_raises_no_doubt():
    assert fit(np.eye(3).repeat(30, 0), 3).doubts == []


def test_fewer_rows_than_neighbours(rng):
    points, truth = blobs(rng, [4, 4])
    assert ari(fit(points, 2, n_neighbors=40), truth) == ari(fit(points, 2), truth) == 1


def test_rows_of_zeros_are_left_out_under_cosine(rng):
    points, _ = blobs(rng, [100] * 3)
    points[::50] = 0
    found = fit(points, 3, metric="cosine")
    assert np.flatnonzero(found.labels < 0).tolist() == list(range(0, 300, 50))
    assert "Left out 6 rows of zeros" in found.notes[-1]


def test_a_gamma_that_empties_the_graph_is_named(rng):
    with pytest.raises(InputError, match="gamma=1 "):
        fit(blobs(rng, [100] * 2, 2000)[0], 2, kernel="gaussian", gamma=1, project="none")


def test_min_cluster_size_overrules_a_speck(rng):
    assert np.bincount(fit(blobs(rng, [2000, 20], 2)[0], 2, min_cluster_size=100).labels).min() >= 100


def test_threads_change_nothing(rng):
    points = rng.random((100_000, 2))
    assert np.array_equal(fit(points, 8, threads=1).labels, fit(points, 8, threads=3).labels)


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(
    sizes=st.lists(st.integers(20, 300), min_size=2, max_size=5),
    dims=st.sampled_from([5, 30]),
    exponent=st.integers(-30, 30),
    offset=st.sampled_from([0, 1e3, 1e6]),
    dtype=st.sampled_from(["f4", "f8"]),
    seed=st.integers(0, 99),
)
def test_scale_offset_and_order_change_no_clear_clustering(sizes, dims, exponent, offset, dtype, seed):
    rng = np.random.default_rng(seed)
    points, truth = blobs(rng, sizes, dims, apart=25)
    order = rng.permutation(len(truth))
    assert ari(fit(((points + offset) * 10.0**exponent).astype(dtype)[order], len(sizes), seed=seed), truth[order]) == 1


@pytest.mark.parametrize(
    "name",
    [
        "moons",
        "noise-free rings",
        "uneven noise in many dimensions",
        "seventy blobs on a grid",
        "two bumps on a line",
        "five specks beside a blob",
        "counts and amounts",
    ],
)
def test_auto_finds_k(rng, name):
    points, truth = HARD[name](rng)
    assert fit(points, "auto").labels.max() == truth.max()


def test_auto_counts_clusters_that_are_shorter_than_a_list(rng):
    points, truth = tiny_clusters(rng, 10, 10)
    assert ari(fit(points, "auto"), truth) == 1


def test_mutual_edges_may_leave_a_row_with_none(rng):
    points = np.r_[rng.normal(size=(150, 3)), [[1e3] * 3]]
    assert set(fit(points, 2, symmetrize="mutual").labels) == {0, 1}


def test_auto_shows_its_evidence(rng):
    points, truth = blobs(rng, [200] * 5, apart=11)
    found = fit(points, "auto")
    ks, shares = zip(*found.k_evidence, strict=True)
    assert (ks[0], len(ks), ari(found, truth)) == (5, 5, 1)
    assert shares[0] > 0.5 > shares[1] >= shares[-1]
    assert found.eigenvalues[4] < 0.1 * found.eigenvalues[5]


def test_isolated_nodes_are_left_out():
    affinity, truth = cliques(2, 50)
    found = fit_graph(np.pad(affinity, (0, 3)), 2)
    assert (ari(found, truth), found.labels[-3:].tolist()) == (1, [-1] * 3)
    assert found.embedding().shape == (103, 2)


@pytest.mark.parametrize(("sizes", "inside", "between"), [([1000] * 2, 0.1, 0.06), ([1000, 100, 30], 0.3, 0.002)])
def test_communities_of_a_dense_graph(rng, sizes, inside, between):
    affinity, truth = communities(rng, sizes, inside, between)
    found = fit_graph(affinity, len(sizes))
    assert ari(found, truth) > 0.98
    assert not found.doubts


def test_auto_counts_the_clusters_of_a_wide_kernel(rng):
    points, truth = blobs(rng, [100] * 3, apart=10)
    assert ari(fit_graph(rbf_kernel(points, gamma=0.005), "auto"), truth) == 1


@pytest.mark.parametrize(("pairs", "k"), [(2, 3), (30, 3), (30, "auto")])
def test_tiny_components_take_no_cluster_from_real_communities(rng, pairs, k):
    affinity, truth = communities(rng, [400] * 3, 0.05, 0.003)
    found = fit_graph(sparse.block_diag([affinity, cliques(pairs, 2)[0]]), k)
    assert ari(found, truth) > 0.98
    assert (set(found.labels[1200:]), found.n_components) == ({-1}, pairs + 1)


def test_a_small_component_beats_a_cut_through_a_random_graph(rng):
    affinity = sparse.block_diag([communities(rng, [1000], 0.012, 0)[0], cliques(1, 20)[0]])
    assert ari(fit_graph(affinity, 2), np.repeat([0, 1], [1000, 20])) > 0.9


@pytest.mark.parametrize("sizes", [[300, 3], [300, 300, 3]])
def test_a_tiny_component_beats_a_cut_through_a_clique(sizes):
    truth = np.arange(len(sizes)).repeat(sizes)
    assert ari(fit_graph(truth[:, None] == truth, len(sizes)), truth) == 1


def test_three_nodes():
    assert fit_graph(np.array([[0, 1, 0.01], [1, 0, 0.01], [0.01, 0.01, 0]]), 2).labels.tolist() == [0, 0, 1]


@pytest.mark.parametrize("form", [np.triu, sparse.csr_array, lambda matrix: 1e-200 * matrix])
def test_a_graph_may_be_one_sided_sparse_or_faint(form):
    affinity, truth = cliques(3, 20)
    assert ari(fit_graph(form(affinity + 0.01), 3), truth) == 1


def test_bipartite_and_path_graphs():
    affinity, truth = cliques(2, 40)
    sides = np.arange(80) % 2
    assert ari(fit_graph((affinity + 0.01) * (sides[:, None] != sides), 2), truth) == 1
    labels = fit_graph(sparse.eye_array(9000, k=1), 3).labels
    assert np.count_nonzero(np.diff(labels)) == 2
    assert np.bincount(labels).min() > 1800


def test_two_large_stars():
    leaves = np.arange(2, 40_000)
    stars = sparse.coo_array((np.ones(len(leaves)), (leaves % 2, leaves)), (40_000, 40_000))
    assert ari(fit_graph(stars, 2), np.arange(40_000) % 2) == 1


def test_a_graph_of_many_small_components_splits_none():
    truth = np.arange(24_000) // 3
    labels = fit_graph(sparse.diags_array(np.diff(truth) == 0, offsets=1, dtype=float), 4).labels
    assert len(set(zip(truth, labels, strict=True))) == 8000
    assert labels.max() == 3


@pytest.mark.parametrize(
    ("affinity", "cause"),
    [(cliques(2, 10)[0] - 0.6, "non-negative"), (np.ones((3, 4)), "square"), (np.eye(4), "0 nodes that have an edge")],
)
def test_a_bad_graph_is_refused(affinity, cause):
    with pytest.raises(InputError, match=cause):
        fit_graph(affinity, 2)
