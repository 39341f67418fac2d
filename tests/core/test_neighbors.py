import os
import platform
import subprocess
import sys

import numpy as np
import pytest
from llvmlite.binding import get_host_cpu_features
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from osdsc.features.duplicates import collapse
from osdsc.neighbors import Neighbors, classic, exact, search
from osdsc.neighbors.cells import CellIndex
from osdsc.neighbors.search import find_neighbors
from osdsc.settings import Clustering


def true_distances(points, queries, k):
    return np.sort(cdist(queries.astype(float), points.astype(float), "sqeuclidean"), axis=1)[:, :k]


@pytest.mark.parametrize("dims", [1, 2, 16, 17, 32, 300])
@pytest.mark.parametrize(("n_points", "n_queries", "k"), [(17, 5, 17), (900, 301, 1), (900, 301, 15), (17_000, 7, 40)])
def test_exact_search_agrees_with_all_distances(rng, dims, n_points, n_queries, k):
    points, queries = (rng.normal(size=(n, dims)).astype("f4") for n in (n_points, n_queries))
    ids, distances = exact.nearest(points, queries, k)
    np.testing.assert_allclose(distances, true_distances(points, queries, k), rtol=1e-4)
    np.testing.assert_allclose(distances, ((points[ids] - queries[:, None]) ** 2).sum(axis=2), rtol=1e-4)


@pytest.mark.parametrize("offset", [30, 1e4, 1e7])
def test_an_offset_costs_no_precision(rng, offset):
    points = (rng.normal(size=(600, 40)) + offset * (np.arange(600) % 2)[:, None]).astype("f4")
    np.testing.assert_allclose(
        exact.nearest_others(points, 8).squared_distances, true_distances(points, points, 9)[:, 1:], 1e-4
    )


def test_ties_go_to_the_lower_row_and_self_is_skipped_by_number():
    ids, distances = exact.nearest_others(np.ones((40, 3), "f4"), 3)
    assert ids[:2].tolist() == [[1, 2, 3], [0, 2, 3]]
    assert not distances.any()


