import numpy as np
import pytest
from scipy import optimize, sparse
from sklearn import datasets, metrics

from osdsc.errors import InputError
from osdsc.features.feature_map import scoring_space
from osdsc.io import DataSpec
from osdsc.scores import EXACT, Contingency, Scores, agreement, contingency, score, silhouette_values, with_silhouette
from osdsc.settings import Clustering
from osdsc.trials.in_process import run_in_process
from osdsc.trials.trial import Output, Trial


@pytest.mark.parametrize(("n_clusters", "n_classes"), [(1, 1), (1, 4), (4, 1), (5, 5), (3, 40), (40, 3), (400, 400)])
def test_agreement_matches_scikit_learn(n_clusters, n_classes):
    rng = np.random.default_rng(0)
    labels, truth = 3 * rng.integers(n_clusters, size=500), rng.integers(n_classes, size=500) - 1
    table = metrics.cluster.contingency_matrix(truth, labels)
    for scores in score(labels, truth), score(labels, truth.astype(str)):
        assert scores.rand == pytest.approx(metrics.rand_score(truth, labels))
        assert scores.ari == pytest.approx(metrics.adjusted_rand_score(truth, labels))
        assert scores.nmi == pytest.approx(metrics.normalized_mutual_info_score(truth, labels))
        assert scores.accuracy == table[optimize.linear_sum_assignment(-table)].sum() / 500


def test_pair_counts_do_not_overflow():
    rows = np.arange(1_000_000)
    scores = score(rows % 2, rows // 2 % 2)
    assert (scores.rand, scores.ari) == (499999 / 999999, -1 / 999998)


def test_tables_of_pieces_add_up():
    labels, truth = np.random.default_rng(0).integers(6, size=(2, 300))
    pieces = [contingency(labels[rows], truth[rows]) for rows in (slice(0, 7), slice(7, 7), slice(7, None))]
    joined = Contingency(*map(np.concatenate, zip(*pieces, strict=True)))
    assert agreement(joined) == agreement(contingency(labels, truth))


def test_unclustered_rows_and_unknown_classes_are_left_out():
    points = np.array([[0.0], [2], [np.nan], [20]])
    scores = score(np.array([0, 0, -1, 1]), np.array([5, np.nan, 5, 7]), points)
    assert (scores.ari, scores.unclustered) == (1, 1)
    assert scores.silhouette == pytest.approx((0.9 + 8 / 9) / 3)


def test_silhouette_of_each_row():
    values = silhouette_values(np.array([[0.0], [2], [20], [3]]), np.array([0, 0, 1, -1]))
    np.testing.assert_allclose(values, [0.9, 8 / 9, 0, np.nan])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, sparse.csr_matrix, np.uint8, lambda x: x + 1e9])
def test_exact_silhouette_matches_scikit_learn(form):
    points, labels = (part[:400] for part in datasets.load_digits(return_X_y=True))
    expected = metrics.silhouette_samples(points, labels)
    np.testing.assert_allclose(silhouette_values(form(points), labels), expected, atol=1e-7)
    scores = score(labels, points=form(points))
    assert (scores.silhouette, scores.silhouette_error) == (pytest.approx(expected.mean()), 0)


@pytest.mark.parametrize("dims", [2, 50])
def test_sampled_silhouette_is_off_by_about_its_standard_error(dims):
    points, labels = datasets.make_blobs([2000, 700, 300, 5], dims, cluster_std=4, random_state=0)
    exact = metrics.silhouette_score(points, labels)
    draws = [score(labels, points=points, seed=seed, budget=1e7) for seed in range(40)]
    misses = np.array([(draw.silhouette - exact) / draw.silhouette_error for draw in draws])
    assert 0.6 < np.sqrt(np.mean(misses**2)) < 1.5


def test_many_overlapping_clusters_leave_a_sampled_silhouette_within_its_error():
    rng = np.random.default_rng(0)
    plane = rng.random((10_000, 2))
    points, labels = np.c_[plane, rng.normal(scale=0.3, size=plane.shape)], (plane * 8).astype(int) @ [8, 1]
    draws = [score(labels, points=points, seed=seed, budget=1e8) for seed in range(10)]
    exact = score(labels, points=points, budget=EXACT).silhouette
    assert all(abs(draw.silhouette - exact) < 2 * draw.silhouette_error < 0.15 for draw in draws)
    assert np.mean([draw.silhouette for draw in draws]) == pytest.approx(exact, abs=0.015)


