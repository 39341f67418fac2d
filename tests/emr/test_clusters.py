"""`osdsc cluster`, and runs on a long-lived cluster."""

import pytest

from osdsc_cli.emr.aws.owner import OWNER_TAG
from osdsc_cli.emr.plan.requests import ENVIRONMENT_TAG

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


def test_a_forgotten_cluster_ends_where_emrs_idle_policy_does_not_work(user):
    user.faults.idle_policy_works, user.faults.speed = False, 2000
    user.up("--set", "emr.idle_minutes=1", "--detach")
    user.wait_for_clusters_to_end(10)


@pytest.mark.parametrize("lost", [[], ["FAILED", "FAILED"], ["SUBMITTED", "SUBMITTED"]])
def test_cancel_returns_once_the_job_is_dead(user, lost):
    user.config(repeats=2)
    user.node.held |= {"0001", "0002"}
    user.run("--cluster", user.up(), "--detach")
    user.wait_for(lambda: user.node.running)
    user.faults.cancels = list(lost)
    assert "steps cancelled" in user.osdsc("cancel", "out").stderr
    assert not user.node.running
    assert [step.state for step in user.clusters[0].steps] == ["CANCELLED"] * 2


def test_cancel_says_so_when_emr_will_not_stop_a_step(user, monkeypatch):
    monkeypatch.setattr("osdsc_cli.emr.run.watch.CANCEL_SECONDS", 0.3)
    user.node.held.add("0001")
    user.run("--cluster", cluster_id := user.up(), "--detach")
    user.faults.cancels = ["FAILED"] * 1000
    printed = user.osdsc("cancel", "out", expect=3).stderr
    assert "This step cannot be cancelled" in printed and f"osdsc cluster down {cluster_id}" in printed


def log_in(user, monkeypatch, session, home, role="team"):
    """Take a role from the machine with this home folder, and return the caller's ARN."""
    reply = user.aws.client("sts").assume_role(
        RoleArn=f"arn:aws:iam::123456789012:role/{role}", RoleSessionName=session
    )
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", reply["Credentials"]["AccessKeyId"])
    monkeypatch.setenv("XDG_CONFIG_HOME", str(user.folder / home))
    return reply["AssumedRoleUser"]["Arn"]


def end_all(user):
    return set(user.json("cluster", "down", "--all", "--yes")["terminated"])


def test_people_who_share_a_role_each_end_their_own_clusters_in_any_session(user, monkeypatch):
    log_in(user, monkeypatch, "session-1", "ann")
    anns = user.up()
    log_in(user, monkeypatch, "session-1", "bob")
    bobs = user.up()
    assert "may be someone else's" in user.osdsc("cluster", "down", anns, expect=2).stderr
    assert [row["mine"] for row in user.json("cluster", "list")["clusters"]] == [False, True]
    log_in(user, monkeypatch, "session-2", "ann")
    assert end_all(user) == {anns}
    assert user.json("cluster", "down", bobs, "--yes")["terminated"] == [bobs]


@pytest.mark.parametrize(("role", "owner"), [("AWSReservedSSO_Dev_0123456789abcdef", ""), ("team", "nightly")])
def test_an_owner_with_a_name_is_known_on_another_machine(user, monkeypatch, role, owner):
    monkeypatch.setenv("OSDSC_OWNER", owner)
    log_in(user, monkeypatch, "ann", "laptop", role)
    mine = user.up()
    log_in(user, monkeypatch, "bob", "laptop", role)
    monkeypatch.setenv("OSDSC_OWNER", owner and "weekly")
    assert end_all(user) == set()
    log_in(user, monkeypatch, "ann", "desktop", role)
    monkeypatch.setenv("OSDSC_OWNER", owner)
    assert end_all(user) == {mine}


def test_a_cluster_that_has_only_an_arn_for_its_owner_is_ended_by_that_arn_or_by_its_id(user, monkeypatch):
    earlier = start_by_hand(user, **{OWNER_TAG: log_in(user, monkeypatch, "session-1", "ann")})
    start_by_hand(user, **{OWNER_TAG: log_in(user, monkeypatch, "session-2", "ann")})
    assert f"osdsc cluster down {earlier}" in user.osdsc("cluster", "down", "--all", "--yes").stderr
    assert alive(user) == {earlier}
    user.osdsc("cluster", "down", earlier, input="y\n")
    assert not alive(user)


def test_the_list_shows_the_cost_so_far(user):
    hourly = user.json("cluster", "up", "emr.yaml", "--set", "emr.ebs_gib=2000")["hourly"]
    user.clusters[0].timeline["CreationDateTime"] -= 7200
    (row,) = user.json("cluster", "list")["clusters"]
    assert (row["hourly"], row["cost"]) == (pytest.approx(hourly), pytest.approx(2 * hourly, rel=0.01))
    assert f"${row['cost']:.1f}"[:-1] in user.osdsc("cluster", "list").stdout
    user.faults.denied.add("ListInstanceGroups")
    assert user.json("cluster", "list")["clusters"][0]["cost"] is None
