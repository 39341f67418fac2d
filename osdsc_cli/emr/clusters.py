"""Long-lived clusters, and finding and ending any cluster that osdsc started."""

import time
from typing import Any

from osdsc.errors import InputError
from osdsc_cli.config.emr import Emr
from osdsc_cli.console import progress, say
from osdsc_cli.emr import diagnosis
from osdsc_cli.emr.aws.account import Account
from osdsc_cli.emr.aws.describe import ALIVE, STARTING, ClusterStatus, describe_cluster, list_steps
from osdsc_cli.emr.aws.errors import AwsError, Denied, Refused
from osdsc_cli.emr.aws.owner import OWNER_TAG
from osdsc_cli.emr.aws.polling import polled
from osdsc_cli.emr.plan.machines import Catalog, Price
from osdsc_cli.emr.plan.package import environment_id
from osdsc_cli.emr.plan.requests import ACTIVE_STEPS_PER_CLUSTER, ENVIRONMENT_TAG

CLUSTERS_PER_TERMINATION = 10
LONG_LIVED = "osdsc long-lived"  # How the names of such clusters start.


def osdsc_cluster(account: Account, cluster_id: str) -> ClusterStatus:
    try:
        cluster = describe_cluster(account, cluster_id)
    except Refused as refusal:
        if refusal.code != "InvalidRequestException":
            raise
        raise InputError(f"there is no cluster {cluster_id} in {account}") from refusal
    if OWNER_TAG not in cluster.tags:
        raise InputError(f"osdsc did not start {cluster_id} ({account}), and leaves it alone")
    return cluster


def live_clusters(account: Account) -> list[ClusterStatus]:
    """Those that osdsc started, for any caller, oldest first. A listing has no tags, so each is looked up."""
    clusters = []
    for summary in account.items("emr", "ListClusters", "Clusters", ClusterStates=list(ALIVE)):
        try:
            clusters.append(describe_cluster(account, summary["Id"]))
        except Denied as denial:
            say(f"skipped {summary['Id']}: {denial}")
    return sorted((each for each in clusters if OWNER_TAG in each.tags), key=lambda each: each.created)


def terminate(account: Account, cluster_ids: list[str]) -> None:
    for start in range(0, len(cluster_ids), CLUSTERS_PER_TERMINATION):
        account.call("emr", "TerminateJobFlows", JobFlowIds=cluster_ids[start : start + CLUSTERS_PER_TERMINATION])


def machines_for(account: Account, cluster_id: str, n_steps: int) -> dict[str, Any]:
    """Check that a long-lived cluster can take more steps, and return the `emr:` settings that it really has."""
    cluster = osdsc_cluster(account, cluster_id)
    if not cluster.alive:
        raise InputError(f"{cluster_id} has ended ({cluster.reason}): start another with `osdsc cluster up`")
    if cluster.ends_after_steps:
        raise InputError(f"{cluster_id} was started for one run, and ends with it: use `osdsc cluster up`")
    if cluster.tags.get(ENVIRONMENT_TAG) != environment_id():
        raise InputError(f"{cluster_id} has the libraries of another osdsc version: start another cluster")
    queued = len(list_steps(account, cluster_id, StepStates=["PENDING", "RUNNING"]))
    if queued + n_steps > ACTIVE_STEPS_PER_CLUSTER:
        raise InputError(
            f"a cluster queues {ACTIVE_STEPS_PER_CLUSTER} steps; {cluster_id} has {queued} and this run {n_steps}: "
            "leave out --cluster, and the run gets as many clusters as it needs"
        )
    return _machines_of(account, cluster)


def price_of(account: Account, cluster: ClusterStatus, catalog: Catalog, prices: dict[str, float]) -> Price:
    try:
        return catalog.price(Emr.model_construct(prices=prices, **_machines_of(account, cluster)))
    except InputError as error:  # A price that cannot be had must not hide a cluster that is billed.
        return Price(None, str(error))


def _machines_of(account: Account, cluster: ClusterStatus) -> dict[str, Any]:
    groups = account.items("emr", "ListInstanceGroups", "InstanceGroups", ClusterId=cluster.id)
    by_role = {group["InstanceGroupType"]: group for group in groups}
    if not {"MASTER", "CORE"} <= by_role.keys():
        raise InputError(f"{cluster.id} has no group of workers")
    workers = [group for group in groups if group["InstanceGroupType"] != "MASTER"]
    volumes = [device["VolumeSpecification"]["SizeInGB"] for device in by_role["CORE"].get("EbsBlockDevices", [])]
    return {
        "release": cluster.release,
        "primary_type": by_role["MASTER"]["InstanceType"],
        "instance_type": by_role["CORE"]["InstanceType"],
        "workers": sum(group["RequestedInstanceCount"] for group in workers),
        "spot": any(group["Market"] == "SPOT" for group in workers),
        "ebs_gib": sum(volumes) or None,
    }


def wait_until_ready(account: Account, cluster_id: str, emr: Emr) -> None:
    start_seconds = emr.start_minutes * 60
    with progress(cluster_id) as show:
        for cluster in polled(lambda: describe_cluster(account, cluster_id)):
            if not cluster.alive:
                cause = diagnosis.of_cluster(account, cluster, start_seconds)
                if not cause.awaits_log or time.time() > (cluster.ended or time.time()) + diagnosis.LOG_WAIT_SECONDS:
                    raise (InputError if cause.blame == "settings" else AwsError)(cause.text)
                show("failed; waiting for its log to reach S3")
            elif cluster.state not in STARTING:
                return
            elif time.time() - cluster.created > start_seconds:
                terminate(account, [cluster_id])
            else:
                show(cluster.state.lower())
