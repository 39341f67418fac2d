import re
from html import unescape

import numpy as np
import pytest
from scipy import sparse

from osdsc.report.measures import Entry
from osdsc.report.page import write_report
from osdsc.trials.trial import Trial
from tests.report.samples import TRIAL, blobs, clustered, failed, large_grid, nested_clusters, swept, thousand_clusters

NEIGHBORS = "clustering.n_neighbors"


@pytest.fixture
def read(tmp_path):
    def words_of_report(entries):
        write_report(tmp_path / "report.html", "run", entries)
        body = (tmp_path / "report.html").read_text(encoding="utf-8").partition("<body>")[2]
        assert not re.search(r"\b(nan|inf|None)\b", body)
        return " ".join(unescape(re.sub(r"<[^>]*>", " ", body)).split()).removeprefix("osdsc run ")

    return words_of_report


def test_one_trial_leads_with_its_clusters(read):
    points, labels = blobs(3, 40, 4)
    text = read([clustered(points, labels, np.array(["ash", "elm", "oak"])[labels])])
    assert text.startswith("3 clusters in 120 rows")
    for part in (
        "They match the known classes on 100% of rows.",
        "t-SNE of all 120 clustered rows",
        "Cluster ash elm oak 0 40 1 40 2 40",
        "Features in pairs",
        "Eigenvalues",
    ):
        assert part in text
    assert "doubt" not in text


@pytest.mark.parametrize(
    ("points", "labels", "headline"),
    [
        (np.ones((1, 3)), [0], "1 cluster in 1 row"),
        (np.ones((50, 5)), [0] * 50, "1 cluster in 50 rows"),
        (np.eye(5), range(5), "5 clusters in 5 rows"),
        (np.arange(20.0)[:, None], [0] * 10 + [1] * 10, "2 clusters in 20 rows"),
        (np.r_[np.eye(2).repeat(150, 0), [[1e30, 0]]], [0] * 150 + [1] * 151, "2 clusters in 301 rows"),
        (sparse.csr_array(np.eye(2, 5000).repeat(10, 0)), [0] * 10 + [1] * 9 + [-1], "2 clusters in 20 rows"),
        (None, [0, 0, 1], "2 clusters in 3 rows"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_degenerate_input_is_drawn(read, points, labels, headline):
    text = read([clustered(points, np.array(labels))])
    assert text.startswith(headline)
    assert ("Map" in text) == (points is not None)


def test_a_graph_has_a_map_but_no_features(read):
    text = read([clustered(*blobs(3, 20, 3), feature_map=None)])
    assert "t-SNE" in text
    assert "column 0" not in text


def test_each_of_a_thousand_clusters_is_listed(read, tmp_path):
    text = read(thousand_clusters())
    assert all(f" {cluster} topic{cluster}" in text for cluster in range(1000))
    assert (tmp_path / "report.html").stat().st_size < 1_500_000


def test_what_was_found_comes_before_what_it_cost(read):
    text = read(nested_clusters())
    assert text.startswith("60 clusters in 600 rows The largest are “topic0")
    assert text.index("The clusters") < text.index("Time")


def test_weak_evidence_is_called_so_and_none_is_certain(read):
    assert "the evidence for it is weak" in read([swept({}, k_evidence=[(2, 0.4), (3, 0.3)], is_k_weak=True)])
    assert "2 clusters >99.9%" in read([swept({}, k_evidence=[(2, 1.0)])])


def test_a_sweep_over_the_method_names_the_best_and_admits_a_close_call(read):
    scores = {5: (0.5, 0.5), 10: (0.80, 0.84), 20: (0.79, 0.81)}
    text = read([swept({NEIGHBORS: n}, ari=ari, repeat=r) for n in scores for r, ari in enumerate(scores[n])])
    assert text.startswith(
        "n_neighbors = 10 scores best: adjusted Rand 0.820 Next is n_neighbors = 20 at 0.800, which is within"
    )
    assert "0.820 ± 0.028" in text


def test_a_sweep_over_size_leads_with_time(read):
    text = read([swept({"data.generate.n": n}, seconds=n / 1000, ari=1 / n) for n in (1000, 100_000, 10_000)])
    assert text.startswith("From 1 s to 100 s as n goes from 1,000 to 100,000")


@pytest.mark.parametrize(("rival", "headline"), [(0.5, "method = a has the best adjusted Rand"), (0.9, "4 settings")])
def test_a_method_is_named_only_if_it_wins_on_every_input(read, rival, headline):
    scores = {(10, "a"): 0.3, (10, "b"): 0.2, (20, "a"): 0.8, (20, "b"): rival}
    text = read([swept({"data.rows": n, "clustering.method": name}, ari=ari) for (n, name), ari in scores.items()])
    assert text.startswith(headline)


@pytest.mark.parametrize(("other", "is_ranked"), [({"n_neighbors": 5}, True), ({"metric": "cosine"}, False)])
def test_silhouettes_are_ranked_only_under_the_same_distances(read, other, is_ranked):
    points, labels = blobs(2, 20, 3)
    rival = clustered(points, labels[::-1] * (np.arange(40) > 5))._replace(
        varied={f"clustering.{key}": value for key, value in other.items()},
        trial=Trial(data=TRIAL.data, clustering=other),
    )
    assert ("the base config scores best: silhouette" in read([clustered(points, labels), rival])) == is_ranked


def test_the_record_shows_a_setting_that_undoes_its_preset(read):
    trial = Trial(data=TRIAL.data, clustering={"preset": "thesis", "kernel": "local"})
    assert "clustering.preset thesis clustering.kernel local" in read([swept({})._replace(trial=trial)])


@pytest.mark.parametrize("values", [("auto", 3), (None, 0.5), (True, False), ([1, 2], [3]), (0, -1.5), ({"a": 1}, {})])
def test_any_values_can_be_swept(read, values):
    text = read([swept({"clustering.x": value}, ari=0.5 + at / 10) for at, value in enumerate(values)])
    assert "scores best: adjusted Rand 0.600" in text


def test_a_large_grid_is_shown_key_by_key(read):
    text = read(large_grid())
    assert text.startswith("2 of 50 settings tie for best")
    assert all(f"By {key}" in text for key in ("n_neighbors", "trees", "kernel"))


def test_a_sweep_draws_one_map(read):
    entry = clustered(*blobs(2, 20, 3))
    assert read([entry._replace(varied={NEIGHBORS: n}) for n in range(1, 40)]).count("t-SNE") == 1


def test_failed_and_missing_trials_are_counted(read):
    text = read([swept({NEIGHBORS: 1}), failed({NEIGHBORS: 2}, "out of memory"), Entry({NEIGHBORS: 3}, 0, TRIAL, None)])
    assert "1 of 3 trials failed out of memory With n_neighbors = 2" in text
    assert "1 of 3 trials has no result yet" in text
    assert read([failed({}, "no such file")]).startswith("No trial succeeded The trial failed no such file")


def test_doubts_are_in_plain_words(read):
    text = read([swept({}, ari=ari, doubts=["Recall is low."], n_components=90, unclustered=3) for ari in (-0.05, 0.1)])
    assert text.count("Recall is low.") == 1
    for doubt in "90 unconnected pieces", "3 rows could not be", "hardly better than chance", "depends on the seed":
        assert doubt in text
