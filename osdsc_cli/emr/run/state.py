"""How far a run on EMR has got, and what it has logged."""

from collections.abc import Iterator

from osdsc_cli.config.experiment import PlannedTrial
from osdsc_cli.emr import diagnosis
from osdsc_cli.emr.run.collect import outcome_of
from osdsc_cli.emr.run.launch import cost_line, run_fields
from osdsc_cli.emr.run.locate import RunReference
from osdsc_cli.emr.run.watch import LaunchState, Watcher
from osdsc_cli.runs.state import Log, RunState, TrialState, chosen_trials


def emr_state(run: str, profile: str | None) -> RunState:
    watcher = _look_at(run, profile)
    experiment, latest = watcher.ledger.record().experiment, watcher.latest()
    trials = [_trial_state(watcher, latest.get(planned.id), planned) for planned in experiment.trials]
    lines = [*(("cluster", str(each)) for each in watcher.states), ("estimated cost", cost_line(watcher))]
    return RunState(experiment.name, watcher.running, trials, run_fields(watcher) | {"cost": watcher.cost}, lines)


def emr_logs(run: str, profile: str | None, number: int | None) -> Iterator[Log]:
    watcher = _look_at(run, profile)
    latest, shown = watcher.latest(), set()
    for planned in chosen_trials(watcher.ledger.record().experiment.trials, number):
        addresses = latest[planned.id].logs(planned.id) if planned.id in latest else []
        if not addresses:
            yield Log(f"trial {planned.id}", None, "has not started")
        for address in addresses:
            if address not in shown:
                shown.add(address)
                text = diagnosis.read_log(watcher.ledger.account, address)
                yield Log(f"trial {planned.id}: {address}", text, "is empty or has not arrived")


def _look_at(run: str, profile: str | None) -> Watcher:
    watcher = Watcher(RunReference.of(run, profile).ledger)
    watcher.look()
    return watcher


def _trial_state(watcher: Watcher, state: LaunchState | None, planned: PlannedTrial) -> TrialState:
    if not state:
        return TrialState(planned.id, "not started")
    if state.is_active(planned.id):
        step = state.steps.get(planned.id)
        return TrialState(planned.id, step.state.lower().replace("_", " ") if step else "pending")
    result, blame, _ = outcome_of(watcher, state, planned)
    return TrialState(planned.id, "cancelled" if blame == "user" else result.status, result.error, blame)
