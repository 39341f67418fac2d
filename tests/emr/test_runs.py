"""Runs that go well: what is started, what comes back, and what a second command finds."""

import json
import shutil

import numpy as np
import pytest

from osdsc.io import Table, open_source, write_labels
from osdsc.io.formats.datasets import cache_file
from osdsc_cli.emr.aws import send_once
from osdsc_cli.emr.aws.account import Account
from osdsc_cli.emr.run import planning
from osdsc_cli.emr.run.ledger import Ledger, LedgerChanged
from tests.fake_emr.network import tag_default_network

pytestmark = pytest.mark.emr

TWO_TRIALS = {"clustering.n_neighbors": [5, 10]}
ADDRESS = "s3://bucket/osdsc/runs/nightly"


def test_a_sweep_shares_one_cluster_that_ends_itself(user):
    user.config(sweep=TWO_TRIALS)
    outcome = user.json("run", "emr.yaml", "--out", "out")
    user.wait_for_clusters_to_end()
    (cluster,) = user.clusters
    assert cluster.reason["Code"] == "ALL_STEPS_COMPLETED"
    assert user.count("AddJobFlowSteps") == 0
    assert (outcome["status"], outcome["clusters"]) == ("ok", [cluster.id])
    assert [trial.clustering.n_neighbors for _, trial in user.node.started] == [5, 10]
    assert (user.folder / "out/trials/0002/labels.parquet").read_text() == "labels"
    assert (user.folder / "out/report.html").is_file()


def test_times_and_costs_come_from_the_timelines(user):
    user.config(sweep=TWO_TRIALS, emr={"prices": {"m5.xlarge": 1200}})
    user.run("--detach")
    user.wait_for_clusters_to_end()
    (cluster,) = user.clusters
    cluster.timeline = {"CreationDateTime": 1000, "ReadyDateTime": 1400, "EndDateTime": 1600}
    for step, start, end in zip(cluster.steps, (1410, 1440), (1440, 1540), strict=True):
        step.timeline = {"CreationDateTime": 1000, "StartDateTime": start, "EndDateTime": end}
    outcome = user.json("collect", "out")
    figures = [[row[name] for name in ("provisioning_seconds", "queue_seconds", "cost")] for row in outcome["trials"]]
    # Three nodes cost a dollar a second, and each trial bears half of the 400 s start.
    np.testing.assert_allclose(figures, [[400, 10, 230], [400, 40, 300]], rtol=1e-4)
    assert outcome["cost"] == pytest.approx(600, rel=1e-4)


def test_a_sweep_over_machines_gets_a_cluster_for_each_and_ends_them(user):
    user.config(
        sweep={"emr.workers": [4, 8], "emr.instance_type": ["m5.xlarge", "m7g.xlarge"], "emr.executor_cores": [1, 2]}
    )
    user.run()
    user.wait_for_clusters_to_end()
    shapes = [each.request["Instances"]["InstanceGroups"][1] for each in user.clusters]
    assert sorted((group["InstanceType"], group["InstanceCount"]) for group in shapes) == [
        (kind, count) for kind in ("m5.xlarge", "m7g.xlarge") for count in (4, 8)
    ]
    for cluster in user.clusters:
        cores = [
            text for step in cluster.steps for text in step.config["HadoopJarStep"]["Args"] if "executor.cores" in text
        ]
        assert cores == ["spark.executor.cores=1", "spark.executor.cores=2"]
    for row in user.rows():
        hardware = json.loads((user.folder / f"out/trials/{row['trial']}/result.json").read_text())["hardware"]
        assert (str(hardware["workers"]), hardware["instance_type"]) == (row["emr.workers"], row["emr.instance_type"])


def test_more_trials_than_a_request_holds_get_more_clusters(user):
    user.config(repeats=101)
    launches = user.json("run", "emr.yaml", "--dry-run")["launches"]
    assert [len(launch["request"]["Steps"]) for launch in launches] == [100, 1]


def test_paged_listings_lose_no_step(user):
    user.faults.page_size = 2
    user.config(repeats=5)
    user.run()
    assert [(row["status"], bool(row["cost"])) for row in user.rows()] == [("ok", True)] * 5