@pytest.mark.parametrize(("n", "dims"), [(60_000, 2), (20_000, 6), (9_000, 14)])
def test_cells_find_nearly_all_neighbours_and_report_how_many(rng, n, dims):
    points = rng.normal(size=(n, dims)).astype("f4")
    order, (ids, _), reported = find_neighbors(points, Clustering(search="cells", n_neighbors=10))
    truth = KDTree(points).query(points[order[:: n // 500]], 11)[1][:, 1:]
    recall = (order[ids[:: n // 500]][:, :, None] == truth[:, None]).any(axis=2).mean()
    assert recall > 0.93
    assert reported == pytest.approx(recall, abs=0.04)
    assert sorted(order) == list(range(n))


def test_a_query_is_answered_the_same_in_any_batch(rng):
    index, queries = CellIndex(rng.normal(size=(5000, 20)).astype("f4"), 0), rng.normal(size=(50, 20)).astype("f4")
    together, alone = index.search(queries, 5, 4), index.search(queries[37:38], 5, 4)
    assert np.array_equal(together.ids[37:38], alone.ids)
    assert np.array_equal(together.squared_distances[37:38], alone.squared_distances)


def test_cells_stay_even_in_many_dimensions(rng):
    points = rng.random((8000, 512), "f4")
    index = CellIndex(points, 0)
    assert np.bincount(index.route(points, 1)[:, 0]).max() < 3 * len(points) / index.n_cells


def test_only_the_asking_rows_get_lists(rng):
    points = rng.normal(size=(4000, 3)).astype("f4")
    order, (ids, distances), _ = find_neighbors(points, Clustering(search="cells"), 1000)
    assert sorted(order[:1000]) == list(range(1000))
    np.testing.assert_allclose(distances, ((points[order[ids]] - points[order[:1000], None]) ** 2).sum(axis=2), 1e-4)


def test_short_lists_are_refilled(rng, monkeypatch):
    points = rng.normal(size=(200, 4)).astype("f4")
    nothing = Neighbors(np.full((200, 15), -1, "i4"), np.full((200, 15), np.inf, "f4"))
    monkeypatch.setattr(classic, "search_classic", lambda *_: nothing)
    found = find_neighbors(points, Clustering(search="annoy"))
    np.testing.assert_allclose(found.neighbors.squared_distances, true_distances(points, points, 16)[:, 1:], rtol=1e-4)


@pytest.mark.parametrize("n", [3000, 140_000])
def test_duplicates_are_those_that_numpy_finds(rng, n):
    points = rng.integers(-2, 3, (n, 4)).astype("f4") * rng.choice([-1, 1], (n, 4)).astype("f4")
    firsts, inverse, counts = collapse(points)
    assert np.array_equal(points[firsts][inverse], points)
    assert sorted(counts) == sorted(np.unique(points + 0, axis=0, return_counts=True)[1])


def test_a_query_whose_nearest_cells_are_empty_looks_further(rng):
    index = CellIndex(rng.normal(size=(2000, 2)).astype("f4"), 0)
    index._centers[:3] = 100
    assert index.search(np.full((1, 2), 100, "f4"), 1, 2).ids[0, 0] >= 0


def far_clumps(rng, n, dims):
    return rng.normal(size=(n, dims)) + 1e4 * rng.normal(size=(7, dims))[np.arange(n) % 7]


BLURRED_BY_BYTES = {
    "far clumps": far_clumps,
    "near-duplicates": lambda rng, n, dims: (
        rng.normal(size=(n // 40, dims)).repeat(40, 0) + 1e-5 * rng.random((n, dims))
    ),
    "wild cells": lambda rng, n, dims: np.where(rng.random((n, dims)) < 1e-3, 1e17, rng.normal(size=(n, dims))),
    "one loud column": lambda rng, n, dims: rng.normal(size=(n, dims)) * np.r_[1e3, np.ones(dims - 1)],
    "tiny values": lambda rng, n, dims: 1e-17 * rng.normal(size=(n, dims)),
    "ties": lambda rng, n, dims: rng.random((n, dims)) < 0.05,
    "every length": lambda rng, n, dims: rng.normal(size=(n, dims)) * np.geomspace(1e-6, 1e6, n)[:, None],
}


@pytest.mark.parametrize("name", BLURRED_BY_BYTES)
@pytest.mark.parametrize(("dims", "k"), [(17, 1), (48, 15), (131, 50)])
def test_rounding_to_bytes_loses_no_neighbour(rng, name, dims, k):
    points = BLURRED_BY_BYTES[name](rng, 1600, dims).astype("f4")
    truth, index = true_distances(points, points, k + 1)[:, 1:], CellIndex(points, 0)
    np.testing.assert_allclose(exact.nearest_others(points, k).squared_distances, truth, rtol=1e-5)
    order, found = index.search_own(k, index.n_cells, len(points))
    np.testing.assert_allclose(found.squared_distances, truth[order], rtol=1e-5)


def test_small_clusters_get_more_probes_than_large_ones(rng, monkeypatch):
    monkeypatch.setattr(search, "_FEW_ROWS", 4000)
    points = rng.normal(size=(20_000, 10)).astype("f4")
    recalls = [find_neighbors(points, Clustering(search="cells", n_clusters=k)).recall for k in (2, 10_000)]
    assert recalls[0] + 0.02 < recalls[1]


def test_few_rows_get_their_recall_even_in_noise(rng):
    assert find_neighbors(rng.random((15_000, 64), "f4"), Clustering()).recall >= 0.95


def test_centres_that_do_not_cluster_are_still_found(rng):
    points = (rng.normal(size=(600, 40))[rng.integers(600, size=90_000)] + rng.normal(size=(90_000, 40))).astype("f4")
    index = CellIndex(points, 0)
    assert np.mean(index.route(points[:2000], 1) == exact.nearest(index._centers, points[:2000], 1).ids) > 0.95


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the lesser CPUs named here are x86")
@pytest.mark.parametrize("features", ["", "+avx2", "+avx2,+avxvnni", "+avx2,+avx512f,+avx512bw"])
def test_every_form_of_the_byte_product_gives_the_same_integers(features):
    if not all(get_host_cpu_features().get(name[1:]) for name in filter(None, features.split(","))):
        features = ""
    script = """
import numba, numpy as np
from osdsc.runtime import simd

@numba.njit
def products(sums, left, right):
    simd.store(sums, 0, simd.add_byte_products(simd.load(sums, 0), simd.load(left, 0), simd.load(right, 0)))

rng = np.random.default_rng(0)
left, right = rng.integers(128, size=64, dtype="i1"), rng.integers(-127, 128, 64, dtype="i1")
left[:8], right[:4], right[4:8] = 127, 127, -127
sums = np.arange(16, dtype="i4")
products(sums.view("f4"), left.view("f4"), right.view("f4"))
assert np.array_equal(sums, np.arange(16) + (left.astype(int) * right).reshape(16, 4).sum(axis=1))
"""
    cpu = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": features}
    subprocess.run([sys.executable, "-c", script], env=os.environ | cpu, check=True)
