from typing import get_args

import numpy as np
import pytest
from sklearn.datasets import load_digits, load_iris
from sklearn.metrics import adjusted_rand_score

from osdsc.neighbors import classic
from osdsc.pipeline import cluster_points
from osdsc.runtime.stopwatch import Stopwatch
from osdsc.scores import score
from osdsc.settings import PRESETS, Clustering


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"method": "kmeans"}, "give n_clusters"),
        ({"kernel": "gaussian", "sigma": 1, "gamma": 1}, "give one"),
        ({"method": "kmeans", "n_clusters": 2, "min_cluster_size": 5}, "min_cluster_size"),
        ({"solver": "none", "laplacian": "unnormalized"}, "needs an eigensolver"),
        ({"gamma": 1}, "need kernel: gaussian"),
        ({"kernel": "cosine"}, "needs metric: cosine"),
        ({"preset": "thesis", "solver": "none"}, "needs eigenvectors"),
    ],
)
def test_an_impossible_combination_is_refused_by_name(given, cause):
    with pytest.raises(ValueError, match=cause):
        Clustering(**given)


def labels_of(points, k, **given):
    return cluster_points(points, Clustering(n_clusters=k, **given), Stopwatch()).labels


def blobs(count, rows, dims=8, spacing=30):
    truth = np.arange(count).repeat(rows)
    return np.random.default_rng(0).normal(size=(len(truth), dims)) + spacing * np.eye(count, dims)[truth], truth


CHOICES = [
    {name: choice}
    for name in ("method", "preset", "metric", "search", "symmetrize", "solver")
    for choice in {"preset": PRESETS}.get(name) or get_args(Clustering.model_fields[name].annotation)
] + [{"kernel": kernel, "metric": "cosine"} for kernel in get_args(Clustering.model_fields["kernel"].annotation)]


@pytest.mark.parametrize("given", CHOICES, ids=str)
def test_every_choice_finds_clear_blobs_with_repeated_rows(given):
    points, truth = blobs(3, 100)
    assert adjusted_rand_score(truth.repeat(3), labels_of(points.repeat(3, 0), 3, **given)) == 1


@pytest.mark.parametrize("given", CHOICES, ids=str)
def test_every_choice_makes_singletons_when_k_is_n(given):
    assert sorted(labels_of(blobs(1, 5, spacing=0)[0], 5, **given)) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("assign_labels", ["cut", "qr", "kmeans"])
@pytest.mark.parametrize("laplacian", ["symmetric", "random_walk", "unnormalized"])
@pytest.mark.parametrize("solver", ["multilevel", "arpack", "lobpcg", "svd", "nystrom"])
def test_every_solver_laplacian_and_labeler_work_together(solver, laplacian, assign_labels):
    points, truth = blobs(3, 150, dims=5, spacing=4.5)
    labels = labels_of(points, 3, solver=solver, laplacian=laplacian, assign_labels=assign_labels)
    assert adjusted_rand_score(truth, labels) > 0.95


@pytest.mark.parametrize("given", [{"preset": "thesis"}, {"solver": "lobpcg"}, {"solver": "nystrom"}], ids=str)
def test_few_neighbors_break_no_seed(given):
    points, truth = blobs(3, 333, dims=5, spacing=5)
    for seed in range(20):
        assert adjusted_rand_score(truth, labels_of(points, 3, n_neighbors=5, seed=seed, **given)) > 0.95


def test_lists_that_an_index_cuts_short_are_refilled(monkeypatch):
    def cut_to_one(points, settings):
        found = whole(points, settings)
        found.ids[:, 1:], found.squared_distances[:, 1:] = -1, np.inf
        return found

    whole, (points, truth) = classic.search_classic, blobs(2, 100)
    monkeypatch.setattr(classic, "search_classic", cut_to_one)
    fit = cluster_points(points, Clustering(n_clusters=2, search="annoy"), Stopwatch())
    assert (adjusted_rand_score(truth, fit.labels), fit.recall, fit.n_components) == (1, 1, 2)


@pytest.mark.parametrize("preset", PRESETS)
def test_presets_cluster_digits(preset):
    points, truth = load_digits(return_X_y=True)
    assert adjusted_rand_score(truth, labels_of(points, 10, preset=preset)) >= 0.7


@pytest.mark.parametrize(("columns", "published"), [(slice(None), 134 / 150), (slice(2, 4), 143 / 150)])
def test_jupsc_reaches_its_papers_accuracy_on_iris(columns, published):
    points, truth = load_iris(return_X_y=True)
    assert score(labels_of(points[:, columns], 3, preset="jupsc"), truth).accuracy >= published