def test_a_sample_of_a_larger_input_is_not_called_exact():
    points, labels = datasets.make_blobs(200, random_state=0)
    assert with_silhouette(Scores(), points, labels, n_rows=10**6).silhouette_error > 0


@pytest.mark.parametrize(("labels", "reason"), [(np.zeros(50, int), "two clusters"), (np.arange(50), "own cluster")])
def test_undefined_silhouette_has_a_reason_and_other_scores_survive(labels, reason):
    scores = score(labels, labels, np.random.default_rng(0).normal(size=(50, 8)))
    assert (scores.silhouette, scores.ari) == (None, 1)
    assert reason in scores.reasons["silhouette"]


def test_nothing_clustered():
    scores = score(np.full(3, -1), np.arange(3), np.eye(3))
    assert set(scores.reasons) == {"rand", "ari", "nmi", "accuracy", "silhouette"}


def test_lengths_must_agree():
    with pytest.raises(InputError, match="3 labels but the truth has 2"):
        score(np.zeros(3, int), np.zeros(2))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_silhouette_follows_the_metric(form):
    points, labels = sparse.random_array((200, 60), density=0.05, rng=0).toarray(), np.arange(200) % 3
    space = scoring_space(form(points), Clustering(metric="cosine"))
    some = points.any(axis=1)
    expected = metrics.silhouette_samples(points[some], labels[some], metric="cosine")
    assert silhouette_values(form(points[some]), labels[some], space) == pytest.approx(expected)


@pytest.mark.parametrize("settings", [{}, {"scale": "none"}, {"metric": "cosine"}])
def test_fit_and_score_measure_the_space_that_was_clustered(tmp_path, settings):
    rng, truth = np.random.default_rng(0), np.arange(300) % 3
    points = np.c_[1000 * rng.normal(size=300), rng.normal(size=(300, 3)) + 10 * np.eye(3)[truth]]
    np.save(tmp_path / "x.npy", points)
    shared = {"data": DataSpec(path=str(tmp_path / "x.npy")), "clustering": Clustering(n_clusters=3, **settings)}
    labels = str(tmp_path / "labels.npy")
    fitted = run_in_process(Trial(**shared, output=Output(labels=labels))).scores.silhouette
    assert run_in_process(Trial(**shared, task="score", labels=labels)).scores.silhouette == pytest.approx(fitted)
    seen, metric = points if settings else points / points.std(axis=0), settings.get("metric", "euclidean")
    assert fitted == pytest.approx(metrics.silhouette_score(seen, np.load(labels), metric=metric), abs=0.1)


def test_lists_and_missing_classes_are_scored():
    scores = score([0, 0, 1], ["a", None, "b"], [[0.0], [2], [20]])
    assert (scores.ari, scores.silhouette) == (1, pytest.approx((0.9 + 8 / 9) / 3))


def test_huge_values_have_the_same_silhouette():
    points, labels = np.random.default_rng(0).normal(size=(50, 3)), np.arange(50) % 2
    huge = score(labels, None, 1e200 * points, space=scoring_space(1e200 * points, Clustering()))
    assert huge.silhouette == pytest.approx(metrics.silhouette_score(points, labels))


def test_labels_from_the_same_seed_do_not_steer_the_sample():
    labels = np.random.default_rng(0).integers(50, size=100_000)
    assert score(labels, points=100.0 * labels[:, None]).silhouette == pytest.approx(1, abs=1e-3)


def test_the_silhouette_of_very_many_clusters_looks_only_at_the_near_ones(monkeypatch):
    rng, labels = np.random.default_rng(0), np.arange(40_000) % 4000
    points = 3 * rng.normal(size=(4000, 12))[labels] + rng.normal(size=(40_000, 12))
    screened = score(labels, None, points)
    monkeypatch.setattr("osdsc.scores._MOST_REFERENCES", np.inf)
    assert screened.silhouette == pytest.approx(score(labels, None, points).silhouette, abs=1e-9)
