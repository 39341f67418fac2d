"""The feature map on wide rows: their directions at any size, and their axes in little memory."""

import tracemalloc

import numpy as np
import pytest
from scipy.linalg import subspace_angles

from osdsc.features.feature_map import FeatureMap
from osdsc.features.projection import principal_axes


@pytest.mark.parametrize("size", [1e-290, 1e-160, 1e-30, 1, 1e30, 1e160, 1e300])
def test_a_direction_does_not_depend_on_its_length(size):
    rows = np.array([[3 * size, -4 * size], [6, 8], [0, 0]])
    given, mapped = rows.copy(), FeatureMap(cosine=True, center=np.array([0, 1.0])).apply(rows)
    np.testing.assert_allclose(mapped, [[0.6, -1.8], [0.6, -0.2], [0, -1]], rtol=1e-6)
    np.testing.assert_array_equal(rows, given)


def test_few_wide_rows_get_their_axes_in_little_memory():
    rng = np.random.default_rng(0)
    signal = rng.normal(size=(3, 4000))
    centered = rng.normal(size=(100, 3)) @ signal + 0.01 * rng.normal(size=(100, 4000))
    tracemalloc.start()
    axes, peak = principal_axes(centered, None), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * centered.nbytes
    assert subspace_angles(axes[:, :3], signal.T).max() < 0.01
    np.testing.assert_allclose(axes.T @ axes, np.eye(axes.shape[1]), atol=1e-5)
