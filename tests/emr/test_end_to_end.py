"""The real bootstrap action and a real spark-submit. The node is bootstrapped once, by whichever test comes first."""

import io
import json
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pyarrow.parquet as parquet
import pytest
from sklearn.datasets import load_digits, make_blobs
from sklearn.metrics import adjusted_rand_score

from osdsc.model import Model
from osdsc_cli.emr.plan import requests
from tests.fake_emr.node import RealNode
from tests.tickets import tickets

pytestmark = [pytest.mark.emr, pytest.mark.spark]

PATIENCE_SECONDS = 1800
# Local Spark has two cores, whatever the instance type.
SMALL = {"workers": 1, "executor_cores": 2, "executors": 1}


@pytest.fixture(scope="session")
def real_node(stand_in, tmp_path_factory):
    return RealNode(tmp_path_factory.mktemp("node"), stand_in)


@pytest.fixture
def user(user, real_node, monkeypatch):
    user.aws.emr.node, user.faults.speed = real_node, 2
    monkeypatch.setattr("osdsc_cli.emr.aws.polling.pause", lambda seconds: time.sleep(1))
    return user


def kernel_files(node):
    return {path: path.stat().st_mtime_ns for path in (node.folder / "opt/osdsc/kernels").rglob("*.nb?")}


def labels_in(path):
    return parquet.read_table(path)["cluster"].to_numpy()


def test_a_sweep_on_real_data_goes_from_config_to_results_and_a_terminated_cluster(user):
    points, digits = load_digits(return_X_y=True)
    header = ",".join([*(f"pixel{n}" for n in range(64)), "digit"])
    np.savetxt("digits.csv", np.column_stack([points, digits]), "%d", ",", header=header, comments="")
    sweep = {"clustering.n_neighbors": [10, 15]}
    two_workers = {"workers": 2, "executor_cores": 2, "executors": 2}
    user.config(two_workers, data={"path": "digits.csv", "truth": "digit"}, clustering={"n_clusters": 10}, sweep=sweep)
    assert "Only 1 of 2 executors ran" in user.run().stderr
    user.wait_for_clusters_to_end()
    assert [(each.state, each.reason["Code"]) for each in user.clusters] == [("TERMINATED", "ALL_STEPS_COMPLETED")]
    assert [row["clustering.n_neighbors"] for row in user.rows()] == ["10", "15"]
    for row in user.rows():
        ari = adjusted_rand_score(digits, labels_in(f"out/trials/{row['trial']}/labels.parquet"))
        assert float(row["ari"]) == pytest.approx(ari) and ari > 0.7
        assert all(float(row[name]) > 0 for name in ("seconds", "provisioning_seconds", "cost"))


