"""`osdsc cluster check`: the price comes first, each assumption gets a verdict, and the cluster ends."""

import os
import signal

import pytest

from osdsc_cli.emr import diagnosis
from tests.emr.test_faults import when_a_trial_runs
from tests.fake_emr.faults import NO_CAPACITY

pytestmark = pytest.mark.emr

CHECK = "cluster", "check", "emr.yaml"
LOCK = "error: can't create transaction lock on /var/lib/rpm/.rpm.lock\n"


def verdicts(user, *options, expect=0):
    """By status: the detail of each assumption."""
    found = {"passed": {}, "failed": {}, "not tested": {}}
    for each in user.json(*CHECK, "--yes", *options, expect=expect)["assumptions"]:
        found[each["status"]][each["assumption"]] = each["detail"]
    assert all(cluster.state.startswith("TERMINAT") for cluster in user.clusters)
    return found


def test_nothing_is_started_before_the_price_is_shown_and_accepted(user):
    for printed in user.osdsc(*CHECK, input="n\n", expect=2).stderr, user.osdsc(*CHECK, "--dry-run").stdout:
        assert "an hour" in printed and "at most" in printed
    assert "--yes" in user.osdsc(*CHECK, expect=2).stderr
    assert not user.clusters and not user.objects()
    assert "passed" in user.osdsc(*CHECK, input="y\n").stdout
    assert [path.name for path in user.folder.iterdir()] == ["emr.yaml"]


def test_a_good_account_passes_all_that_one_worker_can_show(user):
    user.config(emr={"workers": 50, "executors": 100})
    found = verdicts(user)
    assert [group["InstanceCount"] for group in user.clusters[0].groups] == [1, 1]
    assert found["passed"]["YARN grants the cores and memory"] == "2 of 2 executors ran"
    assert list(found["not tested"]) == ["so it does above 128 vCPUs", "Spot workers join", "the Pricing API answers"]


def test_every_assumption_can_be_tested(user):
    user.faults.denied.remove("pricing")
    user.aws.prices = {("AmazonEC2", "m7i.48xlarge"): 9, ("ElasticMapReduce", "m7i.48xlarge"): 1}
    assert not verdicts(user, "--set", "emr.spot=true", "--set", "emr.instance_type=m7i.48xlarge")["not tested"]


@pytest.mark.parametrize(
    ("log", "assumption", "cure"),
    [
        ("No match for argument: python3.11-devel\n", "dnf knows the packages", "emr.release"),
        (f"{LOCK}osdsc: trying again in 3 s\n{LOCK}", "the retries outlast the rpm lock", "try again"),
        (f"{LOCK}osdsc: trying again\nNo space left on device\n", "the root volume has room", "EbsRootVolumeSize"),
        (f"{LOCK}osdsc: trying again\nNo matching distribution found\n", "the libraries install", "emr.wheels"),
    ],
)
def test_a_failed_bootstrap_is_traced_to_its_assumption(user, log, assumption, cure):
    user.node.bootstrap_outcome, user.faults.log_delay = (1, "", log), 0.2
    found = verdicts(user, expect=1)
    assert found["failed"].keys() == {assumption, "the libraries install"} and cure in found["failed"][assumption]
    assert "a job finds the right clusters" in found["not tested"]


@pytest.mark.parametrize(
    ("outcome", "assumption", "cure"),
    [
        ((1, "ModuleNotFoundError: No module named 'pydantic'\n", ""), "the job runs in osdsc's Python", "spark_conf"),
        ((1, "", "InvalidResourceRequestException\n"), "YARN grants the cores and memory", "executor_cores"),
        ((1, "", "running beyond virtual memory limits\n"), "YARN grants the cores and memory", "vmem-check"),
    ],
)
def test_a_job_that_dies_is_traced_to_its_assumption(user, outcome, assumption, cure):
    user.node.outcomes["0001"] = [outcome]
    failed = verdicts(user, expect=1)["failed"]
    assert failed.keys() == {assumption, "a job finds the right clusters"} and cure in failed[assumption]


@pytest.mark.parametrize(
    ("sight", "assumption"),
    [
        ({"root_free_gib": 0.2}, "the root volume has room"),
        ({"python": "/usr/bin/python3"}, "the job runs in osdsc's Python"),
        ({"s3_error": "no AWS credentials"}, "tasks get the node's credentials"),
    ],
)
def test_what_the_job_sees_is_judged(user, sight, assumption):
    user.node.sight |= sight
    assert list(verdicts(user, expect=1)["failed"]) == [assumption]


def test_failures_of_aws_are_told_apart(user, monkeypatch):
    monkeypatch.setattr(diagnosis, "LOG_WAIT_SECONDS", 0.2)
    user.faults.spot_nodes, user.faults.log_delay = 0, 1000
    failed = verdicts(user, "--set", "emr.spot=true", expect=1)["failed"]
    assert list(failed) == ["the bootstrap log is where osdsc looks", "Spot workers join"]

    user.faults.start_failure = NO_CAPACITY
    assert "no capacity" in verdicts(user, expect=1)["failed"]["the roles and network start machines"]

    user.faults.denied.add("RunJobFlow")
    assert list(verdicts(user, expect=1)["failed"]) == ["you may start a tagged cluster"]


@pytest.mark.parametrize("lost_replies", [[], ["RunJobFlow"]])
def test_ctrl_c_ends_the_cluster(user, lost_replies):
    user.faults.lost_replies, user.faults.listing_lag = list(lost_replies), 5 * len(lost_replies)
    when_a_trial_runs(user, lambda: os.kill(os.getpid(), signal.SIGINT))
    user.osdsc(*CHECK, "--yes", expect=130)
    assert [cluster.reason["Code"] for cluster in user.clusters] == ["USER_REQUEST"]


def test_a_check_that_loses_its_login_leaves_a_cluster_that_ends_itself(user):
    when_a_trial_runs(user, lambda: setattr(user.faults, "expired", True))
    assert "osdsc cancel s3://" in user.osdsc(*CHECK, "--yes", expect=3).stderr
    user.faults.expired = False
    user.node.release()
    user.wait_for_clusters_to_end()
