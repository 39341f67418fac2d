"""Many wide rows are searched as bytes, unless that would blur them."""

import os
import subprocess
import sys

import numpy as np
import pytest
from llvmlite.binding import get_host_cpu_features
from scipy.spatial.distance import cdist

from osdsc.features import nodes, rounding
from osdsc.neighbors import exact
from osdsc.neighbors.search import find_neighbors
from osdsc.settings import Clustering
from tests.core.shapes import ari, blobs, fit, topics


@pytest.fixture
def always_rounded(monkeypatch):
    monkeypatch.setattr(nodes, "_FEW_VALUES", 0)


def rounded(rows):
    return rounding.rounded(lambda start, stop: rows[start:stop], len(rows), np.zeros(rows.shape[1]))


@pytest.mark.parametrize("dims", [17, 32, 139])
def test_distances_are_those_between_the_rounded_rows(dims):
    rows = np.random.default_rng(0).normal(size=(900, dims)).astype(np.float32)
    restored = rounding.as_floats(words := rounded(rows))
    moves = np.linalg.norm(restored[:, :dims] - rows, axis=1)
    np.testing.assert_allclose(rounding.errors(words), moves, rtol=0.01)
    assert (moves < 0.03 * np.linalg.norm(rows, axis=1)).all()
    squared = cdist(restored, restored, "sqeuclidean") + np.diag(np.full(900, np.inf))
    np.testing.assert_allclose(exact.nearest_others(words, 7).squared_distances, np.sort(squared)[:, :7], rtol=1e-3)


def test_bytes_find_nearly_the_neighbours_that_floats_do():
    rows = topics(np.random.default_rng(0), 30, 40_000)[0].astype(np.float32)
    order, (ids, _), _ = find_neighbors(rounded(rows), Clustering(n_neighbors=10))
    true = exact.nearest(rows, rows[order[::100]], 11).ids[:, 1:]
    assert (order[ids[::100]][:, :, None] == true[:, None]).any(axis=2).mean() > 0.9


def test_rounded_rows_cluster_as_floats_do_and_equal_ones_stay_together(monkeypatch):
    rows, truth = topics(np.random.default_rng(0), 20, 15_000)
    rows = np.r_[rows, rows[:500], np.full((1, 96), 1e30)]
    as_floats = ari(fit(rows, 20), truth)
    monkeypatch.setattr(nodes, "_FEW_VALUES", 0)
    found = nodes.to_nodes(rows, Clustering())
    assert rounding.is_rounded(found.points)
    np.testing.assert_array_equal(found.of_usable[15_000:-1], found.of_usable[:500])
    assert len(found.points) == 15_001
    assert ari(fit(rows, 20), truth) > as_floats - 0.03


@pytest.mark.parametrize(("offset", "is_rounded"), [(0, True), (1e4, False)])
def test_a_few_rows_far_from_the_middle_keep_their_floats(always_rounded, offset, is_rounded):
    rows, truth = blobs(np.random.default_rng(0), [9000, 150, 150], 40, apart=10)
    rows[truth > 0] += offset
    assert rounding.is_rounded(nodes.to_nodes(rows, Clustering(project="none")).points) == is_rounded
    assert ari(fit(rows, 3, project="none"), truth) > 0.99


def test_an_exact_search_is_of_the_floats(always_rounded):
    rows = np.random.default_rng(0).normal(size=(3000, 40))
    assert not rounding.is_rounded(nodes.to_nodes(rows, Clustering(search="exact")).points)


@pytest.mark.parametrize("is_far", [False, True])
def test_rows_that_rounding_blurs_are_searched_again(always_rounded, rng, is_far):
    rows, truth = blobs(rng, [6000] * 3, 32, apart=10)
    if is_far:  # Too few for the sample to refuse rounding.
        few, own = blobs(rng, [25] * 3, 32, apart=10)
        few[:, 0] += 9999
    else:
        few, own = blobs(rng, [1000] * 3, 32, apart=20)
        few = few / 2000 + 2
    rows = np.r_[few, rows]
    assert rounding.is_rounded(nodes.to_nodes(rows, Clustering(project="none", scale="none")).points)
    found = fit(rows, 6, project="none", scale="none")
    assert ari(found, own) > 0.99 and ari(found, np.r_[own, truth + 3]) > 0.99


@pytest.mark.parametrize("dims", [17, 255, 256, 257])
def test_the_longest_products_do_not_overflow(rng, dims):
    signs = rng.choice([-1, 1], size=(20, dims))
    rows = np.r_[signs, -signs, np.ones((1, dims)), -np.ones((1, dims))].repeat(2, axis=0).astype(np.float32)
    restored = rounding.as_floats(words := rounded(rows))
    squared = np.sort(cdist(restored, restored, "sqeuclidean"))
    np.testing.assert_allclose(exact.nearest(words, words, len(rows)).squared_distances, squared, atol=dims / 1e4)
    np.testing.assert_allclose(exact.nearest(rows, rows, 9).squared_distances, np.sort(cdist(rows, rows) ** 2)[:, :9])


def test_nor_do_they_on_a_cpu_that_sums_in_16_bits():
    cpu = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": "+avx2"} if get_host_cpu_features().get("avx2") else {}
    test = f"{__file__}::{test_the_longest_products_do_not_overflow.__name__}"
    subprocess.run([sys.executable, "-m", "pytest", "-q", test], env=os.environ | cpu, check=True)
