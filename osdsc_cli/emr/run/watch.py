"""Where each trial of a run stands, and stopping those that have not ended."""

import math
import time
from dataclasses import dataclass, field

from osdsc_cli.emr import diagnosis
from osdsc_cli.emr.aws import send_once
from osdsc_cli.emr.aws.describe import STARTING, ClusterStatus, StepStatus, describe_cluster, list_steps
from osdsc_cli.emr.aws.errors import AwsError, Refused
from osdsc_cli.emr.aws.polling import polled
from osdsc_cli.emr.run.ledger import Launch, Ledger

CANCEL_SECONDS = 120


@dataclass
class LaunchState:
    """One launch as EMR shows it. There is no cluster if it never started, or if EMR has forgotten it."""

    launch: Launch
    cluster: ClusterStatus | None = None
    steps: dict[str, StepStatus] = field(default_factory=dict)  # By trial.
    seen: float = field(default_factory=time.time)

    @property
    def in_doubt(self) -> bool:
        """The request was sent a moment ago, and the listings do not show all of it."""
        recent = self.seen < (self.launch.sent or 0) + send_once.DOUBT_SECONDS
        ended = self.cluster is not None and not self.cluster.alive
        return recent and not ended and len(self.steps) < len(self.launch.trials)

    def is_active(self, trial_id: str) -> bool:
        if (step := self.steps.get(trial_id)) and self.cluster:
            return step.active and self.cluster.alive
        return self.in_doubt

    @property
    def active(self) -> bool:
        return any(map(self.is_active, self.launch.trials))

    @property
    def billing(self) -> bool:
        """Machines that were started for this run alone are still up."""
        return not self.launch.shared and self.cluster is not None and self.cluster.alive

    @property
    def cost(self) -> float | None:
        """Dollars so far: all of a cluster of its own, or its steps' time on a long-lived one."""
        if not self.cluster:
            return None if self.launch.cluster_id and self.launch.sent else 0
        seconds = (
            sum(step.seconds for step in self.steps.values()) if self.launch.shared else self.cluster.billed_seconds
        )
        return self.launch.price.of(seconds)

    def logs(self, trial_id: str) -> list[str]:
        """The addresses of its step's logs, or else of a failed bootstrap's."""
        if not self.cluster:
            return []
        if (step := self.steps.get(trial_id)) and step.started:
            return [diagnosis.step_log(self.cluster, step, stream) for stream in ("stdout", "stderr")]
        return list(filter(None, [diagnosis.bootstrap_log(self.cluster)]))

    def __str__(self) -> str:
        if not self.cluster:
            return "waiting for EMR to show the cluster" if self.in_doubt else "no cluster"
        running = [trial_id for trial_id, step in self.steps.items() if step.state == "RUNNING"]
        return f"{self.cluster.id} " + (f"running trial {running[0]}" if running else self.cluster.state.lower())


class Watcher:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger, self._account = ledger, ledger.account
        self.states: list[LaunchState] = []

    def look(self) -> list[LaunchState]:
        """Ask EMR about every launch that may have changed."""
        over = {each.launch.token: each for each in self.states if not (each.active or each.billing)}
        self.states = [
            over.get(launch.token) or self._look_at(launch) for launch in self.ledger.launches if launch.sent
        ]
        return self.states

    def latest(self) -> dict[str, LaunchState]:
        """The last attempt at each trial."""
        return {trial_id: state for state in self.states for trial_id in state.launch.trials}

    @property
    def running(self) -> bool:
        return any(state.active for state in self.states)

    @property
    def cost(self) -> float | None:
        costs = [state.cost for state in self.states]
        return None if None in costs else sum(filter(None, costs))

    def end_overdue(self) -> None:
        """End the run's own clusters that have nothing left to do, or that do not start."""
        for state in self.states:
            if state.billing and (cluster := state.cluster):
                late = state.seen - cluster.created > state.launch.emr.start_minutes * 60
                if (cluster.state in STARTING and late) or (cluster.state == "WAITING" and not state.active):
                    self._account.call("emr", "TerminateJobFlows", JobFlowIds=[cluster.id])

    def cancel(self) -> list[LaunchState]:
        """End the run's own clusters, and cancel its steps on long-lived ones. Returns what was stopped.

        EMR may refuse to cancel a step, or agree and do nothing, so this asks until it shows them all as stopped.
        """
        stopped: dict[str, LaunchState] = {}
        patience = math.inf
        for states in polled(self.look):
            if not (live := [each for each in states if each.active or each.billing]):
                break
            refusals = {}
            for state in live:
                if state.cluster and (state.billing or state.steps):
                    stopped[state.launch.token] = state
                    refusals[state.cluster.id] = self._stop(state, state.cluster)
            if refusals and time.monotonic() > (patience := min(patience, time.monotonic() + CANCEL_SECONDS)):
                raise AwsError(
                    "\n".join(
                        f"the run is still going on {cluster_id}. {reason or 'EMR has not stopped it.'} "
                        f"Try again, or end the whole cluster: osdsc cluster down {cluster_id}"
                        for cluster_id, reason in refusals.items()
                    )
                )
        return list(stopped.values())

    def _stop(self, state: LaunchState, cluster: ClusterStatus) -> str | None:
        """Returns EMR's reason if it refuses."""
        if state.billing:
            self._account.call("emr", "TerminateJobFlows", JobFlowIds=[cluster.id])
            return None
        if not (step_ids := [step.id for step in state.steps.values() if step.state in ("PENDING", "RUNNING")]):
            return None
        # SEND_INTERRUPT reaches only the step's first process. This kills the driver, and so its executors.
        reply = self._account.call(
            "emr", "CancelSteps", ClusterId=cluster.id, StepIds=step_ids, StepCancellationOption="TERMINATE_PROCESS"
        )
        return next((info.get("Reason") for info in reply["CancelStepsInfoList"] if info["Status"] == "FAILED"), None)

    def _look_at(self, launch: Launch) -> LaunchState:
        launch.cluster_id = launch.cluster_id or send_once.find_cluster(self._account, launch.name, launch.sent or 0)
        if not launch.cluster_id:
            return LaunchState(launch)
        try:
            cluster, steps = self._consistent(launch, launch.cluster_id)
        except Refused as refusal:
            if refusal.code != "InvalidRequestException":
                raise
            return LaunchState(launch)  # EMR forgets a cluster after two months. The results are still on S3.
        return LaunchState(launch, cluster, steps)

    def _consistent(self, launch: Launch, cluster_id: str) -> tuple[ClusterStatus, dict[str, StepStatus]]:
        """A cluster that ends between the two calls would seem alive, and its steps cancelled by a user."""
        cluster = describe_cluster(self._account, cluster_id)
        listed = list_steps(self._account, cluster_id)
        steps = {trial_id: step for trial_id in launch.trials if (step := listed.get(launch.step_name(trial_id)))}
        cut_short = any(not step.active and step.state != "COMPLETED" for step in steps.values())
        if cluster.alive and cut_short and not describe_cluster(self._account, cluster_id).alive:
            return self._consistent(launch, cluster_id)
        return cluster, steps
