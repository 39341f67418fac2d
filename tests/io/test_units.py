import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_digits, load_iris, load_wine, make_moons
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score

from osdsc.features.units import column_scales
from osdsc.pipeline import cluster_points
from osdsc.runtime.stopwatch import Stopwatch
from osdsc.settings import Clustering

rng = np.random.default_rng(0)
GROUPS = np.arange(900) % 3


def noise(dims):
    return rng.normal(size=(900, dims))


def blobs(dims):
    return noise(dims) + 7 * np.eye(3, dims)[GROUPS]


def with_wild_cell(points):
    points = points.copy()
    points[5, 1] = 999_999_999
    return points


MIXED = {
    "wine": load_wine().data,
    "wine with a wild cell": with_wild_cell(load_wine().data),
    "tumours": load_breast_cancer().data,
    "iris with one column in other units": load_iris().data * [1, 1000, 1, 1],
    "age and income": blobs(2) * [4, 5000] + [30, 40000],
    "signed": blobs(5) * [1, 1, 0.001, 1000, 1],
    "groups only in the narrow column": np.c_[noise(1) * 1000, noise(1)[:, 0] + 8 * GROUPS],
    "wide": (noise(120) + 3 * rng.normal(size=(3, 120))[GROUPS]) * 10 ** rng.uniform(-2, 3, 120),
    "noise beside tight clusters": np.c_[3 * noise(70), rng.normal(size=(3, 131))[GROUPS] / 5 + noise(131) / 100],
    **{
        f"{count} columns, half of them loud": np.c_[blobs(3) @ noise(25)[:3] / 4, 40 * noise(count - 25)]
        for count in (50, 51)
    },
}
GEOMETRY = {
    "iris": load_iris().data,
    "pixels": load_digits().data,
    "principal components": PCA(20).fit_transform(load_breast_cancer().data),
    "embedding with a few large axes": blobs(256) * np.r_[[40] * 3, [1] * 253],
    "stripes": np.c_[rng.uniform(0, 300, 900), noise(1)[:, 0] + 6 * (GROUPS > 0)],
    "a flat sheet": np.c_[make_moons(900)[0], noise(1) * 1e-4],
    "moons among noise": np.c_[make_moons(900)[0], noise(8) * 0.02],
    "blobs along one axis": noise(8) + np.outer(np.arange(900) % 20, np.eye(8)[0]) * 500,
    "one blob far away": blobs(32) + np.outer(GROUPS == 0, np.eye(32)[0]) * 1e5,
    "a wild cell": with_wild_cell(blobs(32)),
    "a wild cell among few rows": with_wild_cell(blobs(4)[:30]),
    "features of an image model": np.maximum(blobs(300), 0) * np.r_[6, np.geomspace(2, 0.2, 299)],
    "constant": np.full((50, 4), 0.1),
    "one row": np.array([[1.0, 1000]]),
}


@pytest.mark.parametrize("name", [*MIXED, *GEOMETRY])
@pytest.mark.parametrize(("factor", "offset"), [(1, 0), (1e-6, 0), (50, 1e6)])
def test_auto_scales_mixed_units_and_nothing_else(name, factor, offset):
    assert (column_scales((MIXED | GEOMETRY)[name] * factor + offset, "auto") is not None) == (name in MIXED)


def test_standard_is_the_standard_deviation_without_wild_cells():
    points = np.c_[blobs(3), np.full(900, 0.1)]
    np.testing.assert_allclose(column_scales(points, "standard"), [*points.std(axis=0)[:3], 1])
    np.testing.assert_allclose(column_scales(with_wild_cell(points), "standard")[1], points[:, 1].std(), rtol=0.01)
    assert column_scales(MIXED["wine"], "none") is None


@pytest.mark.parametrize(
    "points", [MIXED["age and income"], np.c_[MIXED["signed"], np.arange(900) % 2]], ids=["two columns", "with a flag"]
)
def test_mixed_units_cluster_well(points):
    assert adjusted_rand_score(GROUPS, cluster_points(points, Clustering(n_clusters=3), Stopwatch()).labels) > 0.9
