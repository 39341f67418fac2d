"""What is refused, skipped or shown before anything is billed."""

import gzip
import re

import numpy as np
import pytest

from osdsc.features.feature_map import fit_feature_map
from osdsc.io.formats import edges
from osdsc.settings import Clustering
from osdsc.spark import sizing
from osdsc_cli.emr.plan.package import pins
from tests.fake_emr.network import default_subnets

pytestmark = pytest.mark.emr

BILLION = {"generate": {"kind": "uniform", "n": 1_000_000_000, "dims": 128}}


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"emr": {"s3": "s3://absent/x"}}, "the bucket absent does not exist"),
        ({"output": {"labels": "s3://absent/labels.csv"}}, "absent"),
        ({"output": {"labels": "labels.txt"}}, "labels go to a .npy"),
        ({"data": {"path": "s3://bucket/absent.npy"}}, "no such file"),
        ({"model": "absent.npz"}, "no such model"),
        ({"emr": {"service_role": "a", "instance_profile": "b"}}, "role a does not exist.*\n.*profile b does not"),
        ({"emr": {"instance_type": "m5.large"}}, "does not offer m5.large.*m5.xlarge"),
        ({"emr": {"primary_type": "m7g.xlarge"}}, "both be x86"),
        ({"emr": {"executor_memory_gib": 64}}, "do not fit a worker"),
        ({"emr": {"security_configuration": "absent"}}, "'absent' does not exist"),
        ({"emr": {"profile": "absent"}}, r"profile \(absent\) could not be found"),
        ({"emr": {"run_job_flow": {"EbsRootVolumeSise": 30}}}, "EbsRootVolumeSise"),
        ({"emr": {"wheels": "s3://bucket/wheels"}}, "lacks .*annoy=="),
        ({"sweep": {"emr.region": ["us-east-1", "eu-west-1"]}}, "cannot be swept"),
        ({"data": BILLION}, r"disk.*recommends emr.workers: \d+"),
        ({"data": BILLION, "emr": {"ebs_gib": 16000, "workers": 1, "instance_type": "c5.xlarge"}}, "past its deadline"),
        ({"data": BILLION, "clustering": {"coarsen": "driver"}}, "larger emr.primary_type"),
        ({"clustering": {"n_clusters": 301}}, "301"),
        ({"clustering": {"search": "hnsw"}}, "hnsw"),
    ],
)
def test_a_problem_is_found_before_anything_is_uploaded_or_started(user, config, cause):
    user.config(**config)
    assert re.search(cause, user.run(expect=2).stderr)
    assert not user.clusters and not user.objects()
    assert not (user.folder / "out/run.json").exists()


