import json
import signal
import statistics
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pyarrow.parquet as pq
import pytest

from osdsc.errors import InputError
from osdsc.trials.receipt import Receipt
from osdsc_cli.config.experiment import load_experiment
from osdsc_cli.runs.folder import RunFolder
from osdsc_cli.runs.record import RunRecord

ONE = "name: a/b\ndata: {path: x.npy, truth: truth.npy}\nclustering: {n_clusters: 3}\n"
NOISY = "data: {generate: {kind: uniform, n: 500}}\nclustering: {n_clusters: 9, method: kmeans}\nrepeats: 3\n"


def start(*arguments):
    command = [sys.executable, "-m", "osdsc_cli", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def wait_for(process, words):
    assert any(words in line for line in process.stderr)


def test_a_run_records_its_trial_in_a_new_folder(osdsc, blobs, config, read_csv):
    first, second = (json.loads(osdsc("run", config(ONE), "--json").stdout) for _ in range(2))
    folder = Path(first["folder"])
    assert folder.parent == Path("runs") and folder.name.startswith("a-b-") and second["folder"] != first["folder"]
    assert pq.read_table(folder / "trials/0001/labels.parquet")["cluster"].to_pylist() == blobs.tolist()

    [row] = read_csv(folder / "results.csv")
    assert (row["status"], row["repeat"], row["ari"], first["trials"][0]["ari"]) == ("ok", "0", "1.0", 1)
    assert 0 < float(row["neighbors_seconds"]) < float(row["seconds"]) < float(row["total_seconds"])
    assert 0 < float(row["mb_seconds"]) <= float(row["peak_mb"]) * float(row["seconds"])
    result = json.loads((folder / "trials/0001/result.json").read_text())
    assert result["trial"]["clustering"]["n_neighbors"] == "auto"
    assert result["versions"]["numpy"] == np.__version__ and result["hardware"]["cores"] >= 1

    (folder / "report.html").unlink()
    assert "a/b" in Path(osdsc("report", folder).stdout.strip()).read_text()


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
def test_a_sweep_stopped_halfway_resumes_to_the_same_scores(osdsc, config, read_csv, stop):
    with start("run", config(NOISY), "--out", "stopped") as process:
        wait_for(process, "trial 2/3")
        children = psutil.Process(process.pid).children()
        process.send_signal(stop)
    psutil.wait_procs(children, timeout=5)
    finished = Path("stopped/trials/0001/result.json").read_bytes()

    assert "already done" in osdsc("run", "c.yaml", "--out", "stopped").stderr
    assert Path("stopped/trials/0001/result.json").read_bytes() == finished
    osdsc("run", "c.yaml", "--out", "whole")
    resumed, whole = (
        [float(row["silhouette"]) for row in read_csv(f"{run}/results.csv")] for run in ("stopped", "whole")
    )
    assert resumed == whole and len(whole) == 3
    [summary] = read_csv("whole/summary.csv")
    assert float(summary["silhouette_mean"]) == pytest.approx(statistics.mean(whole))
    assert float(summary["silhouette_std"]) == pytest.approx(statistics.stdev(whole))


def test_a_failed_trial_loses_no_other_and_alone_runs_again(osdsc, blobs, config, read_csv):
    config(ONE + "sweep: {clustering.n_clusters: [999, 3]}\noutput: {labels: y.csv}")
    assert "trial 0001: cannot make k = 999" in osdsc("run", "c.yaml", "--out", "out", code=1).stderr
    rows = read_csv("out/results.csv")
    assert [(row["clustering.n_clusters"], row["status"]) for row in rows] == [("999", "failed"), ("3", "ok")]
    assert [path.name for path in Path().glob("y*")] == ["y-0002.csv"]
    again = osdsc("run", "c.yaml", "--out", "out", code=1).stderr
    assert "trial 1/2" in again and "trial 2/2" not in again


def test_a_trial_that_the_system_kills_fails_alone(config, read_csv):
    config("data: {generate: {kind: moons, n: 1}}\nclustering: {n_clusters: 2}\nsweep: {data.generate.n: [1e6, 500]}")
    with start("run", "c.yaml", "--out", "out") as process:
        wait_for(process, "trial 1/2")
        psutil.Process(process.pid).children()[0].kill()
        process.communicate()
    killed, other = read_csv("out/results.csv")
    assert (process.returncode, other["status"]) == (1, "ok") and "lack of memory" in killed["error"]


def test_peak_memory_belongs_to_each_trial(osdsc, config, read_csv):
    data = "data: {generate: {kind: blobs, n: 1, dims: 256}}\nsweep: {data.generate.n: [1e5, 100]}\n"
    osdsc("run", config(data + "clustering: {n_clusters: 3, method: kmeans, project: 2}"), "--out", "out")
    large, small = (float(row["peak_mb"]) for row in read_csv("out/results.csv"))
    assert large - small > 100_000 * 256 * 4 / 1e6


def test_a_folder_takes_only_its_own_run(osdsc, blobs, config):
    osdsc("run", config(ONE), "--out", "out")
    results = Path("out/results.csv").read_bytes()

    def refusal(*more):
        return osdsc("run", "c.yaml", "--out", "out", *more, code=2).stderr

    assert "clustering.seed was 0, and is now 1" in refusal("--set", "clustering.seed=1")
    with RunFolder.claim(Path("out"), RunFolder.load(Path("out")).run_record):
        assert "another osdsc is running" in refusal()
    assert "belongs to the run" in osdsc("fit", "x.npy", "-k", 3, "-o", "out/results.csv", code=2).stderr
    np.save("x.npy", np.load("x.npy") + 1)
    assert "has changed" in refusal()
    Path("out/run.json").write_text('{"format": 99}')
    assert "has format 99" in refusal()
    Path("out/run.json").unlink()
    assert "would replace its results.csv" in refusal()
    assert Path("out/results.csv").read_bytes() == results


def test_a_run_never_replaces_the_output_of_another(osdsc, blobs, config):
    osdsc("run", config(ONE + "output: {labels: y.npy, model: m.npz}"), "--run-id", "first")
    osdsc("run", "c.yaml", "--run-id", "first")
    assert "y.npy already exists" in osdsc("run", "c.yaml", "--set", "clustering.n_clusters=2", code=2).stderr
    assert np.array_equal(np.load("y.npy"), blobs) and [path.name for path in Path("runs").iterdir()] == ["first"]

    osdsc("run", config("model: m.npz\ndata: {path: x.npy}\noutput: {labels: predicted.npy}"))
    assert np.array_equal(np.load("predicted.npy"), blobs)


@pytest.mark.parametrize(("step", "code"), [("osdsc.pipeline.cluster_points", 2), ("osdsc.scores.score", 0)])
def test_a_resumed_trial_replaces_only_what_it_could_have_saved(osdsc, blobs, config, monkeypatch, step, code):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(step, interrupt)
        osdsc("run", config(ONE + "output: {labels: y.npy}"), "--out", "out", code=130)
    if not Path("y.npy").exists():
        osdsc("fit", "x.npy", "-k", 2, "-o", "y.npy")
    osdsc("run", "c.yaml", "--out", "out", code=code)
    assert np.load("y.npy").max() == (1 if code else 2)


@pytest.mark.parametrize(("replaced", "code"), [(False, 0), (True, 2)])
def test_a_failed_trial_replaces_its_own_outputs_unless_another_run_has_since(
    osdsc, blobs, config, monkeypatch, replaced, code
):
    def fail(*arguments, **options):
        raise MemoryError

    with monkeypatch.context() as patch:
        patch.setattr("osdsc.scores.score", fail)
        osdsc("run", config(ONE + "output: {labels: y.npy, model: m.npz}"), "--out", "out", code=1)
    if replaced:
        Path("m.npz").write_text("another run's")
    osdsc("run", "c.yaml", "--out", "out", code=code)
    assert (Path("m.npz").read_bytes() == b"another run's") == replaced


def test_a_run_resumes_after_it_was_killed_with_its_outputs_saved(osdsc, blobs, config):
    hang = "import time, osdsc.scores as scores; scores.score = lambda *_, **__: time.sleep(60)"
    command = [sys.executable, "-c", f"{hang}; import osdsc_cli.__main__", "run", "c.yaml", "--out", "out"]
    config(ONE + "output: {labels: y.npy, model: m.npz}")
    receipt = Receipt("out/trials/0001/saved.json")
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while len(receipt.versions()) < 2 and process.poll() is None:
            time.sleep(0.05)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    osdsc("run", "c.yaml", "--out", "out")


def test_a_run_that_filled_a_folder_with_labels_can_be_repeated(osdsc, blobs, config):
    for _ in range(2):
        osdsc("run", config(ONE + "output: {labels: parts/}"), "--run-id", "nightly")
    assert "already holds results" in osdsc("run", "c.yaml", code=2).stderr


def test_of_two_runs_that_start_together_one_takes_a_new_folder(blobs, config):
    records = [RunRecord.of(load_experiment(config(ONE.replace("3", k)))) for k in "23"]
    together = threading.Barrier(2)

    def take(path, record):
        together.wait()
        try:
            with RunFolder.claim(path, record):
                return [record]
        except InputError:
            return []

    with ThreadPoolExecutor(2) as pool:
        for path in map(Path, "abcdefghijklmnopqrst"):
            (winner,) = (record for taken in pool.map(take, [path] * 2, records) for record in taken)
            assert RunFolder.load(path).experiment == winner.experiment


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--set=data.path=missing.npy", "no such file"),
        ("--set=clustering.n_clusters=301", "301 clusters from 300 rows"),
        ("--set=clustering.k=3", "did you mean clustering.n_clusters?"),
        ("--set=output.labels=x.npy", "is an input"),
        ("--set=model=missing.npz", "no such model"),
        ("--set=output.labels=out/results.csv", "a name that the run folder needs"),
        ("--out=s3://bucket/runs", "a run folder is local"),
        ("--run-id=../x", "letters, digits"),
        ("--detach", "is for EMR"),
    ],
)
def test_bad_input_leaves_no_folder(osdsc, blobs, config, option, cause):
    result = osdsc("run", config(ONE), "--out", "out", option, code=2)
    assert cause in result.stderr.splitlines()[-1] and not Path("out").exists()