def test_local_inputs_are_uploaded_once_and_again_when_they_change(user):
    for name in ("day=1/a.npy", "day=2/b.npy"):
        (user.folder / "my points" / name).parent.mkdir(parents=True)
        np.save(user.folder / "my points" / name, np.eye(20))
    np.save(user.folder / "truth.npy", np.arange(40))
    user.config(data={"path": "my points/*/*.npy", "truth": "truth.npy"}, repeats=2)
    assert user.osdsc("run", "emr.yaml").stderr.count("uploading") == 2
    data = user.node.started[0][1].data
    assert user.read(f"{data.path}day=2/b.npy") == (user.folder / "my points/day=2/b.npy").read_bytes()
    assert user.read(data.truth) == (user.folder / "truth.npy").read_bytes()

    assert "uploading" not in user.osdsc("run", "emr.yaml").stderr
    np.save(user.folder / "my points/day=1/a.npy", 2 * np.eye(20))
    assert user.osdsc("run", "emr.yaml").stderr.count("uploading") == 1
    assert user.node.started[-1][1].data.path != data.path


def test_a_data_set_from_openml_reaches_the_nodes_through_s3(user, monkeypatch):
    points, classes = np.arange(120, dtype=np.uint8).reshape(30, 4), np.arange(30) % 3
    monkeypatch.setenv("OSDSC_DATA", str(user.folder))
    np.savez(cache_file("mnist"), points=points, classes=classes)
    user.config(data={"dataset": "mnist", "rows": 20})
    user.run()
    data = user.node.started[0][1].data
    table = open_source(data).read()
    assert data.path.startswith("s3://")
    assert (table.points.tolist(), table.truth.tolist()) == (points[:20].tolist(), classes[:20].tolist())


def test_outputs_go_where_the_config_says(user):
    user.config(output={"labels": "s3://bucket/labels/", "model": "models/m.npz"}, repeats=2)
    user.run()
    assert "labels/0002/_SUCCESS" in user.objects()
    assert (user.folder / "models/m-0002.npz").read_text() == "model"
    assert not list(user.folder.glob("out/trials/*/labels*"))
    assert "already" in user.osdsc("run", "emr.yaml", expect=2).stderr
    assert len(user.clusters) == 1


def test_a_local_folder_of_labels_is_fetched_with_its_marker(user):
    user.config(output={"labels": "parts/"})
    user.run()
    assert sorted(path.name for path in (user.folder / "parts").iterdir()) == ["_SUCCESS", "part.parquet"]


def test_large_labels_stay_on_s3(user, monkeypatch):
    monkeypatch.setattr(planning, "MOST_ROWS_FETCHED", 100)
    printed = user.run().stdout
    (marker,) = (key for key in user.objects() if key.endswith("/labels/_SUCCESS"))
    assert f"s3://bucket/{marker.removesuffix('_SUCCESS')}" in printed
    assert not list(user.folder.glob("out/trials/*/labels*"))


def test_a_detached_run_is_followed_and_collected_from_another_machine(user, monkeypatch):
    tag_default_network(user.aws.client("ec2", "eu-west-1"))
    user.config(sweep=TWO_TRIALS, output={"labels": "mine/labels.csv"}, emr={"region": "eu-west-1"})
    user.node.held.add("0002")
    assert user.json("run", "emr.yaml", "--detach", "--run-id", "nightly")["address"] == ADDRESS
    shutil.rmtree("runs")
    (user.folder / "elsewhere").mkdir()
    monkeypatch.chdir(user.folder / "elsewhere")
    monkeypatch.delenv("AWS_DEFAULT_REGION")

    user.wait_for(lambda: len(user.node.started) == 2)
    assert [each["status"] for each in user.json("status", ADDRESS, expect=4)["trials"]] == ["ok", "running"]
    assert "the log of trial 0001" in user.osdsc("logs", ADDRESS).stdout
    user.osdsc("report", ADDRESS)
    assert len(user.rows("elsewhere/runs/nightly")) == 1

    user.node.release()
    user.osdsc("collect", ADDRESS)
    assert [row["status"] for row in user.rows("elsewhere/runs/nightly")] == ["ok", "ok"]
    assert (user.folder / "elsewhere/runs/nightly/trials/0002/labels.csv").is_file()
    assert not (user.folder / "mine").exists()
    assert "2 ok" in user.osdsc("status", "runs/nightly").stdout


