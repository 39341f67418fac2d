import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics

from osdsc import __version__
from osdsc_cli.main import COMMANDS


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_fit_writes_only_the_labels_largest_cluster_first(osdsc, blobs):
    before = files()
    result = osdsc("fit", "x.npy", "-k", 3, "-o", "y.npy", "--truth", "truth.npy")
    assert np.array_equal(np.load("y.npy"), blobs)
    assert files().keys() - before.keys() == {Path("y.npy")}
    assert "150  100  50" in result.stdout and "ARI 1.000" in result.stdout
    assert "neighbors" in result.stderr.splitlines()


def test_ids_and_kept_columns_come_back(osdsc, blobs, read_csv):
    osdsc("fit", "x.csv", "-k", 3, "-o", "y.csv", "--id", "name", "--truth", "kind", "--keep-columns")
    rows = read_csv("y.csv")
    assert [row["name"] for row in rows] == [f"{row:05}" for row in range(300)]
    assert [int(row["cluster"]) for row in rows] == blobs.tolist()
    assert [row["kind"] for row in rows] == ["xyz"[label] for label in blobs]


def test_auto_k_shows_the_runners_up(osdsc, blobs):
    result = osdsc("fit", "x.npy", "-k", "auto", "-o", "y.npy")
    assert "chose 3 (" in result.stdout and "runners-up" in result.stdout


def test_a_row_with_a_gap_keeps_its_place(osdsc, blobs):
    points = np.load("x.npy")
    points[7, 1] = np.nan
    np.save("x.npy", points)
    osdsc("fit", "x.npy", "-k", 3, "-o", "y.npy", "--model", "m.npz", "--embedding", "e.npz", "--report", "r.html")
    blobs[7] = -1
    assert np.array_equal(np.load("y.npy"), blobs)
    assert np.flatnonzero(~np.load("e.npz")["embedding"].any(axis=1)).tolist() == [7]
    assert "x.npy" in Path("r.html").read_text()
    scores = json.loads(osdsc("score", "truth.npy", "x.npy", "--json").stdout)
    assert scores["unclustered"] == 1 and scores["silhouette"] > 0.8


def test_a_graph_is_clustered_and_scored(osdsc):
    np.save("a.npy", np.pad(np.kron(np.eye(2), np.ones((10, 10))), (0, 1)))
    np.save("truth.npy", np.arange(21) // 10)
    osdsc("fit", "a.npy", "--graph", "-k", 2, "-o", "y.npy", "--report", "r.html")
    assert np.load("y.npy")[-1] == -1
    scores = json.loads(osdsc("score", "y.npy", "a.npy", "--graph", "--truth", "truth.npy", "--json").stdout)
    assert (scores["ari"], scores["silhouette"], scores["unclustered"]) == (1, None, 1)


def test_predict_finds_its_columns_by_name(osdsc, blobs, read_csv):
    osdsc("fit", "x.csv", "-k", 3, "-o", "y.npy", "--id", "name", "--model", "m.npz")
    Path("new.csv").write_text("c,extra,b,a\n20.5,1e9,0,0\n0,-5,0.5,20\n0,3,20,\n")
    osdsc("predict", "m.npz", "new.csv", "-o", "new.npy", "--impute", "median")
    assert np.load("new.npy").tolist() == [2, 0, 1]


def test_score_agrees_with_scikit_learn_and_joins_by_id(osdsc, blobs):
    labels = np.where(np.arange(300) % 7, blobs, 3)
    Path("y.csv").write_text("name,cluster\n" + "".join(f"{row:05},{labels[row]}\n" for row in reversed(range(300))))
    scores = json.loads(osdsc("score", "y.csv", "x.csv", "--id", "name", "--truth", "kind", "--json").stdout)
    assert scores["rand"] == pytest.approx(metrics.rand_score(blobs, labels))
    assert scores["ari"] == pytest.approx(metrics.adjusted_rand_score(blobs, labels))
    assert scores["nmi"] == pytest.approx(metrics.normalized_mutual_info_score(blobs, labels))
    assert scores["silhouette"] == pytest.approx(metrics.silhouette_score(np.load("x.npy"), labels), abs=1e-6)


def test_an_undefined_score_is_null_with_its_reason(osdsc, blobs):
    assert json.loads(osdsc("score", "truth.npy", "x.npy", "--json").stdout)["ari"] is None
    assert "undefined: no truth" in osdsc("score", "truth.npy", "x.npy").stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("fit missing.npy -k 3 -o y.npy", "missing.npy: no such file"),
        ("fit x.npy -k 301 -o y.npy --model m.npz --report r.html", "301 clusters from 300 rows"),
        ("fit x.npy -k 0 -o y.npy", "-k: n_clusters: should be greater than 0 or 'auto'"),
        ("fit x.npy -k 3 -o y.npy --set n_neighbours=5", "did you mean n_neighbors?"),
        ("fit x.npy -k 3 -o y.npy --set n_clusters=4", "the same setting"),
        ("fit x.npy -k 3 -o y.txt", ".npy, .csv or .parquet"),
        ("fit x.npy -k 3 -o ./x.npy", "is an input"),
        ("fit x.npy -k 3 -o truth.npy --truth truth.npy", "is an input"),
        ("fit x.npy -k 3 -o y.npy --report x.npy", "is an input"),
        ("fit x.npy -k 3 -o y.npy --model ./y.npy", "named twice"),
        ("fit x.npy -k 3 -o y.npy --embedding e.npz --set method=kmeans", "no embedding"),
        ("fit x.npy -k 3 -o y.npy --report gs://bucket/r.html", "a local path or an s3:// address"),
        ("predict x.npy x.csv -o y.npy", "not an osdsc model"),
        ("score missing.npy x.npy", "missing.npy"),
    ],
)
def test_bad_input_is_one_line_and_changes_nothing(osdsc, blobs, arguments, cause):
    Path("y.npy").write_text("earlier labels")
    before = files()
    result = osdsc(*arguments.split(), code=2)
    *progress, message = result.stderr.splitlines()
    assert cause in message and progress in ([], ["read"])
    assert not result.stdout and files() == before


