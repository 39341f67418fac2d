import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits
from sklearn.preprocessing import normalize

from osdsc.neighbors import annoy_search, sparse_search
from osdsc.neighbors.classic import search_classic
from osdsc.runtime.threads import thread_pool
from osdsc.settings import Clustering

SEARCHES = ["kdtree", "annoy", "hnsw", "lsh"]


def recall(points, neighbors):
    """The share of true neighbours found, after checking all that any list must satisfy."""
    ids, distances = neighbors
    squares = cdist(points, points, "sqeuclidean")
    np.fill_diagonal(squares, np.inf)
    assert (ids.dtype, distances.dtype) == (np.int32, np.float32)
    assert ids.min() >= 0
    assert (np.diff(np.sort(ids)) > 0).all()
    assert (np.diff(distances) >= 0).all()
    np.testing.assert_allclose(distances, np.take_along_axis(squares, ids, axis=1), rtol=1e-4, atol=1e-6)
    return np.mean(distances <= np.sort(squares)[:, [ids.shape[1] - 1]] * 1.0001 + 1e-6)


@pytest.fixture(scope="module")
def digits():
    return np.ascontiguousarray(load_digits().data, np.float32)


@pytest.mark.parametrize("search", SEARCHES)
def test_recall_against_brute_force(search, digits):
    assert recall(digits, search_classic(digits, Clustering(search=search))) >= (1 if search == "kdtree" else 0.95)


@pytest.mark.parametrize("search", SEARCHES)
def test_a_row_is_never_its_own_neighbor_among_its_copies(search, digits):
    points = digits[:100].repeat(3, 0)
    assert recall(points, search_classic(points, Clustering(search=search))) > 0.9


@pytest.mark.parametrize("search", SEARCHES)
def test_neighbors_are_capped_by_the_rows(search, digits):
    assert search_classic(digits[:4], Clustering(search=search, n_neighbors=40)).ids.shape == (4, 3)


@pytest.mark.parametrize("search", SEARCHES)
def test_threads_change_nothing(search):
    points, found = np.random.default_rng(0).random((4500, 12), np.float32), []
    for threads in 1, 3:
        with thread_pool(threads):
            found.append(search_classic(points, Clustering(search=search)).ids)
    np.testing.assert_array_equal(*found)


def test_annoy_refills_short_lists(digits):
    assert recall(digits, search_classic(digits, Clustering(search="annoy", search_k=1, n_neighbors=100))) > 0.3


def test_an_annoy_file_answers_as_the_index_in_memory_does(digits, tmp_path):
    settings, path = Clustering(search="annoy"), str(tmp_path / "index")
    annoy_search.build_index(np.array_split(digits, 3), 64, settings, path)
    found = annoy_search.query(annoy_search.load_index(path, 64), range(5, 50), settings)
    np.testing.assert_array_equal(found.ids, search_classic(digits, settings).ids[5:50])


@pytest.mark.parametrize("kind", ["signed", "unit", "binary", "empty"])
def test_sparse_search_is_exact_even_for_rows_that_share_no_column(kind):
    rng = np.random.default_rng(0)
    signed = rng.normal(size=(500, 300)) * (rng.random((500, 300)) < 0.008)
    points = {"signed": signed, "unit": normalize(signed), "binary": 1.0 * (signed > 0), "empty": 0 * signed}[kind]
    assert recall(points, sparse_search.search_sparse(sparse.csr_array(points), Clustering())[0]) == 1


def test_sparse_queries_may_hold_columns_that_no_point_has():
    points = sparse.csr_array(([1.0, 2], ([0, 1], [5, 10**10])), shape=(2, 10**11))
    queries = sparse.csr_array(([3.0, 2, 4], ([0, 0, 0], [7, 10**10, 10**10 + 1])), shape=(1, 10**11))
    ids, distances = sparse_search.SparseIndex(points).search(queries, 2)
    assert (ids.tolist(), distances.tolist()) == ([[1, 0]], [[25, 30]])


def test_cut_lists_keep_the_recall_that_they_report(monkeypatch):
    monkeypatch.setattr(sparse_search, "EXACT_WORK", 0)
    rng = np.random.default_rng(0)
    frequencies = 1 / np.arange(1, 401)
    counts = rng.poisson(8 * frequencies * rng.gamma(0.3, size=(40, 400)).repeat(40, 0))
    points = normalize(counts * np.log(1 + 1 / frequencies))
    neighbors, reported = sparse_search.search_sparse(sparse.csr_array(points), Clustering())
    assert 0.95 < reported < 1
    assert recall(points, neighbors) == pytest.approx(reported, abs=0.03)
