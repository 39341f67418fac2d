import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_digits, make_blobs
from sklearn.metrics import adjusted_rand_score, roc_auc_score

from osdsc import SpectralClustering

pytestmark = pytest.mark.filterwarnings("ignore::osdsc.estimator.ClusteringWarning")


@pytest.mark.parametrize("method", ["spectral", "kmeans"])
def test_confident_rows_are_more_often_right(method):
    X, y = load_digits(return_X_y=True)
    fitted = SpectralClustering(10, method=method).fit(X[::2])
    new = fitted.model_.predict_columns(X[1::2], confidence=True)
    for truth, labels, confidence in (
        (y[::2], fitted.labels_, fitted.probabilities_),
        (y[1::2], new["cluster"], new["confidence"]),
    ):
        best = np.argsort(-confidence, kind="stable")[: len(labels) * 6 // 10]
        assert adjusted_rand_score(truth[best], labels[best]) > adjusted_rand_score(truth, labels) + 0.04
        assert 0 <= confidence.min() < 0.5 and confidence.max() == 1
    assert (new["cluster"] == fitted.predict(X[1::2])).all()
    assert (fitted.runner_up_ != fitted.labels_).all() and fitted.runner_up_.min() >= 0


def test_a_row_between_two_clusters_is_doubtful_and_names_the_other():
    X, _ = make_blobs([200] * 3, 2, centers=[[0, 0], [6, 0], [0, 40]], random_state=0)
    fitted = SpectralClustering(3).fit(X)
    left, right, far = fitted.predict([[0, 0], [6, 0], [0, 40]])
    found = fitted.model_.predict_columns([[3, 0], [0, 40], [np.nan, 0]], confidence=True)
    assert {found["cluster"][0], found["runner_up"][0]} == {left, right}
    assert found["confidence"][0] < 0.9 and found["confidence"][1] == 1
    assert (found["cluster"][1], found["runner_up"][1]) == (far, left)
    assert [column[2] for column in found.values()] == [-1, 0, -1, 1]


@pytest.mark.parametrize("form", [np.asarray, lambda rows: sparse.csr_array(np.pad(rows, ((0, 0), (0, 300))))])
def test_rows_unlike_the_rest_are_outliers_whether_fitted_or_new(form):
    rng = np.random.default_rng(0)
    usual, odd = make_blobs(900, 10, centers=3, random_state=0)[0], rng.uniform(-12, 12, (30, 10))
    X, is_odd = form(np.r_[usual, odd]), np.arange(930) >= 900
    fitted = SpectralClustering(3).fit(X)
    assert roc_auc_score(is_odd, fitted.outlier_scores_) > 0.99 and fitted.labels_.min() == 0
    assert roc_auc_score(is_odd, fitted.model_.predict_columns(X, confidence=True)["outlier"]) > 0.99
    new = SpectralClustering(3).fit(X[:600]).model_.predict_columns(X[600:], confidence=True)["outlier"]
    assert new[300:].min() > 0.9 and np.median(new[:300]) < 0.1


def test_probabilities_add_up_and_agree_with_predict():
    X, _ = load_digits(return_X_y=True)
    fitted = SpectralClustering(10).fit(X[:800])
    shares = fitted.predict_proba(X)
    assert shares.sum(axis=1) == pytest.approx(1) and 0.3 < np.mean(shares.max(axis=1) > 0.999) < 0.95
    assert (fitted.classes_[shares.argmax(axis=1)] == fitted.predict(X)).all()


def test_a_node_of_a_graph_is_as_sure_as_its_edges():
    affinity = np.kron(np.eye(2), np.ones((10, 10)))
    affinity[0, 10:13] = affinity[10:13, 0] = 1
    fitted = SpectralClustering(2, affinity="precomputed").fit(affinity)
    assert fitted.probabilities_[:2] == pytest.approx([9 / 12, 1])
    assert fitted.runner_up_[0] == fitted.labels_[10]
