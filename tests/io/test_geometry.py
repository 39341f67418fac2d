"""Whatever changes the geometry is stated, stored in the model, and turned off by scale: none."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer, load_digits, load_wine
from sklearn.metrics import adjusted_rand_score

from osdsc.features.columns import NO_COLUMNS, Columns
from osdsc.features.missing_codes import suspect_codes
from osdsc.features.reshaping import Reshaping, fit_reshaping
from osdsc.io import DataSpec
from osdsc.settings import Clustering
from osdsc.trials.in_process import run_in_process
from osdsc.trials.trial import Output, Trial
from tests.io.support import read

rng = np.random.default_rng(0)
GROUPS = np.arange(900) % 3
ANSWERS = np.array(["red", "green", "blue"])


def noise(dims=None):
    return rng.normal(size=(900, dims) if dims else 900)


def with_gaps(points):
    points[rng.random(900) < 0.3, 1] = np.nan
    return points


PLACES = np.array([[-17, 180], [-21, 165], [-14, -170]])[GROUPS] + 0.8 * noise(2)
PLACES[:, 1] = (PLACES[:, 1] + 180) % 360 - 180
SURVEY = {
    f"q{j}": np.where(rng.random(900) < 0.85, ANSWERS[(GROUPS + j) % 3], rng.choice(ANSWERS, 900)) for j in range(8)
}
GAPPY = dict(zip("xy", with_gaps(noise(2) * [1, 0.5] + np.array([[0, 0], [9, 14], [18, 2]])[GROUPS]).T, strict=True))
# For each: the table, the options that it needs, and what the summary says.
TABLES = {
    "amounts": ({"spend": 9.0**GROUPS * np.exp(0.3 * noise()), "share": np.exp(2 * noise())}, {}, "Took logs"),
    "places": ({"Latitude": PLACES[:, 0], "Longitude": PLACES[:, 1]}, {}, "on the sphere"),
    "places and more": (
        {"gps_lat": PLACES[:, 0], "gps_lon": PLACES[:, 1], "depth": 900 * (noise() + 4 * GROUPS)},
        {},
        "on the sphere",
    ),
    "categories": (SURVEY | {"age": rng.integers(18, 70, 900)}, {"columns": [*SURVEY, "age"]}, "Standardised"),
    "dates": (
        {"day": pd.Timestamp("2020") + pd.to_timedelta(rng.integers(0, 999, 900), "D"), "x": noise() + 12 * GROUPS},
        {"columns": "day,x"},
        "Standardised",
    ),
    "gaps": (GAPPY, {"impute": "median"}, "from similar rows"),
}


def run(path, out, options, **trial):
    result = run_in_process(Trial(data=DataSpec(path=str(path), **options), output=Output(**out), **trial))
    assert result.status == "ok", result.traceback or result.error
    return result


@pytest.mark.parametrize("name", TABLES)
def test_a_change_of_geometry(tmp_path, name):
    frame, options, statement = TABLES[name]
    pd.DataFrame(frame).to_csv(path := tmp_path / "a.csv", index=False)
    out = {"labels": str(tmp_path / "l.npy"), "model": str(tmp_path / "m.npz")}
    result = run(path, out, options, clustering=Clustering(n_clusters=3), overview=True)
    labels = np.load(out["labels"])
    assert adjusted_rand_score(GROUPS, labels) > 0.9
    assert statement in " ".join(result.notes) and result.scores.silhouette > 0.2 and result.overview.profiles

    pd.DataFrame(frame).iloc[::-7, ::-1].rename(columns=str.upper).to_csv(new := tmp_path / "b.csv", index=False)
    run(new, {"labels": out["labels"]}, {"impute": options.get("impute", "none")}, task="predict", model=out["model"])
    np.testing.assert_array_equal(np.load(out["labels"]), labels[::-7])

    assert statement not in " ".join(run(path, {}, options, clustering=Clustering(n_clusters=3, scale="none")).notes)


def test_values_that_float32_would_merge(tmp_path):
    bursts = np.arange(6).repeat(50)
    times = 1.527e9 + np.r_[0, 3, 3e8, 3e8 + 3, 6e8, 6e8 + 3][bursts] + 0.5 * rng.random(300)
    np.save(path := tmp_path / "a.npy", times[:, None])
    out = {"labels": str(tmp_path / "l.npy"), "model": str(tmp_path / "m.npz")}
    assert "float32" in run(path, out, {}, clustering=Clustering(n_clusters=6)).notes[0]
    run(path, {"labels": out["labels"]}, {}, task="predict", model=out["model"])
    assert adjusted_rand_score(bursts, np.load(out["labels"])) == 1
    refused = run_in_process(Trial(data=DataSpec(path=str(path)), clustering=Clustering(n_clusters=6, scale="none")))
    assert refused.bad_input and "float32 would merge" in refused.error


def test_a_model_refuses_text_where_it_had_numbers(tmp_path):
    pd.DataFrame({"x": noise(), "y": noise()}).to_csv(path := tmp_path / "a.csv", index=False)
    run(path, {"model": str(tmp_path / "m.npz")}, {}, clustering=Clustering(n_clusters=2))
    pd.DataFrame({"x": noise(), "y": ANSWERS[GROUPS]}).to_csv(path, index=False)
    result = run_in_process(Trial(task="predict", data=DataSpec(path=str(path)), model=str(tmp_path / "m.npz")))
    assert "column 'y' holds categories, and the model was fitted to numbers" in result.error


def test_pieces_are_filled_as_the_whole_is(save):
    points = read(save(pd.DataFrame(GAPPY).to_csv(index=False)), 3000, True, impute="median").points
    assert len(np.unique(points[:, 1])) == 900
    assert np.abs(points[:, 1] - np.array([0, 14, 2])[GROUPS]).mean() < 0.6


@pytest.mark.parametrize(
    "points",
    [
        load_digits().data,
        load_wine().data,
        load_breast_cancer().data,
        np.maximum(noise(256), 0) ** 3,
        np.maximum(noise(32), 0) ** 3,
        rng.dirichlet([0.3] * 8, 900),
        np.minimum(np.exp(3 + noise(3)).round(), 255),
        np.abs(noise(2)) + np.array([1, 1, 500])[GROUPS, None],
        noise(8) + np.outer(GROUPS == 0, np.eye(8)[0]) * 1e5,
        np.r_[noise(4) + 9, [[9, 999_999_999, 9, 9]]],
        rng.random((900, 2)),
    ],
    ids=[
        "pixels",
        "wine",
        "tumours",
        "activations",
        "few activations",
        "topics",
        "colours",
        "a far cluster",
        "a very far one",
        "a wild cell",
        "uniform",
    ],
)
def test_other_data_keeps_its_geometry(points):
    assert fit_reshaping(points, NO_COLUMNS, Clustering()) == Reshaping()
    assert not suspect_codes(points, NO_COLUMNS)


def test_only_degrees_are_measured_on_the_sphere():
    assert not fit_reshaping(PLACES * 1e4, Columns(("lat", "lon")), Clustering()).spheres
    assert not fit_reshaping(PLACES, Columns(("latency", "longest")), Clustering()).spheres


@pytest.mark.parametrize(("code", "column"), [(-999, 300 + 90 * noise()), (99, GROUPS * 1.0), (-1e30, noise())])
def test_a_far_value_that_repeats_is_pointed_out(code, column):
    [doubt] = suspect_codes(np.c_[noise(), np.where(np.arange(900) % 50, column, code)], Columns(("a", "b")))
    assert "repeats exactly in b" in doubt and f"--missing={code}" in doubt
