"""Why a cluster or a step failed, in words, from what EMR reports and the logs that have arrived."""

import gzip
import re
import time
from typing import Literal, NamedTuple

from osdsc_cli.emr.aws.account import Account
from osdsc_cli.emr.aws.describe import ClusterStatus, StepStatus
from osdsc_cli.emr.aws.errors import Denied
from osdsc_cli.emr.plan.requests import MANAGED_POLICY_TAG

TAIL_LINES = 12
# EMR copies logs to S3 every five minutes.
LOG_WAIT_SECONDS = 330
DEADLINE = "the trial passed its deadline and was stopped: raise emr.deadline_minutes or add workers"

_FREE_PLAN = "not eligible for Free Tier"
_JOB_SIGNS = {
    r"No space left on device|local-dirs .*(are bad|usable space)": "a node ran out of disk: raise emr.ebs_gib",
    r"MemoryError|memory limits|(exit ?(code|status)( is)?:? |ret ')137|Cannot allocate memory": (
        "the job ran out of memory: use a larger emr.instance_type, or fewer emr.executor_cores"
    ),
}
_CLUSTER_SIGNS = {
    _FREE_PLAN: "an account on the free plan can launch no type that EMR offers: upgrade it to a paid plan",
    r"INSUFFICIENT_?(INSTANCE)?_?CAPACITY|NO_CAPACITY|no Spot capacity": (
        "AWS has no capacity for these machines now: try again, or change emr.instance_type or emr.subnet"
    ),
    r"vCPU (limit|capacity)|quota|LIMIT_?EXCEEDED": "ask for more EC2 vCPUs in Service Quotas, or use fewer workers",
    r"SPOT_PRICE|Spot instance": "Spot nodes were taken back: try again, or set emr.spot to false",
    r"master node was terminated": "AWS lost the primary node, or it powered off after idling or failing to start",
    r"insufficient EC2 permissions": f"tag the subnet, its VPC and any security groups {MANAGED_POLICY_TAG}=true",
}


Blame = Literal["job", "settings", "aws", "user"]


class Cause(NamedTuple):
    text: str
    blame: Blame
    awaits_log: bool = False  # The log that would say more has not reached S3.


def advice(log: str, signs: dict[str, str] = _JOB_SIGNS) -> str | None:
    return next((text for pattern, text in signs.items() if re.search(pattern, log, re.IGNORECASE)), None)


def of_cluster(account: Account, cluster: ClusterStatus, start_seconds: float) -> Cause:
    """Why a cluster ended before its work was done."""
    text = f"cluster {cluster.id} ended: {cluster.reason}"
    if cluster.reason_code == "BOOTSTRAP_FAILURE":
        if not (log := bootstrap_log(cluster)) or "download" in cluster.reason.lower():
            return Cause(f"{text}\nThe instance profile must be able to read emr.s3. Logs: {cluster.logs}/node/", "aws")
        return _with_log(text, log, _read_log(account, log), "aws")
    if cluster.reason_code == "USER_REQUEST":
        if not cluster.ready and (cluster.ended or time.time()) - cluster.created >= start_seconds:
            return Cause(f"cluster {cluster.id} took longer than emr.start_minutes to start, and was ended", "aws")
        return Cause(f"cancelled: {text}", "user")
    hint = advice(cluster.reason, _CLUSTER_SIGNS)
    lasting = cluster.reason_code == "VALIDATION_ERROR" and not re.search("capacity|vCPU", cluster.reason, re.I)
    return Cause(f"{text}\n{hint}" if hint else text, "settings" if lasting or _FREE_PLAN in cluster.reason else "aws")


def of_step(account: Account, cluster: ClusterStatus, step: StepStatus, deadline_seconds: float) -> Cause:
    """Why a step that ran left no result: it was killed, or never got as far as the job."""
    address = step_log(cluster, step)
    if step.seconds >= deadline_seconds:
        return Cause(f"{DEADLINE}\nFull log: {address}", "job")
    log = _read_log(account, address)
    # spark-submit passes the Python driver's traceback to stdout.
    output = _read_log(account, output_address := step_log(cluster, step, "stdout")) or ""
    text = advice(f"{log}\n{output}") or f"step {step.id} ended without a result. {step.failure}".strip()
    if "Traceback (most recent call last)" in output:
        return _with_log(text, output_address, output, "job")
    return _with_log(text, address, log, "job")


def bootstrap_log(cluster: ClusterStatus) -> str | None:
    """The log of the action that failed, which EMR names only in its message."""
    instance, action = re.search(r"\bi-[0-9a-f]+", cluster.reason), re.search(r"bootstrap action (\d+)", cluster.reason)
    return f"{cluster.logs}/node/{instance[0]}/bootstrap-actions/{action[1]}/stderr.gz" if instance and action else None


def step_log(cluster: ClusterStatus, step: StepStatus, stream: str = "stderr") -> str:
    return f"{cluster.logs}/steps/{step.id}/{stream}.gz"


def read_log(account: Account, address: str) -> str | None:
    """None while the log has not arrived, which is normal for five minutes."""
    packed = account.read(address)
    return None if packed is None else gzip.decompress(packed).decode(errors="replace")


def _read_log(account: Account, address: str) -> str | None:
    try:
        return read_log(account, address)
    except Denied as denial:  # A log that cannot be read must not hide the failure itself.
        return str(denial)


def _with_log(text: str, address: str, log: str | None, blame: Blame) -> Cause:
    if log is None:
        return Cause(f"{text}\nIts log has not reached {address}", blame, awaits_log=True)
    lines = [line[:300] for line in log.splitlines() if line.strip() and not re.search(r" INFO |^\s+at ", line)]
    tail = "".join(f"  | {line}\n" for line in lines[-TAIL_LINES:])
    return Cause(f"{text}\n{tail}Full log: {address}", blame)