def test_no_credentials(user, monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    assert "no AWS credentials" in user.run(expect=2).stderr
    dry = user.run("--dry-run")
    assert "nothing is checked against AWS" in dry.stderr
    assert "emr.subnet" in dry.stderr and "an hour" in dry.stdout
    assert not user.aws.calls


def test_a_check_that_the_caller_may_not_make_is_skipped_and_said(user):
    user.config(emr={"subnet": default_subnets(user.aws.client("ec2"))[0]["SubnetId"]})
    user.faults.denied |= {"iam", "ec2", "ListSupportedInstanceTypes"}
    printed = user.run().stderr
    for subject in ("service role", "instance profile", "subnet", "instance type"):
        assert f"skipped the check of the {subject}" in printed


def test_a_bad_role_that_could_not_be_checked_is_explained_when_emr_finds_it(user):
    user.config(emr={"service_role": "absent"})
    user.faults.denied.add("iam")
    assert "EMR service role absent is invalid" in user.run(expect=2).stderr


def test_a_full_folder_of_wheels_is_passed_to_the_bootstrap_if_the_nodes_can_install_them(user):
    for name, version in pins().items():
        file = f"{name}-{version}.tar.gz" if name == "annoy" else f"{name.replace('-', '_')}-{version}-py3-none-any.whl"
        if name == "numpy":
            file = file.replace("py3-none-any", "cp311-cp311-manylinux_2_27_x86_64.manylinux_2_28_x86_64")
        user.aws.s3.put_object(Bucket="bucket", Key=f"wheels/{file}", Body=b"")
    user.config(emr={"wheels": "s3://bucket/wheels/"})
    request = user.json("cluster", "up", "emr.yaml", "--dry-run")["request"]
    assert request["BootstrapActions"][0]["ScriptBootstrapAction"]["Args"][-1] == "s3://bucket/wheels"
    printed = user.run("--set", "emr.instance_type=m7g.xlarge", expect=2).stderr
    assert re.search(r"lacks numpy==[\d.]+ for Python 3.11 on aarch64", printed)


def test_a_dry_run_changes_nothing_and_prints_the_request_that_is_sent(user, monkeypatch):
    monkeypatch.setattr("osdsc_cli.emr.run.planning.secrets", type("Fixed", (), {"token_hex": lambda size: "0a"}))
    (launch,) = user.json("run", "emr.yaml", "--dry-run", "--run-id", "nightly")["launches"]
    assert not user.clusters and not user.objects()
    assert [path.name for path in user.folder.iterdir()] == ["emr.yaml"]
    user.run("--run-id", "nightly")
    assert user.clusters[0].request == launch["request"]


def test_a_dry_run_recommends_a_size_that_passes_the_checks(user):
    user.config(data=BILLION, emr={"instance_type": "r5.4xlarge"})
    workers = re.search(r"recommended +emr.workers: (\d+)", user.run("--dry-run", expect=2).stdout)[1]
    user.run("--dry-run", "--set", f"emr.workers={workers}")


def test_prices_come_from_the_config_then_aws_then_the_table(user):
    def hourly(*arguments):
        return user.json("cluster", "up", "emr.yaml", "--dry-run", *arguments)["hourly"]

    disks = 3 * (64 + 15) * 0.10 / 730
    assert hourly() == pytest.approx(3 * (0.192 + 0.048) + disks)
    assert hourly("--set", "emr.instance_type=r7i.xlarge") is None
    user.faults.denied.remove("pricing")
    user.aws.prices = {("AmazonEC2", "m5.xlarge"): 0.3, ("ElasticMapReduce", "m5.xlarge"): 0.05}
    assert hourly() == pytest.approx(3 * 0.35 + disks)
    user.config(emr={"prices": {"m5.xlarge": 0.1}})
    assert hourly() == pytest.approx(3 * 0.1 + disks)


def test_a_dry_run_is_a_few_lines(user):
    for printed in user.run("--dry-run").stdout, user.osdsc("cluster", "up", "emr.yaml", "--dry-run").stdout:
        assert len(printed.splitlines()) < 10 and "2 x m5.xlarge" in printed and "an hour" in printed


def test_disks_are_sized_for_the_columns_that_the_projection_really_keeps(user):
    wide = {"n": 20_000_000, "dims": 512}
    user.config(data={"generate": {"kind": "blobs", **wide}})
    assert user.json("run", "emr.yaml", "--dry-run")["launches"][0]["width"] < 10
    user.config(data={"generate": {"kind": "uniform", **wide}})
    assert "add workers or disk" in user.run(expect=2).stderr
    user.run("--dry-run", "--set", "clustering.project=32")


@pytest.mark.parametrize("path", ["points.npy", "points.csv", "parts"])
def test_the_width_comes_from_all_over_an_input_that_is_sorted(user, path):
    rng = np.random.default_rng(0)
    points = (np.repeat(rng.normal(0, 9, (20, 64)), 500, axis=0) + rng.normal(size=(10_000, 64))).astype(np.float32)
    np.save("points.npy", points)
    np.savetxt("points.csv", points, "%.2f", ",")
    (user.folder / "parts").mkdir()
    for number, part in enumerate(np.split(points, 20)):
        np.save(f"parts/{number}.npy", part)
    user.config(data={"path": path})
    (launch,) = user.json("run", "emr.yaml", "--dry-run")["launches"]
    assert launch["width"] == fit_feature_map(points, Clustering()).width(64) == 24


def test_an_input_that_is_too_slow_to_sample_is_sized_for_all_its_columns(user, monkeypatch):
    monkeypatch.setattr("osdsc.io.sample._SECONDS", -1)
    user.config(data={"generate": {"kind": "blobs", "n": 100_000, "dims": 64}})
    assert user.json("run", "emr.yaml", "--dry-run")["launches"][0]["width"] == 64


@pytest.mark.parametrize("data", [{"path": "in.edges", "graph": True}, {"path": "in.libsvm"}])
def test_edges_and_sparse_rows_must_fit_the_workers_disks(user, monkeypatch, data):
    (user.folder / "in.edges").write_text("".join(f"{node} {node + 1}\n" for node in range(400)))
    (user.folder / "in.libsvm").write_text("".join(f"0 {row}:1\n" for row in range(1, 400)))
    user.config(data=data)
    user.run("--dry-run")
    monkeypatch.setattr(sizing, "_STRIP_BYTES_PER_EDGE", 10**10)
    assert "add workers or disk" in user.run("--dry-run", expect=2).stderr


@pytest.mark.parametrize("name", ["in.csv", "in.csv.gz"])
@pytest.mark.parametrize(("piece_edges", "bad_line", "status"), [(100, 3, 2), (100, 900, 0), (2000, 900, 2)])
def test_a_dry_run_reads_a_small_edge_list_and_the_head_of_a_large_one(
    user, monkeypatch, name, piece_edges, bad_line, status
):
    monkeypatch.setattr(edges, "PIECE_EDGES", piece_edges)
    text = "".join(f"{line},{line + 1},{-2 if line == bad_line else 1}\n" for line in range(1000)).encode()
    (user.folder / name).write_bytes(gzip.compress(text) if name.endswith("gz") else text)
    user.config(data={"path": name, "graph": True})
    assert ("weighs -2.0" in user.run("--dry-run", expect=status).stderr) == bool(status)


@pytest.mark.parametrize("config", [{"clustering": {"coarsen": "driver"}}, {"output": {"embedding": "e.npz"}}])
def test_edges_that_the_driver_must_hold_must_fit_its_memory(user, monkeypatch, config):
    (user.folder / "in.edges").write_text("".join(f"{node} {node + 1}\n" for node in range(400)))
    monkeypatch.setattr(sizing, "_driver_bytes", lambda primary: 30_000)
    user.config(data={"path": "in.edges", "graph": True})
    user.run("--dry-run")
    user.config(data={"path": "in.edges", "graph": True}, **config)
    assert "larger emr.primary_type" in user.run("--dry-run", expect=2).stderr
