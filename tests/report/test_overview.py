import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn.datasets import load_digits
from sklearn.manifold import trustworthiness
from sklearn.metrics import confusion_matrix, silhouette_samples

from osdsc.pipeline import cluster_points
from osdsc.report.tsne import tsne
from osdsc.runtime.stopwatch import Stopwatch
from osdsc.settings import Clustering
from osdsc.trials.overview import SAMPLE_ROWS, overview_of, stratified_sample
from tests.report.samples import blobs


def test_the_sample_is_bounded_and_keeps_a_tiny_cluster():
    labels = np.random.default_rng(0).permutation(np.repeat([0, 1, 2, -1], [200_000, 100_000, 4, 500]))
    rows = stratified_sample(labels, seed=0)
    assert np.bincount(labels[rows]).tolist() == [SAMPLE_ROWS * 2 // 3, SAMPLE_ROWS // 3, 4]
    assert (np.diff(rows) > 0).all()


def test_the_sample_is_bounded_with_more_clusters_than_rows_in_it():
    assert len(stratified_sample(np.arange(100_000) // 2, seed=0)) < 1.1 * SAMPLE_ROWS


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_profiles_match_a_direct_calculation(form):
    points, labels = blobs(3, 50, 30)
    silhouettes = silhouette_samples(points, labels)
    profiles = overview_of(labels, form(points), ids=np.arange(150) + 1000).profiles
    assert len(profiles) == 3
    for profile in profiles:
        inside = labels == profile.cluster
        own, others = points[inside], points[~inside]
        effects = (own.mean(0) - others.mean(0)) / np.sqrt((own.var(0) + others.var(0)) / 2)
        column, trait = np.abs(effects).argmax(), profile.traits[0]
        assert trait.feature == f"column {column}"
        assert (trait.inside, trait.outside) == pytest.approx((own[:, column].mean(), others[:, column].mean()))
        assert profile.silhouette == pytest.approx(silhouettes[inside].mean(), abs=1e-4)
        assert profile.typical[0] == str(1000 + np.linalg.norm(points - own.mean(0), axis=1).argmin())


@pytest.mark.parametrize("empty_columns", [0, 2000])
def test_sparse_rows_are_sketched_in_the_space_that_was_clustered(empty_columns):
    points, _ = blobs(3, 40, 10)
    expected = pdist(points / np.linalg.norm(points, axis=1, keepdims=True))
    lengths = np.random.default_rng(0).uniform(1, 1000, (120, 1))
    points = sparse.csr_array(np.pad(points * lengths, ((0, 0), (0, empty_columns))))
    fit = cluster_points(points, Clustering(n_clusters=3, metric="cosine"), Stopwatch())
    sketch = overview_of(fit.labels, points, feature_map=fit.feature_map).sketch_points()
    assert pdist(sketch) / pdist(sketch).max() == pytest.approx(expected / expected.max(), abs=1e-4)


def test_overlaps_count_every_row_not_only_the_sample():
    labels, truth = np.random.default_rng(0).integers(3, size=(2, 20_000))
    expected = {(c, str(t), rows) for (c, t), rows in np.ndenumerate(confusion_matrix(labels, truth))}
    assert set(overview_of(labels, None, truth=truth).overlaps) == expected


def test_the_map_keeps_neighbours_together():
    points, labels = (part[:500] for part in load_digits(return_X_y=True))
    assert trustworthiness(points, tsne(overview_of(labels, points).sketch_points())) > 0.98