def test_a_dry_run_lists_the_trials_and_writes_nothing(osdsc, config):
    plan = json.loads(osdsc("run", config(NOISY), "--dry-run", "--json").stdout)
    assert [each["trial"]["clustering"]["seed"] for each in plan["trials"]] == [0, 1, 2]
    assert list(Path().iterdir()) == [Path("c.yaml")]


def test_a_dry_run_refuses_what_the_run_would(osdsc, blobs, config):
    config(ONE + "output: {labels: y.npy}").with_name("y.npy").touch()
    assert "y.npy already exists" in osdsc("run", "c.yaml", "--dry-run", code=2).stderr
    assert "give local[N]" in osdsc("run", "c.yaml", "--dry-run", "--master", "locl[2]", code=2).stderr


def test_listed_trials_are_named_as_written_in_a_table_that_fits_a_terminal(osdsc, blobs, config):
    config(ONE + "trials: [{clustering.preset: jupsc}, {clustering.method: kmeans}]")
    table = osdsc("run", "c.yaml", "--out", "out").stdout.splitlines()
    assert [line.split()[0] for line in table[1:3]] == ["preset=jupsc", "method=kmeans"] and max(map(len, table)) <= 80
    assert "null" not in Path("out/report.html").read_text()


def test_a_formula_stays_text_in_results(osdsc, blobs, config, read_csv):
    Path("x.csv").write_text(Path("x.csv").read_text().replace("kind", "=1+1"))
    config("data: {path: x.csv, id: name}\nclustering: {n_clusters: 3}\nsweep: {data.truth: [=1+1]}")
    osdsc("run", "c.yaml", "--out", "out")
    [row] = read_csv("out/results.csv")
    assert (row["data.truth"], row["ari"]) == ("'=1+1", "1.0")


@pytest.mark.spark
def test_a_sweep_on_spark_fills_the_same_folder(osdsc, blobs, config, read_csv):
    config(ONE + "sweep: {clustering.n_clusters: [999, 3]}")
    osdsc("run", "c.yaml", "--out", "out", "--master", "local[2]", code=1)
    failed, done = read_csv("out/results.csv")
    assert "999 clusters" in failed["error"] and (done["status"], done["ari"]) == ("ok", "1.0")
    assert float(done["startup_seconds"]) + float(done["seconds"]) <= float(done["total_seconds"])
    assert pq.read_table("out/trials/0002/labels.parquet")["cluster"].to_pylist() == blobs.tolist()
    assert "target was local[2]" in osdsc("run", "c.yaml", "--out", "out", code=2).stderr
