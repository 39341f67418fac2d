"""The machines that a run asks for, and those that it gets."""

import json

import pytest

from osdsc_cli.emr.aws import account

pytestmark = pytest.mark.emr


def hardware(user):
    return json.loads((user.folder / "out/trials/0001/result.json").read_text())["hardware"]


def test_a_result_records_the_workers_that_ran(user):
    user.config(emr={"workers": 8, "spot": True})
    user.faults.spot_nodes = 2
    assert "Only 3 of 8 executors ran" in user.run().stderr
    assert [hardware(user)[name] for name in ("workers", "workers_asked", "market")] == [3, 8, "spot"]


def test_a_lone_worker_does_not_wait_for_the_spot_market(user):
    user.config(emr={"workers": 1, "spot": True})
    user.faults.spot_nodes = 0
    user.run("--detach")
    user.wait_for_clusters_to_end(10)
    user.osdsc("collect", "out")
    assert hardware(user)["market"] == "on-demand"


def test_emr_does_not_resize_the_executors(user):
    user.config(emr={"executors": 4})
    user.run()
    assert (hardware(user)["executors"], hardware(user)["workers"]) == (4, 2)


def test_an_index_that_the_tasks_share_is_counted_once_whatever_else_yarn_is_told(user):
    own = {"Classification": "yarn-site", "Properties": {"yarn.log-aggregation-enable": "true"}}
    user.config(emr={"run_job_flow": {"Configurations": [own]}})
    user.node.mapped_mib = 3000
    user.run()
    assert own["Properties"].items() < user.clusters[0].properties("yarn-site").items()


@pytest.mark.parametrize("denied", [set(), {"ListSupportedInstanceTypes"}])
def test_the_smallest_worker_has_room_for_its_executor(user, denied):
    user.config(emr={"instance_type": "c7g.xlarge", "workers": 1})
    user.faults.denied |= denied
    user.run()
    assert hardware(user)["executors"] == 1


def test_an_executor_on_the_largest_worker_has_no_more_cores_than_yarn_allows(user):
    user.config(emr={"instance_type": "m7i.48xlarge", "workers": 1})
    user.run()
    assert hardware(user)["executors"] == 2


@pytest.mark.parametrize("instance_type", ["c1.xlarge", "c4.large", "m1.xlarge", "m2.2xlarge"])
def test_an_obsolete_type_is_refused(user, instance_type):
    user.config(emr={"instance_type": instance_type})
    assert instance_type in user.run(expect=2).stderr
    assert not user.clusters


def test_a_large_disk_is_several_volumes(user):
    cluster_id = user.up("--set", "emr.ebs_gib=3000")
    groups = user.aws.client("emr").list_instance_groups(ClusterId=cluster_id)["InstanceGroups"]
    assert [device["VolumeSpecification"]["SizeInGB"] for device in groups[1]["EbsBlockDevices"]] == [1000] * 3


def test_the_list_of_types_is_read_only_as_far_as_is_needed(user):
    user.config(emr={"instance_type": "c5.xlarge"})
    user.run("--dry-run")
    assert user.count("ListSupportedInstanceTypes") == 1


def test_a_throttled_list_of_types_gives_way_to_the_table(user, monkeypatch):
    monkeypatch.setattr(account, "_USUAL_ATTEMPTS", 1)
    user.faults.errors += [("ListSupportedInstanceTypes", "ThrottlingException")]
    assert "skipped the check of the instance type" in user.run("--dry-run").stderr
