import json
import pickle

import numpy as np
import pytest
from scipy import sparse

from osdsc import model as model_module
from osdsc.errors import InputError
from osdsc.features.feature_map import FeatureMap, fit_feature_map
from osdsc.model import Model
from osdsc.model_file import save_embedding
from osdsc.result import RowMap
from osdsc.runtime.threads import thread_pool
from osdsc.settings import Clustering


def blobs(sizes, spacing=30, seed=0):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    return np.random.default_rng(seed).normal(size=(len(labels), 8)) + spacing * np.eye(8)[labels], labels


def built(points, labels, names=None, **given):
    settings = Clustering(**given)
    feature_map = fit_feature_map(points, settings)
    return Model.build(points, labels, feature_map, feature_names=names)


@pytest.mark.parametrize(
    ("form", "given"),
    [
        (np.asarray, {}),
        (np.float32, {}),
        (np.asarray, {"project": 3, "scale": "standard"}),
        (np.asarray, {"metric": "cosine"}),
        (sparse.csr_array, {}),
        (sparse.csr_array, {"metric": "cosine"}),
    ],
)
def test_a_saved_model_labels_new_rows_dense_or_sparse(form, given, tmp_path):
    (points, labels), (new, expected) = blobs([300] * 3), blobs([20] * 3, seed=1)
    built(form(points), labels, **given).save(str(tmp_path / "model"))
    model = Model.load(str(tmp_path / "model"))
    np.testing.assert_array_equal(model.predict(new), expected)
    np.testing.assert_array_equal(model.predict(sparse.csr_array(new)), expected)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(new), expected)


@pytest.mark.parametrize("given", [{}, {"project": 5}])
def test_a_label_does_not_depend_on_the_batch_or_the_threads(given):
    model, new = built(*blobs([2000] * 3, spacing=1), **given), blobs([100] * 3, spacing=1, seed=1)[0]
    with thread_pool(3):
        together = model.predict(np.tile(new, (120, 1)))
    np.testing.assert_array_equal(together, np.tile([model.predict(row[None])[0] for row in new], 120))


def test_rows_that_the_model_holds_keep_their_labels():
    points, labels = blobs([1500] * 3, spacing=0)
    np.testing.assert_array_equal(built(points, labels).predict(points), labels)


def test_size_is_bounded_and_a_tiny_cluster_survives(monkeypatch):
    monkeypatch.setattr(model_module, "_MAX_ROWS", 500)
    points, labels = blobs([20_000, 3, 50])
    labels[labels == 2] = -1
    model = built(points, labels)
    assert len(model.labels) < 600
    assert set(model.labels) == {0, 1}
    np.testing.assert_array_equal(model.predict(points[labels >= 0]), labels[labels >= 0])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_row_with_no_direction_gets_no_label_under_cosine(form):
    points, labels = blobs([50, 50])
    model = built(form(points), labels, metric="cosine")
    assert model.predict(form(np.r_[points[-1:] * 1e30, np.zeros((1, 8)), points[:1]])).tolist() == [1, -1, 0]


def test_features_are_found_by_name():
    (points, labels), names = blobs([50] * 3), list("abcdefgh")
    model = built(points, labels, names)
    np.testing.assert_array_equal(model.predict(np.c_[points[:, ::-1], labels], [*names[::-1], "other"]), labels)
    with pytest.raises(InputError, match=r"lacks: .?a"):
        model.predict(points, ["x", *names[1:]])
    with pytest.raises(InputError, match="fitted to 8 features, and the input has 7"):
        model.predict(points[:, :7])


def test_no_rows():
    assert built(*blobs([5, 5])).predict(np.empty((0, 8))).shape == (0,)


def test_other_files_are_refused(tmp_path):
    good, bad = tmp_path / "good", tmp_path / "bad.npz"
    built(*blobs([50, 50])).save(str(good))
    arrays = dict(np.load(good))
    for content in b"", pickle.dumps(arrays), good.read_bytes()[:-100]:
        bad.write_bytes(content)
        with pytest.raises(InputError, match="not an osdsc model"):
            Model.load(str(bad))
    for change in {"labels": arrays["labels"][:5]}, {"points": arrays["points"][:, :2]}, {"labels": np.array([{}])}:
        np.savez(bad, **arrays | change)
        with pytest.raises(InputError, match="damaged"):
            Model.load(str(bad))
    np.savez(bad, osdsc_model=json.dumps({"format": 99}))
    with pytest.raises(InputError, match="format 99"):
        Model.load(str(bad))


def test_a_saved_embedding_has_a_row_for_each_input_row(tmp_path):
    rows = RowMap.keeping(np.array([True, False, True]), "rows")
    save_embedding(str(tmp_path / "out.npz"), rows.spread(np.eye(2), 0), np.array([0, 0.5]))
    saved = np.load(tmp_path / "out.npz")
    np.testing.assert_array_equal(saved["embedding"], [[1, 0], [0, 0], [0, 1]])
    assert saved["eigenvalues"].tolist() == [0, 0.5]


def test_a_model_finds_named_columns_whatever_their_case_and_order():
    points = np.random.default_rng(0).normal(size=(200, 2)) + np.repeat([[0, 0], [30, 5]], 100, 0)
    truth = np.arange(200) // 100
    model = Model.build(points, truth, FeatureMap(), feature_names=["unit_price", "y"])
    np.testing.assert_array_equal(model.predict(points[:, ::-1], ["Y", "Unit Price"]), truth)
    with pytest.raises(InputError, match="lacks: unit_price"):
        model.predict(points, ["x", "y"])
