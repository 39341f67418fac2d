import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn.datasets import load_digits
from sklearn.manifold import trustworthiness
from sklearn.metrics import confusion_matrix, silhouette_samples

from osdsc.describe.overview import MAP_ROWS
from osdsc.describe.sample import sample_table
from osdsc.describe.table import trait_text
from osdsc.io import Table
from osdsc.pipeline import cluster_points
from osdsc.report.tsne import tsne
from osdsc.runtime.stopwatch import Stopwatch
from osdsc.settings import Clustering
from tests.report.samples import blobs, overview_of


def test_the_sample_is_bounded_and_keeps_a_tiny_cluster():
    labels = np.random.default_rng(0).permutation(np.repeat([0, 1, 2, -1], [200_000, 100_000, 4, 500]))
    sample = sample_table(Table(np.zeros((len(labels), 1))), labels, seed=0)
    assert np.bincount(sample.labels).tolist() == [2000, 2000, 4]
    assert (np.diff(sample.rows) > 0).all()


def test_the_map_is_bounded_with_more_clusters_than_rows_on_it():
    overview = overview_of(np.arange(10_000) // 2, np.arange(10_000.0)[:, None])
    assert len(overview.labels) < 1.1 * MAP_ROWS and len(overview.profiles) == 5000


@pytest.mark.parametrize(
    ("common", "words"),
    [
        ("Please help me with the", ["REFUND", "password", "parcel"]),
        ("कृपया मेरी मदद करें", ["भुगतान", "पासवर्ड", "डिलीवरी"]),
        ("Помогите, пожалуйста:", ["Возврат", "пароль", "посылка"]),
        ("من فضلك ساعدني", ["استرداد", "الحساب", "الشحنة"]),
    ],
)
def test_keywords_set_a_cluster_apart_in_any_spaced_language(common, words):
    points, labels = blobs(3, 30, 2)
    text = [f"{common} {words[label]}! only{row}" for row, label in enumerate(labels)]
    profiles = overview_of(labels, points, text=[None, *text[1:]]).profiles
    assert [profile.keywords[0].split()[-1] for profile in profiles] == [word.lower() for word in words]
    assert not any("only" in word for profile in profiles for word in profile.keywords)
    assert all(profile.examples == [text[int(row)] for row in profile.typical] for profile in profiles)


def test_columns_that_are_no_features_are_profiled_and_chance_is_no_finding():
    points, labels = blobs(2, 100, 60)
    rng, place = np.random.default_rng(0), np.arange(200) % 100
    beside = {
        "plan": np.where(place < np.array([78, 19])[labels], "pro", "free"),
        "opened": [f"{13 + row % 15}/0{3 if label else 1 + row % 2}/2026" for row, label in enumerate(labels)],
        "noise": rng.choice(["a", "b", "c"], 200),
    }
    first, second = overview_of(labels, points, beside=beside).profiles
    assert "plan: 78% pro, against 19% elsewhere" in map(trait_text, first.traits)
    assert trait_text(second.traits[0]).startswith("opened: 100% ")
    assert {trait.feature for trait in first.traits + second.traits} == {"plan", "opened"}


@pytest.mark.parametrize("names", [(), [f"emb_{at}" for at in range(16)], [str(at) for at in range(16)]])
def test_columns_of_an_embedding_are_no_findings(names):
    points, labels = blobs(3, 40, 16)
    overview = overview_of(labels, points, feature_names=names)
    assert not overview.features and not any(profile.traits for profile in overview.profiles)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_profiles_match_a_direct_calculation(form):
    points, labels = blobs(3, 50, 30)
    silhouettes = silhouette_samples(points, labels)
    profiles = overview_of(
        labels, form(points), ids=np.arange(150) + 1000, feature_names=[f"gene {at}" for at in range(30)]
    ).profiles
    assert len(profiles) == 3
    for profile in profiles:
        inside = labels == profile.cluster
        own, others = points[inside], points[~inside]
        effects = (own.mean(0) - others.mean(0)) / np.sqrt((own.var(0) + others.var(0)) / 2)
        column, trait = np.abs(effects).argmax(), profile.traits[0]
        assert trait.feature == f"gene {column}"
        assert (trait.inside, trait.outside) == pytest.approx((own[:, column].mean(), others[:, column].mean()))
        assert profile.silhouette == pytest.approx(silhouettes[inside].mean(), abs=1e-4)
        assert profile.typical[0] == str(1000 + np.linalg.norm(points - own.mean(0), axis=1).argmin())


@pytest.mark.parametrize("empty_columns", [0, 2000])
def test_sparse_rows_are_sketched_in_the_space_that_was_clustered(empty_columns):
    points, _ = blobs(3, 40, 10)
    expected = pdist(points / np.linalg.norm(points, axis=1, keepdims=True))
    lengths = np.random.default_rng(0).uniform(1, 1000, (120, 1))
    points = sparse.csr_array(np.pad(points * lengths, ((0, 0), (0, empty_columns))))
    fit = cluster_points(points, Clustering(n_clusters=3, metric="cosine"), Stopwatch())
    sketch = overview_of(fit.labels, points, feature_map=fit.feature_map).sketch_points()
    assert pdist(sketch) / pdist(sketch).max() == pytest.approx(expected / expected.max(), abs=1e-4)


def test_overlaps_count_every_row_not_only_the_sample():
    labels, truth = np.random.default_rng(0).integers(3, size=(2, 20_000))
    expected = {(c, str(t), rows) for (c, t), rows in np.ndenumerate(confusion_matrix(labels, truth))}
    assert set(overview_of(labels, None, truth=truth).overlaps) == expected


def test_the_map_keeps_neighbours_together():
    points, labels = (part[:500] for part in load_digits(return_X_y=True))
    assert trustworthiness(points, tsne(overview_of(labels, points).sketch_points())) > 0.98
