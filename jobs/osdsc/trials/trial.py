"""A trial goes in and a result comes out, both as JSON. In one process, on Spark and on EMR alike."""

import os
import time
import traceback
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol, Self

from pydantic import BaseModel, ConfigDict, Field

from osdsc.errors import InputError, OsdscError
from osdsc.io import DataSpec, Source
from osdsc.io.label_files import check_labels_output, check_output
from osdsc.runtime.machine import MemoryMeter, hardware, versions
from osdsc.runtime.stopwatch import Stage, Stopwatch
from osdsc.scores import Scores
from osdsc.settings import Clustering, Section
from osdsc.trials.overview import Overview

if TYPE_CHECKING:
    from osdsc.result import Fit

# What a trial is busy with: a timed stage, or the work after it.
Step = Stage | Literal["save", "score", "portrait"]
OnStep = Callable[[Step], None]


def absolute(address: str | None, folder: Path = Path()) -> str | None:
    """Where a path that starts at `folder` leads. A closing slash, which marks a folder, is kept."""
    if not address or "://" in address:
        return address
    return os.path.normpath(folder.resolve() / Path(address).expanduser()) + "/" * address.endswith("/")


class Output(Section):
    """What a trial saves."""

    labels: str | None = Field(
        default=None, description="A .npy, .csv or .parquet file, or a folder ending in /; unset, in the run folder."
    )
    model: str | None = Field(default=None, description="A file for a model that can label new rows.")
    embedding: str | None = Field(default=None, description="A .npz file for the embedding and its eigenvalues.")


class Trial(Section):
    """One piece of work. It fits, unless it names a model to predict with or labels to score."""

    format: Literal[1] = 1
    data: DataSpec
    clustering: Clustering = Field(default_factory=Clustering)
    output: Output = Field(default_factory=Output)
    model: str | None = None
    labels: str | None = None
    portrait: bool = False

    @property
    def task(self) -> Literal["fit", "predict", "score"]:
        return "score" if self.labels else "predict" if self.model else "fit"

    @property
    def precise_scores(self) -> bool:
        """Beside a clustering, the silhouette settles for a small sample, so that it adds little to the time."""
        return self.task == "score"

    def with_absolute_paths(self) -> Self:
        """The same trial, for processes that start in another folder."""
        output = Output(**{name: absolute(address) for name, address in self.output})
        files = {"output": output, "model": absolute(self.model), "labels": absolute(self.labels)}
        return self.model_copy(update={"data": self.data.relative_to(Path()), **files})

    def check_outputs(self, source: Source, *others: str) -> None:
        """Refuse, before any work, an output that cannot be written or would replace an input or another output."""
        if self.output.model and self.data.graph:
            raise InputError("a model labels new rows by their features, and a graph has none: leave out the model")
        if self.output.embedding and (self.clustering.method == "kmeans" or self.clustering.solver == "none"):
            raise InputError("there is no embedding to save under method: kmeans or solver: none")
        outputs = [*(address for _, address in self.output if address), *others]
        for address in outputs:
            (check_labels_output if address == self.output.labels else check_output)(address, source)
        files = [*outputs, *filter(None, [self.model])]
        for address, count in Counter(map(os.path.realpath, files)).items():
            if count > 1:
                raise InputError(f"{address} is named twice: the model and each output need a file of their own")


class Findings(BaseModel):
    """What an engine learnt while labelling the rows."""

    model_config = ConfigDict(defer_build=True, ser_json_inf_nan="constants")

    n_rows: int | None = None
    n_features: int | None = None
    sizes: list[int] = []  # Rows in cluster 0, 1, ...
    unclustered: int = 0
    recall: float | None = None
    n_components: int | None = None
    residual: float | None = None
    eigenvalues: list[float] = []
    k_evidence: list[tuple[int, float]] = []  # Under n_clusters: auto, each k considered and its score.
    notes: list[str] = []  # What was done to the data.
    doubts: list[str] = []  # Why the answer may be poor.

    def with_fit(self, fit: "Fit") -> Self:
        learnt = {name: getattr(fit, name) for name in ("recall", "n_components", "residual", "k_evidence")}
        told = {"notes": self.notes + fit.notes, "doubts": self.doubts + fit.doubts}
        return self.model_validate(dict(self) | learnt | told | {"eigenvalues": fit.eigenvalues.tolist()})


class TrialResult(Findings):
    """How a trial went. Whatever it did not reach stays empty."""

    format: Literal[1] = 1
    status: Literal["ok", "failed"]
    error: str | None = None
    bad_input: bool = False  # Trying again cannot help.
    traceback: str | None = None  # Only for an error that osdsc did not expect.
    trial: Trial | None = None
    engine: str | None = None

    seconds: float | None = None  # From reading to labels, without compiling.
    stage_seconds: dict[Stage, float] = {}
    compile_seconds: float | None = None
    startup_seconds: float | None = None  # Interpreter, imports and Spark session.
    total_seconds: float | None = None  # The whole program but for the portrait.
    provisioning_seconds: float | None = None
    queue_seconds: float | None = None
    peak_mb: float | None = None
    mb_seconds: float | None = None
    cost: float | None = None  # Estimated dollars.

    scores: Scores | None = None
    portrait: Overview | None = None
    versions: dict[str, str] = {}
    hardware: dict[str, str | int | float] = {}

    @classmethod
    def of_failure(cls, error: BaseException | str, trial: Trial | None = None) -> Self:
        """Record an exception, or the cause that a target found for a job that left no result."""
        if isinstance(error, str | OsdscError):
            return cls(status="failed", trial=trial, error=str(error), bad_input=isinstance(error, InputError))
        return cls(
            status="failed",
            trial=trial,
            error=f"{type(error).__name__}: {error}",
            traceback=None if isinstance(error, OSError | MemoryError) else "".join(traceback.format_exception(error)),
        )


class Labeled(Protocol):
    """The rows of one trial with their labels, wherever an engine keeps them."""

    @property
    def findings(self) -> Findings: ...

    def save(self) -> None:
        """Write what `trial.output` names."""

    def score(self) -> Scores: ...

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
        if trial.portrait:
            on_stage("portrait")
            _add_portrait(result, labeled)
    except Exception as error:
        result = TrialResult.of_failure(error, trial)
        result.total_seconds = time.time() - launched
    result.engine, result.versions, result.hardware = engine.name, versions(), hardware()
    result.stage_seconds, result.compile_seconds = watch.seconds, watch.compile_seconds
    result.startup_seconds = began - launched
    return result


def _add_portrait(result: TrialResult, labeled: Labeled) -> None:
    # The labels are saved and may have cost hours: a picture that fails must not make the trial run again.
    try:
        result.portrait = labeled.overview()
    except Exception as error:
        result.doubts.append(f"The report has no pictures of this clustering: {type(error).__name__}: {error}")
