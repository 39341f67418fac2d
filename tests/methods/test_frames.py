import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.metrics import adjusted_rand_score

from osdsc import SpectralClustering
from osdsc.errors import InputError
from osdsc.model import Model
from tests.tickets import tickets

pytestmark = pytest.mark.filterwarnings("ignore::osdsc.estimator.ClusteringWarning")


@pytest.mark.parametrize("form", [pd.DataFrame, pl.from_pandas])
def test_a_frame_with_an_embedding_is_fitted_described_and_predicted(form, tmp_path):
    frame = tickets(1, 600).dropna()
    fitted = SpectralClustering(8, text="text", id="id").fit(form(frame.drop(columns="topic")))
    assert adjusted_rand_score(frame.topic, fitted.labels_) > 0.98

    table = fitted.cluster_table().set_index("cluster")
    api = table.loc[fitted.labels_[frame.topic == "api"][0]]
    assert "api" in " ".join(api.keywords) and api["size"] == (frame.topic == "api").sum()
    assert set(api.examples) <= set(frame.text[frame.topic == "api"]) and api.traits[0].startswith("plan: ")
    fitted.write_report(tmp_path / "r.html")
    assert api.examples[0] in (tmp_path / "r.html").read_text()

    fitted.model_.save(str(tmp_path / "m.npz"))
    other = frame.assign(image=[[0.5, 1.5]] * len(frame))[["image", "embedding", "plan"]]
    other.loc[0, "embedding"] = None
    for predict in fitted.predict, Model.load(str(tmp_path / "m.npz")).predict:
        assert predict(form(other)).tolist() == [-1, *fitted.labels_[1:]]


@pytest.mark.parametrize("form", [pd.DataFrame, pl.from_pandas])
@pytest.mark.parametrize("columns", [None, ["a", "b", "kind"]])
def test_columns_are_found_by_name(form, columns):
    truth = np.arange(200) // 100
    frame = pd.DataFrame(
        np.random.default_rng(0).normal(size=(200, 2)) + np.c_[12 * truth, -12 * truth], columns=["a", "b"]
    )
    frame = frame.assign(kind=np.where(truth, "x", "y")) if columns else frame
    fitted = SpectralClustering(2, columns=columns).fit(form(frame))
    assert adjusted_rand_score(truth, fitted.labels_) == 1
    assert (fitted.predict(form(frame.assign(extra=1.0).iloc[:, ::-1])) == fitted.labels_).all()
    with pytest.raises(InputError, match="the input lacks: a"):
        fitted.predict(form(frame.drop(columns="a")))


def test_texts_can_come_apart_from_an_array():
    frame = tickets(1, 400)
    table = SpectralClustering(8).fit(np.stack(frame.embedding)).cluster_table(frame.text, examples=0)
    assert "password" in table.keywords[0] and not table.examples.any()


def test_a_weight_counts_as_repeats_and_a_row_of_none_is_predicted():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 2)) + np.repeat([[0, 0], [15, 0], [40, 0]], [150, 100, 50], axis=0)
    weights = np.repeat([1, 3, 0], [150, 100, 50])
    for scale in 1, 0.013:
        labels = SpectralClustering(2).fit(X, sample_weight=scale * weights).labels_
        assert labels.tolist() == [1] * 150 + [0] * 150
    noise, counts = rng.random((60, 5)), rng.integers(0, 5, 60)
    weighted, repeated = (
        SpectralClustering(3).fit(noise, sample_weight=counts),
        SpectralClustering(3).fit(noise.repeat(counts, 0)),
    )
    assert (weighted.labels_.repeat(counts) == repeated.labels_).all()
    assert weighted.predict_proba(noise) == pytest.approx(repeated.predict_proba(noise))
    with pytest.raises(InputError, match="no negative weight"):
        SpectralClustering(2).fit(X, sample_weight=-weights)


def test_a_cluster_that_is_gone_is_named_by_its_keywords():
    first = SpectralClustering(8, text="text").fit(tickets(1, 600))
    second = SpectralClustering(8, text="text", previous=first.model_).fit(tickets(2, 600))
    (gone,) = (change for change in second.changes_ if change.kind == "gone")
    assert "coupon" in gone.name_before


def test_a_lone_cluster_has_no_keywords():
    assert SpectralClustering(1, text="text").fit(tickets(1, 300)).cluster_table().keywords[0] == []
