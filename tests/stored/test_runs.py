"""Runs of format 1 can be looked at, reported on and resumed."""

import json
import math
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from osdsc import __version__
from osdsc_cli.emr.aws import send_once

ADDRESS = "s3://bucket/osdsc/runs/nightly"


def states(result):
    return [trial["status"] for trial in json.loads(result.stdout)["trials"]]


def test_a_finished_run_keeps_its_tables_and_pictures(osdsc, read_csv):
    assert states(osdsc("status", "finished", "--json")) == ["ok", "ok"]
    tables = {name: read_csv(f"finished/{name}.csv") for name in ("results", "summary")}
    pictures = Path("finished/report.html").read_text().count("<svg")
    Path("finished/report.html").unlink()
    osdsc("report", "finished")
    for name, before in tables.items():
        for old, new in zip(before, read_csv(f"finished/{name}.csv"), strict=True):
            assert list(new.items())[: len(old)] == list(old.items())
    assert Path("finished/report.html").read_text().count("<svg") >= pictures > 0
    assert "2 of 2 trials are already done" in osdsc("run", "finished.yaml", "--out", "finished").stderr


def test_a_half_finished_sweep_resumes(osdsc, read_csv):
    assert states(osdsc("status", "half-finished", "--json", code=1)) == ["ok", "not started"]
    kept = {path: path.read_bytes() for path in Path("half-finished").glob("trials/0001/*")}
    assert states(osdsc("run", "sweep.yaml", "--out", "half-finished", "--json")) == ["ok", "ok"]
    assert kept == {path: path.read_bytes() for path in kept}
    assert [row["version"] for row in read_csv("half-finished/results.csv")] == ["0.1.0", __version__]
    settings = json.loads(Path("half-finished/trials/0002/result.json").read_text())["trial"]["clustering"]
    assert (settings["n_neighbors"], settings["max_clusters"]) == (12, 50)


@pytest.mark.parametrize("command", ["status", "logs"])
def test_looking_at_a_local_run_loads_no_aws_library(command):
    arguments = [sys.executable, "-X", "importtime", "-m", "osdsc_cli", command, "finished"]
    imported = subprocess.run(arguments, capture_output=True, text=True, check=True).stderr
    assert "osdsc_cli.runs.folder" in imported and "boto" not in imported


@pytest.fixture
def on_s3(user, monkeypatch):
    """The record is on S3, and EMR has forgotten its cluster."""
    for file in Path("s3").rglob("*.*"):
        user.aws.s3.upload_file(str(file), "bucket", f"osdsc/runs/{file.relative_to('s3').as_posix()}")
    monkeypatch.setattr(send_once, "DOUBT_SECONDS", -math.inf)  # Whatever the clock says, it was sent long ago.
    shutil.copy(Path(__file__).with_name("format-1") / "emr.yaml", "emr.yaml")  # Over the one that `user` wrote.
    return user


@pytest.mark.emr
@pytest.mark.parametrize("run", [ADDRESS, "detached"])
def test_a_run_on_s3_is_collected(on_s3, run):
    assert states(on_s3.osdsc("status", run, "--json", expect=1)) == ["ok", "failed"]
    done, failed = on_s3.json("collect", run, "--out", "detached", expect=1)["trials"]
    assert (done["n_rows"], failed["error"].splitlines()[0]) == (90, "MemoryError: out of memory")
    (labels,) = Path("s3").rglob("labels.parquet")
    assert Path("detached/trials/0001/labels.parquet").read_bytes() == labels.read_bytes()
    assert "<svg" in Path(on_s3.osdsc("report", run).stdout.strip()).read_text()


@pytest.mark.emr
@pytest.mark.parametrize("folder", ["detached", "new"])
def test_a_run_on_s3_resumes(on_s3, folder):
    command = "run", "emr.yaml", "--out", folder, "--run-id", "nightly", "--json"
    assert states(on_s3.osdsc(*command, expect=1)) == [
        "ok",
        "failed",
    ]  # A failure is shown before it is paid for again.
    assert states(on_s3.osdsc(*command)) == ["ok", "ok"]
    ((trial_id, trial),) = on_s3.node.started
    assert (trial_id, trial.clustering.n_neighbors, trial.clustering.max_clusters) == ("0002", 12, 50)
