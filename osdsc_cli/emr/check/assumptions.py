"""What osdsc assumes of AWS and no stand-in can show, each judged by the evidence of one real run."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from osdsc.spark.probe import Probe
from osdsc.trials.result import TrialResult
from osdsc_cli.emr.aws.describe import ClusterStatus
from osdsc_cli.emr.plan.machines import LIVE_PRICES
from osdsc_cli.emr.plan.requests import MOST_EXECUTOR_CORES, NODE_FOLDER
from osdsc_cli.emr.run.ledger import Launch

LEAST_FREE_GIB = 1
LEAST_ARI = 0.95


@dataclass
class Evidence:
    """Whatever the run did not reach stays empty."""

    launch: Launch
    caller: str
    worker_cores: int
    executors_asked: int
    refusal: str | None = None  # Why EMR would not take the request.
    cluster: ClusterStatus | None = None
    result: TrialResult | None = None
    probe: Probe | None = None
    bootstrap_logs: tuple[str, ...] | None = None  # Their addresses; None if they could not be listed.
    logs: str = ""  # The text of the bootstrap's and the step's.

    @property
    def booted(self) -> bool:
        return bool(self.cluster and self.cluster.ready)

    @property
    def executors(self) -> int | None:
        return int(self.result.hardware["executors"]) if self.result and "executors" in self.result.hardware else None

    def shows(self, pattern: str, *, in_bootstrap: bool = False) -> bool:
        """Whether a failure has this sign. A bootstrap that succeeded may have got over it."""
        if not self.result or self.result.status == "ok" or in_bootstrap == self.booted:
            return False
        return bool(re.search(pattern, f"{self.result.error}\n{self.logs}", re.IGNORECASE))


class Verdict(NamedTuple):
    status: Literal["passed", "failed", "not tested"]
    detail: str = ""  # For a failure, its cure.


UNREACHED = Verdict("not tested", "the run did not get that far")


def _may_start(seen: Evidence) -> Verdict:
    if not seen.refusal:
        return Verdict("passed", f"as {seen.caller}; an administrator's success says nothing of the stack's policy")
    if "AddTags" in seen.refusal:
        return Verdict("failed", 'allow the caller elasticmapreduce:AddTags on Resource "*", for tagged requests only')
    return Verdict("failed", seen.refusal)


def _machines_start(seen: Evidence) -> Verdict:
    if not seen.cluster or not seen.result:
        return UNREACHED
    if seen.booted or seen.cluster.reason_code == "BOOTSTRAP_FAILURE":
        return Verdict("passed")
    return Verdict("failed", str(seen.result.error).replace("\n", ": "))


def _packages(seen: Evidence) -> Verdict:
    if seen.shows(r"No match for argument|Unable to find a match", in_bootstrap=True):
        return Verdict("failed", "choose another emr.release, whose image has gcc-c++, python3.11 and python3.11-devel")
    return Verdict("passed") if seen.booted else UNREACHED


def _rpm_lock(seen: Evidence) -> Verdict:
    # Each of the earlier tries prints this too, so it must be the last thing in a log.
    if seen.shows(r"(transaction lock|\.rpm\.lock)(?!(.|\n)*osdsc: trying again)", in_bootstrap=True):
        return Verdict("failed", "try again, or add a bootstrap action that waits, in emr.run_job_flow")
    return Verdict("passed") if seen.booted else UNREACHED


def _libraries(seen: Evidence) -> Verdict:
    if seen.cluster and seen.cluster.reason_code == "BOOTSTRAP_FAILURE":
        if seen.shows(r"No matching distribution", in_bootstrap=True):
            return Verdict("failed", "the nodes cannot reach a package index: set emr.wheels")
        return Verdict("failed", "the bootstrap action failed: see the end of its log, below")
    return Verdict("passed") if seen.booted else UNREACHED


def _root_volume(seen: Evidence) -> Verdict:
    cure = "set emr.run_job_flow to {EbsRootVolumeSize: 30}"
    if seen.shows(r"No space left on device|more space (needed )?on the / ", in_bootstrap=True):
        return Verdict("failed", cure)
    if not seen.probe:
        return UNREACHED
    free = min(sight.root_free_gib for sight in (seen.probe.driver, seen.probe.task) if sight)
    left = f"{free:,.1f} GiB are free"
    return Verdict("passed", left) if free >= LEAST_FREE_GIB else Verdict("failed", f"{left}: {cure}")


def _bootstrap_log(seen: Evidence) -> Verdict:
    if not seen.cluster or not (seen.booted or seen.cluster.reason_code == "BOOTSTRAP_FAILURE"):
        return UNREACHED
    if seen.bootstrap_logs is None:
        return Verdict("not tested", f"you may not read {seen.cluster.logs}/")
    if seen.bootstrap_logs:
        return Verdict("passed", seen.bootstrap_logs[0])
    return Verdict("failed", f"let the instance profile write to {seen.cluster.logs}/, or look for the log there")


def _driver_python(seen: Evidence) -> Verdict:
    cure = "take any other Python out of emr.spark_conf and emr.run_job_flow"
    if not seen.probe:
        return Verdict("failed", cure) if seen.shows("ModuleNotFoundError|ImportError") else UNREACHED
    pythons = [sight.python for sight in (seen.probe.driver, seen.probe.task) if sight]
    others = [python for python in pythons if f"{NODE_FOLDER}/" not in python]
    return Verdict("failed", f"it is {others[0]}: {cure}") if others else Verdict("passed")


def _yarn_limits(seen: Evidence) -> Verdict:
    if seen.shows(r"InvalidResourceRequest|vCores"):
        return Verdict("failed", "set a smaller emr.executor_cores")
    if seen.shows(r"virtual.? memory"):
        return Verdict("failed", "leave yarn.nodemanager.vmem-check-enabled false")
    if seen.shows(r"Required executor memory|physical.? memory") or seen.executors == 0:
        return Verdict("failed", "set a smaller emr.executor_memory_gib, or use a larger emr.instance_type")
    if seen.executors is None:
        return UNREACHED
    count = f"{seen.executors} of {seen.executors_asked} executors ran"
    if seen.executors < seen.executors_asked and not seen.launch.emr.spot_workers:
        return Verdict("failed", f"{count}: set a smaller emr.executor_memory_gib")
    return Verdict("passed", count)


def _many_cores(seen: Evidence) -> Verdict:
    if seen.worker_cores <= MOST_EXECUTOR_CORES:
        return Verdict("not tested", f"{seen.launch.emr.instance_type} has {seen.worker_cores}")
    return _yarn_limits(seen)


def _credentials(seen: Evidence) -> Verdict:
    if not (task := seen.probe and seen.probe.task):
        return UNREACHED
    if task.s3_error:
        cure = "the instance profile must read emr.s3, and no security configuration may block the metadata service"
        return Verdict("failed", f"{task.s3_error}: {cure}")
    if task.credentials != "iam-role":
        return Verdict("not tested", f"the task read S3 with credentials from elsewhere ({task.credentials})")
    return Verdict("passed")


def _spot(seen: Evidence) -> Verdict:
    emr = seen.launch.emr
    if not emr.spot_workers:
        return Verdict("not tested", "emr.spot is false")
    if not seen.result or not seen.executors:
        return UNREACHED
    if seen.executors < seen.executors_asked:
        return Verdict("failed", "no Spot worker joined: try another emr.instance_type or zone, or ask for Spot quota")
    return Verdict("passed")


def _right_answer(seen: Evidence) -> Verdict:
    if not seen.result or not seen.booted:
        return UNREACHED
    if seen.result.status != "ok":
        return Verdict("failed", str(seen.result.error).partition("\n")[0])
    ari = (seen.result.scores and seen.result.scores.ari) or 0
    if ari < LEAST_ARI:
        return Verdict("failed", f"ARI {ari:.3f}: try another emr.release or emr.instance_type")
    return Verdict("passed", f"ARI {ari:.3f}")


def _idle_guard(seen: Evidence) -> Verdict:
    cure = "end long-lived clusters yourself, with `osdsc cluster down`"
    if not seen.probe:
        return UNREACHED
    return Verdict("passed") if seen.probe.has_idle_guard else Verdict("failed", cure)


def _prices(seen: Evidence) -> Verdict:
    basis = seen.launch.price.basis
    return Verdict("passed") if LIVE_PRICES in basis else Verdict("not tested", f"the price is from {basis}")


ASSUMPTIONS: dict[str, Callable[[Evidence], Verdict]] = {
    "you may start a tagged cluster": _may_start,
    "the roles and network start machines": _machines_start,
    "dnf knows the packages": _packages,
    "the retries outlast the rpm lock": _rpm_lock,
    "the root volume has room": _root_volume,
    "the libraries install": _libraries,
    "the bootstrap log is where osdsc looks": _bootstrap_log,
    "the job runs in osdsc's Python": _driver_python,
    "YARN grants the cores and memory": _yarn_limits,
    f"so it does above {MOST_EXECUTOR_CORES} vCPUs": _many_cores,
    "tasks get the node's credentials": _credentials,
    "Spot workers join": _spot,
    "a job finds the right clusters": _right_answer,
    "the idle guard is running": _idle_guard,
    "the Pricing API answers": _prices,
}
