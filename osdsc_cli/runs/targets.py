"""Where one trial runs: in this process, in a process of its own, or through spark-submit."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from osdsc.errors import InputError, OsdscError
from osdsc.io import open_source, storage
from osdsc.trials.trial import OnStep, Trial, TrialResult
from osdsc_cli.console import progress, say
from osdsc_cli.main import LAUNCHED, exit_now, start_lean

IN_PROCESS = "none"

# Takes the trial, what to tell of each step, and a file for Spark's log.
Runner = Callable[[Trial, OnStep, Path | None], TrialResult]


def runner_for(master: str | None, isolated: bool = False) -> Runner:
    """`isolated` gives each trial a fresh process, so that its memory and start-up are its own, and so is a crash."""
    if master in (None, IN_PROCESS):
        return _run_in_child if isolated else _run_here
    from osdsc_cli.runs import spark_submit

    spark_submit.check_master(str(master))
    return lambda trial, on_step, log: spark_submit.submit(trial, str(master), on_step, log)


def run_once(trial: Trial, master: str | None, report: str | None = None) -> TrialResult:
    """Run a trial with no run folder. Its failure is an error."""
    on_spark = master not in (None, IN_PROCESS)
    runner = runner_for(master)
    others = [report] if report else []
    if on_spark or report or storage.is_remote(trial.data.path or ""):  # Else the engine's own check is soon enough.
        trial.check_outputs(open_source(trial.data), *others)
    for address in [*(address for _, address in trial.output if address), *others]:
        _check_outside_runs(Path(address))
    with progress() as show:
        result = runner(trial.with_absolute_paths() if on_spark else trial, show, None)
    if result.status == "failed":
        if result.traceback:
            say(result.traceback)
        raise (InputError if result.bad_input else OsdscError)(result.error)
    if report:
        from osdsc_cli.report import Entry, write_report

        write_report(report, Path(trial.data.path or "").name, [Entry({}, 0, trial, result)])
    return result


def _check_outside_runs(output: Path) -> None:
    for folder in output.resolve().parents if output.is_file() else ():
        if (folder / "run.json").is_file() and (folder / "trials").is_dir():
            from osdsc_cli.runs.folder import OWN_NAMES

            if output.resolve().relative_to(folder).parts[0] in OWN_NAMES:
                raise InputError(f"{output} belongs to the run in {folder}: write to another file")


def _run_here(trial: Trial, on_step: OnStep, log: Path | None) -> TrialResult:
    from osdsc.trials.in_process import run_in_process

    return run_in_process(trial, on_step, launched=LAUNCHED)


def _run_in_child(trial: Trial, on_step: OnStep, log: Path | None) -> TrialResult:
    # -P keeps the user's folder, which may hold a numpy.py, off the module path.
    command = [sys.executable, "-P", "-m", "osdsc_cli.runs.targets", str(time.time())]
    result = None
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0) as child:
        assert child.stdin and child.stdout
        try:
            child.stdin.write(trial.model_dump_json().encode() + b"\n")
            child.stdin.flush()
            for line in child.stdout:
                if line.startswith(b"{"):
                    result = TrialResult.model_validate_json(line)
                else:
                    on_step(line.decode().strip())  # type: ignore[arg-type]
        finally:
            child.stdin.close()
    return result or TrialResult.of_failure(_cause_of_death(child.returncode), trial)


def _cause_of_death(returncode: int) -> str:
    if returncode == -signal.SIGKILL:
        return "the trial was killed, most likely for lack of memory: try --master"
    return f"the trial ended with {signal.strsignal(-returncode) if returncode < 0 else f'exit code {returncode}'}"


def _serve_parent() -> None:
    """The child's side: the trial on stdin, and then each step and the result on stdout."""
    from osdsc.trials.in_process import run_in_process

    def end_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)  # Returns when the parent closes the pipe or dies, however it dies.
        os._exit(1)

    trial = Trial.model_validate_json(sys.stdin.buffer.readline())
    threading.Thread(target=end_with_parent, daemon=True).start()
    result = run_in_process(trial, partial(print, flush=True), launched=float(sys.argv[1]))
    sys.stdout.buffer.write(result.model_dump_json().encode() + b"\n")
    exit_now()


if __name__ == "__main__":
    start_lean()
    _serve_parent()