@pytest.mark.parametrize(
    "arguments",
    ["fit x.npy -o ''", "predict '' x.npy -o y.npy", "score '' x.npy", "run c.yaml --master ''", "run c.yaml --out ''"],
)
def test_an_unset_shell_variable_is_refused(osdsc, blobs, config, arguments):
    config("data: {path: x.npy}")
    assert "it is empty" in osdsc(*shlex.split(arguments), code=2).stderr


def test_predict_spares_its_model(osdsc, blobs):
    osdsc("fit", "x.npy", "-k", 3, "-o", "y.npy", "--model", "m.npy")
    assert "named twice" in osdsc("predict", "m.npy", "x.npy", "-o", "m.npy", code=2).stderr


def test_a_fit_that_is_stopped_leaves_the_old_model_and_labels(osdsc, blobs, monkeypatch):
    def stop(*arguments):
        raise KeyboardInterrupt

    osdsc("fit", "x.csv", "-k", 3, "-o", "l.csv", "--model", "m.npz")
    before = files()
    monkeypatch.setattr("osdsc.io.label_files.label_frame", stop)
    osdsc("fit", "x.csv", "-k", 2, "-o", "l.csv", "--model", "m.npz", code=130)
    assert files() == before


def test_predict_needs_no_memory_for_a_graph(osdsc, blobs, monkeypatch):
    osdsc("fit", "x.npy", "-k", 3, "-o", "l.npy", "--model", "m.npz")
    monkeypatch.setattr("osdsc.runtime.memory._ALWAYS_FITS", 0)
    monkeypatch.setattr("osdsc.runtime.memory.available_memory", lambda: 300 * 100)
    assert "would need" in osdsc("fit", "x.npy", "-o", "l.npy", code=2).stderr
    osdsc("predict", "m.npz", "x.npy", "-o", "p.npy")
    np.testing.assert_array_equal(np.load("p.npy"), blobs)


def test_a_code_for_a_missing_value_is_pointed_out_and_then_remembered(osdsc, blobs):
    points = np.load("x.npy")
    points[:9, 1] = -999
    np.save("x.npy", points)
    assert "--missing=-999" in osdsc("fit", "x.npy", "-k", 3, "-o", "l.npy").stderr
    assert "warning" not in osdsc("fit", "x.npy", "-k", 3, "-o", "l.npy", "--missing", -999, "--model", "m.npz").stderr
    osdsc("predict", "m.npz", "x.npy", "-o", "p.npy")
    assert np.load("l.npy").tolist() == np.load("p.npy").tolist() == [-1] * 9 + blobs[9:].tolist()


def test_version(osdsc):
    assert __version__ in osdsc("--version").stdout


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(osdsc, command):
    assert f" {command} [OPTIONS]" in osdsc(command, "--help").stdout


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        ("--help", {"numpy", "pydantic", "rich", "yaml"}),
        ("fit x.npy -k 3 -o y.npy", {"sklearn", "pandas", "pyarrow", "matplotlib", "botocore", "pyspark", "rich"}),
        ("score truth.npy x.npy", {"numba", "sklearn", "pyarrow"}),
    ],
)
def test_commands_import_only_what_they_use(blobs, arguments, unwanted):
    command = [sys.executable, "-X", "importtime", "-m", "osdsc_cli", *arguments.split()]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}
    assert "click" in imported and not imported & unwanted


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--set", "n_neighbors=50000"], "50,000 neighbours for each of 30,000,000 rows would"),
        (["--set", "search=exact", "--set", "threads=1"], "an exact search of 30,000,000 rows would take over"),
        (["--set", "probes=200000"], "200,000 probes for each of 30,000,000 rows would"),
        (["--set", "assign_labels=qr"], "50,000 eigenvectors of 30,000,000 rows would"),
        (["--embedding", "e.npz"], "do without the embedding"),
    ],
)
def test_settings_that_cannot_finish_are_refused_before_the_rows_are_read(osdsc, options, cause):
    np.lib.format.open_memmap("huge.npy", "w+", np.float32, (30_000_000, 64))  # A file with a hole takes no room.
    assert cause in osdsc("fit", "huge.npy", "-k", 50_000, "-o", "labels.npy", *options, code=2).output
