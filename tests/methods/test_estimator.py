import subprocess
import sys

import numpy as np
import pytest
from sklearn.datasets import load_iris, make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from osdsc import SpectralClustering
from osdsc.errors import InputError
from osdsc.settings import PRESETS, Clustering


def shuffled_noise(estimator):
    reason = "It also shuffles the rows, which moves a forced cut through noise. test_frames.py compares them in order."
    checks = ("dense", "sparse") if estimator.n_clusters == 3 else ()
    return {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in checks}


@parametrize_with_checks([SpectralClustering(), SpectralClustering(3)], expected_failed_checks=shuffled_noise)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_importing_the_package_leaves_scikit_learn_alone():
    code = "import sys, osdsc.scores, osdsc.model; print({'sklearn', 'scipy.sparse'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_every_setting_of_one_process_is_a_parameter_with_the_same_default():
    renamed = {"solver": "eigen_solver", "seed": "random_state", "threads": "n_jobs"}
    names = {renamed.get(name, name) for name in Clustering.model_fields} - {"coarsen"}
    assert set(SpectralClustering().get_params()) == names | {
        "affinity",
        "keep_embedding",
        "columns",
        "id",
        "text",
        "previous",
    }
    for preset in None, *PRESETS:
        assert SpectralClustering(preset=preset, n_jobs=3)._settings() == Clustering(preset=preset, threads=3)


@pytest.mark.parametrize(
    "theirs",
    [
        {"affinity": "nearest_neighbors", "n_neighbors": np.int64(12), "n_jobs": -1, "random_state": None},
        {"affinity": "rbf", "gamma": 20.0, "eigen_solver": "arpack", "assign_labels": "kmeans"},
        {"gamma": 20, "eigen_solver": "amg", "assign_labels": "discretize", "random_state": np.random.RandomState(0)},
        {"eigen_solver": "lobpcg", "assign_labels": "cluster_qr"},
    ],
)
def test_scikit_learn_spellings(theirs):
    points, truth = make_moons(500, noise=0.05, random_state=0)
    assert adjusted_rand_score(truth, SpectralClustering(2, **theirs).fit_predict(points)) == 1


def test_precomputed_affinity():
    points, truth = make_blobs(200, 5, random_state=0)
    estimator = SpectralClustering(3, affinity="precomputed", keep_embedding=True).fit(rbf_kernel(points, gamma=0.1))
    assert adjusted_rand_score(truth, estimator.labels_) == 1
    assert estimator.embedding_.shape == (200, 3)
    assert not hasattr(estimator, "predict")


def test_chooses_k_and_predicts_in_a_pipeline():
    points, truth = make_blobs(1100, 8, centers=5, random_state=0)
    pipeline = make_pipeline(StandardScaler(), SpectralClustering()).fit(points[:1000])
    assert pipeline[-1].n_clusters_ == pipeline[-1].k_evidence_[0][0] == 5
    assert adjusted_rand_score(truth, np.r_[pipeline[-1].labels_, pipeline.predict(points[1000:])]) == 1


def test_the_model_of_a_data_frame_saves_its_column_names(tmp_path):
    frame = load_iris(as_frame=True).data
    estimator = SpectralClustering(3).fit(frame)
    estimator.model_.save(str(tmp_path / "model"))
    assert estimator.model_.load(str(tmp_path / "model")).feature_names == tuple(frame.columns)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"eigen_solver": "fast"}, "eigen_solver='fast': Input should be 'multilevel'"),
        ({"affinity": "poly"}, "affinity must be one of"),
        ({"kernel": "cosine"}, "^kernel: cosine needs metric: cosine$"),
    ],
)
def test_a_bad_parameter_is_named(given, message):
    with pytest.raises(InputError, match=message):
        SpectralClustering(**given).fit(np.eye(5))
