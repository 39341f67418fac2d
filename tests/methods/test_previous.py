from dataclasses import replace

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score

from osdsc import SpectralClustering
from osdsc.errors import InputError
from osdsc.levels import Levels
from osdsc.model import Model
from osdsc.pipeline import cluster_points
from osdsc.previous import Previous
from osdsc.runtime.stopwatch import Stopwatch
from osdsc.settings import Clustering
from tests.tickets import tickets

pytestmark = pytest.mark.filterwarnings("ignore::osdsc.estimator.ClusteringWarning")

PLACES = 20 * np.eye(8)


def rows(sizes, seed, places=PLACES):
    truth = np.arange(len(sizes)).repeat(sizes)
    return places[truth] + np.random.default_rng(seed).normal(size=(len(truth), 8)), truth


def notable(fitted):
    return {change.cluster: change.relation for change in fitted.changes_ if change.kind != "steady"}


@pytest.mark.parametrize("settings", [{"n_clusters": "auto"}, {"n_clusters": 4}, {"n_clusters": 4, "method": "kmeans"}])
def test_numbers_are_kept_without_the_old_rows_and_never_used_twice(settings, tmp_path):
    SpectralClustering(**settings).fit(rows([400, 300, 200, 100], 0)[0]).model_.save(str(tmp_path / "m.npz"))
    X, truth = rows([200, 300, 400, 0, 100], 1)
    second = SpectralClustering(**settings, previous=tmp_path / "m.npz").fit(X)
    assert (second.labels_ == truth).all() and second.classes_.tolist() == [0, 1, 2, 4]
    assert notable(second) == {0: "shrunk", 2: "grown", 3: "gone", 4: "new"}

    third = SpectralClustering(3, previous=second.model_).fit(rows([200, 300, 400], 2)[0])
    third.model_.save(str(tmp_path / "m.npz"))
    X, truth = rows([200, 300, 400, 0, 0, 50], 3)
    assert (SpectralClustering(**settings, previous=tmp_path / "m.npz").fit(X).labels_ == truth).all()


def test_a_cluster_that_grows_tenfold_is_not_new():
    first = SpectralClustering(3).fit(rows([400, 300, 40], 0)[0])
    X, truth = rows([400, 300, 900], 1)
    assert (SpectralClustering(previous=first.model_).fit(X).labels_ == truth).all()


@pytest.mark.parametrize("is_k_given", [False, True])
def test_splits_and_merges_are_named(is_k_given):
    apart = np.r_[PLACES[:4], [PLACES[0] + PLACES[7] * 0.4]]
    X, truth = rows([400, 300, 250, 200, 150], 0, apart)
    joined = Model.build(X, np.where(truth == 4, 0, truth), SpectralClustering(4).fit(X).model_.feature_map)
    split = SpectralClustering(5 if is_k_given else "auto", previous=joined).fit(
        rows([400, 300, 250, 200, 150], 1, apart)[0]
    )
    assert (split.labels_ == truth).all() and notable(split)[4] == "split from 0"

    halved = replace(joined, labels=np.where((truth == 1) & (X[:, 5] > 0.3), 5, truth).astype(np.int32))
    merged = SpectralClustering(5 if is_k_given else "auto", previous=halved).fit(X)
    assert (merged.labels_ == truth).all() and notable(merged)[5] == "merged into 1"


def test_twenty_refits_do_not_drift():
    (X, y), model, scores = load_digits(return_X_y=True), None, []
    for seed in range(21):
        some = np.random.default_rng(seed).random(len(y)) < 0.5
        fitted = SpectralClustering(10, previous=model).fit(X[some])
        if model:
            assert np.mean(fitted.labels_ == model.predict(X[some])) > 0.8
        model = fitted.model_
        scores.append(adjusted_rand_score(y[some], fitted.labels_))
    assert np.mean(scores[-5:]) > np.mean(scores[:5]) - 0.03


def test_levels_keep_their_numbers_and_stay_nested():
    X, truth = rows([400, 300, 200, 100], 0)
    settings, parents = Clustering(n_clusters=4), np.array([0, 0, 1, 1], np.int32)
    model = replace(SpectralClustering(4).fit(X).model_, levels=Levels({2: parents}, 4))
    X, truth = rows([100, 0, 300, 400, 200], 1)
    fresh = replace(cluster_points(X, settings, Stopwatch()), levels=Levels({2: np.array([0, 0, 1, 0], np.int32)}, 4))
    fit = Previous(model, slice(None)).carry_on(fresh, lambda some: X[some], settings)
    assert (fit.labels == truth).all()
    assert fit.levels.parents[2].tolist() == [0, -1, 1, 1, 5] and fit.next_number == 6


def test_a_model_of_other_features_is_refused():
    X, _ = rows([50, 50], 0)
    with pytest.raises(InputError, match="previous model: the model was fitted to 8 features, and the input has 5"):
        SpectralClustering(2, previous=SpectralClustering(2).fit(X).model_).fit(X[:, :5])


def test_rows_of_another_embedding_inherit_nothing_but_drifted_rows_do():
    before, now = (np.stack(tickets(week, 1000).embedding) for week in (1, 2))
    first, rng = SpectralClustering().fit(before), np.random.default_rng(0)
    turned = now @ np.linalg.qr(rng.normal(size=(96, 96))).Q
    second = SpectralClustering(previous=first.model_).fit(turned)
    assert {change.kind for change in second.changes_} == {"new", "gone"}
    assert adjusted_rand_score(SpectralClustering().fit_predict(turned), second.labels_) > 0.98

    drifted = SpectralClustering(previous=first.model_).fit(before + rng.normal(0, 0.05, 96))
    assert np.mean(drifted.labels_ == first.labels_) > 0.98


def test_an_estimator_is_refused_as_the_previous_model_with_the_way_out():
    X = rows([50, 50], 0)[0]
    with pytest.raises(InputError, match="a fitted estimator's model_"):
        SpectralClustering(previous=SpectralClustering(2).fit(X)).fit(X)