def test_the_thesis_preset_runs_on_the_annoy_that_the_bootstrap_built_though_the_cli_is_killed(user):
    few_rows = {"generate": {"kind": "blobs", "n": 90, "dims": 16}}  # From 100, MLlib runs a job for each product.
    user.config(SMALL, data=few_rows, clustering={"n_clusters": 3, "preset": "thesis"})
    command = [sys.executable, "-m", "osdsc_cli", "run", "emr.yaml", "--out", "out"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        user.wait_for(lambda: user.clusters or process.poll() is not None, PATIENCE_SECONDS)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    user.wait_for_clusters_to_end(PATIENCE_SECONDS)
    assert [each.state for each in user.clusters] == ["TERMINATED"]

    (row,) = user.json("collect", "out")["trials"]
    assert row["ari"] > 0.95
    # The node's environment has no other Annoy, and no pyspark of its own.
    (packages,) = user.node.folder.glob("opt/osdsc/venv/lib/python3*/site-packages")
    assert list(packages.glob("annoy/annoylib*.so")) and not (packages / "pyspark").exists()
    assert (
        json.loads((user.folder / "out/trials/0001/result.json").read_text())["trial"]["clustering"]["search"]
        == "annoy"
    )


def test_a_long_lived_cluster_fits_and_then_predicts_without_compiling(user):
    points, truth = make_blobs(900, centers=[[0, 0], [20, 0], [0, 20]], random_state=0)
    np.save("old.npy", points[:600])
    np.save("new.npy", points[600:])
    user.config(SMALL, data={"path": "old.npy"}, output={"model": "model.npz"})
    cluster_id = user.up()
    compiled = kernel_files(user.node)
    user.run("--cluster", cluster_id)

    user.config(SMALL, data={"path": "old.npy", "columns": ["column1"]}, model="model.npz")
    assert "and the input has 1" in user.osdsc("run", "emr.yaml", "--cluster", cluster_id, expect=2).stderr
    user.config(SMALL, data={"path": "new.npy"}, model="model.npz", output={"labels": "s3://bucket/labels/"})
    user.osdsc("run", "emr.yaml", "--cluster", cluster_id)
    user.osdsc("cluster", "down", cluster_id)
    user.wait_for_clusters_to_end()

    marker, *parts = sorted(key for key in user.objects() if key.startswith("labels/"))
    predicted = [labels_in(io.BytesIO(user.read(f"s3://bucket/{part}"))) for part in parts]
    assert marker == "labels/_SUCCESS"
    assert adjusted_rand_score(truth, np.concatenate([labels_in("out/trials/0001/labels.parquet"), *predicted])) == 1
    assert compiled and kernel_files(user.node) == compiled
    assert len(user.clusters) == 1


def test_a_nightly_run_carries_on_from_a_local_model_and_names_its_outputs(user):
    for week in 1, 2:
        tickets(week, 700).drop(columns="topic").to_parquet(f"week{week}.parquet")
    user.osdsc("fit", "week1.parquet", "-k", "8", "-o", "first.npy", "--model", "models/first.npz")
    output = {"model": "models/{run_id}.npz", "clusters": "{run_id}.csv", "labels": "s3://bucket/{run_id}/"}
    data = {"path": "week2.parquet", "id": "id", "text": "text"}
    user.config(SMALL, data=data, clustering={"n_clusters": 8}, previous="models/*.npz", confidence=True, output=output)
    assert "7 of 8 clusters keep their numbers; 1 new, 1 gone" in user.run("--run-id", "second").stdout
    user.wait_for_clusters_to_end()
    assert pd.read_csv("second.csv", index_col="cluster").change[8] == "new"
    assert Model.load("models/second.npz").next_number == 9
    assert "outlier" in pd.read_parquet(io.BytesIO(user.read("s3://bucket/second/labels-000000000000.parquet")))


def test_the_cluster_enforces_the_deadline_on_a_job_that_runs_and_on_one_that_never_starts(user, monkeypatch):
    endless = {"generate": {"kind": "uniform", "n": 1_000_000, "dims": 64}}
    user.config(SMALL | {"deadline_minutes": 0.02}, data=endless)
    assert "stopped at its deadline of 1.2 s" in user.run(expect=1).stderr

    # spark-submit now waits for ever for a Python that hangs, and only `timeout` can end it.
    (user.folder / "python").write_text("#!/bin/sh\nexec sleep 1000\n")
    (user.folder / "python").chmod(0o755)
    monkeypatch.setattr(requests, "GRACE_SECONDS", 0)
    user.config({"deadline_minutes": 0.02, "spark_conf": {"spark.pyspark.python": str(user.folder / "python")}})
    assert "passed its deadline" in user.osdsc("run", "emr.yaml", expect=1).stderr
    user.wait_for_clusters_to_end()


def test_a_job_with_no_executor_fails_at_once_as_a_fault_of_aws(user, monkeypatch):
    monkeypatch.setattr(user.node, "master", "local-cluster[0,1,1024]")
    conf = {"spark.executor.memory": "1024m", "spark.scheduler.maxRegisteredResourcesWaitingTime": "1s"}
    user.config(SMALL | {"spark_conf": conf})
    assert "no executor started" in user.run(expect=3).stderr


def test_a_check_reports_what_a_real_job_saw(user):
    user.config(SMALL)
    assumptions = user.json("cluster", "check", "emr.yaml", "--yes")["assumptions"]
    untested = [each["assumption"] for each in assumptions if each["status"] != "passed"]
    assert untested == [
        "so it does above 128 vCPUs",
        "tasks get the node's credentials",  # The stand-in's come from the environment.
        "Spot workers join",
        "the Pricing API answers",
    ]
