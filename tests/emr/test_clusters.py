"""`osdsc cluster`, and runs on a long-lived cluster."""

import pytest

from osdsc_cli.emr.plan.requests import ENVIRONMENT_TAG, OWNER_TAG

pytestmark = pytest.mark.emr


def start_by_hand(user, **tags):
    return user.aws.client("emr").run_job_flow(
        Name="by hand",
        ReleaseLabel="emr-7.14.0",
        Instances={"KeepJobFlowAliveWhenNoSteps": True},
        ServiceRole="EMR_DefaultRole_V2",
        JobFlowRole="EMR_EC2_DefaultRole",
        Tags=[{"Key": key, "Value": value} for key, value in tags.items()],
    )["JobFlowId"]


def alive(user):
    return {each.id for each in user.clusters if not each.state.startswith("TERMINAT")}


def test_a_run_is_sized_and_priced_for_the_machines_that_the_cluster_really_has(user):
    cluster_id = user.up("--set", "emr.workers=5", "--set", "emr.instance_type=r5.2xlarge")
    outcome = user.json("run", "emr.yaml", "--cluster", cluster_id, "--dry-run")["launches"][0]
    assert "spark.executor.instances=5" in outcome["request"]["Steps"][0]["HadoopJarStep"]["Args"]
    assert outcome["hourly"] == pytest.approx(6 * (0.504 + 0.126), rel=0.05)
    user.run("--cluster", cluster_id)
    assert float(user.rows()[0]["provisioning_seconds"]) == 0
    assert alive(user) == {cluster_id}


def test_an_idle_cluster_ends_itself_and_takes_no_more_runs(user):
    cluster_id = user.up("--set", "emr.idle_minutes=1", "--detach")
    user.wait_for_clusters_to_end()
    assert "has ended" in user.run("--cluster", cluster_id, expect=2).stderr


def test_a_cluster_that_cannot_take_the_run_is_refused(user):
    user.node.held.add("0001")
    (transient,) = user.json("run", "emr.yaml", "--detach")["clusters"]
    refusals = {
        transient: "started for one run",
        start_by_hand(user): "osdsc did not start",
        start_by_hand(user, **{OWNER_TAG: "x", ENVIRONMENT_TAG: "old"}): "another osdsc version",
        "j-TYPO": "no cluster j-TYPO in account 123456789012, region us-east-1",
    }
    for cluster_id, cause in refusals.items():
        assert cause in user.run("--cluster", cluster_id, expect=2).stderr
    cluster_id = user.up()
    assert "queues 256 steps" in user.run("--cluster", cluster_id, "--set", "repeats=257", expect=2).stderr
    user.config(sweep={"emr.workers": [2, 4]})
    assert "emr.workers is swept" in user.run("--cluster", cluster_id, expect=2).stderr
    assert user.count("AddJobFlowSteps") == 0


def test_up_explains_a_failed_bootstrap(user):
    user.node.bootstrap_outcome, user.faults.log_delay = (1, "", "gcc: not found\n"), 0.3
    assert "| gcc: not found" in user.osdsc("cluster", "up", "emr.yaml", expect=3).stderr


def test_up_survives_a_lost_reply(user):
    user.faults.lost_replies = ["RunJobFlow"]
    assert [user.up()] == [each.id for each in user.clusters]


def test_down_all_ends_only_the_callers_own_and_asks_first(user):
    mine = {user.up()}
    (owner,) = (tag["Value"] for tag in user.clusters[0].request["Tags"] if tag["Key"] == OWNER_TAG)
    user.faults.speed, user.faults.page_size = 1000, 5
    mine |= {start_by_hand(user, **{OWNER_TAG: owner}) for _ in range(10)}
    colleagues, foreign = (
        start_by_hand(user, **{OWNER_TAG: "arn:aws:iam::123456789012:user/other"}),
        start_by_hand(user),
    )

    listing = user.json("cluster", "list", "--config", "emr.yaml")
    assert {row["cluster"] for row in listing["clusters"]} == mine | {colleagues}
    for answer in ("n\n", ""):
        user.osdsc("cluster", "down", "--all", input=answer, expect=2)
    assert "osdsc did not start" in user.osdsc("cluster", "down", foreign, expect=2).stderr
    user.osdsc("cluster", "down", expect=2)
    assert alive(user) == mine | {colleagues, foreign}

    printed = user.osdsc("cluster", "down", "--all", input="y\n").stderr
    assert "account 123456789012, region us-east-1" in printed
    assert alive(user) == {colleagues, foreign}


def test_list_and_down_say_where_they_searched(user):
    user.up()
    assert "region eu-west-1" in user.osdsc("cluster", "list", "--region", "eu-west-1").stderr
    assert user.json("cluster", "down", "--all", "--yes", "--region", "eu-west-1")["terminated"] == []
    assert user.json("cluster", "down", "--all", "--yes")["terminated"] == [user.clusters[0].id]
