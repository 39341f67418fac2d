"""A run that this machine drives trial by trial, with or without Spark."""

from pathlib import Path

from osdsc.errors import InputError
from osdsc.trials.result import TrialResult
from osdsc_cli.config.experiment import Experiment, PlannedTrial
from osdsc_cli.console import print_json, print_table, progress, say
from osdsc_cli.runs.folder import RunFolder
from osdsc_cli.runs.record import RunRecord
from osdsc_cli.runs.summary import finish_run
from osdsc_cli.runs.targets import Runner, runner_for


def run_locally(experiment: Experiment, path: Path, as_json: bool) -> int:
    """Do the trials that the run's folder lacks, and return the exit code."""
    runner = runner_for(experiment.target, isolated=len(experiment.trials) > 1)
    with RunFolder.claim(path, RunRecord.of(experiment)) as folder:
        try:
            _run_pending(folder, runner)
        except InputError:
            if folder.is_new and len(folder.pending()) == len(experiment.trials):
                folder.discard()
            raise
        except KeyboardInterrupt:
            say(f"Finished trials are kept. To carry on, run the same command with --out {path}")
            raise
        return finish_run(folder, as_json)


def _run_pending(folder: RunFolder, runner: Runner) -> None:
    trials, pending = folder.experiment.trials, folder.pending()
    folder.check_outputs(pending)
    if len(pending) < len(trials):
        say(f"{len(trials) - len(pending)} of {len(trials)} trials are already done in {folder.path}")
    results = []
    for planned in pending:
        title = _title(planned, len(trials)) if len(trials) > 1 else ""
        result = _run_one(folder, planned, runner, title)
        folder.record(planned, result)
        results.append(result)
        if title:
            say(f"{title}: " + (f"failed: {result.error}" if result.error else f"ok in {result.seconds:.2f} s"))
    if sum(result.bad_input for result in results) == len(trials):
        raise InputError(results[0].error)


def _run_one(folder: RunFolder, planned: PlannedTrial, runner: Runner, title: str) -> TrialResult:
    output, receipt = folder.outputs(planned), folder.receipt(planned)
    receipt.check(output)  # Again, since the trials before it may have taken hours.
    with progress(title) as show, receipt.kept(output, show) as on_step:
        return runner(folder.start(planned), on_step, folder.trial_folder(planned) / "spark.log")


def _title(planned: PlannedTrial, n_trials: int) -> str:
    settings, repeat = planned.swept and planned.label, planned.repeat and f"repeat={planned.repeat}"
    return " ".join(part for part in (f"trial {int(planned.id)}/{n_trials}", settings, repeat) if part)


def print_plan(experiment: Experiment, path: Path, as_json: bool) -> None:
    """Check the inputs and outputs, and list the trials, without running any."""
    runner_for(experiment.target)
    folder = RunFolder.look(path, RunRecord.of(experiment))
    folder.check_outputs(folder.pending())
    if as_json:
        print_json(experiment.model_dump(mode="json"))
    else:
        rows = [(planned.id, planned.label, planned.repeat) for planned in experiment.trials]
        print_table(rows, header=["trial", "setting", "repeat"])
