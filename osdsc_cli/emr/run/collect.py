"""From steps that have ended to results in the run folder."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from osdsc.errors import InputError
from osdsc.io import storage
from osdsc.io.label_files import COMPLETE, is_folder
from osdsc.trials.receipt import Receipt
from osdsc.trials.result import TrialResult
from osdsc.trials.trial import Output
from osdsc_cli.config.experiment import PlannedTrial
from osdsc_cli.console import progress, say, warn
from osdsc_cli.emr import diagnosis
from osdsc_cli.emr.aws.polling import polled
from osdsc_cli.emr.diagnosis import Blame, Cause
from osdsc_cli.emr.run.ledger import Ledger, attempt_folder, receipt_address
from osdsc_cli.emr.run.locate import RunReference
from osdsc_cli.emr.run.watch import LaunchState, Watcher
from osdsc_cli.runs.folder import RunFolder

RESULT = "result.json"


class Outcome(NamedTuple):
    result: TrialResult
    blame: Blame | None = None  # None for a success.
    awaits_log: bool = False


def outcome_of(watcher: Watcher, state: LaunchState, planned: PlannedTrial) -> Outcome:
    """Judge a trial that has ended by the result that its job wrote, and failing that by EMR's states and logs."""
    step, cluster = state.steps.get(planned.id), state.cluster
    result = _written_result(watcher.ledger, state, planned)
    if result and result.status == "ok":
        outcome = Outcome(result)
    elif result and not (step and step.state in ("CANCELLED", "INTERRUPTED")):
        hint = diagnosis.advice(f"{result.error} {result.traceback}")
        log = cluster and step and f"Full log: {diagnosis.step_log(cluster, step)}"
        result.error = "\n".join(filter(None, [result.error, hint, log]))
        outcome = Outcome(result, "aws" if result.hardware.get("executors") == 0 else "job")
    else:
        cause = _cause(watcher, state, planned)
        result = TrialResult.of_failure(cause.text, planned.trial)
        result.bad_input = cause.blame == "settings"
        ended = (step and step.ended) or (cluster and cluster.ended) or state.seen
        outcome = Outcome(result, cause.blame, cause.awaits_log and time.time() < ended + diagnosis.LOG_WAIT_SECONDS)
    _add_cluster_figures(result, state, planned.id)
    return outcome


def _written_result(ledger: Ledger, state: LaunchState, planned: PlannedTrial) -> TrialResult | None:
    address = f"{attempt_folder(ledger.address, state.launch, planned.id)}/{RESULT}"
    content = ledger.account.read(address)
    try:
        return TrialResult.parse(content, address) if content else None
    except InputError as error:
        return TrialResult.of_failure(str(error), planned.trial)


def _cause(watcher: Watcher, state: LaunchState, planned: PlannedTrial) -> Cause:
    account, cluster, step = watcher.ledger.account, state.cluster, state.steps.get(planned.id)
    if not cluster:
        return Cause("the trial left no result, and EMR has no record of its cluster", "aws")
    ran_to_its_end = step is not None and step.state in ("COMPLETED", "FAILED")
    if not cluster.alive and (cluster.reason_code == "INSTANCE_FAILURE" or not ran_to_its_end):
        return diagnosis.of_cluster(account, cluster, state.launch.emr.start_minutes * 60)
    if not step:
        return Cause(f"the trial left no result, and {cluster.id} has no step for it", "aws")
    if not ran_to_its_end:
        return Cause(f"step {step.id} was {step.state.lower()}", "user" if step.state == "CANCELLED" else "aws")
    return diagnosis.of_step(account, cluster, step, (planned.emr or state.launch.emr).deadline_minutes * 60)


def _add_cluster_figures(result: TrialResult, state: LaunchState, trial_id: str) -> None:
    launch, cluster, step = state.launch, state.cluster, state.steps.get(trial_id)
    emr = launch.emr
    result.hardware |= {
        "emr_release": emr.release,
        "instance_type": emr.instance_type,
        "primary_type": emr.primary_type or emr.instance_type,
        "workers_asked": emr.workers,  # The job itself counts the workers that ran.
        "market": "spot" if emr.spot_workers else "on-demand",
    }
    if not cluster or not step:
        return
    result.hardware["emr_cluster"] = cluster.id
    ready = max(cluster.ready or step.started or cluster.ended or state.seen, step.created)
    result.provisioning_seconds = ready - step.created
    result.queue_seconds = max(0, step.started - ready) if step.started else None
    # The trials that a cluster was started for share the price of starting it.
    start_share = 0 if launch.shared else result.provisioning_seconds / len(launch.trials)
    result.cost = launch.price.of(step.seconds + start_share)