def test_results_outlive_the_memory_of_emr(user, monkeypatch):
    user.run("--detach")
    user.wait_for_clusters_to_end()
    user.aws.emr.clusters.clear()
    monkeypatch.setattr("osdsc_cli.emr.aws.send_once.DOUBT_SECONDS", 0)
    outcome = user.json("collect", "out")
    assert (outcome["status"], outcome["cost"]) == ("ok", None)


def test_the_same_run_id_reattaches(user):
    user.node.held.add("0001")
    for folder in ("first", "first", "second"):
        user.osdsc("run", "emr.yaml", "--run-id", "nightly", "--detach", "--out", folder)
    user.node.release()
    for _ in range(2):
        user.osdsc("run", "emr.yaml", "--run-id", "nightly")
    assert user.rows("runs/nightly")[0]["status"] == "ok"
    assert user.count("RunJobFlow") == 1

    changed = user.run("--run-id", "nightly", "--set", "clustering.seed=5", expect=2)
    assert "other settings" in changed.stderr
    assert user.count("RunJobFlow") == 1


def test_of_two_processes_that_read_the_same_ledger_one_may_write(user):
    user.run("--run-id", "nightly")
    ledgers = [Ledger.load(Account("us-east-1", None), ADDRESS) for _ in range(2)]
    for number, ledger in enumerate(ledgers):
        ledger.launches[0].token = str(number)
    ledgers[0].save()
    with pytest.raises(LedgerChanged):
        ledgers[1].save()


def test_a_rival_that_starts_the_run_first_is_joined(user, monkeypatch):
    plan = planning.Planner.plan

    def plan_after_a_rival(planner, trials):
        monkeypatch.setattr(planning.Planner, "plan", plan)
        user.osdsc("run", "emr.yaml", "--run-id", "nightly", "--detach", "--out", "rival")
        return plan(planner, trials)

    monkeypatch.setattr(planning.Planner, "plan", plan_after_a_rival)
    user.run("--run-id", "nightly")
    assert user.count("RunJobFlow") == 1
    assert user.rows()[0]["status"] == "ok"


def test_a_ledger_of_another_format_is_refused(user):
    user.aws.s3.put_object(Bucket="bucket", Key="osdsc/runs/nightly/launches.json", Body=b'{"format": 99}')
    assert "has format 99" in user.osdsc("status", ADDRESS, expect=2).stderr
    assert "no run was started" in user.osdsc("status", f"{ADDRESS}-typo", expect=2).stderr


def test_a_profile_serves_every_call_and_its_keys_are_stored_nowhere(user, monkeypatch):
    (user.folder / "keys").write_text(
        "[work]\naws_access_key_id = AKIAWORK\naws_secret_access_key = hidden-1\naws_session_token = hidden-2\n"
    )
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(user.folder / "keys"))
    np.save(user.folder / "points.npy", np.eye(20))
    user.aws.s3.upload_file("points.npy", "bucket", "data/points.npy")
    user.config(data={"path": "s3://bucket/data/points.npy"}, emr={"profile": "work"})
    printed = user.run().output + user.osdsc("status", "out").output
    assert {key for key, *_ in user.aws.calls} == {"AKIAWORK"}

    stored = [user.read(f"s3://bucket/{key}") for key in user.objects()]
    stored += [path.read_bytes() for path in (user.folder / "out").rglob("*.*")]
    for content in (*stored, printed.encode(), json.dumps(user.clusters[0].request).encode()):
        assert b"hidden-" not in content and b"AKIAWORK" not in content


def test_status_and_logs_know_a_run_that_never_left_this_machine(user):
    user.run("--master", "none", "--set", "clustering.method=kmeans")
    assert user.json("status", "out")["status"] == "ok"
    assert "has no log" in user.osdsc("logs", "out").stderr
    assert "never started on EMR" in user.osdsc("cancel", "out", expect=2).stderr
    assert not user.aws.calls


@pytest.mark.parametrize("repeats", [1, 2])
def test_a_run_that_filled_a_folder_on_s3_can_be_repeated(user, repeats):
    user.config(output={"labels": "s3://bucket/labels/"}, repeats=repeats)
    for folder in ("first", "first", "second"):
        user.osdsc("run", "emr.yaml", "--run-id", "nightly", "--out", folder)
    user.run("--run-id", "nightly", "--dry-run")
    assert user.count("RunJobFlow") == 1
    assert "already" in user.run("--dry-run", expect=2).stderr


