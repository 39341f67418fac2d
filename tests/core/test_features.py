import numpy as np
from scipy.linalg import subspace_angles
from sklearn.decomposition import PCA

from osdsc.features.feature_map import fit_feature_map
from osdsc.settings import Clustering
from tests.core.shapes import blobs


def test_a_given_width_finds_the_principal_components(rng):
    for dims in (40, 500):
        points = rng.normal(size=(1500, dims)) * np.r_[np.linspace(9, 5, 5), np.ones(dims - 5)]
        axes = fit_feature_map(points, Clustering(project=5, scale="none")).axes
        assert subspace_angles(axes, PCA(5, svd_solver="full").fit(points).components_.T).max() < 0.02


def test_white_noise_is_cut_off_but_never_all_there_is(rng):
    assert fit_feature_map(blobs(rng, [500] * 4, 128, apart=8)[0], Clustering()).axes.shape[1] < 10
    assert fit_feature_map(rng.normal(size=(2000, 128)), Clustering()).axes is None


def test_projecting_keeps_a_far_row_far_and_equal_rows_equal(rng):
    points = blobs(rng, [500] * 4, 128, apart=8)[0]
    feature_map = fit_feature_map(points, Clustering())
    points[0, -1], points[-1] = 1000, points[1]
    mapped = feature_map.apply(points)
    assert np.linalg.norm(mapped[0] - mapped[1]) > 900
    assert np.array_equal(mapped[1], mapped[-1])


def test_float32_rows_that_need_no_step_are_not_copied(rng):
    points = rng.random((100, 3), "f4")
    assert fit_feature_map(points, Clustering()).apply(points) is points