class Collector:
    """`away` keeps every download inside the run folder: the config's paths belong to another machine."""

    def __init__(self, watcher: Watcher, folder: RunFolder, *, away: bool) -> None:
        self.watcher, self.folder, self._away = watcher, folder, away
        self.outcomes: dict[tuple[str, str], Outcome] = {}  # By launch and trial.

    def blames(self) -> dict[str, Blame | None]:
        """For the last attempt at each trial that was collected here."""
        keys = {trial_id: (each.launch.token, trial_id) for trial_id, each in self.watcher.latest().items()}
        return {trial_id: self.outcomes[key].blame for trial_id, key in keys.items() if key in self.outcomes}

    def gather(self) -> bool:
        """Record each trial that has ended. Returns whether a failure still waits for its log."""
        self.watcher.look()
        latest, awaits_log = self.watcher.latest(), False
        news: dict[str, list[str]] = {}
        for planned in self.folder.pending():
            if not (state := latest.get(planned.id)) or state.is_active(planned.id):
                continue
            before = self.outcomes.get(key := (state.launch.token, planned.id))
            if before and not before.awaits_log:
                continue
            outcome = outcome_of(self.watcher, state, planned)
            if outcome.blame is None:
                self._download(
                    planned,
                    outcome.result,
                    attempt_folder(self.watcher.ledger.address, state.launch, planned.id),
                )
            else:  # It may have saved some outputs first, which its next attempt may replace.
                saved = Receipt(receipt_address(self.watcher.ledger.address, planned.id))
                self.folder.receipt(planned).add(saved.versions())
            self.folder.record(planned, outcome.result)
            self.outcomes[key] = outcome
            awaits_log |= outcome.awaits_log
            if not before:
                news.setdefault(_headline(outcome.result), []).append(planned.id)
        for headline, trial_ids in news.items():
            say(f"trial {', '.join(trial_ids)}: {headline}")
        return awaits_log

    def follow(self) -> None:
        """Show the run's state until every trial is recorded and the run's own clusters are ending."""
        total = len(self.folder.experiment.trials)
        with progress() as show:
            for awaits_log in polled(self._gather_and_tidy):
                busy = [str(each) for each in self.watcher.states if each.active or each.billing]
                if not busy and not awaits_log:
                    return
                done = f"{len(self.folder.rows())} of {total} trials done"
                show(f"{', '.join(dict.fromkeys(busy)) or 'waiting for the log of a failure to reach S3'}; {done}")

    def _gather_and_tidy(self) -> bool:
        awaits_log = self.gather()
        self.watcher.end_overdue()
        return awaits_log

    def _download(self, planned: PlannedTrial, result: TrialResult, attempt: str) -> None:
        """Fetch the outputs that were put beside the result. Parts that nobody asked for here are large, and stay."""
        if not result.trial:
            return
        account, receipt, places = self.watcher.ledger.account, self.folder.receipt(planned), {}
        for kind, remote in result.trial.output:
            wanted = getattr(self.folder.outputs(planned), kind)
            if not remote or not remote.startswith(attempt) or (is_folder(remote) and not wanted):
                continue
            inside = str(self.folder.trial_folder(planned) / PurePosixPath(remote).name) + "/" * is_folder(remote)
            if self._away or not wanted:
                wanted = inside
            elif not receipt.is_free(wanted):
                warn(f"{wanted} already exists, and is not this run's: its {kind} went to {inside}")
                wanted = inside
            files = list(account.sizes(remote)) if is_folder(remote) else [remote]
            for file in sorted(files, key=lambda file: file.endswith(COMPLETE)):
                account.download(file, storage.join(wanted, PurePosixPath(file).name) if is_folder(remote) else wanted)
            places[kind] = wanted
            if wanted != inside:
                receipt.note(Output(**{kind: wanted}))
        result.trial = result.trial.model_copy(update={"output": result.trial.output.model_copy(update=places)})


def _headline(result: TrialResult) -> str:
    return f"failed: {(result.error or '').partition(chr(10))[0]}" if result.status == "failed" else "done"


@contextmanager
def collecting(run: str, profile: str | None = None, out: Path | None = None) -> Iterator[Collector]:
    reference = RunReference.of(run, profile)
    with reference.claim_folder(out) as (folder, pointer):
        yield Collector(Watcher(reference.ledger), folder, away=pointer.away)
