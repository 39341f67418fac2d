"""`osdsc run` on EMR: start whatever a run still lacks, follow it, and bring the results back."""

import re
import secrets
import shlex
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from osdsc.errors import InputError, OsdscError
from osdsc_cli.config.experiment import Experiment, PlannedTrial
from osdsc_cli.console import print_json, print_table, progress, say, warn
from osdsc_cli.emr.aws.account import Account
from osdsc_cli.emr.aws.polling import polled
from osdsc_cli.emr.aws.send_once import send_once
from osdsc_cli.emr.run.collect import Collector
from osdsc_cli.emr.run.ledger import Ledger, LedgerChanged, attempt_folder
from osdsc_cli.emr.run.locate import POINTER, Pointer
from osdsc_cli.emr.run.planning import TRIAL, PlannedLaunch, Planner, check_sweep, settings_of
from osdsc_cli.emr.run.staging import Stager, upload_package
from osdsc_cli.emr.run.watch import Watcher
from osdsc_cli.exit_codes import AWS_FAILED, TERMINATED
from osdsc_cli.runs.folder import RunFolder, default_path
from osdsc_cli.runs.record import RunRecord
from osdsc_cli.runs.series import in_series
from osdsc_cli.runs.summary import finish_run

START_ATTEMPTS = 5  # While another process is starting the same run.


class Terminated(BaseException):
    """SIGTERM arrived."""


def run_on_emr(
    experiment: Experiment,
    *,
    out: Path | None,
    dry_run: bool,
    detach: bool,
    cluster_id: str | None,
    run_id: str | None,
    as_json: bool,
) -> int:
    """Returns the exit code."""
    check_sweep(experiment, cluster_id)
    emr = settings_of(experiment.trials[0])
    account = Account(emr.region, emr.profile)
    path = out or default_path(experiment.name, run_id)
    pointer = Pointer.read(path) or Pointer(
        address=f"{emr.s3}/runs/{run_id or new_run_id(experiment)}", profile=emr.profile
    )
    if run_id and not pointer.address.endswith(f"/{run_id}"):
        raise InputError(f"{path} holds the run at {pointer.address}, not {run_id}: choose another folder")
    experiment = in_series(experiment, pointer.address.rpartition("/")[2])
    if dry_run:
        _print_plan(account, experiment, path, pointer.address, cluster_id, as_json)
        return 0

    say(f"{account}, as {account.caller}")
    record = RunRecord.of(experiment)
    ledger = Ledger.open(account, pointer.address, record)
    if ledger.has_sent:  # Its settings stand, even where a default has changed since.
        record = ledger.record()
    with RunFolder.claim(path, record) as folder, _on_sigterm_raise():
        if (taken := Pointer.read(path)) and taken.address != pointer.address:
            raise InputError(f"another osdsc has just started {taken.address} in {path}: repeat this to reattach")
        collector = Collector(Watcher(ledger), folder, away=False)
        try:
            with explaining_interruption(collector):
                pointer.write(path)
                _start_what_is_missing(collector, cluster_id)
                if not detach:
                    collector.follow()
        except Terminated:
            say("SIGTERM: cancelling the run")
            cancel_run(collector.watcher)
            return TERMINATED
        except InputError:
            if (
                folder.is_new and not collector.watcher.ledger.has_sent
            ):  # The fixed config may then use the same folder.
                (path / POINTER).unlink()
                folder.discard()
            raise
        return _print_detached(collector, as_json) if detach else finish(collector, as_json)


def new_run_id(experiment: Experiment) -> str:
    name = re.sub(r"[^A-Za-z0-9]+", "-", experiment.name).strip("-")[:60] or "run"
    return f"{name}-{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(2)}"


