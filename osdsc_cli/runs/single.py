"""One trial with no run folder, as `fit`, `predict` and `score` run it."""

from pathlib import Path

from osdsc.errors import InputError, OsdscError
from osdsc.io import open_source, storage
from osdsc.spark.support import check_trial
from osdsc.trials.result import TrialResult
from osdsc.trials.trial import Trial
from osdsc_cli.config.master import NO_MASTER
from osdsc_cli.console import progress, say
from osdsc_cli.runs.targets import runner_for


def run_once(trial: Trial, master: str | None, report: str | None = None) -> TrialResult:
    """Run a trial with no run folder. Its failure is an error."""
    on_spark = master not in (None, NO_MASTER)
    runner = runner_for(master)
    others = [report] if report else []
    if on_spark or report or storage.is_remote(trial.data.path or ""):  # Else the engine's own check is soon enough.
        source = open_source(trial.data)
        trial.check_outputs(source, *others)
        if on_spark:
            check_trial(trial, source)
    for address in [*(address for _, address in trial.output if address), *others]:
        _check_outside_runs(Path(address))
    with progress() as show:
        result = runner(trial.with_absolute_paths() if on_spark else trial, show, None)
    if result.status == "failed":
        if result.traceback:
            say(result.traceback)
        raise (InputError if result.bad_input else OsdscError)(result.error)
    if report:
        from osdsc.report.measures import Entry
        from osdsc.report.page import write_report

        write_report(report, Path(trial.data.path or "").name, [Entry({}, 0, trial, result)])
    return result


def _check_outside_runs(output: Path) -> None:
    """Refuse to replace a file of a run folder."""
    for folder in output.resolve().parents if output.is_file() else ():
        if (folder / "run.json").is_file() and (folder / "trials").is_dir():
            from osdsc_cli.runs.folder import OWN_NAMES

            if output.resolve().relative_to(folder).parts[0] in OWN_NAMES:
                raise InputError(f"{output} belongs to the run in {folder}: write to another file")
