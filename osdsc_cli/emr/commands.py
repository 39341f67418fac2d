"""The commands for a run that has been started: status, logs, cancel and collect."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

import click

from osdsc.errors import InputError
from osdsc.io import storage
from osdsc_cli.commands.options import json_option
from osdsc_cli.config.experiment import EMR, PlannedTrial
from osdsc_cli.console import print_json, print_table, say
from osdsc_cli.emr.aws.account import Account
from osdsc_cli.emr.aws.errors import AwsError
from osdsc_cli.emr.run import diagnosis
from osdsc_cli.emr.run.collect import Collector, outcome_of
from osdsc_cli.emr.run.launch import cancel_run, cost_line, explaining_interruption, finish, run_fields, run_on_emr
from osdsc_cli.emr.run.locate import RunReference
from osdsc_cli.emr.run.watch import LaunchState, Watcher
from osdsc_cli.main import FAILED
from osdsc_cli.runs.folder import RunFolder

__all__ = ["cancel", "collect", "collect_folder", "logs", "run_on_emr", "status"]

STILL_RUNNING = 4

run_argument = click.argument("run")
profile_option = click.option("--profile", metavar="NAME", help="AWS profile. [default: the config's, or the usual]")


class TrialState(NamedTuple):
    trial: str
    status: str
    error: str | None = None
    blame: diagnosis.Blame | None = None


def _local_run(run: str) -> RunFolder | None:
    folder = None if storage.is_remote(run) else RunFolder.load(Path(run))
    return folder if folder and folder.experiment.target != EMR else None


@click.command()
@run_argument
@profile_option
@json_option
@click.pass_context
def status(context: click.Context, run: str, profile: str | None, as_json: bool) -> None:
    """Show the state of each trial of RUN, a run folder or its s3:// address.

    The exit code is 4 while it runs, and then that of `osdsc run`.

    \b
      osdsc status s3://bucket/osdsc/runs/nightly --json
    """
    watcher = None
    if folder := _local_run(run):
        running, experiment = _is_locked(folder), folder.experiment
        states = [_local_state(folder, planned, running) for planned in experiment.trials]
    else:
        watcher = Watcher(RunReference.of(run, profile).ledger)
        watcher.look()
        running, experiment, latest = watcher.running, watcher.ledger.record().experiment, watcher.latest()
        states = [_state(watcher, latest.get(planned.id), planned) for planned in experiment.trials]

    counts = Counter(state.status for state in states)
    overall = "running" if running else "ok" if set(counts) == {"ok"} else "failed"
    if as_json:
        fields = run_fields(watcher) | {"cost": watcher.cost} if watcher else {}
        print_json(
            {"name": experiment.name, "status": overall, **fields, "trials": [each._asdict() for each in states]}
        )
    else:
        print_table([(each.trial, each.status, (each.error or "").partition("\n")[0]) for each in states])
        lines = [("run", f"{overall}: " + ", ".join(f"{count} {state}" for state, count in counts.items()))]
        if watcher:
            lines += [*(("cluster", str(each)) for each in watcher.sightings), ("estimated cost", cost_line(watcher))]
        click.echo()
        print_table(lines)
    failure = AwsError.exit_code if any(state.blame == "aws" for state in states) else FAILED
    context.exit({"running": STILL_RUNNING, "ok": 0, "failed": failure}[overall])


def _is_locked(folder: RunFolder) -> bool:
    try:
        with folder.locked():
            return False
    except InputError:
        return True


def _local_state(folder: RunFolder, planned: PlannedTrial, running: bool) -> TrialState:
    if result := folder.result(planned):
        return TrialState(planned.id, result.status, result.error)
    return TrialState(planned.id, "pending" if running else "not started")


def _state(watcher: Watcher, sighting: LaunchState | None, planned: PlannedTrial) -> TrialState:
    if not sighting:
        return TrialState(planned.id, "not started")
    if sighting.is_active(planned.id):
        step = sighting.steps.get(planned.id)
        return TrialState(planned.id, step.state.lower().replace("_", " ") if step else "pending")
    result, blame, _ = outcome_of(watcher, sighting, planned)
    return TrialState(planned.id, "cancelled" if blame == "user" else result.status, result.error, blame)


@click.command()
@run_argument
@click.option("--trial", type=click.IntRange(min=1), metavar="N", help="Only this trial.")
@profile_option
def logs(run: str, trial: int | None, profile: str | None) -> None:
    """Print the logs of RUN, a run folder or its s3:// address. EMR delivers them up to five minutes late.

    \b
      osdsc logs runs/nightly --trial 2
    """
    if folder := _local_run(run):
        for planned in _chosen(folder.experiment.trials, trial):
            result, log = folder.result(planned), folder.trial_folder(planned) / "spark.log"
            text = log.read_text(errors="replace") if log.exists() else ""
            failure = (result.traceback or result.error or "") if result else ""
            _print_log(f"trial {planned.id}", text + failure or None, "has no log")
        return
    watcher = Watcher(RunReference.of(run, profile).ledger)
    watcher.look()
    latest, shown = watcher.latest(), set()
    for planned in _chosen(watcher.ledger.record().experiment.trials, trial):
        addresses = _log_addresses(latest.get(planned.id), planned.id)
        if not addresses:
            say(f"trial {planned.id} has not started")
        for address in addresses:
            if address not in shown:
                shown.add(address)
                _print_remote_log(watcher.ledger.account, address, planned.id)


def _chosen(trials: list[PlannedTrial], number: int | None) -> list[PlannedTrial]:
    if number and number > len(trials):
        raise InputError(f"--trial {number}: the run has {len(trials)}")
    return [trials[number - 1]] if number else trials


def _log_addresses(sighting: LaunchState | None, trial_id: str) -> list[str]:
    if not sighting or not sighting.cluster:
        return []
    if (step := sighting.steps.get(trial_id)) and step.started:
        return [diagnosis.step_log(sighting.cluster, step, stream) for stream in ("stdout", "stderr")]
    return list(filter(None, [diagnosis.bootstrap_log(sighting.cluster)]))


def _print_remote_log(account: Account, address: str, trial_id: str) -> None:
    _print_log(f"trial {trial_id}: {address}", diagnosis.read_log(account, address), "is empty or has not arrived")


def _print_log(title: str, text: str | None, absence: str) -> None:
    if text is None:
        say(f"{title} {absence}")
    else:
        click.secho(f"==> {title} <==", bold=True)
        click.echo(text.rstrip())


@click.command()
@run_argument
@profile_option
@json_option
def cancel(run: str, profile: str | None, as_json: bool) -> None:
    """Stop RUN, a run folder or its s3:// address. Trials that have finished can still be collected.

    A cluster that was started for the run is terminated. On a long-lived one, the run's steps are cancelled.

    \b
      osdsc cancel runs/nightly
    """
    watcher = Watcher(RunReference.of(run, profile).ledger)
    stopped = cancel_run(watcher)
    if as_json:
        print_json(run_fields(watcher) | {"stopped": stopped})


@click.command()
@run_argument
@click.option("--out", metavar="DIR", type=click.Path(path_type=Path), help="[default: RUN, or runs/<run id>]")
@profile_option
@json_option
@click.pass_context
def collect(context: click.Context, run: str, out: Path | None, profile: str | None, as_json: bool) -> None:
    """Wait for RUN, a run folder or its s3:// address, and fetch its results. This starts nothing.

    \b
      osdsc collect s3://bucket/osdsc/runs/nightly --out runs/nightly
    """
    collector = _collector(run, profile, out)
    with collector.folder.locked():
        with explaining_interruption(collector):
            collector.follow()
        if unsent := [each for each in collector.folder.pending() if each.id not in collector.watcher.latest()]:
            say(f"{len(unsent)} trials were never started: repeat `osdsc run` with --out {collector.folder.path}")
        code = finish(collector, as_json)
    context.exit(code)


def collect_folder(address: str) -> RunFolder:
    """A folder with the trials that have ended so far."""
    collector = _collector(address, None, None)
    with collector.folder.locked():
        collector.gather()
    return collector.folder


def _collector(run: str, profile: str | None, out: Path | None) -> Collector:
    reference = RunReference.of(run, profile)
    folder, pointer = reference.open_folder(out)
    return Collector(Watcher(reference.ledger), folder, away=pointer.away)