@contextmanager
def _on_sigterm_raise() -> Iterator[None]:
    def handle(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A second one must not cut the cancelling short.
        raise Terminated

    before = signal.signal(signal.SIGTERM, handle)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


@contextmanager
def explaining_interruption(collector: Collector) -> Iterator[None]:
    """Whatever stops this process, say what may still be billed, and how to reattach or stop it."""
    try:
        yield
    except (KeyboardInterrupt, Exception):
        watcher, run = collector.watcher, shlex.quote(str(collector.folder.path))
        over = {each.launch.token for each in watcher.states if not (each.active or each.billing)}
        if live := [each for each in watcher.ledger.launches if each.sent and each.token not in over]:
            places = dict.fromkeys(each.cluster_id or f"a cluster named {each.name!r}" for each in live)
            warn(f"the run carries on, on {', '.join(places)} in {watcher.ledger.entries.region}")
            if not all(each.shared for each in live):
                say("A cluster that was started for it ends after its last trial.")
            say(f"To stop it:  osdsc cancel {run}")
        if watcher.ledger.has_sent:
            say(f"To reattach: osdsc collect {run}")
        raise


def _start_what_is_missing(collector: Collector, cluster_id: str | None) -> None:
    folder, watcher = collector.folder, collector.watcher
    known_failures = {planned.id for planned in folder.pending() if folder.result(planned)}
    for attempts_left in reversed(range(START_ATTEMPTS)):
        if watcher.ledger.has_sent:
            say(f"reattaching to {watcher.ledger.address}")
        try:
            if trials := _trials_to_start(collector, known_failures):
                _start(collector, trials, cluster_id)
            return
        except LedgerChanged:
            if not attempts_left:
                raise
            watcher.ledger.reload()


def _trials_to_start(collector: Collector, known_failures: set[str]) -> list[PlannedTrial]:
    """Those never sent; and once nothing is running, those that never had their chance or are known to have failed.

    A job's own failure that this folder has not seen is collected and shown, not paid for again.
    """
    watcher = collector.watcher
    with progress() as show:
        for states in polled(watcher.look):
            if not any(each.in_doubt for each in states):
                break
            show("checking whether an earlier request took effect")
    collector.gather()
    blames, sent = collector.blames(), watcher.latest()
    return [
        planned
        for planned in collector.folder.pending()
        if planned.id not in sent
        or not (sent[planned.id].cluster or sent[planned.id].launch.cluster_id)
        or (not watcher.running and (blames[planned.id] != "job" or planned.id in known_failures))
    ]


def _start(collector: Collector, trials: list[PlannedTrial], cluster_id: str | None) -> None:
    ledger = collector.watcher.ledger
    planner = Planner(ledger.account, ledger.address, cluster_id)
    plans = planner.plan(trials)
    planner.preflight.conclude()
    collector.folder.check_outputs(trials)
    send_all(collector, plans)


def send_all(collector: Collector, plans: list[PlannedLaunch]) -> None:
    """Upload what the launches need, and send them. Billing starts here."""
    folder, ledger = collector.folder, collector.watcher.ledger
    account, s3 = ledger.account, plans[0].launch.emr.s3
    upload_package(account, s3)
    stager = Stager(account, s3)
    for plan in plans:
        for planned in plan.trials:
            attempt = attempt_folder(ledger.address, plan.launch, planned.id)
            trial = stager.stage(folder.start(planned, default_labels=plan.labels[planned.id]), attempt)
            account.upload(trial.model_dump_json().encode(), f"{attempt}/{TRIAL}")
    ledger.publish(folder.run_record)
    say(f"the run's address is {ledger.address}")
    for plan in plans:
        _send(ledger, plan)


def _send(ledger: Ledger, plan: PlannedLaunch) -> None:
    launch = plan.launch

    def note(sent: float | None) -> None:
        launch.sent = sent
        ledger.save()

    ledger.launches.append(launch)
    launch.cluster_id = send_once(ledger.account, plan.request, note)
    say(f"{launch.cluster_id}: {plan}")
    ledger.save()


def cancel_run(watcher: Watcher) -> list[str]:
    """Returns the clusters on which something was stopped."""
    stopped = watcher.cancel()
    for state in stopped:
        launch = state.launch
        stays = f"the cluster stays up until it idles, or `osdsc cluster down {launch.cluster_id}`"
        say(f"{launch.cluster_id}: " + (f"steps cancelled; {stays}" if launch.shared else "terminating"))
    if not stopped:
        say("nothing is running")
    return [str(state.launch.cluster_id) for state in stopped]


def run_fields(watcher: Watcher) -> dict[str, Any]:
    """What every command's JSON says about a run."""
    ledger = watcher.ledger
    cluster_ids = dict.fromkeys(launch.cluster_id for launch in ledger.launches if launch.cluster_id)
    return {"run_id": ledger.run_id, "address": ledger.address, "clusters": list(cluster_ids)}


def cost_line(watcher: Watcher) -> str:
    bases = " and ".join(dict.fromkeys(each.launch.price.basis for each in watcher.states))
    return ("unknown" if watcher.cost is None else f"${watcher.cost:,.2f}") + (f" ({bases})" if bases else "")


def finish(collector: Collector, as_json: bool) -> int:
    watcher = collector.watcher
    code = finish_run(collector.folder, as_json, run_fields(watcher) | {"cost": watcher.cost})
    say(f"estimated cost of the run: {cost_line(watcher)}")
    return AWS_FAILED if "aws" in collector.blames().values() else code


def _print_detached(collector: Collector, as_json: bool) -> int:
    fields = run_fields(collector.watcher) | {"folder": str(collector.folder.path)}
    if as_json:
        print_json({"status": "detached"} | fields)
    else:
        print_table([("run id", fields["run_id"]), ("address", fields["address"]), ("folder", fields["folder"])])
    say("`osdsc status`, `logs`, `cancel` and `collect` take any of these. The address works on any machine")
    return 0


def _print_plan(
    account: Account, experiment: Experiment, path: Path, address: str, cluster_id: str | None, as_json: bool
) -> None:
    try:
        say(f"{account}, as {account.caller}")
        online = True
    except OsdscError as error:
        if cluster_id:
            raise
        warn(f"nothing is checked against AWS: {error}")
        online = False
    folder = RunFolder.look(path, RunRecord.of(experiment))
    launches = Ledger.open(account, address, folder.run_record).launches if online else []
    sent = {trial_id for launch in launches if launch.sent for trial_id in launch.trials}
    if sent:
        say(f"{address} has been started: the run would reattach, and start only the trials that are missing or failed")
    trials = folder.pending()
    folder.check_outputs(planned for planned in trials if planned.id not in sent)
    planner = Planner(account, address, cluster_id, online=online)
    plans = planner.plan(trials)
    if as_json:
        print_json({"address": address, "launches": [plan.fields() for plan in plans]})
    else:
        for number, plan in enumerate(plans):
            print_table([("", "")] * bool(number) + plan.lines())
    planner.preflight.conclude()
    say("Nothing was started." + " --json prints the exact requests." * (not as_json))