def test_a_folder_of_labels_serves_as_truth_only_if_it_is_finished(user):
    points = np.eye(20)
    np.save("points.npy", points)
    write_labels("earlier/", np.arange(20) % 2, Table(points))
    user.config(data={"path": "points.npy", "truth": "earlier/"})
    user.run()
    assert open_source(user.node.started[0][1].data).read().truth.astype(int).tolist() == [0, 1] * 10

    (user.folder / "earlier/_SUCCESS").unlink()
    assert "did not finish" in user.osdsc("run", "emr.yaml", expect=2).stderr
    assert len(user.clusters) == 1


@pytest.mark.parametrize("labels", ["labels.csv", "labels/"])
def test_a_resumed_trial_spares_what_another_run_wrote_meanwhile(user, labels):
    user.config(output={"labels": f"s3://bucket/{labels}"})
    user.faults.errors += [("RunJobFlow", "ThrottlingException")] * send_once.ATTEMPTS
    user.run(expect=3)
    user.osdsc("run", "emr.yaml", "--out", "other")
    written = user.objects()
    assert "already" in user.run(expect=2).stderr
    assert (len(user.clusters), user.objects()) == (1, written)


def test_a_job_spares_an_output_that_appeared_while_its_cluster_started(user):
    user.config(output={"labels": "s3://bucket/labels.csv"})
    user.node.held.add("bootstrap")
    user.run("--detach")
    user.aws.s3.put_object(Bucket="bucket", Key="labels.csv", Body=b"theirs")
    user.node.release()
    assert "already exists" in user.osdsc("collect", "out", expect=2).stderr
    assert user.read("s3://bucket/labels.csv") == b"theirs"


def test_collecting_spares_a_local_file_that_appeared_meanwhile(user):
    user.config(output={"labels": "labels.csv"})
    user.run("--detach")
    (user.folder / "labels.csv").write_text("theirs")
    assert "already exists" in user.osdsc("collect", "out").stderr
    assert (user.folder / "labels.csv").read_text() == "theirs"
    assert (user.folder / "out/trials/0001/labels.csv").read_text() == "labels"


def test_a_trial_that_failed_after_saving_replaces_its_own_outputs(user):
    user.config(output={"labels": "s3://bucket/labels/", "model": "s3://bucket/model.npz"})
    user.node.outcomes["0001"], user.node.saves_before_failing = [(137, "", "")], True
    user.run(expect=1)
    assert {"model.npz", "labels/_SUCCESS"} < set(user.objects())
    user.run()


@pytest.mark.parametrize("shared", [False, True])
def test_a_bare_run_id_is_enough_here_and_on_another_machine(user, monkeypatch, shared):
    options = ["--cluster", user.up()] if shared else []
    run_id = user.json("run", "emr.yaml", *options)["run_id"]
    assert user.json("status", run_id)["status"] == "ok"
    assert user.count("ListClusters") == 0

    shutil.rmtree("runs")
    assert user.json("status", run_id)["address"] == f"s3://bucket/osdsc/runs/{run_id}"
    assert "the log of trial 0001" in user.osdsc("logs", run_id).stdout
    assert user.json("collect", run_id)["folder"] == f"runs/{run_id}"
    assert "neither a run folder nor" in user.osdsc("status", "typo", expect=2).stderr


def test_a_colleagues_run_is_cancelled_only_by_its_address_and_with_consent(user, monkeypatch):
    user.node.held.add("0001")
    monkeypatch.setenv("OSDSC_OWNER", "ann")
    user.osdsc("run", "emr.yaml", "--run-id", "nightly", "--detach")
    shutil.rmtree("runs")
    monkeypatch.setenv("OSDSC_OWNER", "bob")
    assert ADDRESS in user.osdsc("cancel", "nightly", expect=2).stderr
    assert "may be someone else's" in user.osdsc("cancel", ADDRESS, expect=2).stderr
    assert user.count("TerminateJobFlows") == 0
    assert user.json("cancel", ADDRESS, "--yes")["stopped"] == [user.clusters[0].id]


def test_a_bare_run_id_finds_a_local_run(user):
    user.osdsc("run", "emr.yaml", "--master", "none", "--set", "clustering.method=kmeans", "--run-id", "here")
    assert user.json("status", "here")["status"] == "ok"
    assert not user.aws.calls
