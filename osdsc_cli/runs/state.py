"""How far a run has got and what it has logged, and the answers for a run on this machine."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from osdsc.errors import InputError
from osdsc_cli.config.experiment import EMR, PlannedTrial
from osdsc_cli.runs.folder import RunFolder, folder_of


class TrialState(NamedTuple):
    trial: str
    status: str
    error: str | None = None
    blame: str | None = None  # On EMR, whose failure it was.


class RunState(NamedTuple):
    name: str
    running: bool
    trials: list[TrialState]
    fields: dict[str, Any]  # What its target adds to the JSON,
    lines: list[tuple[str, str]]  # and to the table.


class Log(NamedTuple):
    title: str
    text: str | None
    absence: str  # What to say when there is no text.


def local_run(run: str) -> RunFolder | None:
    """The folder of a run that is not on EMR."""
    folder = RunFolder.load(path) if (path := folder_of(run)) else None
    return folder if folder and folder.experiment.target != EMR else None


def local_state(folder: RunFolder) -> RunState:
    running = folder.is_claimed
    trials = [_trial_state(folder, planned, running) for planned in folder.experiment.trials]
    return RunState(folder.experiment.name, running, trials, {}, [])


def local_logs(folder: RunFolder, number: int | None) -> Iterator[Log]:
    for planned in chosen_trials(folder.experiment.trials, number):
        result, log = folder.result(planned), folder.trial_folder(planned) / "spark.log"
        text = log.read_text(errors="replace") if log.exists() else ""
        failure = (result.traceback or result.error or "") if result else ""
        yield Log(f"trial {planned.id}", text + failure or None, "has no log")


def chosen_trials(trials: list[PlannedTrial], number: int | None) -> list[PlannedTrial]:
    if number and number > len(trials):
        raise InputError(f"--trial {number}: the run has {len(trials)}")
    return [trials[number - 1]] if number else trials


def _trial_state(folder: RunFolder, planned: PlannedTrial, running: bool) -> TrialState:
    if result := folder.result(planned):
        return TrialState(planned.id, result.status, result.error)
    return TrialState(planned.id, "pending" if running else "not started")
