"""The label stage: its trees, the choice of k, sizes, and answers that hold on both sides of each work limit."""

import numpy as np
import pytest
from scipy import sparse
from scipy.cluster.hierarchy import fcluster, linkage
from sklearn.metrics import adjusted_rand_score

from osdsc.errors import InputError
from osdsc.features.dither import dither, find_steps
from osdsc.graph.affinity import from_matrix
from osdsc.graph.coarsen import SOLVED_NODES
from osdsc.labels.merging import average_linkage, merge_tree
from osdsc.labels.polish import UNSPLIT_EDGES, polish
from osdsc.labels.smoothing import ward_tree
from osdsc.runtime.threads import thread_pool
from osdsc.settings import Clustering
from tests.core.shapes import ari, blobs, cliques, communities, fit, fit_graph, grid, islands, topics


@pytest.mark.parametrize("k", [2, 7, 30])
def test_wards_tree_of_a_complete_graph_is_scipys(rng, k):
    points = rng.normal(size=(120, 5)).astype(np.float32)
    found = ward_tree(from_matrix(np.ones((120, 120))), points, k).cut(k)
    assert adjusted_rand_score(found, fcluster(linkage(points, "ward"), k, "maxclust")) == 1


def test_the_spans_of_a_tree_are_the_two_sides_of_each_split(rng):
    graph = from_matrix(rng.random((60, 60)) ** 8)
    tree = merge_tree(graph, np.arange(60, dtype=np.int32) % 25, average_linkage).top(12)
    nodes, spans = tree.spans()
    for k, (a, b, c, d) in enumerate(spans, 2):
        before, after = tree.cut(k - 1), tree.cut(k)
        sides = [set(nodes[a:b]), set(nodes[c:d])]
        assert sides == [set(np.flatnonzero(after == after[nodes[start]])) for start in (a, c)]
        assert sides[0] | sides[1] == set(np.flatnonzero(before == before[nodes[a]]))


def test_touching_topics_are_found_counted_and_steady(rng):
    points, truth = topics(rng, 60, 9000)
    given, chosen, again = fit(points, 60), fit(points, "auto"), fit(points, "auto", seed=1)
    assert min(ari(given, truth), ari(chosen, truth), ari(again, chosen.labels)) > 0.85
    assert 50 <= chosen.labels.max() + 1 <= 72
    order = rng.permutation(len(truth))
    assert ari(fit(points[order].astype(np.float32), 60), given.labels[order]) > 0.85


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.random((2500, 2)),
        lambda rng: rng.normal(size=(5000, 1)),
        lambda rng: rng.normal(size=(1000, 10)),
        lambda rng: rng.normal(size=(300, 150)),
    ],
)
def test_auto_answers_one_when_there_is_one_cluster(rng, draw):
    assert fit(draw(rng), "auto").labels.max() == 0


def test_auto_answers_one_on_a_random_graph(rng):
    assert fit_graph(communities(rng, [1500], 0.01, 0)[0], "auto").labels.max() == 0


@pytest.mark.parametrize("count", [2, 6, 20])
def test_auto_counts_a_few_distinct_rows(rng, count):
    assert fit(np.tile(100 * rng.normal(size=(count, 8)), (100, 1)), "auto").labels.max() + 1 == count


def test_auto_has_no_ceiling(rng):
    truth = np.arange(700).repeat(30)
    assert ari(fit(20 * rng.normal(size=(700, 8))[truth] + rng.normal(size=(len(truth), 8)), "auto"), truth) > 0.99


def test_under_a_ceiling_auto_finds_the_groups_of_many_islands(rng):
    points, truth = islands(rng, 1500)
    assert ari(fit(points, "auto", max_clusters=50), truth) == 1


@pytest.mark.parametrize(("wanted", "low", "high"), [("5-30", 12, 12), ("2-6", 2, 6), ("20-40", 20, 40), ("7-7", 7, 7)])
def test_auto_keeps_within_a_range(rng, wanted, low, high):
    assert low <= fit(grid(rng, 12, 100)[0], wanted).labels.max() + 1 <= high


@pytest.mark.parametrize(
    "given", [{"n_clusters": "9-3"}, {"n_clusters": "3-9", "max_clusters": 5}, {"n_clusters": "0-4"}]
)
def test_an_impossible_range_is_refused(given):
    with pytest.raises(ValueError, match=r"must rise from 1|one or the other"):
        Clustering(**given)


