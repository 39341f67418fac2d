"""Running one trial on an engine: in one process, on Spark and on EMR alike."""

import time
from collections.abc import Callable
from typing import Protocol

from osdsc.describe.records import Overview
from osdsc.runtime.machine import MemoryMeter, hardware, versions
from osdsc.runtime.stopwatch import Stopwatch
from osdsc.scores import Scores
from osdsc.trials.result import Findings, TrialResult
from osdsc.trials.trial import Trial

Step = str
"""What a trial is busy with: a timed stage, perhaps with how far it has come, or else save, score or overview."""
OnStep = Callable[[Step], None]


class Labeled(Protocol):
    """The rows of one trial with their labels, wherever an engine keeps them."""

    @property
    def findings(self) -> Findings: ...

    def save(self) -> None:
        """Write what `trial.output` names."""

    def score(self) -> Scores: ...

    @property
    def overview(self) -> Overview: ...


class Engine(Protocol):
    """Where the rows are held and the stages run."""

    @property
    def name(self) -> str: ...

    def label(self, trial: Trial, watch: Stopwatch) -> Labeled:
        """Read the rows and label them as `trial.task` says, leaving no lazy work for later."""

    def memory_bytes(self) -> int:
        """Resident memory of every process at work, now. Called often, from another thread."""


def run_trial(
    trial: Trial, engine: Engine, on_stage: OnStep = lambda step: None, *, launched: float | None = None
) -> TrialResult:
    """Run one trial. A failure is a result too; only an interrupt gets out.

    `launched` is the `time.time()` at which the program was started, so that start-up counts towards the total.
    """
    began = time.time()
    launched = launched or began
    watch = Stopwatch(on_stage)
    try:
        with MemoryMeter(engine.memory_bytes) as memory:
            started = time.perf_counter()
            labeled = engine.label(trial, watch)
            seconds = time.perf_counter() - started - watch.compile_seconds
        if trial.task != "score":
            on_stage("save")
            labeled.save()
        on_stage("score")
        result = TrialResult(status="ok", trial=trial, scores=labeled.score(), **dict(labeled.findings))
        result.seconds, result.total_seconds = seconds, time.time() - launched
        result.peak_mb, result.mb_seconds = memory.peak_mb, memory.mean_mb * seconds
        if trial.describes:
            on_stage("overview")
            _add_overview(result, labeled)
    except Exception as error:
        result = TrialResult.of_failure(error, trial)
        result.total_seconds = time.time() - launched
    result.engine, result.versions, result.hardware = engine.name, versions(), hardware()
    result.stage_seconds, result.compile_seconds = watch.seconds, watch.compile_seconds
    result.startup_seconds = began - launched
    return result


def _add_overview(result: TrialResult, labeled: Labeled) -> None:
    # The labels are saved and may have cost hours: a picture that fails must not make the trial run again.
    try:
        result.overview = labeled.overview
    except Exception as error:
        result.doubts.append(f"These clusters could not be described: {type(error).__name__}: {error}")
