"""Runs that go wrong: the cause is shown, nothing is lost, and nothing is paid for twice."""

import os
import signal
import threading

import pytest

from osdsc.errors import InputError
from osdsc_cli.emr import diagnosis
from osdsc_cli.emr.aws import send_once
from tests.fake_emr.faults import NO_CAPACITY

pytestmark = pytest.mark.emr

PIP_FAILURE = 1, "", "".join(f"line {n}\n" for n in range(100)) + "ERROR: No matching distribution found for numba\n"


def statuses(user):
    return [row["status"] for row in user.rows()]


def when_a_trial_runs(user, action):
    """Hold the first trial, and act once it has started."""
    user.node.held.add("0001")
    threading.Thread(target=lambda: (user.wait_for(lambda: user.node.started), action()), daemon=True).start()


def test_one_failed_trial_loses_no_other_and_is_the_only_one_run_again(user):
    user.config(repeats=3)
    user.node.outcomes["0002"] = [ZeroDivisionError("the job's own words")]
    printed = user.run(expect=1).stderr
    assert "ZeroDivisionError: the job's own words" in printed
    assert f"Full log: s3://bucket/osdsc/logs/{user.clusters[0].id}/steps/{user.clusters[0].steps[1].id}/" in printed
    assert statuses(user) == ["ok", "failed", "ok"]
    user.osdsc("status", "out", expect=1)

    user.run()
    assert statuses(user) == ["ok"] * 3
    assert [trial_id for trial_id, _ in user.node.started] == ["0001", "0002", "0003", "0002"]


def test_reattaching_shows_a_failure_without_paying_for_it_again(user):
    user.node.outcomes["0001"] = [InputError("k is more than the rows")]
    user.run("--run-id", "nightly", "--detach")
    user.wait_for_clusters_to_end()
    assert "k is more than the rows" in user.run("--run-id", "nightly", expect=2).stderr
    assert len(user.clusters) == 1


@pytest.mark.parametrize(
    ("outcome", "cause"),
    [
        ((137, "", ""), "ran out of memory"),
        ((1, "", "ERROR Container killed by YARN for exceeding physical memory limits.\n"), "ran out of memory"),
        ((1, "", "java.io.IOException: No space left on device\n"), "raise emr.ebs_gib"),
        ((1, "Traceback (most recent call last):\nImportError: no numba\n", "noise\n"), "| ImportError: no numba"),
        ((0, "", ""), "ended without a result"),
        (RuntimeError("Container exited with a non-zero exit code 137"), "ran out of memory"),
    ],
)
def test_a_step_that_dies_is_explained(user, outcome, cause):
    user.node.outcomes["0001"] = [outcome]
    printed = user.run(expect=1).stderr
    assert cause in printed
    assert "Full log: s3://" in printed


def test_a_failed_bootstrap_shows_the_end_of_its_late_log_and_a_retry_works(user):
    user.config(repeats=2)
    user.node.bootstrap_outcome, user.faults.log_delay = PIP_FAILURE, 1
    printed = user.run("--run-id", "nightly", expect=3).stderr
    assert "| ERROR: No matching distribution found for numba" in printed
    assert "/bootstrap-actions/1/stderr.gz" in printed
    assert "line 50" not in printed
    assert user.osdsc("logs", "out").stdout.count("line 50") == 1
    user.osdsc("status", "out", expect=3)

    user.node.bootstrap_outcome = 0, "", ""
    user.osdsc("run", "emr.yaml", "--run-id", "nightly")
    assert [row["status"] for row in user.rows("runs/nightly")] == ["ok", "ok"]


def test_a_log_that_never_comes_is_not_waited_for_for_ever(user, monkeypatch):
    monkeypatch.setattr(diagnosis, "LOG_WAIT_SECONDS", 0.3)
    user.node.outcomes["0001"], user.faults.log_delay = [(1, "", "late")], 1000
    assert "Its log has not reached s3://" in user.run(expect=1).stderr
    assert "has not arrived" in user.osdsc("logs", "out").stderr


def test_no_capacity(user):
    user.faults.start_failure = NO_CAPACITY
    assert "AWS has no capacity" in user.run(expect=3).stderr


def test_a_lost_node_is_not_blamed_on_the_job(user):
    when_a_trial_runs(user, lambda: user.clusters[0].end("INSTANCE_FAILURE", "The master node was terminated."))
    assert "The master node was terminated" in user.run(expect=3).stderr


def test_a_cluster_that_does_not_start_is_ended(user):
    user.config(emr={"start_minutes": 0.005})
    user.node.held.add("bootstrap")
    user.run(expect=None)
    user.wait_for_clusters_to_end()
    assert "took longer than emr.start_minutes" in user.osdsc("collect", "out", expect=3).stderr


