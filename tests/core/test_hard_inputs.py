"""Inputs that break spectral clustering in the field, all under default settings."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.datasets import load_digits, load_iris, make_moons
from sklearn.metrics.pairwise import rbf_kernel

from osdsc.errors import InputError
from tests.core.shapes import ari, blobs, cliques, fit, fit_graph


def with_far_clumps(rng, count):
    points, truth = blobs(rng, [2000] * 3, apart=4.5)
    return np.r_[points, 1e3 * rng.normal(size=(count, 8)).repeat(12, 0) + rng.normal(size=(count * 12, 8))], truth


def with_outliers(rng):
    points, truth = blobs(rng, [300] * 3, apart=10)
    return np.r_[points, 1e4 * rng.normal(size=(3, 8))], truth


def with_hubs(rng):
    points, truth = blobs(rng, [1000] * 4, 128, apart=8)
    return np.r_[points, np.tile(points.mean(axis=0), (10, 1))], truth


def with_near_duplicate_clumps(rng):
    points, truth = blobs(rng, [2000] * 3, 12, apart=5)
    return np.r_[points, points[::200].repeat(30, 0) + 1e-3 * rng.normal(size=(900, 12))], truth


def with_tight_specks(rng):
    specks = 20 * np.eye(2, 64, 60).repeat(20, 0) + 0.1 * rng.normal(size=(40, 64))
    return np.r_[rng.normal(size=(5000, 64)) * np.geomspace(3, 0.1, 64), specks], np.repeat([0, 1, 2], [5000, 20, 20])


def with_extreme_rows(rng, dims, largest):
    points, truth = blobs(rng, [6000] * 3, dims)
    return np.r_[points.astype(largest.dtype), np.full((2, dims), [[largest], [-largest]])], truth


def tiny_clusters(rng, count, size):
    truth = np.arange(count).repeat(size)
    return 30 * rng.normal(size=(count, 8))[truth] + rng.normal(size=(len(truth), 8)), truth


def communities(rng, sizes, inside, between):
    truth = np.arange(len(sizes)).repeat(sizes)
    chances = np.where(truth[:, None] == truth, inside, between)
    return sparse.csr_array(np.triu(rng.random(chances.shape) < chances, 1), dtype=float), truth


def rings(rng):
    truth, angles = rng.integers(2, size=50_000), rng.random(50_000) * 2 * np.pi
    return np.c_[np.cos(angles), np.sin(angles)] * (1 + truth[:, None]), truth


def spirals(rng):
    truth, turn = np.arange(330) % 3, np.sqrt(np.linspace(1, 40, 330))
    angles = turn + truth * 2 * np.pi / 3
    return np.c_[np.cos(angles), np.sin(angles)] * turn[:, None] + 0.02 * rng.normal(size=(330, 2)), truth


def islands(rng, count):
    truth = rng.choice(4, count, p=[0.1, 0.15, 0.25, 0.5])
    centers, sizes = 30 * rng.normal(size=(count, 8)) + 1000 * np.eye(4, 8)[truth], rng.integers(15, 31, count)
    return centers.repeat(sizes, 0) + 0.1 * rng.normal(size=(sizes.sum(), 8)), truth.repeat(sizes)


def uneven_noise(rng):
    truth = np.repeat([0, 1, 2], 1000)
    return rng.normal(size=(3000, 128)) * (1 + truth[:, None] / 2) + 8.5 * np.eye(3, 128)[truth], truth


def signal_under_noise(rng):
    truth = np.arange(4000) % 20
    signal = rng.normal(size=(20, 131))[truth] + 0.1 * rng.normal(size=(4000, 131))
    return np.c_[3 * rng.normal(size=(4000, 70)), signal], truth


def changed(sizes, dims, change):
    def make(rng):
        points, truth = blobs(rng, sizes, dims, apart=8)
        change(points, truth)
        return points, truth

    return make


def repeated(times, jitter):
    def make(rng):
        points, truth = blobs(rng, [40] * 3)
        return points.repeat(times, 0) + jitter * rng.normal(size=(120 * times, 8)), truth.repeat(times)

    return make


HARD = {
    "a speck beside a blob": lambda rng: blobs(rng, [20_000, 20], 2, apart=30),
    "five specks beside a blob": lambda rng: blobs(rng, [8000, 20, 25, 30, 35, 40], apart=30),
    "two tight specks beside a blob": with_tight_specks,
    "two hundred clusters of three": lambda rng: tiny_clusters(rng, 200, 3),
    "sizes from 10,000 to 30": lambda rng: blobs(rng, [10_000, 3000, 1000, 300, 100, 30], apart=6),
    "a small blob touching a large one": lambda rng: blobs(rng, [9500, 500], 2, apart=5),
    "two far clumps": lambda rng: with_far_clumps(rng, 2),
    "twenty far clumps": lambda rng: with_far_clumps(rng, 20),
    "far outliers": with_outliers,
    "noise-free rings": rings,
    "spirals": spirals,
    "moons": lambda _: make_moons(5000, noise=0.08, random_state=0),
    "sixty islands in four groups": lambda rng: islands(rng, 60),
    "1,500 islands in four groups": lambda rng: islands(rng, 1500),
    "uneven noise in many dimensions": uneven_noise,
    "hubs": with_hubs,
    "signal under louder noise": signal_under_noise,
    "2,000 dimensions": lambda rng: blobs(rng, [100] * 5, 2000, apart=80),
    "one wild cell": changed([1500] * 3, 32, lambda points, _: points.__setitem__((5, 3), 999_999_999)),
    "a cell beyond float32": changed([500] * 3, 12, lambda points, _: points.__setitem__((5, 3), 1e200)),
    "the largest float32": lambda rng: with_extreme_rows(rng, 8, np.finfo("f4").max),
    "wide rows beyond float32": lambda rng: with_extreme_rows(rng, 40, np.float64(1e200)),
    "one blob far away": changed(
        [1500] * 3, 32, lambda points, truth: points.__setitem__(truth == 1, points[truth == 1] + 1e5)
    ),
    "one cluster of equal rows": changed(
        [1500] * 3, 8, lambda points, truth: points.__setitem__(truth == 1, points[1500])
    ),
    "every row repeated": repeated(50, 0),
    "every row nearly repeated": repeated(50, 1e-5),
    "every row nearly repeated a few times": repeated(8, 1e-5),
    "clumps of near-duplicates": with_near_duplicate_clumps,
}


@pytest.mark.parametrize("name", HARD)
def test_hard_input(rng, name):
    points, truth = HARD[name](rng)
    assert ari(fit(points, truth.max() + 1), truth) > 0.9


def test_three_hundred_touching_clusters(rng):
    truth = np.arange(30_000) % 300
    assert ari(fit(rng.normal(size=(300, 32))[truth] + rng.normal(size=(30_000, 32)), 300), truth) > 0.85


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
    "name", ["moons", "noise-free rings", "1,500 islands in four groups", "uneven noise in many dimensions"]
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
