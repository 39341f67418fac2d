import numpy as np
import pytest
from scipy.linalg import subspace_angles

from osdsc.features.projection import principal_axes, project


def decaying(rng, n, dims, power=0.6):
    return rng.normal(size=(n, dims)) * (np.arange(dims) + 12.0) ** -power


@pytest.mark.parametrize("dims", [300, 700])
def test_the_order_of_the_rows_does_not_turn_the_axes(rng, dims):
    sample = decaying(rng, 1200, dims, 0.8)
    assert subspace_angles(principal_axes(sample, None), principal_axes(rng.permutation(sample), None)).max() < 1e-3


def test_more_axes_are_kept_than_one_sketch_holds(rng):
    sample = rng.normal(size=(1600, 800)) * np.r_[np.linspace(1, 0.8, 380), np.geomspace(0.75, 1e-9, 420)]
    kept = project(sample.astype("f4"), principal_axes(sample, None))[:, :-1]
    assert kept.shape[1] > 256
    assert np.square(kept).sum() / np.square(sample).sum() == pytest.approx(0.86, abs=0.01)


@pytest.mark.parametrize("shape", [(1, 50), (15, 50), (300, 1), (300, 600)])
def test_noise_and_equal_rows_are_not_projected(rng, shape):
    assert principal_axes(np.zeros(shape), None) is None
    assert principal_axes(rng.normal(size=shape), None) is None


@pytest.mark.parametrize("n", [1, 7, 21])
def test_coordinates_and_the_leftover_keep_the_length(rng, n):
    rows, axes = rng.normal(size=(n, 50)).astype("f4"), np.linalg.qr(rng.normal(size=(50, 18)))[0].astype("f4")
    projected = project(rows, axes)
    np.testing.assert_allclose(projected[:, :-1], rows @ axes, atol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(projected, axis=1), np.linalg.norm(rows, axis=1), rtol=1e-4)
