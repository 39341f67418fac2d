"""A run that this machine drives trial by trial, with or without Spark."""

from pathlib import Path

from osdsc.errors import InputError
from osdsc_cli.console import print_json, print_table, progress, say
from osdsc_cli.experiment import Experiment, PlannedTrial
from osdsc_cli.run_folder import RECORD, RunFolder, RunRecord, default_path
from osdsc_cli.summary import finish_run
from osdsc_cli.targets import Runner, runner_for


def run_locally(experiment: Experiment, out: Path | None, run_id: str | None, as_json: bool) -> int:
    """Do the trials that the run's folder lacks, and return the exit code."""
    runner = runner_for(experiment.target, isolated=len(experiment.trials) > 1)
    record = RunRecord.of(experiment)
    path = out or (Path("runs", run_id) if run_id else default_path(experiment.name))
    is_new = not (path / RECORD).exists()
    folder = RunFolder.open(path, record)
    with folder.locked():
        try:
            _run_pending(folder, runner)
        except InputError:
            if is_new and len(folder.pending()) == len(experiment.trials):
                folder.discard()
            raise
        except KeyboardInterrupt:
            say(f"Finished trials are kept. To carry on, run the same command with --out {path}")
            raise
        return finish_run(folder, as_json)


def _run_pending(folder: RunFolder, runner: Runner) -> None:
    folder.check_outputs()
    trials, pending = folder.experiment.trials, folder.pending()
    if len(pending) < len(trials):
        say(f"{len(trials) - len(pending)} of {len(trials)} trials are already done in {folder.path}")
    results = []
    for planned in pending:
        title = f"trial {int(planned.id)}/{len(trials)} {_settings_of(planned)}".strip() if len(trials) > 1 else ""
        with progress(title) as show:
            result = runner(folder.start(planned), show, folder.trial_folder(planned) / "spark.log")
        folder.record(planned, result)
        results.append(result)
        if title:
            say(f"{title}: " + (f"failed: {result.error}" if result.error else f"ok in {result.seconds:.2f} s"))
    if sum(result.bad_input for result in results) == len(trials):
        raise InputError(results[0].error)


def _settings_of(planned: PlannedTrial) -> str:
    swept = [f"{key}={value}" for key, value in planned.swept.items() if value is not None]
    return " ".join(swept + [f"repeat={planned.repeat}"] * bool(planned.repeat))


def print_plan(experiment: Experiment, as_json: bool) -> None:
    """Check the inputs and list the trials, without running any."""
    runner_for(experiment.target)
    RunRecord.of(experiment)
    if as_json:
        print_json(experiment.model_dump(mode="json"))
    else:
        rows = [(planned.id, *planned.swept.values(), planned.repeat) for planned in experiment.trials]
        print_table(rows, header=["trial", *experiment.swept_keys, "repeat"])