def test_weak_evidence_for_k_is_called_weak(rng):
    assert not fit(blobs(rng, [300] * 4)[0], "auto").is_k_weak
    found = fit(rng.random((3000, 2)), "4-40")
    assert found.is_k_weak and any("is weak" in doubt for doubt in found.doubts)


@pytest.mark.parametrize("rows", [SOLVED_NODES, SOLVED_NODES + 4, 2**15, 2**15 + 4, 120_000, 240_000])
def test_no_answer_jumps_with_the_row_count(rng, rows):
    points, truth = blobs(rng, [rows // 2, rows // 4, rows // 4], 3, apart=5.5)
    assert ari(fit(points, 3), truth) > 0.95
    assert ari(fit(points, "auto"), truth) > 0.95


@pytest.mark.parametrize("k", [47, 48, 49])
def test_no_answer_jumps_where_the_eigenvectors_end(rng, k):
    points, truth = grid(rng, k, 60)
    found = fit(points, k)
    assert ari(found, truth) > 0.99
    assert found.embedding().shape == (len(truth), k)


@pytest.mark.parametrize(("rows", "fewest"), [([6000, 6000, 6000], 5950), ([4000, 1000, 1000], 2000)])
def test_a_min_cluster_size_that_can_be_met_is(rng, rows, fewest):
    assert np.bincount(fit(blobs(rng, rows, 3, apart=4)[0], 3, min_cluster_size=fewest).labels).min() >= fewest


def test_a_min_cluster_size_that_equal_rows_rule_out_is_refused():
    with pytest.raises(InputError, match="equal rows stay together"):
        fit(np.repeat([[0.0], [1], [9]], [80, 10, 10], 0), 2, min_cluster_size=40)


@pytest.mark.parametrize("k", ["4,60", [60, 4], "auto"])
def test_levels_nest_exactly_and_find_both_truths(rng, k):
    truth = np.arange(60).repeat(80)
    points = 400 * np.eye(4, 8)[truth % 4] + 4 * rng.normal(size=(60, 8))[truth] + rng.normal(size=(len(truth), 8))
    found = fit(points, k, levels=k == "auto")
    assert ari(found, truth) > 0.95
    assert adjusted_rand_score(found.levels.parents[4][found.labels], truth % 4) == 1
    assert found.levels.chosen == found.labels.max() + 1


def test_auto_counts_small_gaussian_clusters_that_nearly_touch(rng):
    truth = np.arange(6).repeat([70, 50, 40, 30, 25, 25])
    centers = 5.5 * np.array([[0, 0], [1, 0], [2, 0], [0, 1], [1, 1], [2, 1]])
    found = [fit(centers[truth] + rng.normal(size=(len(truth), 2)), "auto") for _ in range(5)]
    assert np.median([ari(each, truth) for each in found]) > 0.9


def test_auto_is_not_misled_by_hubs_in_wide_data(rng):
    assert fit(rng.normal(size=(3000, 200)), "auto").labels.max() == 0


@pytest.mark.parametrize("size", [3, 10, 15, 16])
def test_auto_counts_groups_on_both_sides_of_a_lists_length(rng, size):
    truth = np.arange(100).repeat(size)
    assert ari(fit(10 * rng.normal(size=(100, 32))[truth] + rng.normal(size=(len(truth), 32)), "auto"), truth) == 1


def test_auto_does_not_count_groups_under_the_least_size(rng):
    points, _ = blobs(rng, [600, 600, 600, 8, 12])
    assert fit(points, "auto", min_cluster_size=100).labels.max() == 2


def test_rounded_values_of_one_cluster_stay_one(rng):
    assert fit(rng.normal(40, 10, (3000, 1)).round(), "auto").labels.max() == 0


def test_a_size_cap_is_met_among_repeated_rows_without_crumbs(rng):
    sizes = np.bincount(fit(blobs(rng, [100] * 3)[0].repeat(2, axis=0), "auto", max_cluster_size=75).labels)
    assert len(sizes) == 9 and sizes.min() > 30 and sizes.max() <= 75


def test_levels_of_a_graph_whose_clusters_share_no_edge():
    found = fit_graph(np.kron(np.eye(4), np.ones((5, 5))), "2,4")
    assert ari(found, np.arange(4).repeat(5)) == 1 and set(found.levels.parents[2]) == {0, 1}


def test_three_levels_nest_and_each_is_numbered_by_size(rng):
    found = fit(rng.random((3000, 4)), "3,10,50")
    coarse, middle = (found.levels.parents[k][found.labels] for k in (3, 10))
    assert len(set(zip(coarse, middle, strict=True))) == 10
    assert all((np.diff(np.bincount(level)) <= 0).all() for level in (coarse, middle, found.labels))


@pytest.mark.parametrize("given", [{"n_clusters": "10,000"}, {"n_clusters": 5, "levels": True}, {"levels": [3]}])
def test_levels_that_make_no_sense_are_refused(given):
    with pytest.raises(ValueError, match="levels"):
        Clustering(**given)


def test_under_auto_a_size_cap_splits_only_what_is_too_large(rng):
    points, truth = blobs(rng, [2500, 900, 300])
    labels = fit(points, "auto", max_cluster_size=1000).labels
    assert np.bincount(labels).max() <= 1000
    assert [len(set(labels[truth == cluster])) for cluster in range(3)] == [3, 1, 1]
    assert labels.max() == 4


@pytest.mark.parametrize(("k", "most"), [(3, 1300), (4, 925), (40, 100)])
def test_a_size_cap_holds_at_a_given_k(rng, k, most):
    sizes = np.bincount(fit(blobs(rng, [2500, 900, 300], 3, apart=6)[0], k, max_cluster_size=most).labels)
    assert len(sizes) == k and 0 < sizes.min() <= sizes.max() <= most


def test_a_size_cap_that_cannot_be_met_is_refused_at_once(rng):
    with pytest.raises(InputError, match="too many for 3 clusters of max_cluster_size 30"):
        fit(rng.random((100, 2)), 3, max_cluster_size=30)


def test_few_nodes_are_left_out_however_many_components_are_small(rng):
    affinity, truth = communities(rng, [600] * 2, 0.03, 0.001)
    found = fit_graph(sparse.block_diag([affinity, cliques(100, 4)[0]]), 2)
    assert 0 < np.mean(found.labels < 0) <= 0.1
    assert ari(found, truth) > 0.95


@pytest.mark.parametrize("specks", [1, 30])
def test_auto_is_not_misled_by_specks_beside_a_faint_network(rng, specks):
    sources = np.arange(10_000).repeat(9)
    strayings = rng.integers(10, size=len(sources)) * (rng.random(len(sources)) < 0.55)
    targets = 10 * rng.integers(1000, size=len(sources)) + (sources + strayings) % 10
    network = sparse.csr_array((np.ones(len(sources)), (sources, targets)))
    found = fit_graph(sparse.block_diag([network, cliques(specks, 2)[0]]), "auto")
    assert found.labels.max() + 1 == 10 and ari(found, np.arange(10_000) % 10) > 0.9


@pytest.mark.parametrize(("size", "k"), [(2, 3), (12, 4)])
def test_auto_counts_a_component_unless_it_is_a_speck(rng, size, k):
    network = communities(rng, [400] * 3, 0.04, 0.001)[0]
    assert fit_graph(sparse.block_diag([network, cliques(1, size)[0]]), "auto").labels.max() + 1 == k


@pytest.mark.parametrize("levels", [False, True])
def test_auto_makes_a_cluster_of_each_of_many_small_components(rng, levels):
    network, truth = communities(rng, [400] * 3, 0.04, 0.001)
    found = fit_graph(
        sparse.block_diag([network, *[np.ones((2, 2))] * 300, *[np.ones((5, 5))] * 20]), "auto", levels=levels
    )
    assert ari(found, np.r_[truth, np.arange(3, 323).repeat([2] * 300 + [5] * 20)]) > 0.99
    assert found.labels.max() + 1 == found.k_evidence[0][0] == 323 and found.labels.min() == 0
    assert (np.diff(np.bincount(found.labels)) <= 0).all()
    assert ("No other level stands out." in found.notes) == levels


def test_whiskers_take_no_cluster_from_communities(rng):
    affinity, truth = communities(rng, [400] * 4, 0.04, 0.006)
    whole = sparse.block_diag([affinity, cliques(20, 6)[0]]).tolil()
    whole[rng.integers(1600, size=20), 1600 + 6 * np.arange(20)] = 1
    assert ari(fit_graph(whole, 4), truth) > 0.95


def test_dither_fills_the_steps_of_a_count_and_no_gap_between_clusters(rng):
    counts = rng.integers(4, size=4000) + 60 * rng.integers(2, size=4000)
    rows = np.c_[counts, rng.normal(size=4000)].astype(np.float32)
    steps = find_steps(rows, 100_000, 15)
    moved = dither(np.r_[rows, rows], steps)
    np.testing.assert_array_equal(moved[:4000], moved[4000:])
    np.testing.assert_array_equal(moved[:4000, 1], rows[:, 1])
    assert np.abs(moved[:4000, 0] - counts).max() <= 1
    assert np.diff(np.sort(moved[:4000, 0][counts < 60])).max() < 0.1


def test_dither_is_stated_and_can_be_turned_off(rng):
    points = np.c_[blobs(rng, [2000] * 2, 2, apart=8)[0], rng.integers(2, size=4000)]
    found = fit(points, 2)
    assert "1 discrete column" in found.notes[0] and not found.feature_map.steps
    assert not any("discrete" in note for note in fit(points, 2, scale="none").notes)


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_boundaries_of_a_large_graph_move_in_blocks_whatever_the_threads(is_shuffled):
    rng, n = np.random.default_rng(0), UNSPLIT_EDGES // 16
    sources, truth = np.arange(n).repeat(9), np.arange(n) // 1024
    places = rng.permutation(n) if is_shuffled else np.arange(n)
    ends = places[sources], places[sources // 1024 * 1024 + rng.integers(1024, size=len(sources))]
    graph, truth = from_matrix(sparse.csr_array((np.ones(len(sources)), ends))), truth[np.argsort(places)]
    noisy = np.where(rng.random(n) < 0.2, rng.integers(64, size=n), truth)
    noisy[places[::1000]] = 64  # All of this cluster would rather be elsewhere.
    found = []
    for threads in 1, 5:
        with thread_pool(threads):
            found.append(polish(graph, noisy))
    np.testing.assert_array_equal(*found)
    assert (found[0] == truth).mean() > 0.995
    assert (found[0] == 64).any()


def test_uniform_noise_is_one_cluster_though_short_lists_set_specks_apart():
    assert [fit(np.random.default_rng(seed).random((2500, 2)), "auto").labels.max() for seed in range(12)] == [0] * 12


def test_auto_finds_a_speck_beside_a_large_blob(rng):
    points, truth = blobs(rng, [20_000, 20], 2, apart=30)
    assert ari(fit(points, "auto"), truth) == 1


def test_two_weak_communities_are_not_torn_by_the_resolution_that_found_them(rng):
    matrix, truth = communities(rng, [1200, 300], 0.028, 0.005)
    assert ari(fit_graph(matrix, 2), truth) > 0.8


@pytest.fixture
def only_communities(monkeypatch):
    return lambda: [monkeypatch.setattr(f"osdsc.labels.{name}.WORK_BUDGET", 0) for name in ("candidates", "problem")]


def test_many_uneven_topics_are_found_when_the_budget_allows_only_communities(rng, only_communities):
    points, truth = topics(rng, 200, 30_000, noise=0.4)
    with_all = ari(fit(points, 200), truth)
    only_communities()
    assert ari(fit(points, 200), truth) > with_all - 0.03


def test_far_more_clusters_than_the_data_has_are_no_crumbs(rng, only_communities):
    only_communities()
    sizes = np.bincount(fit(topics(rng, 8, 40_000)[0], 600).labels)
    assert np.median(sizes) > sizes.mean() / 3
    assert sizes.max() < 20 * sizes.mean()


def test_auto_finds_large_communities_that_have_no_geometry(rng, monkeypatch):
    monkeypatch.setattr("osdsc.spectrum.solve._GIVEN_NODES", 3000)
    n, k = 24_000, 12
    sources = np.arange(n).repeat(6)
    strayings = rng.integers(k, size=len(sources)) * (rng.random(len(sources)) < 0.3)
    targets = k * rng.integers(n // k, size=len(sources)) + (sources + strayings) % k
    found = fit_graph(sparse.csr_array((np.ones(len(sources)), (sources, targets)), (n, n)), "auto")
    assert ari(found, np.arange(n) % k) > 0.9


def test_small_clumps_of_near_duplicates_take_no_cluster_from_faint_wide_ones(rng):
    truth = np.arange(3000) % 3
    points = rng.normal(size=(3000, 150)) + 3 * np.eye(3, 150)[truth]
    clumps = 1.3 * points[:4].repeat(5, axis=0) + 0.3 * rng.normal(size=(20, 150))
    assert ari(fit(np.r_[points, clumps], 3, project="none"), truth) > 0.6
