import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from osdsc.features.duplicates import collapse
from osdsc.neighbors import Neighbors, classic, exact
from osdsc.neighbors.cells import CellIndex
from osdsc.neighbors.search import find_neighbors
from osdsc.settings import Clustering


def true_distances(points, queries, k):
    return np.sort(cdist(queries.astype(float), points.astype(float), "sqeuclidean"), axis=1)[:, :k]


@pytest.mark.parametrize("dims", [1, 2, 8, 9, 33, 300])
@pytest.mark.parametrize(("n_points", "n_queries", "k"), [(17, 5, 17), (900, 301, 1), (900, 301, 15), (5000, 7, 40)])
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