def test_throttling_is_sat_out(user):
    user.faults.errors += [(operation, "ThrottlingException") for operation in ["RunJobFlow"] * 3 + ["ListSteps"]]
    user.run()
    assert (user.count("RunJobFlow"), len(user.clusters)) == (4, 1)


def test_endless_throttling_is_an_aws_failure_that_started_nothing(user):
    user.faults.errors += [("RunJobFlow", "ThrottlingException")] * send_once.ATTEMPTS
    printed = user.run(expect=3).stderr
    assert "throttling" in printed and "carries on" not in printed
    user.run()
    assert len(user.clusters) == 1


def test_a_lost_reply_starts_no_second_cluster_even_when_listings_lag(user):
    user.faults.lost_replies, user.faults.listing_lag = ["RunJobFlow"], 3
    user.run()
    assert user.count("RunJobFlow") == 1
    assert statuses(user) == ["ok"]


def test_a_lost_reply_adds_no_second_step(user):
    cluster_id = user.up()
    user.faults.lost_replies, user.faults.listing_lag = ["AddJobFlowSteps"], 2
    user.run("--cluster", cluster_id)
    assert len(user.clusters[0].steps) == 1


def test_a_request_that_failed_on_the_server_is_sent_again_after_looking(user):
    user.faults.errors.append(("RunJobFlow", "InternalServerError"))
    user.run()
    assert (user.count("ListClusters"), len(user.clusters)) == (len(send_once.LOOKUP_PAUSES), 1)


def test_a_lost_reply_that_cannot_be_looked_up_is_never_sent_again(user):
    user.faults.lost_replies = ["RunJobFlow"]
    user.faults.denied.add("ListClusters")
    printed = user.run(expect=2).stderr
    assert "elasticmapreduce:ListClusters" in printed and "a cluster named" in printed
    user.faults.denied.remove("ListClusters")
    user.run()
    assert user.count("RunJobFlow") == 1


def test_a_process_that_died_before_sending_is_made_up_for(user, monkeypatch):
    def die_after_noting(account, request, note):
        note(1.0)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("osdsc_cli.emr.run.launch.send_once", die_after_noting)
        user.run(expect=130)
    user.run()
    assert (len(user.clusters), statuses(user)) == (1, ["ok"])


def test_a_missing_permission_is_named_and_leaves_the_run_id_free(user):
    user.faults.denied.add("RunJobFlow")
    assert "missing for elasticmapreduce:RunJobFlow" in user.run("--run-id", "nightly", expect=2).stderr
    user.faults.denied.remove("RunJobFlow")
    user.run("--run-id", "nightly", "--set", "emr.workers=3")
    assert user.json("status", "out")["status"] == "ok"


def test_an_expired_login_says_how_to_log_in_and_reattach(user):
    when_a_trial_runs(user, lambda: setattr(user.faults, "expired", True))
    printed = user.run(expect=3).stderr
    assert "aws sso login" in printed and "osdsc collect out" in printed
    user.faults.expired = False
    user.node.release()
    user.osdsc("collect", "out")


def test_exported_keys_that_have_expired_are_an_expired_login(user, monkeypatch):
    monkeypatch.setenv("AWS_CREDENTIAL_EXPIRATION", "2020-01-01T00:00:00Z")
    assert "login has expired" in user.run(expect=3).stderr


def test_ctrl_c_leaves_the_run_going_and_says_how_to_stop_it(user):
    user.config(repeats=2)
    when_a_trial_runs(user, lambda: os.kill(os.getpid(), signal.SIGINT))
    printed = user.run(expect=130).stderr
    assert "the run carries on" in printed and "osdsc cancel out" in printed
    assert user.clusters[0].state == "RUNNING"

    assert user.json("cancel", "out")["stopped"] == [user.clusters[0].id]
    user.wait_for_clusters_to_end()
    assert [each["status"] for each in user.json("status", "out", expect=1)["trials"]] == ["cancelled"] * 2
    assert "nothing is running" in user.osdsc("cancel", "out").stderr


def test_sigterm_ends_the_runs_own_cluster(user):
    when_a_trial_runs(user, lambda: os.kill(os.getpid(), signal.SIGTERM))
    user.run(expect=143)
    assert user.clusters[0].reason["Code"] == "USER_REQUEST"


def test_sigterm_on_a_long_lived_cluster_cancels_only_this_runs_steps(user):
    user.config(repeats=2)
    cluster_id = user.up()

    def queue_another_then_terminate():
        user.clusters[0].add_steps([user.clusters[0].steps[1].config | {"Name": "a colleague's"}])
        os.kill(os.getpid(), signal.SIGTERM)

    when_a_trial_runs(user, queue_another_then_terminate)
    user.run("--cluster", cluster_id, expect=143)
    user.wait_for(lambda: user.clusters[0].state == "WAITING")
    assert [step.state for step in user.clusters[0].steps] == ["CANCELLED", "CANCELLED", "COMPLETED"]
