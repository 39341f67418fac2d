"""The job package and its entry, and the command line through a real spark-submit."""

import csv
import io
import os
import subprocess
import sys
import zipfile

import boto3
import pytest
from moto.server import ThreadedMotoServer

from osdsc.spark import package, sizing
from osdsc.trials.result import TrialResult


def osdsc(*arguments, cwd, **environment):
    command = [sys.executable, "-c", "from osdsc_cli.main import main; main()", *arguments]
    return subprocess.run(command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True)


@pytest.fixture
def packaged(tmp_path):
    """Run Python with osdsc imported from the job package, and with no pyspark, as on a node that is starting."""
    for name, content in package.job_files().items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "pyspark.py").write_text("raise ImportError('Spark is not installed yet')")
    search_path = {"PYTHONPATH": f"{tmp_path}:{tmp_path / package.PACKAGE_NAME}"}
    return lambda *arguments: subprocess.run(
        [sys.executable, *arguments], cwd=tmp_path, env=os.environ | search_path, capture_output=True, text=True
    )


@pytest.mark.spark
def test_run_on_local_spark_shows_its_stages_and_writes_results(tmp_path):
    (tmp_path / "digits.yaml").write_text("name: digits\ndata: {dataset: digits}\nclustering: {n_clusters: 10}\n")
    done = osdsc("run", "digits.yaml", "--master", "local[4]", "--out", "out", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    stages = ["read", "features", "neighbors", "affinity", "eigenvectors", "labels"]
    assert [line for line in done.stderr.splitlines() if line in stages] == stages
    with (tmp_path / "out" / "results.csv").open(encoding="utf-8-sig") as file:
        (row,) = csv.DictReader(file)
    assert row["status"] == "ok"
    assert float(row["ari"]) >= 0.7


@pytest.mark.parametrize(
    ("master", "environment", "message"),
    [
        ("local[2]", {"PATH": "", "JAVA_HOME": ""}, "needs Java 17"),
        ("local[2]", {"JAVA_HOME": "/nowhere"}, "JAVA_HOME (/nowhere)"),
        ("local[2]", {"SPARK_HOME": "/nowhere"}, "SPARK_HOME"),
        ("locl[2]", {}, "give local[N]"),
    ],
)
def test_a_run_that_cannot_start_says_why_in_one_line(tmp_path, master, environment, message):
    (tmp_path / "in.csv").write_text("x,y\n1.5,2\n3.5,4\n")
    done = osdsc("fit", "in.csv", "-k", "2", "-o", "out.csv", "--master", master, cwd=tmp_path, **environment)
    assert done.returncode == 2
    assert message in done.stderr
    assert len(done.stderr.splitlines()) == 1


def test_package_holds_only_sources_and_nothing_that_varies():
    entries = zipfile.ZipFile(io.BytesIO(package.package_bytes())).infolist()
    names = [entry.filename for entry in entries]
    assert "osdsc/spark/job.py" in names
    assert all(name.endswith(".py") for name in names)
    assert {entry.date_time for entry in entries} == {(1980, 1, 1, 0, 0, 0)}


def test_warm_up_runs_from_the_package_without_spark(packaged):
    assert package.PACKAGE_NAME in packaged("-c", "import osdsc; print(osdsc.__file__)").stdout
    done = packaged("-m", "osdsc.spark.warm_up")
    assert done.returncode == 0, done.stderr
    assert int(done.stdout.split()[0]) > 10


def test_job_that_cannot_start_still_writes_its_result(packaged, tmp_path):
    (tmp_path / "trial.json").write_text('{"format": 1, "data": {"dataset": "iris"}}')
    assert packaged(package.LAUNCHER_NAME, "trial.json", "result.json").returncode == 1
    result = TrialResult.model_validate_json((tmp_path / "result.json").read_bytes())
    assert result.error == "ImportError: Spark is not installed yet"
    assert result.trial.data.dataset == "iris"


def test_job_checks_its_s3_output_before_any_work(packaged, tmp_path, monkeypatch, request):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    request.addfinalizer(server.stop)
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://{}:{}".format(*server.get_host_and_port()))
    (tmp_path / "trial.json").write_text(
        '{"format": 1, "data": {"dataset": "iris"}, "output": {"labels": "s3://probed/labels/"}}'
    )
    refused = packaged(package.LAUNCHER_NAME, "trial.json", "result.json")
    assert refused.returncode == 2
    assert "cannot write s3://probed/labels/" in refused.stderr

    s3 = boto3.Session().client("s3")
    s3.create_bucket(Bucket="probed")
    assert "Spark is not installed yet" in packaged(package.LAUNCHER_NAME, "trial.json", "result.json").stderr
    lost = packaged(package.LAUNCHER_NAME, "trial.json", "s3://absent/result.json").stderr
    assert lost.startswith("the job cannot write s3://absent/result.json")
    assert not s3.list_objects_v2(Bucket="probed")["KeyCount"]
    assert "Uploads" not in s3.list_multipart_uploads(Bucket="probed")


def test_job_that_hangs_is_stopped_at_its_deadline(packaged, tmp_path):
    os.mkfifo(tmp_path / "trial.json")  # Nothing ever writes to it.
    assert packaged(package.LAUNCHER_NAME, "trial.json", "result.json", "--deadline", "0.2").returncode == 1
    assert "deadline of 0.2 s" in TrialResult.model_validate_json((tmp_path / "result.json").read_bytes()).error


def test_job_ends_when_the_command_that_started_it_is_gone(packaged, tmp_path):
    os.mkfifo(tmp_path / "trial.json")
    with subprocess.Popen([sys.executable, "-c", ""]) as owner:
        pass
    done = packaged(package.LAUNCHER_NAME, "trial.json", "result.json", "--owner", str(owner.pid), "--deadline", "60")
    assert done.returncode == 1
    assert not (tmp_path / "result.json").exists()


def test_recommended_workers_hold_the_run_and_too_few_are_refused():
    node, billion = sizing.Node(8, 24576, 128), sizing.Workload(10**9, 768, 100)
    workers = sizing.recommend_workers(billion, node)
    assert not sizing.estimate(billion, node, workers).problems
    assert sizing.estimate(billion, node, workers).coarsens_on_spark
    assert "add workers or disk" in sizing.estimate(billion, node, 2).problems[0]
    assert not sizing.planning_problems(billion, node)
    assert "22 GiB of disk" in sizing.planning_problems(billion, node._replace(disk_gib=20))[0]
    assert "more memory for each core" in sizing.estimate(billion, node._replace(memory_mib=12288), 999).problems[0]
    assert sizing.recommend_workers(sizing.Workload(10**5, 64), node) == 1
