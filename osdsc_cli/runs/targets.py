"""Where one trial runs: in this process, in a process of its own, or through spark-submit."""

from collections.abc import Callable
from pathlib import Path

from osdsc.trials.result import TrialResult
from osdsc.trials.runner import OnStep
from osdsc.trials.trial import Trial
from osdsc_cli.config.master import NO_MASTER
from osdsc_cli.process import LAUNCHED
from osdsc_cli.runs.child import run_in_child

# Takes the trial, what to tell of each step, and a file for Spark's log.
Runner = Callable[[Trial, OnStep, Path | None], TrialResult]


def runner_for(master: str | None, isolated: bool = False) -> Runner:
    """`isolated` gives each trial a fresh process, so that its memory and start-up are its own, and so is a crash."""
    if master in (None, NO_MASTER):
        return run_in_child if isolated else _run_here
    from osdsc_cli.runs import spark_submit

    spark_submit.check_master(str(master))
    return lambda trial, on_step, log: spark_submit.submit(trial, str(master), on_step, log)


def _run_here(trial: Trial, on_step: OnStep, log: Path | None) -> TrialResult:
    from osdsc.trials.in_process import run_in_process

    return run_in_process(trial, on_step, launched=LAUNCHED)
