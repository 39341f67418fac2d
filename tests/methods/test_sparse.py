import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score

from osdsc.errors import InputError
from osdsc.pipeline import cluster_points
from osdsc.runtime.stopwatch import Stopwatch
from osdsc.settings import Clustering


def cluster(points, k, **given):
    return cluster_points(points, Clustering(n_clusters=k, **given), Stopwatch())


def documents(topics=4, each=150, vocabulary=2000, on_topic=20):
    """Word counts: thirty words, some from the topic's own hundred and the rest from anywhere."""
    rng, truth = np.random.default_rng(0), np.arange(topics).repeat(each)
    own = 100 * truth[:, None] + rng.integers(100, size=(len(truth), on_topic))
    words = np.c_[own, rng.integers(vocabulary, size=(len(truth), 30 - on_topic))]
    rows = np.arange(len(truth)).repeat(30)
    return sparse.csr_array((np.ones(words.size), (rows, words.ravel())), (len(truth), vocabulary)), truth


@pytest.mark.parametrize("factor", [1, 1e-40, 1e40])
@pytest.mark.parametrize("given", [{"metric": "cosine"}, {}, {"method": "kmeans", "metric": "cosine"}])
def test_topics_are_found_at_any_scale(given, factor):
    points, truth = documents()
    assert adjusted_rand_score(truth, cluster(points * factor, 4, **given).labels) > 0.98


def test_cluster_means_correct_what_a_few_neighbors_get_wrong(monkeypatch):
    points, truth = documents(on_topic=6)
    settled = adjusted_rand_score(truth, cluster(points, 4, metric="cosine").labels)
    monkeypatch.setattr("osdsc.labels.centroids._SETTLING_ROUNDS", 0)
    assert settled > adjusted_rand_score(truth, cluster(points, 4, metric="cosine").labels) + 0.03


def test_curved_shapes_are_still_followed():
    """Two moons, coded by the grid nodes near each point."""
    plane, truth = make_moons(1500, noise=0.07, random_state=0)
    grid = np.mgrid[-1.5:2.5:0.05, -1:1.5:0.05].reshape(2, -1).T
    points = sparse.csr_array(cdist(plane, grid) < 0.25, dtype=float)
    assert adjusted_rand_score(truth, cluster(points, 2, metric="cosine").labels) > 0.99


def test_standard_scale_is_each_columns_deviation():
    points = documents()[0]
    deviations = points.toarray().std(axis=0)
    scales = cluster(points, 4, scale="standard").feature_map.scales
    np.testing.assert_allclose(scales[deviations > 0], deviations[deviations > 0])


def test_a_wide_matrix_is_never_made_dense():
    points, truth = documents(vocabulary=10**7)
    tracemalloc.start()
    labels = cluster(points, 4, metric="cosine").labels
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert adjusted_rand_score(truth, labels) == 1
    assert peak < 5e8  # Dense, it would take 5e10 bytes.


def test_empty_rows_get_no_label_under_cosine():
    points = sparse.csr_array((np.random.default_rng(0).random((2000, 1000)) < 0.002) * 1.0)
    points.data[:5] = 0
    before, fit = points.copy(), cluster(points, 5, metric="cosine")
    np.testing.assert_array_equal(fit.labels == -1, points.sum(axis=1) == 0)
    assert set(fit.labels) == {-1, 0, 1, 2, 3, 4}
    assert any("rows of zeros" in note for note in fit.notes)
    np.testing.assert_array_equal(points.data, before.data)


def test_copies_share_a_label_and_row_order_changes_nothing():
    points, truth = documents()
    rows = np.random.default_rng(0).permutation(np.arange(len(truth)).repeat(20))
    assert adjusted_rand_score(truth[rows], cluster(points[rows], 4, metric="cosine").labels) == 1


def test_a_table_stored_as_sparse_gets_the_dense_answer():
    points = np.random.default_rng(0).normal(size=(300, 6)) * [1, 1, 1, 1, 1, 1000]
    np.testing.assert_array_equal(cluster(sparse.csr_array(points), 3).labels, cluster(points, 3).labels)


@pytest.mark.parametrize("given", [{"search": "annoy"}, {"project": 5}])
def test_what_needs_dense_features_is_refused(given):
    with pytest.raises(InputError, match="needs dense features"):
        cluster(documents()[0], 4, **given)


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_an_empty_matrix_is_refused(metric):
    with pytest.raises(InputError, match="distinct row"):
        cluster(sparse.csr_array((50, 100)), 2, metric=metric)
