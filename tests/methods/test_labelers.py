import numpy as np
import pytest
from scipy import linalg, sparse
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits, make_blobs
from sklearn.metrics import adjusted_rand_score

from osdsc.labels.classic import kmeans_labels, plain_kmeans, qr_labels


@pytest.mark.parametrize("labeler", [kmeans_labels, qr_labels])
def test_rotated_indicators_give_their_groups_whatever_the_degrees(labeler):
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(4), [900, 300, 50, 5])
    indicators = np.eye(4)[groups] * rng.lognormal(size=(len(groups), 1))
    vectors = indicators / np.linalg.norm(indicators, axis=0) @ linalg.qr(rng.normal(size=(4, 4)))[0]
    assert adjusted_rand_score(groups, labeler(np.c_[vectors, rng.normal(size=len(groups))], 4, 0)) == 1


def test_qr_matches_its_definition_by_lapack():
    vectors = linalg.orth(np.random.default_rng(0).normal(size=(500, 7)))
    pivots = linalg.qr(vectors.T, pivoting=True)[2][:7]
    expected = np.abs(vectors @ linalg.polar(vectors[pivots].T)[0]).argmax(axis=1)
    np.testing.assert_array_equal(qr_labels(vectors, 7, 0), expected)


def test_plain_kmeans_reaches_the_cost_that_scikit_learn_does():
    points = load_digits().data
    labels = plain_kmeans(points, 10, 0)
    cost = sum(points[labels == cluster].var(axis=0).sum() * np.sum(labels == cluster) for cluster in range(10))
    assert cost < 1.005 * KMeans(10, n_init=10, random_state=0).fit(points).inertia_


def test_plain_kmeans_takes_sparse_rows_with_wide_indices():
    points, truth = make_blobs(300, 6, random_state=0)
    matrix = sparse.csr_array(points)
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    assert adjusted_rand_score(truth, plain_kmeans(matrix, 3, 0)) == 1
