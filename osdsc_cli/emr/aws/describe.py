"""What EMR says about a cluster and its steps at one moment. Times are seconds since the epoch."""

import time
from typing import Any, NamedTuple

from osdsc_cli.emr.aws.account import Account

STARTING = ("STARTING", "BOOTSTRAPPING")
ALIVE = (*STARTING, "RUNNING", "WAITING")
ACTIVE_STEP = ("PENDING", "RUNNING", "CANCEL_PENDING")


class ClusterStatus(NamedTuple):
    id: str
    name: str
    state: str
    reason_code: str
    reason: str
    created: float
    ready: float | None
    ended: float | None
    tags: dict[str, str]
    logs: str
    release: str
    ends_after_steps: bool

    @property
    def alive(self) -> bool:
        return self.state in ALIVE

    @property
    def billed_seconds(self) -> float:
        return max(60, (self.ended or time.time()) - self.created)


class StepStatus(NamedTuple):
    id: str
    state: str
    failure: str
    created: float
    started: float | None
    ended: float | None

    @property
    def active(self) -> bool:
        return self.state in ACTIVE_STEP

    @property
    def seconds(self) -> float:
        return (self.ended or time.time()) - self.started if self.started else 0


def describe_cluster(account: Account, cluster_id: str) -> ClusterStatus:
    cluster = account.call("emr", "DescribeCluster", ClusterId=cluster_id)["Cluster"]
    status = cluster["Status"]
    reason = status.get("StateChangeReason", {})
    codes = "".join(f" [{detail['ErrorCode']}]" for detail in status.get("ErrorDetails", []) if "ErrorCode" in detail)
    return ClusterStatus(
        id=cluster_id,
        name=cluster["Name"],
        state=status["State"],
        reason_code=reason.get("Code", ""),
        reason=reason.get("Message", "") + codes,
        created=_moment(status, "Creation") or time.time(),
        ready=_moment(status, "Ready"),
        ended=_moment(status, "End"),
        tags={tag["Key"]: tag.get("Value", "") for tag in cluster.get("Tags", [])},
        logs=f"s3://{cluster.get('LogUri', '').partition('://')[2].rstrip('/')}/{cluster_id}",
        release=cluster.get("ReleaseLabel", ""),
        ends_after_steps=cluster.get("AutoTerminate", False),
    )


def list_steps(account: Account, cluster_id: str, **filters: Any) -> dict[str, StepStatus]:
    """By name."""
    steps = {}
    for step in account.items("emr", "ListSteps", "Steps", ClusterId=cluster_id, **filters):
        status = step["Status"]
        details = status.get("FailureDetails", {})
        failure = f"{details.get('Reason', '')} {details.get('Message', '')}".replace("Unknown Error.", "").strip()
        created = _moment(status, "Creation") or time.time()
        steps[step["Name"]] = StepStatus(
            step["Id"], status["State"], failure, created, _moment(status, "Start"), _moment(status, "End")
        )
    return steps


def _moment(status: dict[str, Any], event: str) -> float | None:
    moment = status.get("Timeline", {}).get(f"{event}DateTime")
    return moment.timestamp() if moment else None
